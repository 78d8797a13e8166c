"""The scripted server's batch APIs, after Anthropic's Message Batches and OpenAI's Batch and Files documentation."""

import asyncio
import json
import random
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web


@dataclass
class Batch:
    id: str
    lines: list
    """(custom id, path, body)"""
    created: float = field(default_factory=time.time)
    results: list | None = None
    details: dict = field(default_factory=dict)


def _error(status, message, kind="invalid_request_error"):
    return web.json_response({"type": "error", "error": {"type": kind, "message": message}}, status=status)


class Batches:
    def __init__(self, server, router):
        self._server, self.all, self.files, self._file_count = server, {}, {}, 0
        self.is_held = False
        """No batch ends meanwhile."""
        self.most_requests = 50_000
        self.fate = lambda custom_id, body: None
        """May give "expired" or "canceled", for a request that is not run."""
        self.before = self.after = lambda route: None
        """Called around each call. They may be async, and may give a response in place of its own."""
        routes = {
            "POST /v1/messages/batches": self._create_anthropic,
            "GET /v1/messages/batches": lambda http: self._list(http, "msgbatch", self._anthropic),
            "GET /v1/messages/batches/{id}": lambda http: self._retrieve(http, self._anthropic),
            "GET /v1/messages/batches/{id}/results": self._results,
            "POST /v1/batches": self._create_openai,
            "GET /v1/batches": lambda http: self._list(http, "batch", self._openai),
            "GET /v1/batches/{id}": lambda http: self._retrieve(http, self._openai),
            "POST /v1/files": self._upload,
            "GET /v1/files": self._list_files,
            "GET /v1/files/{id}/content": self._content,
            "DELETE /v1/files/{id}": self._delete,
        }
        for route, handler in routes.items():
            router.add_route(*route.split(), self._hooked(route, handler))

    @property
    def sizes(self):
        return [len(batch.lines) for batch in self.all.values()]

    def _hooked(self, route, handler):
        async def hook(call):
            outcome = call(route)
            return await outcome if asyncio.iscoroutine(outcome) else outcome

        async def handle(http):
            if isinstance(instead := await hook(self.before), web.Response):
                return instead
            response = await handler(http)
            return instead if isinstance(instead := await hook(self.after), web.Response) else response

        return handle

    def add(self, prefix, lines, **details):
        batch = Batch(f"{prefix}_{len(self.all)}", lines, details=details)
        self.all[batch.id] = batch
        return batch

    def _fault_in(self, lines):
        ids = [name for name, _, _ in lines]
        if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in ids):
            return "custom_id must be unique, and match ^[a-zA-Z0-9_-]{1,64}$"
        if any(body.get("stream") for _, _, body in lines):
            return "a batch cannot stream"
        return None if lines else "a batch needs a request"

    async def _run(self, batch):
        """The results come in no order."""
        if batch.results is None and not self.is_held:
            batch.results = []
            for name, path, body in batch.lines:
                if fate := self.fate(name, body):
                    batch.results.append((name, fate, None))
                else:
                    response = await self._server.respond(path, {}, json.dumps(body).encode(), is_batched=True)
                    batch.results.append((name, response.status, json.loads(response.text)))
            random.Random(0).shuffle(batch.results)

    async def _list(self, http, prefix, shown):
        batches = [batch for batch in reversed(self.all.values()) if batch.id.startswith(prefix)]
        ids, after = [batch.id for batch in batches], http.query.get("after") or http.query.get("after_id")
        rest = batches[ids.index(after) + 1 :] if after else batches
        page = rest[: int(http.query.get("limit", 20))]
        last = page[-1].id if page else None
        return web.json_response({"data": [*map(shown, page)], "has_more": len(rest) > len(page), "last_id": last})

    async def _retrieve(self, http, shown):
        if (batch := self.all.get(http.match_info["id"])) is None:
            return _error(404, "no such batch", "not_found_error")
        await asyncio.shield(asyncio.ensure_future(self._run(batch)))
        return web.json_response(shown(batch))

    async def _create_anthropic(self, http):
        lines = [(each["custom_id"], "/v1/messages", each["params"]) for each in (await http.json())["requests"]]
        if len(lines) > self.most_requests:
            return _error(413, "Request exceeds the maximum size", "request_too_large")
        if fault := self._fault_in(lines):
            return _error(400, fault)
        return web.json_response(self._anthropic(self.add("msgbatch", lines)))

    def _anthropic(self, batch):
        kinds = [self._kind(status) for _, status, _ in batch.results or ()]
        has_ended = len(kinds) == len(batch.lines)
        counts = {kind: kinds.count(kind) * has_ended for kind in ("succeeded", "errored", "canceled", "expired")}
        return {
            "id": batch.id,
            "type": "message_batch",
            "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
            "processing_status": "ended" if has_ended else "in_progress",
            "request_counts": counts | {"processing": 0 if has_ended else len(batch.lines)},
        }

    def _kind(self, status):
        return status if isinstance(status, str) else "succeeded" if status == 200 else "errored"

    async def _results(self, http):
        lines = []
        for name, status, body in self.all[http.match_info["id"]].results:
            result = {"type": self._kind(status)}
            if status == 200:
                result["message"] = body | {"usage": body["usage"] | {"service_tier": "batch"}}
            elif body:
                kind = "invalid_request_error" if status == 400 else "api_error"
                result["error"] = {"type": "error", "error": body["error"] | {"type": kind}}
            lines.append(json.dumps({"custom_id": name, "result": result}, ensure_ascii=False))
        return web.Response(body="\n".join(lines).encode(), content_type="application/binary")

    def _store(self, name, data, purpose):
        self._file_count += 1
        file = f"file-{self._file_count}"
        self.files[file] = {
            "id": file,
            "filename": name,
            "purpose": purpose,
            "data": data,
        }
        return file

    async def _upload(self, http):
        form = await http.post()
        assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
        with form["file"].file as file:
            return web.json_response({"id": self._store(form["file"].filename, file.read(), "batch")})

    async def _list_files(self, http):
        return web.json_response({"data": [file | {"data": None} for file in self.files.values()], "has_more": False})

    async def _content(self, http):
        file = self.files.get(http.match_info["id"])
        return web.Response(body=file["data"]) if file else _error(404, "no such file")

    async def _delete(self, http):
        return (
            web.json_response({"deleted": True}) if self.files.pop(http.match_info["id"], None) else _error(404, "no")
        )

    async def _create_openai(self, http):
        given = await http.json()
        requests = [*map(json.loads, self.files[given["input_file_id"]]["data"].splitlines())]
        lines = [(each["custom_id"], each["url"], each["body"]) for each in requests]
        assert given["completion_window"] == "24h"
        assert all((each["method"], each["url"]) == ("POST", given["endpoint"]) for each in requests)
        assert len({body["model"] for _, _, body in lines}) == 1 and not self._fault_in(lines)
        if len(lines) > self.most_requests:
            errors = {"data": [{"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}]}
            return web.json_response(self._openai(self.add("batch", [], **given, status="failed", errors=errors)))
        return web.json_response(self._openai(self.add("batch", lines, **given)))

    def _openai(self, batch):
        shown, results = batch.details, batch.results or []
        if results and len(results) == len(batch.lines) and "status" not in shown:
            statuses = [status for _, status, _ in results]
            shown["status"] = (
                "cancelled" if "canceled" in statuses else "expired" if "expired" in statuses else "completed"
            )
            for key, wanted in (("output_file_id", True), ("error_file_id", False)):
                lines = [
                    {"custom_id": name, "response": body and {"status_code": status, "body": body}}
                    | {"error": None if body else {"code": f"batch_{status}", "message": "It was not run"}}
                    for name, status, body in results
                    if (status == 200) == wanted
                ]
                if lines:
                    shown[key] = self._store("out.jsonl", "\n".join(map(json.dumps, lines)).encode(), "batch_output")
        counts = {"total": len(batch.lines), "completed": len(results), "failed": 0}
        return {
            "id": batch.id,
            "created_at": int(batch.created),
            "status": "in_progress",
            "request_counts": counts,
        } | shown
