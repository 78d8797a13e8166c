"""Runs commands on this machine, at most one a core, in the best sandbox that works here."""

import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from deepagent_platform.config.registry import CurrentRegistry
from deepagent_platform.errors import ToolError
from deepagent_platform.sandbox.backend import Backend, Job
from deepagent_platform.sandbox.bubblewrap import Bubblewrap
from deepagent_platform.sandbox.collect import DiskChanged, collect
from deepagent_platform.sandbox.command import TIMED_OUT, TRIAL, Command, CommandResult, NoSandbox, Shell
from deepagent_platform.sandbox.landlock import Landlock
from deepagent_platform.sandbox.scratch import Scratch
from deepagent_platform.sandbox.survey import Survey
from deepagent_platform.sandbox.toolchain import Toolchain, find_toolchain
from deepagent_platform.store.layers import Change
from deepagent_platform.util.slots import Slots
from deepagent_platform.util.text import one_line
from deepagent_platform.util.threads import in_thread
from deepagent_platform.util.timing import Clock
from deepagent_platform.workspace.merge import layer_of
from deepagent_platform.workspace.private_keys import hide_keys
from deepagent_platform.workspace.view import Workspace

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
_cores = Slots(CORES)
_BACKENDS: dict[str, type[Backend]] = {"bubblewrap": Bubblewrap, "landlock": Landlock}
_TOOLCHAIN_SECONDS = 30
_SECONDS_TO_CLOSE = 3
_LANDLOCK_LIMITS = "this ran under Landlock, where only the workspace and $TMPDIR are writable, not /tmp or /dev/shm"
_HOW_TO_INSTALL = (
    "Install bubblewrap 0.11 or later, from your system's packages or conda-forge. Where user namespaces are "
    "forbidden, as in Docker, install the \"landlock\" extra (pip install '.[landlock]'), which needs Linux 6.12"
)


class Sandbox(Shell):
    def __init__(self, root: str, registry: CurrentRegistry) -> None:
        self._disk = Workspace(root, registry)
        self._scratch: Scratch | None = None
        self._survey: Survey | None = None
        self._toolchain: Toolchain | None = None
        self._toolchain_time = 0.0
        self._kind: type[Backend] | None = None
        self._idle: list[Backend] = []
        self._busy = 0
        self._preparing = threading.RLock()
        self._counting = threading.Condition()

    async def prepare(self) -> None:
        if self._kind is None:
            await self.run(TRIAL, "", Clock())

    async def run(self, command: Command, step: str, clock: Clock) -> CommandResult:
        with clock.paused():
            async with _cores:
                result = await in_thread(self._run, command)
            clock.spend(result.seconds)
        return result

    def close(self) -> None:
        """Commands whose callers were cancelled get a moment to end."""
        with self._counting:
            self._counting.wait_for(lambda: not self._busy, _SECONDS_TO_CLOSE)
        if self._scratch:
            self._scratch.remove()
            self._scratch = None

    def _run(self, command: Command) -> CommandResult:
        guard = self._disk.guard
        command = replace(command, files={path: file for path, file in command.files.items() if not guard.denies(path)})
        try:
            with self._counted():
                with suppress(DiskChanged):  # it left nothing, so it can run again
                    return self._attempt(command, self._chosen())
                return self._attempt(command, self._chosen())
        except (OSError, ValueError) as error:
            raise ToolError(f"cannot run the command: {one_line(str(error), 300)}") from None

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._counting:
            self._busy += 1
        try:
            yield
        finally:
            with self._counting:
                self._busy -= 1
                self._counting.notify_all()

    def _chosen(self) -> type[Backend]:
        """The first backend that can run a command in this workspace."""
        if sys.platform != "linux":
            raise NoSandbox("commands can be confined only on Linux, so none is run here; use a container, or a worker")
        with self._preparing:
            wanted = self._disk.guard.registry.config.sandbox.backend
            kinds = {name: kind for name, kind in _BACKENDS.items() if wanted in ("auto", name)}
            if self._kind in kinds.values():
                assert self._kind
                return self._kind
            self._scratch = self._scratch or Scratch(self._disk.root)
            problems = []
            for name, kind in kinds.items():
                try:
                    trial = self._attempt(TRIAL, kind)
                    if trial.exit_code:
                        raise NoSandbox(trial.output)
                except (NoSandbox, OSError) as problem:
                    problems.append(f"{name}: {one_line(str(problem), 300)}")
                else:
                    self._kind = kind
                    return kind
        raise NoSandbox(f"no sandbox works here, so no command is run ({'; '.join(problems)}). {_HOW_TO_INSTALL}")

    def _job(self, command: Command, kind: type[Backend]) -> tuple[Job, Backend]:
        with self._preparing:
            assert self._scratch
            guard, scratch = self._disk.guard, self._scratch.folder
            if self._survey is None or self._survey.guard is not guard:
                self._survey, self._toolchain = Survey(guard), None
            if self._toolchain is None or time.monotonic() - self._toolchain_time > _TOOLCHAIN_SECONDS:
                self._toolchain = find_toolchain(guard.root, guard.registry, private=[scratch])
                self._toolchain_time = time.monotonic()
            self._idle = [backend for backend in self._idle if isinstance(backend, kind)]
            backend = self._idle.pop() if self._idle else kind(guard.root, tempfile.mkdtemp(dir=scratch))
            return Job(command, guard.registry.config.sandbox, self._toolchain, self._survey), backend

    def _attempt(self, command: Command, kind: type[Backend]) -> CommandResult:
        started = time.time()
        job, backend = self._job(command, kind)
        with backend.run(job) as (ended, touched):
            result = CommandResult(ended.exit_code or 0, hide_keys(ended.output), ended.seconds)
            if ended.exit_code is None:
                result.exit_code = TIMED_OUT
                result.output += (
                    f"\n[ended at its limit of {command.seconds:g} s (sandbox.seconds is {job.settings.seconds:g}); "
                    "none of its changes were kept]"
                )
            elif command.keeps_changes:
                layer = layer_of({path: Change(None, file) for path, file in command.files.items()})
                result.changes, result.not_kept = collect(touched, self._disk.under(layer), started)
        if kind is Landlock and result.exit_code and re.search("Permission ?(denied|Error)", result.output):
            result.output += f"\n[{_LANDLOCK_LIMITS}]"
        # After an error, a backend's folder is in no known state, and it is not used again.
        with self._preparing:
            self._idle.append(backend)
        return result
