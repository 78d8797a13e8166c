"""Model names: which providers exist, and what `auto` means."""

from collections.abc import Iterable, Mapping

from deepagent_platform.util.text import suggest

EMBEDDED = "local:HuggingFaceTB/SmolLM3-3B"
USUAL_KEYS = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY", "google_genai": "GOOGLE_API_KEY"}
_AUTO = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-5.4", "google_genai": "gemini-flash-latest"}
# Those of LangChain's init_chat_model, listed here because checking a config must not import it.
PROVIDERS = (
    *("local", "anthropic", "anthropic_bedrock", "azure_ai", "azure_openai", "baseten", "bedrock", "bedrock_converse"),
    *("cohere", "deepseek", "fireworks", "google_anthropic_vertex", "google_genai", "google_vertexai", "groq"),
    *("huggingface", "ibm", "litellm", "mistralai", "nvidia", "ollama", "openai", "openrouter", "perplexity"),
    *("together", "upstage", "xai", "bedrock_mantle_anthropic", "bedrock_mantle_openai", "langsmith", "meta"),
)


def usual_key(provider: str, env: Mapping[str, str]) -> str | None:
    """The variable that holds a provider's key."""
    if provider == "google_genai" and not env.get("GOOGLE_API_KEY") and env.get("GEMINI_API_KEY"):
        return "GEMINI_API_KEY"
    return USUAL_KEYS.get(provider)


def auto(env: Mapping[str, str]) -> tuple[str, str]:
    """The model that `auto` stands for, and why."""
    for provider in USUAL_KEYS:
        if env.get(key := usual_key(provider, env) or ""):
            return f"{provider}:{_AUTO[provider]}", f"{key} is set"
    return EMBEDDED, f"none of {', '.join(USUAL_KEYS.values())} is set"


def problem_with(reference: str, named: Iterable[str]) -> str | None:
    """Why `reference` names no model, if it does not."""
    if reference in named:
        return None
    provider, colon, name = reference.partition(":")
    if not colon or not name.strip():
        how = 'write provider:name, as in openai:NAME, or a name under "models"'
        return f'unknown model "{reference}" ({how}){suggest(reference, named)}'
    return None if provider in PROVIDERS else f'unknown provider "{provider}"{suggest(provider, PROVIDERS)}'
