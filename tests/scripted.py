"""A scripted model server on loopback, for tests and benchmarks. It speaks our three wire protocols and Gemini's.

It refuses what the real providers refuse: see `strict`.
"""

import asyncio
import inspect
import itertools
import json
import re
import threading
from dataclasses import dataclass, field

from aiohttp import web

from tests import strict
from tests.batches import Batches

_ids = itertools.count()
_PROTOCOLS = {
    "completions": "chat",
    "responses": "responses",
    "messages": "anthropic",
    "generateContent": "gemini",
    "streamGenerateContent": "gemini",
}


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments) or (name, arguments, id)."""
    stop: str = "done"
    """done, truncated or refused; anything else goes out as the provider's own word."""
    usage: tuple | None = (100, 10, 0)
    """Input, output and cached tokens, and perhaps those written to the cache."""
    thinks: bool = False
    fingerprint: str | None = None


def call(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


def submit(**result):
    return call("submit_result", **result)


def http_error(status, message="scripted error", headers=None, **details):
    return web.json_response({"error": {"message": message, **details}}, status=status, headers=headers)


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


class Request:
    """A request of any protocol. `turns` are (role, text, ids of the calls that it makes or answers)."""

    def __init__(self, path, headers, raw):
        self.headers, self.size, self.body = headers, len(raw), json.loads(raw)
        self.protocol = _PROTOCOLS[re.split("[/:]", path)[-1]]
        self.is_streamed = bool(self.body.get("stream")) or "stream" in path
        if self.protocol == "anthropic":  # it takes a text for a block that holds it
            for holder, key in ((self.body, "system"), *((message, "content") for message in self.body["messages"])):
                if isinstance(holder.get(key), str):
                    holder[key] = [{"type": "text", "text": holder[key]}]
        self.turns = list(getattr(self, f"_{self.protocol}")())
        tools = self.body.get("tools", ())
        functions = [
            each for tool in tools for each in tool.get("functionDeclarations") or [tool.get("function", tool)]
        ]
        keys = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
        self.tools = {tool["name"]: next(filter(None, map(tool.get, keys)), None) for tool in functions}
        self.system = "".join(text for role, text, _ in self.turns if role == "system")
        self.said = [text for role, text, _ in self.turns if role == "user"]
        self.results = [text for role, text, _ in self.turns if role == "tool"]
        self.prompt, self.last = self.said[0], self.turns[-1][1]
        self.turn = sum(role == "assistant" for role, _, _ in self.turns)
        self.is_lead = self.system.startswith(("LEAD", "You lead"))

    def _chat(self):
        for message in self.body["messages"]:
            ids = (
                [message["tool_call_id"]]
                if "tool_call_id" in message
                else [call["id"] for call in message.get("tool_calls", ())]
            )
            yield message["role"], _text(message.get("content")), ids

    def _responses(self):
        for kind, group in itertools.groupby(
            self.body["input"],
            lambda item: item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning"),
        ):
            items = list(group)
            if kind:
                yield (
                    "assistant",
                    "".join(_text(item.get("content")) for item in items),
                    [item["call_id"] for item in items if "call_id" in item],
                )
            else:
                yield from (
                    ("tool", _text(item["output"]), [item["call_id"]])
                    if "call_id" in item
                    else (item["role"], _text(item["content"]), [])
                    for item in items
                )

    def _anthropic(self):
        if "system" in self.body:
            yield "system", _text(self.body["system"]), []
        for message in self.body["messages"]:
            blocks = message["content"]
            if message["role"] == "assistant":
                yield "assistant", _text(blocks), [block["id"] for block in blocks if block["type"] == "tool_use"]
            else:
                results = [block for block in blocks if "tool_use_id" in block]
                yield from (("tool", _text(block["content"]), [block["tool_use_id"]]) for block in results)
                if len(results) < len(blocks):
                    yield "user", _text(blocks), []

    def _gemini(self):
        if "systemInstruction" in self.body:
            yield "system", _text(self.body["systemInstruction"]["parts"]), []
        made, answered = itertools.count(), itertools.count()
        for content in self.body["contents"]:
            parts = content["parts"]
            if content["role"] == "model":
                said = [part for part in parts if not part.get("thought")]
                yield "assistant", _text(said), [str(next(made)) for part in parts if "functionCall" in part]
                continue
            for part in parts:
                if response := part.get("functionResponse"):
                    output = response["response"].get("output", response["response"])
                    yield "tool", _json_text(output), [str(next(answered))]
                else:
                    yield "user", part.get("text", ""), []


def _calls(reply):
    return [(made[2] if len(made) > 2 else f"id{next(_ids):07}", made[0], made[1]) for made in reply.calls]


def _json_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _chat(reply, request):
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": _json_text(args)}}
        for id_, name, args in _calls(reply)
    ]
    finish = {"done": "tool_calls" if calls else "stop", "truncated": "length", "refused": "content_filter"}.get(
        reply.stop, reply.stop
    )
    usage = reply.usage and {
        "prompt_tokens": reply.usage[0],
        "completion_tokens": reply.usage[1],
        "total_tokens": sum(reply.usage[:2]),
        "prompt_tokens_details": dict(zip(("cached_tokens", "cache_write_tokens"), reply.usage[2:], strict=False)),
    }
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls}
    message |= {"reasoning_content": "sealed"} if reply.thinks else {}
    body = {
        "id": f"r{next(_ids)}",
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage,
        "system_fingerprint": reply.fingerprint,
    }

    def chunks():
        deltas = [{"reasoning_content": "sealed"}] * reply.thinks
        deltas += [{"content": piece} for piece in _halves(reply.text)]
        for made in calls:  # all at index 0, as local servers send them
            deltas.append(
                {"tool_calls": [{"index": 0, "id": made["id"], "function": {"name": made["function"]["name"]}}]}
            )
            deltas += [
                {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
                for piece in _halves(made["function"]["arguments"])
            ]
        yield from ({"choices": [{"delta": delta}]} for delta in deltas)
        yield {"choices": [{"delta": {}, "finish_reason": finish}]}
        yield {"choices": [], "usage": usage, "system_fingerprint": reply.fingerprint}

    return body, chunks()


def _responses(reply, request):
    part = (
        {"type": "refusal", "refusal": "no"} if reply.stop == "refused" else {"type": "output_text", "text": reply.text}
    )
    sealed = f"sealed for {request.body['model']}"
    output = [{"type": "reasoning", "id": "rs_1", "encrypted_content": sealed, "summary": []}] * reply.thinks
    if reply.text or not reply.thinks:
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": [part]})
    output += [
        {"type": "function_call", "call_id": id_, "name": name, "arguments": _json_text(args)}
        for id_, name, args in _calls(reply)
    ]
    read, written, cached, stored = (*(reply.usage or (0, 0, 0)), 0)[:4]
    body = {
        "status": "completed" if reply.stop in ("done", "refused") else "incomplete",
        "incomplete_details": None
        if reply.stop in ("done", "refused")
        else {"reason": reply.stop.replace("truncated", "max_output_tokens")},
        "output": output,
        "usage": {
            "input_tokens": read,
            "output_tokens": written,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": stored},
        },
    }
    deltas = [{"type": "response.output_text.delta", "delta": piece} for piece in _halves(reply.text)]
    return body, [*deltas, {"type": f"response.{body['status']}", "response": body}]


def _anthropic(reply, request):
    blocks = []
    if reply.thinks:
        blocks.append(
            {"type": "thinking", "thinking": "", "signature": strict.seal(request.body, request.body["messages"])}
        )
    # Claude does send an empty text block between its thinking and its calls.
    blocks += [{"type": "text", "text": reply.text}] * bool(reply.text or (reply.thinks and reply.calls))
    blocks += [{"type": "tool_use", "id": id_, "name": name, "input": args} for id_, name, args in _calls(reply)]
    stop = {"done": "tool_use" if reply.calls else "end_turn", "truncated": "max_tokens", "refused": "refusal"}.get(
        reply.stop, reply.stop
    )
    read, written, cached, stored = (*(reply.usage or (0, 0, 0)), 0)[:4]
    usage = {"input_tokens": read - cached - stored, "output_tokens": written, "cache_read_input_tokens": cached}
    usage["cache_creation_input_tokens"] = stored
    body = {
        "id": f"r{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": blocks,
        "stop_reason": stop,
        "usage": usage,
    }

    def chunks():
        yield {"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}}
        for index, block in enumerate(blocks):
            is_text = block["type"] == "text"
            if block["type"] == "thinking":
                yield {"type": "content_block_start", "index": index, "content_block": block | {"signature": ""}}
                delta = {"type": "signature_delta", "signature": block["signature"]}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
                continue
            yield {
                "type": "content_block_start",
                "index": index,
                "content_block": block | ({"text": ""} if is_text else {"input": {}}),
            }
            for piece in _halves(block["text"] if is_text else json.dumps(block["input"])):
                delta = (
                    {"type": "text_delta", "text": piece}
                    if is_text
                    else {"type": "input_json_delta", "partial_json": piece}
                )
                yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": written}}

    return body, chunks()


def _gemini(reply, request):
    parts = [{"text": "Let me see.", "thought": True}] * reply.thinks + [{"text": reply.text}] * bool(reply.text)
    for index, (_, name, args) in enumerate(_calls(reply)):
        parts.append(
            {"functionCall": {"name": name, "args": args}} | ({} if index else {"thoughtSignature": "c2VhbGVk"})
        )
    finish = {"done": "STOP", "truncated": "MAX_TOKENS", "refused": "SAFETY"}.get(reply.stop, reply.stop)
    read, written, _ = reply.usage or (0, 0, 0)
    body = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "usageMetadata": {"promptTokenCount": read, "candidatesTokenCount": written, "totalTokenCount": read + written},
    }
    return body, [body]


def event_stream(chunks):
    text = "".join(
        (f"event: {chunk['type']}\n" if "type" in chunk else "") + f"data: {json.dumps(chunk)}\n\n" for chunk in chunks
    )
    return web.Response(text=text, content_type="text/event-stream")


class Server:
    """`brain` takes a Request and gives a Reply, a text, or a raw response. It may be async.

    Whether the platform probes a model after a failure depends on timing, so probes have a brain and a list apart.
    """

    def __init__(self, brain=None, *, records=True):
        self.brain, self.records = brain, records
        self.probe_brain = lambda _: "ok"
        self.requests, self.probes, self.errors = [], [], []
        self.count = self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=2**28)
        self.batches = Batches(self, app.router)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        assert not self.errors, self.errors[:3]

    @property
    def tasks(self):
        return [request for request in self.requests if not request.is_lead]

    @property
    def lead(self):
        return [request for request in self.requests if request.is_lead]

    async def _handle(self, http):
        return await self.respond(http.path, http.headers, await http.read())

    async def respond(self, path, headers, raw, *, is_batched=False):
        request = Request(path, headers, raw)
        request.is_batched = is_batched
        if is_probe := request.prompt == "Reply with: ok":
            self.probes.append(request)
        else:
            self.count += 1
            self.requests += [request] * self.records
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            assert not (faults := [*strict.faults(request)]), faults
            reply = (self.probe_brain if is_probe else self.brain)(request)
            while inspect.isawaitable(reply):
                reply = await reply
        except Exception as error:
            self.errors.append(repr(error))
            return http_error(400, repr(error))
        finally:
            self.in_flight -= 1
        if isinstance(reply, web.StreamResponse):
            return reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        write = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[request.protocol]
        body, chunks = write(reply, request)
        return event_stream(chunks) if request.is_streamed else web.json_response(body)


async def after(seconds, reply):
    await asyncio.sleep(seconds)
    return reply
