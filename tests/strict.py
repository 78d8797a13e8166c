"""What real providers refuse. The scripted server refuses the same, so every test runs under these rules.

Each rule yields the provider's complaint. The comment above it names its source: a document, or a report of the
refusal itself as `owner/repository#number` on GitHub.
"""

import hashlib
import itertools
import json
import re

import jsonschema_rs

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
DRAFT = jsonschema_rs.validator_for({"$ref": "https://json-schema.org/draft/2020-12/schema"}, offline=True)
THINKING = ("thinking", "redacted_thinking")


def faults(request):
    yield from _pairing(request)
    yield from {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[request.protocol](
        request
    )


def _pairing(request):
    # The function-calling guides of OpenAI, Anthropic and Google: each call is answered, once, right after its turn.
    waiting, seen = [], set()
    for index, (role, _, ids) in enumerate([*request.turns, ("user", "", [])]):
        if role == "tool" and ids[0] in waiting:
            waiting.remove(ids[0])
        elif role == "tool":
            yield "a tool result answers no call"
        elif waiting or (role == "system" and index):
            yield "a tool call has no result, or a system message is not first"
        elif "" in ids or len(seen.union(ids)) != len(seen) + len(ids):
            yield "a call id is empty or used twice"
        else:
            waiting = list(ids)
            seen.update(ids)
    # Mistral's validator (mistral-common), Gemini, and Claude models that take no prefill.
    if request.turns[-1][0] == "assistant":
        yield "the last turn is the assistant's"
    # The API references of OpenAI (`function.name`) and Anthropic (`tools.name`).
    yield from (
        f"the tool name {name!r} does not match the pattern" for name in request.tools if not NAME.fullmatch(name)
    )


def _schemas_in(schema):
    if isinstance(schema, dict):
        yield schema
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _schemas_in(inner)


def _openai_schemas(request):
    for name, schema in request.tools.items():
        # nspady/google-calendar-mcp#39
        if schema.get("type") != "object" or {"oneOf", "anyOf", "allOf", "enum", "not"} & set(schema):
            yield f"{name}: the schema must be an object, with no oneOf, anyOf, allOf, enum or not at its top"
        # OpenAI's errors "object schema missing properties" and "array schema missing items".
        if "properties" not in schema:
            yield f"{name}: object schema missing properties"
        if any(inner.get("type") == "array" and "items" not in inner for inner in _schemas_in(schema)):
            yield f"{name}: array schema missing items"


def _chat(request):
    yield from _openai_schemas(request)
    body, roles = request.body, [role for role, _, _ in request.turns if role != "system"]
    # Mistral's validator, also inside vLLM; the chat templates of Gemma and Llama 2.
    for before, role in itertools.pairwise(["assistant", *roles]):
        if (before, role) in (("tool", "user"), ("user", "user"), ("assistant", "assistant")):
            yield f"unexpected role {role} after role {before}"
    # OpenAI's error `empty_array`.
    if body.get("tools") == []:
        yield "tools is empty"
    for message in (message for message in body["messages"] if message["role"] == "assistant"):
        # Mistral's validator.
        if message.get("tool_calls") == [] or not (message.get("content") or message.get("tool_calls")):
            yield "an assistant message has neither content nor calls"
        # DeepSeek's guide to its thinking mode.
        if body["model"].startswith("deepseek") and "reasoning_content" not in message:
            yield "the reasoning_content must be passed back"
        for call in message.get("tool_calls", ()):
            # OpenAI checks the history's names and ids too; vLLM parses its arguments again.
            if not NAME.fullmatch(call["function"]["name"]) or len(call["id"]) > 40:
                yield "an earlier call's name or id is invalid"
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                yield "an earlier call's arguments are no object"
            # Mistral's validator.
            if body["model"].startswith("mistral") and not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
                yield "a call id is not nine letters and digits"


def _responses(request):
    yield from _openai_schemas(request)
    items = request.body["input"]
    for item, following in itertools.pairwise([*items, {}]):
        # llama.cpp's server.
        if "type" not in item:
            yield "an item has no type"
        # vercel/ai#7543 and #12689; NousResearch/hermes-agent#102282
        if "id" in item and not request.body["store"]:
            yield "the item is not found: items are not persisted when store is false"
        if item.get("type") == "function_call" and not NAME.fullmatch(item["name"]):
            yield "an earlier call's name is invalid"
        if item.get("type") == "reasoning":
            # continuedev/continue#8933
            if following.get("role") != "assistant" and following.get("type") not in ("function_call", "reasoning"):
                yield "reasoning was provided without its required following item"
            # OpenAI's error `invalid_encrypted_content`.
            if item.get("encrypted_content") != f"sealed for {request.body['model']}":
                yield "the encrypted content could not be verified"


def seal(body, messages):
    """Claude's signature for thinking that follows these messages."""
    earlier = [
        {key: value for key, value in block.items() if key != "cache_control"}
        for message in messages
        for block in message["content"]
        if block["type"] not in THINKING
    ]
    bound = json.dumps([body["model"], body.get("system"), body.get("tools"), earlier], sort_keys=True)
    return f"sealed {hashlib.sha256(bound.encode()).hexdigest()[:12]}"


def _anthropic_schemas(request):
    for name, schema in request.tools.items():
        # anthropics/claude-code#5319
        if schema.get("type") != "object" or {"oneOf", "anyOf", "allOf"} & set(schema):
            yield f"{name}: input_schema does not support oneOf, allOf, or anyOf at the top level"
        # anthropics/claude-code#79418
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema.get("properties", ())):
            yield f"{name}: property keys should match the pattern"
        # Anthropic's error "It must match JSON Schema draft 2020-12".
        if not DRAFT.is_valid(schema):
            yield f"{name}: the JSON schema is invalid"


