"""Takes back a conversation's changes, a turn at a time."""

from deepagent_platform.errors import UsageError
from deepagent_platform.events import LEAD, ChangesDropped
from deepagent_platform.runtime.applying import Applier
from deepagent_platform.runtime.session import Session
from deepagent_platform.store.layers import Changes, event_of
from deepagent_platform.util.text import some
from deepagent_platform.workspace.summary import tally


class Undoing:
    def __init__(self, session: Session) -> None:
        self._session, self._state = session, session.state
        self._before_turns: list[Changes] = []

    def note_turn(self) -> None:
        if self._before_turns[-1:] != [self._state.virtual_files]:
            self._before_turns.append(dict(self._state.virtual_files))

    def forget_turns(self) -> None:
        """Once files are written, what was pending before no longer fits the disk."""
        self._before_turns = []

    def undo(self) -> str:
        """Says what it did. Raises UsageError if there is nothing to take back."""
        now, emit = self._state.virtual_files, self._session.journal.emit
        while self._before_turns:
            earlier = self._before_turns.pop()
            if paths := sorted(path for path in {*now, *earlier} if now.get(path) != earlier.get(path)):
                emit(ChangesDropped("", paths, []))
                for path in filter(earlier.__contains__, paths):
                    emit(event_of(earlier[path], agent=LEAD, path=path))
                return f"took back the latest changes to {some(paths, 20)}"
        if now and self._state.start.resumed:
            raise UsageError("the changes that are waiting are older than this chat; /diff shows them")
        if not self._state.files.on_disk:
            raise UsageError("there is no change to take back")
        disk = self._session.run.workspace
        undone = Applier(self._state, disk, emit, (), dry_run=False).undo()
        if undone.is_withheld:
            raise UsageError(f"nothing was restored, since the files go together: {undone.refusals}")
        return f"{tally(undone.steps, disk.root, 'restored')}; the changes are waiting again, for /apply"
