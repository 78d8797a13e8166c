"""GitHub's REST API, for one pull request."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx2

from deepagent_platform.errors import DeepAgentError, UsageError
from deepagent_platform.util.text import one_line

_TRIES = 4
_LONGEST_WAIT = 120
_MOST_PAGES = 100
# GitHub asks for this pause between requests that write, and for this one after a limit that names none.
_SECONDS_BETWEEN_WRITES = 1
_SECONDS_AFTER_A_LIMIT = 60


class PostFailed(DeepAgentError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class ReadOnlyToken(PostFailed):
    """As the token of a fork's pull request is."""


@dataclass(frozen=True)
class PullRequest:
    api: str
    repository: str
    number: int
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls, env: Mapping[str, str], number: int | None) -> "PullRequest":
        """Raises UsageError for what is missing."""
        token = (env.get("GITHUB_TOKEN") or env.get("GH_TOKEN") or "").strip()
        api = (env.get("GITHUB_API_URL") or "https://api.github.com").strip().rstrip("/")
        repository = env.get("GITHUB_REPOSITORY", "").strip()
        if not re.fullmatch(r"[\x21-\x7e]+", token):
            raise UsageError('--post github needs a token in GITHUB_TOKEN, with the permission "pull-requests: write"')
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise UsageError("--post github needs GITHUB_REPOSITORY, as owner/name")
        if not api.startswith(("http://", "https://")):
            raise UsageError("GITHUB_API_URL should start with https://")
        if not (number := number or _number_in_job(env)):
            raise UsageError("--post github needs a pull request: pass --pr NUMBER, or run it in a pull request's job")
        return cls(api, repository, number, token)


def _number_in_job(env: Mapping[str, str]) -> int | None:
    if ref := re.fullmatch(r"refs/pull/(\d+)/\w+", env.get("GITHUB_REF", "")):
        return int(ref[1])
    if not (path := env.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event = json.loads(Path(path).read_bytes())
        issue = event.get("issue") or {}
        number = (event.get("pull_request") or (issue if "pull_request" in issue else {})).get("number")
        return int(number) if number else None
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"cannot read GITHUB_EVENT_PATH ({path}): {error}") from None


class Client:
    """Raises PostFailed. A write that may have arrived is never sent again."""

    def __init__(self, pull: PullRequest) -> None:
        self.repository = f"{pull.api}/repos/{pull.repository}"
        self._api, self._last_write = pull.api, 0.0
        headers = {
            "Authorization": f"Bearer {pull.token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
            "User-Agent": "deepagent-platform",
        }
        self._http = httpx2.Client(headers=headers, timeout=30, follow_redirects=True)

    def close(self) -> None:
        self._http.close()

    @cached_property
    def login(self) -> str | None:
        """None for the token of a job or an app, which may not ask."""
        try:
            return str(self.get(f"{self._api}/user")["login"])
        except PostFailed as failure:
            if failure.status in (403, 404):
                return None
            raise

    def get(self, url: str) -> Any:
        return _body(self._request("GET", url))

    def pages(self, url: str) -> Iterator[Any]:
        url = f"{url}?per_page=100"
        for _ in range(_MOST_PAGES):
            response = self._request("GET", url)
            yield from _body(response)
            if not (url := response.links.get("next", {}).get("url", "")):
                return
            if not url.startswith(f"{self._api}/"):
                raise PostFailed(f"GitHub's next page is not at {self._api}, so it does not get the token")
        raise PostFailed(f"the pull request has over {_MOST_PAGES * 100:,} comments, which is the limit")

    def write(self, method: str, url: str, body: Any) -> None:
        time.sleep(max(0.0, self._last_write + _SECONDS_BETWEEN_WRITES - time.monotonic()))
        try:
            self._request(method, url, body)
        finally:
            self._last_write = time.monotonic()

    def _request(self, method: str, url: str, body: Any = None) -> httpx2.Response:
        tries = 0
        while True:
            tries += 1
            may_repeat = method != "POST" and tries < _TRIES
            try:
                response = self._http.request(method, url, json=body)
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                if not may_repeat:
                    raise PostFailed(f"cannot reach {self._api}: {one_line(str(error), 200)}") from None
                time.sleep(tries / 2)
                continue
            if response.is_success:
                return response
            wait = _wait_for_limit(response)
            if wait is not None and wait <= _LONGEST_WAIT and tries < _TRIES:
                time.sleep(wait)
            elif response.is_server_error and may_repeat:
                time.sleep(tries / 2)
            else:
                is_read_only = response.status_code == 403 and wait is None and method != "GET"
                message = f"GitHub answered {response.status_code} to {method} {response.url.path}: {_said(response)}"
                raise (ReadOnlyToken if is_read_only else PostFailed)(message, response.status_code)


def _body(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise PostFailed(f"{response.url.host} did not answer as GitHub's API does; check GITHUB_API_URL") from None


def _said(response: httpx2.Response) -> str:
    try:
        error = response.json()
        return one_line(f"{error['message']} {error.get('errors') or ''}", 300)
    except (ValueError, KeyError, TypeError):
        return one_line(response.text, 100)


def _wait_for_limit(response: httpx2.Response) -> float | None:
    """None unless the refusal is a rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdigit():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return max(1.0, int(headers["x-ratelimit-reset"]) - time.time())
    return _SECONDS_AFTER_A_LIMIT if response.status_code == 429 or "rate limit" in response.text else None
