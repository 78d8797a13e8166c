"""Bills a scripted server's requests by the providers' published rules for prompt caches and batches.

A token is four bytes. A cached prefix has at least 1,024 tokens, and can be read once the reply that wrote it has begun.
Anthropic, and OpenAI from GPT-5.6, cache only up to marks; earlier OpenAI models cache any prefix, in steps of 128 tokens.
"""

import asyncio
import hashlib
import itertools
import json
from dataclasses import replace

from tests.scripted import Reply

# USD per million tokens: input, output, cache read, cache write. A batch costs half.
PRICES = {"claude-sonnet-5-6": (2, 10, 0.1, 2.5), "gpt-5.4": (2.5, 15, 0.25, 2.5), "gpt-5.6": (5, 30, 0.5, 6.25)}
_LEAST_TOKENS = 1024
_MARKS = ("cache_control", "prompt_cache_breakpoint")


def _blocks(request):
    """The prompt in the order in which it is cached, as (text, whether it is marked)."""
    body = request.body
    messages = body.get("messages") or body["input"]
    for item in (*body.get("tools", ()), *([{"content": body["system"]}] if "system" in body else []), *messages):
        content = item.get("content")
        for block in content if isinstance(content, list) else [item if content is None else {"text": content}]:
            plain = {key: value for key, value in block.items() if key not in _MARKS}
            yield plain.get("text") or json.dumps(plain, separators=(",", ":")), len(plain) < len(block)
        if "tool_calls" in item:
            yield json.dumps(item["tool_calls"], separators=(",", ":")), False


class Biller:
    """A brain around another. `cost` is the bill, and `uncached` what the same requests would cost with no cache."""

    def __init__(self, brain, seconds=0.05):
        self._brain, self._seconds, self._cache = brain, seconds, set()
        self.cost = self.uncached = 0
        self.reads, self.writes = [], []

    async def __call__(self, request):
        blocks = list(_blocks(request))
        prompt = "".join(text for text, _ in blocks).encode()
        ends = list(itertools.accumulate(len(text.encode()) for text, _ in blocks))
        marks = [end for end, (_, is_marked) in zip(ends, blocks, strict=True) if is_marked]
        model = request.body["model"]
        if model == "gpt-5.4":
            ends = marks = range(0, len(prompt), 128 * 4)
        elif "cache_control" in request.body or (model == "gpt-5.6" and "prompt_cache_options" not in request.body):
            marks.append(len(prompt))

        def key(end):
            return hashlib.sha256(prompt[:end]).digest()

        marks = [end for end in marks if end >= _LEAST_TOKENS * 4]
        read = max((end for end in ends if marks and end <= marks[-1] and key(end) in self._cache), default=0) // 4
        written = marks[-1] // 4 - read if marks and model != "gpt-5.4" else 0
        await asyncio.sleep(0 if request.is_batched else self._seconds)
        self._cache.update(map(key, marks))
        reply = self._brain(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        output = (
            len((reply.text + "".join(json.dumps(call[:2], separators=(",", ":")) for call in reply.calls)).encode())
            // 4
        )
        tokens, prices, share = len(prompt) // 4, PRICES[model], (0.5 if request.is_batched else 1) / 1e6
        used = (tokens - read - written, output, read, written)
        self.cost += share * sum(count * price for count, price in zip(used, prices, strict=True))
        self.uncached += share * (tokens * prices[0] + output * prices[1])
        self.reads.append(read)
        self.writes.append(written)
        return replace(reply, usage=(tokens, output, read, written))


def use_model(project, model):
    """Points the project's model at its scripted server, under a name that the price list has."""
    is_claude = model.startswith("claude")
    entry = {
        "model": f"{'anthropic' if is_claude else 'openai'}:{model}",
        "base_url": project.server.url + ("" if is_claude else "/v1"),
    }
    project.config["models"]["main"] = entry | ({} if is_claude else {"api": "responses"})
    project.configure()
