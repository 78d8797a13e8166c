"""Ollama drops what does not fit its context window, and answers from the rest as if it had read all."""

from langchain_core.messages import AIMessage, BaseMessage

from deepagent_platform.models.failures import Trouble

# Tokenizers split text at least at these places before they look anything up, so each match is a token or more.
_PIECE = r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+"
_MARGIN = 0.9


def dropped_input(provider: str, sent: list[BaseMessage], reply: AIMessage) -> Trouble | None:
    """Other servers are not checked: some leave cached tokens out of their count."""
    is_ollama = provider == "ollama" or reply.response_metadata.get("system_fingerprint") == "fp_ollama"
    if not (is_ollama and reply.usage_metadata and (read := reply.usage_metadata["input_tokens"])):
        return None
    import regex

    # Chat templates may shorten the model's own earlier words.
    least = sum(len(regex.findall(_PIECE, message.text)) for message in sent if message.type != "ai")
    if read >= least * _MARGIN:
        return None
    return Trouble(
        "too_long",
        f"Ollama read only {read:,} tokens of a prompt of {least:,} or more; start it with a larger "
        "OLLAMA_CONTEXT_LENGTH, and set the model's context_tokens to that",
    )
