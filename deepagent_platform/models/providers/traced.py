"""Reports a request of one of our own providers to LangChain's callbacks, as a chat model would."""

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import ensure_config, get_async_callback_manager_for_config, merge_configs

from deepagent_platform.models.catalog import ModelEntry
from deepagent_platform.models.providers.base import Completion, OnText, Provider
from deepagent_platform.models.providers.messages import to_messages
from deepagent_platform.models.request import Request
from deepagent_platform.models.thoughts import WithoutThoughts


def tags_of(request: Request) -> list[str]:
    """LangGraph streams the tokens of every model call that lacks this tag; only the lead's answers should be."""
    return [] if request.stream else ["nostream"]


async def complete_traced(
    provider: Provider, model: ModelEntry, request: Request, cap: int | None, on_text: OnText | None
) -> Completion:
    about = {"ls_provider": model.provider, "ls_model_name": model.name, "ls_model_type": "chat"}
    config = merge_configs(ensure_config(), {"tags": tags_of(request), "metadata": about})
    (run,) = await get_async_callback_manager_for_config(config).on_chat_model_start(
        {"name": provider.span_name},
        [to_messages(request.entries, system=request.system)],
        name=provider.span_name,
        invocation_params={"model": model.name, "tools": request.tools},
    )
    message_id = f"run-{run.run_id}"

    async def tell(text: str) -> None:
        assert on_text
        await on_text(text)
        await run.on_llm_new_token(text, chunk=ChatGenerationChunk(message=AIMessageChunk(content=text, id=message_id)))

    try:
        completion = await provider.complete(request, cap, WithoutThoughts(tell).add if on_text else None)
    except BaseException as error:
        await run.on_llm_error(error)
        raise
    usage, completion.id = completion.usage, message_id
    message = AIMessage(
        completion.text,
        id=message_id,
        tool_calls=[{"id": call.id, "name": call.name, "args": call.args} for call in completion.calls],
        response_metadata={"finish_reason": completion.finish, "model_name": model.name},
        usage_metadata={
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "input_token_details": {"cache_read": usage.cache_read, "cache_creation": usage.cache_write},
        },
    )
    await run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
    return completion
