"""`.mcp.json`, as Claude Code, Cursor and VS Code write it."""

import re
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from deepagent_platform.config.document import Document, parse
from deepagent_platform.config.faults import Fault, Place
from deepagent_platform.config.schema import RESERVED_TOOLS, Section
from deepagent_platform.config.shape import check
from deepagent_platform.util.text import nearest

_TEXT_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w.-]+)\}")
_NOT_READ = ("cwd", "envFile", "headersHelper")


class _Server(Section):
    model_config = ConfigDict(extra="allow")

    type: str = ""
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    disabled: bool = False


def _without_comments(text: str) -> str:
    """Every other character keeps its line and column."""
    return _TEXT_OR_COMMENT.sub(lambda match: match[0] if match[0][0] == '"' else re.sub(r"\S", " ", match[0]), text)


def _entry(server: _Server, folders: dict[str, Path]) -> dict[str, Any]:
    def variable(match: re.Match[str]) -> str:
        kind, name = match.groups()
        if kind == "input":
            name = re.sub(r"\W", "_", name).upper()
        return str(folders[name]) if name in folders else f"${{{name}}}"

    def ours(text: str) -> str:
        return _VARIABLE.sub(variable, text)

    if server.command:
        env = {key: ours(value) for key, value in server.env.items()}
        return {"command": [ours(word) for word in (server.command, *server.args)], "env": env}
    headers = {key: ours(value) for key, value in server.headers.items()}
    return {"url": ours(server.url or ""), "headers": headers, "sse": server.type == "sse"}


def read(start: Place, root: Path, faults: list[Fault], places: dict[str, Place]) -> dict[str, Any]:
    """Its servers, as entries of `tools`; `places` gains where each stands. Raises ConfigError."""
    document = parse(start, _without_comments(start.text).replace("\t", " "))
    faults += document.faults
    wrapper = next(((key,) for key in ("mcpServers", "servers") if key in document.root.value), ())
    servers = document.node(wrapper)
    if servers is None or not isinstance(servers.value, dict):
        raise document.place(*wrapper).error("expected an object, with a server for each name")
    folders = {"workspaceFolder": root, "CLAUDE_PROJECT_DIR": root, "userHome": Path.home()}
    folders["CLAUDE_PLUGIN_ROOT"] = start.path.parent
    entries: dict[str, Any] = {}
    for name, node in servers.value.items():
        if name in ("$schema", "inputs"):
            continue
        place, own_name = document.key_place(*wrapper, name), re.sub(r"[^a-zA-Z0-9_-]+", "_", name)[-64:]
        if not isinstance(node.value, dict):
            raise place.error(f'the server "{name}" should be an object, with "command" or "url"')
        server, dropped = check(_Server, Document(start, node), faults)
        if dropped or server.disabled:
            continue
        if bool(server.command) == bool(server.url):
            faults.append(place.fault(f'the server "{name}" needs either "command" or "url"'))
        elif own_name in (*RESERVED_TOOLS, *entries, ""):
            faults.append(place.fault(f'the tool name "{own_name}" is taken; rename the server'))
        else:
            entries[own_name], places[own_name] = {"mcp": _entry(server, folders)}, place
        for key in server.model_extra or ():
            if (meant := nearest(key, _Server.model_fields)) or key in _NOT_READ:
                message = f'"{key}" is not read here' + (f'; did you mean "{meant}"?' if key not in _NOT_READ else "")
                faults.append(document.key_place(*wrapper, name, key).fault(message, "warning"))
    return entries
