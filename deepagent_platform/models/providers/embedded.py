"""A model that runs in this process, on mistral.rs. Tool calls are held to a grammar."""

import json
import re
from typing import Any

from deepagent_platform.config.result_schema import closed, nest
from deepagent_platform.events import Entry, Said, ToolFinished, Usage
from deepagent_platform.models.catalog import DEFAULT_REPLY_LIMITS, ModelEntry
from deepagent_platform.models.providers.base import Completion, Json, OnText, Provider, tool_call
from deepagent_platform.models.request import Request
from deepagent_platform.util.text import to_json
from deepagent_platform.util.threads import in_thread, raise_if_abandoned

_SAMPLING = {"temperature": 0.2, "top_p": 0.9, "max_tokens": DEFAULT_REPLY_LIMITS["local"], "enable_thinking": False}
_GRAMMAR_OPTIONS = {
    "x-guidance": {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
}


class EngineError(Exception):
    """The engine refused this request; another try would do no better."""

    status_code = 400


class EmbeddedProvider(Provider):
    span_name = "EmbeddedChat"

    def __init__(self, model: ModelEntry, runner: Any) -> None:
        self._params, self._runner = model.config.params, runner
        # Without this, SmolLM3's template adds today's date, and its choices change from day to day.
        self._plain_system = " /system_override" if "smollm3" in model.name.lower() else ""

    async def complete(self, request: Request, cap: int | None, on_text: OnText | None) -> Completion:
        functions = [tool["function"] for tool in request.tools]
        # With one tool that must be called, the model writes just its arguments, which a small one does better.
        only = functions[0] if len(functions) == 1 and request.must_call else None
        if only and len(request.entries) == 1 and (labels := _only_labels(only)):
            return await self._choose(request, only, labels)
        system = request.system
        options = _SAMPLING | ({"temperature": 0} if only and _is_a_choice(only) else {}) | self._params
        if functions:
            schema = only["parameters"] if only else _choice(functions, may_answer=not request.must_call)
            options |= {"grammar_type": "json_schema", "grammar": to_json(schema | _GRAMMAR_OPTIONS)}
            system += _menu(functions, only, may_answer=not request.must_call)
        turns = [{"role": "system", "content": system}] if system else []
        turns += [_turn(entry) for entry in request.entries]
        completion = await in_thread(self._generate, turns, options)
        if functions and completion.finish != "length":
            value = json.loads(completion.text)
            if only:
                completion.text, completion.calls = "", [tool_call(None, only["name"], value)]
            elif "tool" in value:
                completion.text, completion.calls = "", [tool_call(None, value["tool"], value["arguments"])]
            else:
                completion.text = value["answer"]
        return completion

    async def _choose(self, request: Request, tool: Json, labels: list[str]) -> Completion:
        """It picks far better when it writes the bare label, as it would unasked, than inside JSON."""
        spellings = {label.capitalize(): label for label in labels} | {label: label for label in labels}
        pattern = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", spelling) for spelling in spellings)
        options = _SAMPLING | {"temperature": 0} | self._params | {"grammar_type": "regex", "grammar": f"({pattern})"}
        turns = [{"role": "system", "content": request.system + self._plain_system}] if request.system else []
        turns.append(
            {"role": "user", "content": f"{_turn(request.entries[0])['content']}\n\nReply with the label only."}
        )
        completion = await in_thread(self._generate, turns, options)
        if completion.text in spellings:
            (field,) = tool["parameters"]["properties"]
            completion.text, completion.calls = "", [tool_call(None, tool["name"], {field: spellings[completion.text]})]
        return completion

    def _generate(self, turns: list[Json], options: Json) -> Completion:
        import mistralrs

        pieces, completion = [], Completion("", [], finish=None)
        try:
            request = mistralrs.ChatCompletionRequest(messages=turns, model="default", stream=True, **options)
            for chunk in self._runner.send_chat_completion_request(request):
                raise_if_abandoned()
                pieces.append(chunk.choices[0].delta.content or "")
                completion.finish = chunk.choices[0].finish_reason
                if chunk.usage:
                    completion.usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
        except (ValueError, TypeError, RuntimeError) as error:
            raise EngineError(str(error).partition("\n")[0]) from error
        completion.text = "".join(pieces)
        return completion


def _turn(entry: Entry) -> Json:
    if isinstance(entry, Said):
        return {"role": "user", "content": entry.text}
    if isinstance(entry, ToolFinished):
        return {"role": "user", "content": f"The tool answered:\n{entry.output}"}
    calls = [to_json({"tool": call.name, "arguments": call.args}) for call in entry.calls]
    return {"role": "assistant", "content": "\n".join(calls) or entry.text}


def _choice(functions: list[Json], *, may_answer: bool) -> Json:
    choices = [
        closed(tool={"const": tool["name"]}, arguments=nest(tool["parameters"], f"/anyOf/{index}/properties/arguments"))
        for index, tool in enumerate(functions)
    ]
    if may_answer:
        choices.append(closed(answer={"type": "string"}))
    return {"anyOf": choices}


def _is_a_choice(tool: Json) -> bool:
    """Such an answer gains nothing from chance."""
    return all(isinstance(each, dict) and "enum" in each for each in tool["parameters"].get("properties", {}).values())


def _only_labels(tool: Json) -> list[str]:
    """Those of a result that is one label and nothing else."""
    fields = list(tool["parameters"].get("properties", {}).values())
    labels = fields[0].get("enum", []) if len(fields) == 1 and isinstance(fields[0], dict) else []
    return labels if all(isinstance(label, str) and label and label.isprintable() for label in labels) else []


def _fields(tool: Json) -> str:
    return ", ".join(
        f"{name} ({value['description']})" if isinstance(value, dict) and "description" in value else name
        for name, value in tool["parameters"].get("properties", {}).items()
    )


def _menu(functions: list[Json], only: Json | None, *, may_answer: bool) -> str:
    if only:
        return f"\n\nReply in JSON with: {_fields(only)}."
    lines = [f"- {tool['name']}: {tool.get('description', '')} Arguments: {_fields(tool)}." for tool in functions]
    how = 'To use one, reply {"tool": "...", "arguments": {...}}.'
    if may_answer:
        how += ' When you know the answer, reply {"answer": "..."}.'
    return "\n".join(["\n\nTools:", *lines, how])
