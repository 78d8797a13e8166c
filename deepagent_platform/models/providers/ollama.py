"""Ollama drops what does not fit its context window, and answers from the rest as if it had read all."""

from deepagent_platform.events import Entry, Replied, Said
from deepagent_platform.models.catalog import ModelEntry
from deepagent_platform.models.failures import ProviderError
from deepagent_platform.models.providers.base import Completion
from deepagent_platform.models.request import Request

# Tokenizers split text at least at these places before they look anything up, so each match is a token or more.
# Chinese and Japanese have no spaces, and no tokenizer takes more than a few of their characters at a time.
_PIECE = r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,3}|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]{1,24}|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+"
_MARGIN = 0.9
_WINDOWS = {2**power for power in range(11, 21)}


def dropped_input(model: ModelEntry, request: Request, completion: Completion) -> ProviderError | None:
    """Other servers are not checked: they refuse what is too long, and some leave cached tokens out of their count."""
    read = completion.usage.input
    if not read or not (model.provider == "ollama" or completion.server == "fp_ollama"):
        return None
    least = _least_tokens(request.system, request.entries)
    for index, entry in reversed(list(enumerate(request.entries))):
        if isinstance(entry, Said):
            break
        # Within a turn, a conversation only grows from the count that came with its last reply.
        if isinstance(entry, Replied) and entry.model == model.profile.label and not entry.estimated:
            least = max(least, entry.usage.input + _least_tokens("", request.entries[index + 1 :]))
            break
    # One message that is too long by itself is cut to the window, which is nearly always a power of two.
    fills_a_window = not _WINDOWS.isdisjoint((read, read + 1)) and read + 1 >= (model.config.context_tokens or 0)
    if read >= least and not fills_a_window:
        return None
    return ProviderError(
        "too_long",
        f"Ollama read only {read:,} tokens of a longer prompt; start it with a larger "
        "OLLAMA_CONTEXT_LENGTH, and set the model's context_tokens to that",
    )


def _least_tokens(system: str, entries: list[Entry]) -> int:
    import regex

    # Chat templates may shorten the model's own earlier words.
    texts = [
        entry.text if isinstance(entry, Said) else entry.output for entry in entries if not isinstance(entry, Replied)
    ]
    return int(sum(len(regex.findall(_PIECE, text)) for text in (system, *texts)) * _MARGIN)
