"""Tells a tool call that a model wrote as text, which happens where a server does not know the model's own format.

Such a call is never run: the same text may be a quotation from a file.
"""

import re
from collections.abc import Collection

import msgspec

_FENCE = r"```[^\n`]*\n((?:(?!```).)*)```"
_ONLY_A_FENCE = re.compile(_FENCE, re.DOTALL)
_ENDS_IN_A_FENCE = re.compile(rf"{_FENCE}\Z", re.DOTALL)
_QUOTED = re.compile(rf"{_FENCE}|`[^`\n]+`", re.DOTALL)
_MARKUP = re.compile(
    r"""<function=[\w.-]+\s*>?\s*(?:<parameter|\{|</function)  # Qwen's coders, Llama
    | <(?:\w+:)?tool_call>\s*(?:[{\[<]|[\w.-]+\s*(?:<arg_key|\(|\{|</))  # Hermes, Qwen, GLM, MiniMax
    | <[^<>\s]{0,10}\ ?invoke\ name=  # Claude, DeepSeek
    | \[TOOL_CALLS\]\s*(?:\[|[\w.-]+\s*[\[{])  # Mistral
    | <[|\uff5c](?:python_tag|tool.calls?.(?:section.)?begin|tool_call)  # Llama, Kimi, DeepSeek, Granite, Gemma
    | ^Action:\ *[\w.-]+\s+Action\ Input:  # ReAct
    | \bto=functions\.\w  # gpt-oss
    | \bprint\(default_api\.\w  # Gemini
    | ^\(I\ called\ \S+\ with\ \{  # how a request that offers no tools shows earlier calls
    """,
    re.VERBOSE | re.MULTILINE,
)
_PYTHON_CALL = re.compile(r"\[?(?:functions\.|default_api\.)?([\w-]+)\(\s*(?:\w+\s*=|\{).*\)\]?", re.DOTALL)
_SCRIPT = re.compile(r"(?:(?:const|let) \w+ = )?await (?:tools\.\w+|task)\(")
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input"}


def is_a_written_call(text: str, tools: Collection[str]) -> bool:
    """Code that an explanation follows is no call. JSON and Python count only if they name one of `tools`."""
    if fence := _ONLY_A_FENCE.fullmatch(text):
        text = fence[1].strip()
    elif text.endswith("```") and (fence := _ENDS_IN_A_FENCE.search(text)):
        code = fence[1].strip()
        if _named_in_json(code) in tools or (_MARKUP.match(code) and any(tool in code for tool in tools)):
            return True
    if "eval" in tools and _SCRIPT.match(text):
        return True
    if (named := _named_in_json(text)) is not None:
        return named in tools
    if (call := _PYTHON_CALL.fullmatch(text)) and call[1] in tools:
        return True
    prose = _QUOTED.sub("", text)
    return bool(_MARKUP.search(prose)) or _named_in_json(prose.rstrip().rpartition("\n")[2]) in tools


def _named_in_json(text: str) -> str | None:
    """The tool that a JSON text calls: "" if it calls none, and None if it is no JSON."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None
    if isinstance(value, dict):
        value = value.get("tool_calls", value)
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or _ARGUMENT_KEYS.isdisjoint(value):
        return ""
    return str(value.get("name") or value.get("tool") or "")
