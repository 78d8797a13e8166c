"""A LangChain chat model that runs in this process, on mistral.rs. Tool calls are held to a grammar."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

from deepagent_platform.config.result_schema import closed, nest
from deepagent_platform.events import Usage
from deepagent_platform.models.catalog import EMBEDDED_MAX_TOKENS
from deepagent_platform.models.sdk_chat import Json, OwnChat, ai_message
from deepagent_platform.text import to_json
from deepagent_platform.threads import in_thread, raise_if_abandoned

_SAMPLING = {"temperature": 0.2, "top_p": 0.9, "max_tokens": EMBEDDED_MAX_TOKENS}


class EngineError(Exception):
    """The engine refused this request; another try would do no better."""

    status_code = 400


class EmbeddedChat(OwnChat):
    """With `tool_choice="required"` it must call a tool; else it may also answer."""

    runner: Any = Field(exclude=True)
    params: Json = Field(default_factory=dict)

    @property
    def _llm_type(self) -> str:
        return "mistralrs"

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        *,
        tools: Sequence[Json] = (),
        tool_choice: str | None = None,
        **_: Any,
    ) -> ChatResult:
        functions = [tool["function"] for tool in tools]
        # With one tool that must be called, the model writes just its arguments, which a small one does better.
        only = functions[0] if len(functions) == 1 and tool_choice == "required" else None
        turns = [_turn(message) for message in messages]
        options: Json = _SAMPLING | self.params | {"stop_seqs": stop}
        if functions:
            schema = only["parameters"] if only else _choice(functions, may_answer=tool_choice != "required")
            guidance = {
                "x-guidance": {
                    "whitespace_flexible": False,
                    "item_separator": ", ",
                    "key_separator": ": ",
                    "lenient": True,
                }
            }
            options |= {"grammar_type": "json_schema", "grammar": to_json(schema | guidance)}
            if turns[0]["role"] != "system":
                turns.insert(0, {"role": "system", "content": ""})
            turns[0]["content"] += _menu(functions, only, tool_choice != "required")
        text, finish, usage = await in_thread(self._complete, turns, options)
        calls = []
        if functions and finish != "length":
            value = json.loads(text)
            if only or "tool" in value:
                text, calls = "", [(None, only["name"], value) if only else (None, value["tool"], value["arguments"])]
            else:
                text = value["answer"]
        return ChatResult(generations=[ChatGeneration(message=ai_message(text, calls, usage, finish, {}))])

    def _complete(self, turns: list[Json], options: Json) -> tuple[str, str | None, Usage]:
        import mistralrs

        pieces, finish, usage = [], None, Usage()
        try:
            request = mistralrs.ChatCompletionRequest(messages=turns, model="default", stream=True, **options)
            for chunk in self.runner.send_chat_completion_request(request):
                raise_if_abandoned()
                pieces.append(chunk.choices[0].delta.content or "")
                finish = chunk.choices[0].finish_reason
                if chunk.usage:
                    usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
        except (ValueError, TypeError, RuntimeError) as error:
            raise EngineError(str(error).partition("\n")[0]) from error
        return "".join(pieces), finish, usage


def _turn(message: BaseMessage) -> Json:
    if isinstance(message, AIMessage):
        calls = [to_json({"tool": call["name"], "arguments": call["args"]}) for call in message.tool_calls]
        return {"role": "assistant", "content": "\n".join(calls) or str(message.text)}
    prefix = "The tool answered:\n" if message.type == "tool" else ""
    return {"role": "system" if message.type == "system" else "user", "content": prefix + str(message.text)}


def _choice(functions: list[Json], *, may_answer: bool) -> Json:
    calls = [
        closed(tool={"const": tool["name"]}, arguments=nest(tool["parameters"], f"/anyOf/{index}/properties/arguments"))
        for index, tool in enumerate(functions)
    ]
    return {"anyOf": calls + [closed(answer={"type": "string"})] * may_answer}


def _menu(functions: list[Json], only: Json | None, may_answer: bool) -> str:
    def fields(tool: Json) -> list[str]:
        properties = tool["parameters"].get("properties", {})
        return [
            f"{name} ({value['description']})" if isinstance(value, dict) and "description" in value else name
            for name, value in properties.items()
        ]

    if only:
        return f"\n\nReply in JSON with: {', '.join(fields(only))}."
    lines = [
        f"- {tool['name']}: {tool.get('description', '')} Arguments: {', '.join(fields(tool))}." for tool in functions
    ]
    answer = ' When you know the answer, reply {"answer": "..."}.' * may_answer
    return "\n".join(["\n\nTools:", *lines, 'To use one, reply {"tool": "...", "arguments": {...}}.' + answer])