def _anthropic(request):
    yield from _anthropic_schemas(request)
    body, messages = request.body, request.body["messages"]
    blocks = [*body.get("system", ()), *(block for message in messages for block in message["content"])]
    # Anthropic's guide to prompt caching.
    if sum("cache_control" in block for block in blocks) > 4:
        yield "more than 4 blocks have cache_control"
    for block in blocks:
        # NousResearch/hermes-agent#13010
        if block["type"] == "text" and not block["text"].strip():
            yield "text content blocks must contain non-whitespace text"
        # The API reference (`tool_use.id`).
        if block["type"] == "tool_use" and not (NAME.fullmatch(block["id"]) and isinstance(block["input"], dict)):
            yield "a tool_use has an invalid id or input"
    for index, message in enumerate(messages):
        kinds = [block["type"] for block in message["content"]]
        # tailcallhq/forgecode#2107
        if not kinds or kinds[-1] in THINKING:
            yield "a message is empty, or its final block is thinking"
        # The SDK's beta_thinking_block_binding_param.py; pydantic/pydantic-ai#7984
        for block in message["content"]:
            if block["type"] == "thinking" and block["signature"] != seal(body, messages[:index]):
                yield "a thinking block is bound to a different conversation"
    # n8n-io/n8n#22550
    if body.get("thinking", {}).get("type") == "enabled":
        last_prompt = max(
            index
            for index, message in enumerate(messages)
            if message["content"][0]["type"] == "text" and message["role"] == "user"
        )
        if (turn := messages[last_prompt + 1 :]) and turn[0]["content"][0]["type"] not in THINKING:
            yield "a final assistant message must start with a thinking block"


def _gemini(request):
    contents = request.body["contents"]
    for before, content in itertools.pairwise([{"role": "model"}, *contents]):
        calls = [part for part in content["parts"] if "functionCall" in part]
        # Google's errors "contents.parts must not be empty" and "must have a text parameter".
        if not content["parts"] or any(not any(part.values()) for part in content["parts"]):
            yield "a part is empty"
        # google-gemini/gemini-cli#27170
        if calls and before["role"] != "user":
            yield "a function call turn must come immediately after a user turn or a function response turn"
        # Google's guide to thought signatures; mpfaffenberger/code_puppy#165
        if calls and calls[0].get("thoughtSignature") not in ("c2VhbGVk", "skip_thought_signature_validator"):
            yield "a function call is missing a thought_signature"
