"""OAuth for remote MCP servers. Tokens are kept in the user's home folder, apart from any workspace."""

import os
from pathlib import Path
from typing import Any

from mcp.client.oauth import FileOAuthStore, OAuthApp, OAuthError, authorize_in_browser

from deepagent_platform.errors import DeepAgentError, describe, innermost


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "deepagent")


def _auth(url: str, handler: Any = None) -> Any:
    app = OAuthApp("deepagent", store=FileOAuthStore(_folder(), encryption_key=None), authorization_handler=handler)
    return app.auth(url, user_id="local")


def stored_login(url: str) -> Any:
    """It renews tokens, and never opens a browser. None for a user who has never logged in."""
    try:
        return _auth(url) if _folder().is_dir() else None
    except OAuthError:
        return None  # an address that OAuth does not take, such as plain HTTP to another machine


async def log_in(url: str, *, forgets: bool) -> None:
    try:
        auth = _auth(url, authorize_in_browser)
        await (auth.delete_tokens() if forgets else auth.authorize())
    except Exception as error:  # the SDK's transports raise many kinds
        raise DeepAgentError(f"the login failed: {describe(innermost(error))}") from None
