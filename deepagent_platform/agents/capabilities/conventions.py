"""The project's instructions: the general ones in the system prompt, and nested ones when a file below them is used."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.config.registry import Definition
from deepagent_platform.config.schema import FILE_TOOLS
from deepagent_platform.events import Notice, Read, Replied, Said
from deepagent_platform.models.profile import Profile
from deepagent_platform.store.conversation import BYTES_PER_TOKEN
from deepagent_platform.store.journal import Journal
from deepagent_platform.util.text import cut_middle
from deepagent_platform.workspace.conventions import Conventions, Texts
from deepagent_platform.workspace.view import Workspace

_SHARE_OF_CONTEXT = 4


def general_text(texts: Texts) -> str:
    return "\n\n".join(instruction("conventions", name=name, folder="", text=text) for name, text in texts.items())


def nested_text(path: str, text: str) -> str:
    return instruction("conventions", name=path, folder=posixpath.dirname(path), text=text)


def conventions_for(agent: Definition, profile: Profile, workspace: Workspace, journal: Journal) -> Capability | None:
    given = agent.given_instructions
    if agent.instructions is False or (given is None and not agent.instructions):
        return None
    source = Conventions(workspace)
    text = general_text(source.general()) if given is None else given
    room = profile.context_tokens * BYTES_PER_TOKEN // _SHARE_OF_CONTEXT
    if len(text.encode()) > room:
        warning = f"{agent.name} gets only {room:,} bytes of the project's instructions, a quarter of its context"
        journal.emit(Notice(warning, "warning"))
    text = cut_middle(text, room)
    return _FollowsFiles(text, source, journal, room) if given is None else Capability(instructions=text)


class _FollowsFiles(Capability):
    def __init__(self, general: str, source: Conventions, journal: Journal, room: int) -> None:
        super().__init__(instructions=general)
        self._source, self._journal, self._room = source, journal, room

    async def before_model(self, agent: str, max_input_bytes: int) -> Said | None:
        entries = self._journal.state.conversations[agent].entries
        calls = next((entry.calls for entry in reversed(entries) if isinstance(entry, Replied)), ())
        for note in self._notes(call.args for call in calls if call.name in FILE_TOOLS):
            if not any(isinstance(entry, Said) and entry.text == note for entry in entries):
                self._journal.emit(Said(agent, note, "instructions"))
        return None

    def told_for(self, reads: Sequence[Read]) -> list[str]:
        return self._notes(read.args for read in reads)

    def _notes(self, arguments: Iterable[Mapping[str, Any]]) -> list[str]:
        given = [args.get(key) for args in arguments for key in ("file_path", "new_path")]
        paths = [path for path in given if isinstance(path, str) and "/" in path and "\0" not in path]
        nested = self._source.nested(paths) if paths else {}
        return [cut_middle(nested_text(path, text), self._room) for path, text in nested.items()]
