"""Keeps source code from the model that `auto` falls back to. It judges code no better than chance."""

from pathlib import PurePosixPath

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.config.providers import EMBEDDED, USUAL_KEYS
from deepagent_platform.config.registry import Definition
from deepagent_platform.errors import UsageError
from deepagent_platform.events import Said
from deepagent_platform.store.state import RunState

_CODE = {
    *(".py", ".pyi", ".ipynb", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".vue", ".svelte", ".java", ".kt", ".kts"),
    *(".scala", ".groovy", ".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cs", ".fs", ".go", ".rs", ".zig", ".swift"),
    *(".m", ".mm", ".rb", ".php", ".pl", ".lua", ".r", ".jl", ".dart", ".ex", ".exs", ".erl", ".hs", ".ml", ".clj"),
    *(".sh", ".bash", ".zsh", ".ps1", ".sql", ".sol", ".tf", ".diff", ".patch"),
}


def refusal(what: str) -> UsageError:
    return UsageError(
        f'no model is set up for {what}: with no key, "auto" means the embedded model, which judges code no better '
        f"than chance.\n  for a hosted model: set {' or '.join(USUAL_KEYS.values())}\n"
        "  for a server of your own: pass --model mine, with this in agents.yaml:\n"
        '    models: {mine: {model: "openai:NAME", base_url: "http://127.0.0.1:11434/v1"}}\n'
        f"  to use the embedded model anyway: --model {EMBEDDED}"
    )


def code_among(paths: list[str]) -> str | None:
    return next((path for path in paths if PurePosixPath(path).suffix.lower() in _CODE), None)


class NoCode(Capability):
    def __init__(self, state: RunState, definition: Definition) -> None:
        super().__init__()
        self._state, self._is_reviewer = state, "reviewer" in definition.tags
        self._checked = 0

    async def before_model(self, agent: str, max_input_bytes: int) -> Said | None:
        if self._is_reviewer:
            raise refusal("reviewing code")
        if len(self._state.last_on_disk) > self._checked:
            if path := code_among([*self._state.last_on_disk][self._checked :]):
                raise refusal(f"reading {path}")
            self._checked = len(self._state.last_on_disk)
        return None
