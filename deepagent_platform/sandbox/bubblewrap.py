"""Confines a command in namespaces, with an overlay at the workspace's own path: the disk, the layer, its writes."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from deepagent_platform.sandbox.backend import Backend, Job, Touched
from deepagent_platform.sandbox.command import NoSandbox
from deepagent_platform.sandbox.mirror import Kind, Mirror, Plan, copies, entries_below, lay_over, remove_trees
from deepagent_platform.sandbox.process import Ended, run_process, shell_arguments

# As process 1, the shell is gone only when all that it started is gone, so nothing writes while we read.
_CONFINED = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1")


class Bubblewrap(Backend):
    def __init__(self, root: str, scratch: str) -> None:
        self._root, self._scratch = root, scratch
        self._layer = Mirror(f"{scratch}/layer", root)
        self._program = shutil.which("bwrap")

    @contextmanager
    def run(self, job: Job) -> Iterator[tuple[Ended, Touched]]:
        if not self._program:
            raise NoSandbox("bwrap is not on the PATH")
        plan: Plan = {}
        repositories = []
        for folder in job.folders():
            if folder.hidden:
                plan |= dict.fromkeys(folder.hidden, Kind.GONE)
            if folder.foreign:  # the namespace knows only our own ids, so the overlay could not change these
                plan.update(copies(self._root, folder.foreign))
            if folder.whole:
                repositories += [path for path in folder.whole if os.path.basename(path) == ".git"]
        self._layer.follow(lay_over(plan, job.command.files, self._root))
        own = tempfile.mkdtemp(dir=self._scratch)
        try:
            for name in ("upper", "work", "empty"):
                os.mkdir(f"{own}/{name}")
            arguments = [
                self._program,
                *_CONFINED,
                *(["--share-net"] if job.settings.network else []),
                *self._mounts(job, own, repositories),
                *("--remount-ro", "/", "--chdir", self._root, "--"),
                *shell_arguments(job.command.text, job.settings.memory_mb),
            ]
            ended = run_process(arguments, job.toolchain.env, job.command.seconds)
            is_wanted = job.command.keeps_changes and ended.exit_code is not None
            yield ended, _touched(f"{own}/upper") if is_wanted else Touched(own)
        finally:
            remove_trees(own)

    def _mounts(self, job: Job, own: str, repositories: list[str]) -> list[str]:
        root, toolchain = self._root, job.toolchain
        mounts = {"/proc": ["--proc"], "/dev": ["--dev"]}
        for folder in {"/tmp", "/dev/shm", toolchain.env["HOME"]} - {"/"}:
            mounts[folder] = ["--size", str(job.settings.memory_mb * 2**20), "--tmpfs"]
        mounts |= {path: ["--symlink", target] for path, target in toolchain.links.items()}
        mounts |= {path: ["--ro-bind-try", path] for path in toolchain.readable}
        mounts = {path: how for path, how in mounts.items() if not path.startswith(f"{root}/")}
        lower = ["--overlay-src", root, "--overlay-src", self._layer.folder]
        mounts[root] = [*lower, "--overlay", f"{own}/upper", f"{own}/work"]
        for path in (f"{root}/{repository}" for repository in repositories):
            # Unlike a bind, an overlay does not pass on the socket of git's file monitor.
            mounts[path] = ["--overlay-src", path, "--overlay-src", f"{own}/empty", "--ro-overlay"]
        return [argument for path, how in sorted(mounts.items()) for argument in (*how, path)]


def _touched(upper: str) -> Touched:
    touched = Touched(upper)
    for path, status in entries_below(upper):
        if stat.S_ISDIR(status.st_mode):
            if "user.overlay.opaque" in os.listxattr(f"{upper}/{path}"):  # it took the place of what was there
                touched.removed.append(path)
        elif stat.S_ISCHR(status.st_mode):
            touched.removed.append(path)
        else:
            touched.removed.append(path)  # it may have replaced a folder
            touched.written[path] = status
    return touched
