"""A pull request on loopback, after GitHub's REST documentation for issue comments, review comments and reviews."""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

BOT = {"login": "github-actions[bot]", "type": "Bot"}
_LONGEST_BODY = 65_536


class GitHub:
    """Pull request 7 of o/r is the diff from `base` to HEAD in the repository that `git` works on."""

    def __init__(self, git, base="main"):
        self.git, self.base = git, base
        self.conversation, self.comments, self.reviews, self.writes = [], [], [], []
        self.user = None
        """Who the token belongs to. That of a job may not ask."""
        self.interfere = lambda method, path, body: None
        """May give (status, body, headers) in place of the answer."""
        self._ids = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "GITHUB_API_URL": self.url,
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_REF": "refs/pull/7/merge",
            "GITHUB_TOKEN": "token",
        }
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, where, body, user=BOT, **more):
        where.append(comment := {"id": next(self._ids), "body": body, "user": user, **more})
        return comment

    def files(self):
        files = []
        for diff in self.git("-c", "core.quotePath=false", "diff", "-M", f"{self.base}...HEAD").split("diff --git ")[
            1:
        ]:
            name = re.search(r" b/(.*)", diff)[1]
            patch = diff[diff.index("\n@@") + 1 :].removesuffix("\n") if "\n@@" in diff else None
            files.append({"filename": name} | ({"patch": patch} if patch else {}))
        return files

    def _is_in_the_diff(self, comment):
        patch = next((file.get("patch", "") for file in self.files() if file["filename"] == comment["path"]), "")
        sign = "-" if comment.get("side") == "LEFT" else r"\+"
        first = comment.get("start_line", comment["line"])
        if "start_line" in comment and not (first < comment["line"] and "start_side" in comment):
            return False
        ranges = re.findall(rf"(?m)^@@ [^@]*?{sign}(\d+)(?:,(\d+))? ", patch)
        return any(int(start) <= first and comment["line"] < int(start) + int(size or 1) for start, size in ranges)

    def _page(self, items, path, query):
        size, page = min(100, int(query.get("per_page", [30])[0])), int(query.get("page", [1])[0])
        link = f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'
        return 200, items[size * (page - 1) : size * page], {"Link": link} if len(items) > size * page else {}

    def answer(self, method, path, query, body):
        if method != "GET":
            self.writes.append((method, path))
        if interference := self.interfere(method, path, body):
            return interference
        if path == "/user":
            return (
                (200, self.user, {}) if self.user else (403, {"message": "Resource not accessible by integration"}, {})
            )
        route, head = (method, path.removeprefix("/repos/o/r/")), self.git("rev-parse", "HEAD").strip()
        lists = {"issues/7/comments": self.conversation, "pulls/7/comments": self.comments}
        if method == "GET" and route[1] in (*lists, "pulls/7/files"):
            return self._page(lists[route[1]] if route[1] in lists else self.files(), path, query)
        if route == ("GET", "pulls/7"):
            return 200, {"number": 7, "head": {"sha": head}}, {}
        if method == "GET":
            return 404, {"message": "Not Found"}, {}
        on_lines = body.get("comments", [body] if "path" in body else [])
        if not all(0 < len(each.get("body", "")) <= _LONGEST_BODY for each in (body, *on_lines)):
            return 422, {"message": "Validation Failed", "errors": ["Body is missing or too long"]}, {}
        if on_lines and not (body["commit_id"] == head and all(map(self._is_in_the_diff, on_lines))):
            return 422, {"message": "Unprocessable Entity", "errors": ["Line could not be resolved"]}, {}
        if route in (("POST", "pulls/7/reviews"), ("POST", "pulls/7/comments")):
            self.reviews.append(body)
            return 200, [self.add(self.comments, user=self.user or BOT, **each) for each in on_lines], {}
        if route == ("POST", "issues/7/comments"):
            return 201, self.add(self.conversation, body["body"], self.user or BOT), {}
        for kind, comments in (("issues", self.conversation), ("pulls", self.comments)):
            for comment in comments:
                if route == ("PATCH", f"{kind}/comments/{comment['id']}"):
                    comment["body"] = body["body"]
                    return 200, comment, {}
        return 404, {"message": "Not Found"}, {}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        raw, url = self.rfile.read(int(self.headers.get("content-length") or 0)), urlsplit(self.path)
        status, body, headers = 401, {"message": "Bad credentials"}, {}
        if self.headers.get("authorization") == "Bearer token":
            given = json.loads(raw) if raw else None
            status, body, headers = self.server.github.answer(self.command, url.path, parse_qs(url.query), given)
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = respond

    def log_message(self, *_):
        pass
