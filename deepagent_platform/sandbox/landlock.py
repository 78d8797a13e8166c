"""Confines a command with Landlock, in a private copy of the workspace. It cannot read the original's own files."""

import glob
import importlib.util
import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from deepagent_platform.sandbox.backend import Backend, Job, Touched
from deepagent_platform.sandbox.command import NoSandbox
from deepagent_platform.sandbox.mirror import (
    Kind,
    Link,
    Mirror,
    Plan,
    copies,
    entries_below,
    lay_over,
    remove_trees,
    stamp_of,
)
from deepagent_platform.sandbox.process import Ended, run_process, shell_arguments
from deepagent_platform.sandbox.survey import PACKAGE_FOLDERS
from deepagent_platform.sandbox.toolchain import is_inside
from deepagent_platform.util.text import to_json

_DEVICES = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"]
_LARGEST_SCRIPT = 1_000_000


class Landlock(Backend):
    def __init__(self, root: str, scratch: str) -> None:
        self._root, self._scratch = root, scratch
        os.mkdir(f"{scratch}/copy")
        # Some tools name a project after its folder.
        self._copy = Mirror(f"{scratch}/copy/{os.path.basename(root)}", root, self._copy_file)
        self._mentions_root = re.compile(rf"(?<![\w./-]){re.escape(root)}(?![\w.-])")

    @contextmanager
    def run(self, job: Job) -> Iterator[tuple[Ended, Touched]]:
        if not importlib.util.find_spec("sandlock"):
            raise NoSandbox('the "landlock" extra is not installed')
        plan, shared = self._plan(job)
        self._copy.follow(plan)
        own, copy = f"{self._scratch}/own", self._copy.folder
        os.mkdir(own)
        try:
            policy = {
                "arguments": shell_arguments(
                    self._moved(job.command.text), job.settings.memory_mb, shlex.quote(f"{own}/output")
                ),
                "output": f"{own}/output",
                "cwd": copy,
                "env": self._environment(job, own),
                "readable": [*job.toolchain.readable, *shared, "/proc"],
                "writable": [copy, own],
                "devices": _DEVICES,
                "network": job.settings.network,
            }
            Path(self._scratch, "policy.json").write_text(to_json(policy))
            helper = [sys.executable, "-P", str(Path(__file__).with_name("confine.py")), f"{self._scratch}/policy.json"]
            ended = run_process(helper, {}, job.command.seconds)
            touched, strays = self._touched()
            yield replace(ended, output=ended.output.replace(copy, self._root)), touched
            for path in reversed(strays):
                full = f"{copy}/{path}"
                (os.rmdir if stat.S_ISDIR(os.lstat(full).st_mode) else os.unlink)(full)
        finally:
            remove_trees(own)

    def _moved(self, text: str) -> str:
        return self._mentions_root.sub(lambda _: self._copy.folder, text)

    def _plan(self, job: Job) -> tuple[Plan, list[str]]:
        """Also the folders of the original that the copy links to: installed packages are too large to copy."""
        root, shared = self._root, []
        plan: Plan = {}
        for folder in job.folders():
            plan.update(copies(root, folder.files))
            plan |= dict.fromkeys(folder.folders, Kind.FOLDER)
            plan |= dict.fromkeys(folder.hidden, Kind.GONE)
            plan |= {path: Link(f"{root}/{path}") for path in folder.whole}
            shared += [f"{root}/{path}" for path in folder.whole]
            for path in folder.links:
                with suppress(OSError):
                    plan[path] = Link(self._link_target(path))
        plan = lay_over(plan, job.command.files, root)
        return {path: source for path, source in plan.items() if source is not Kind.GONE}, shared

    def _link_target(self, path: str) -> str:
        written = os.readlink(f"{self._root}/{path}")
        target = os.path.normpath(os.path.join(self._root, os.path.dirname(path), written))
        return self._moved(written) if is_inside(target, self._root) else target

    def _copy_file(self, source: str, target: str) -> None:
        """What an installer wrote names the workspace by its path, and must name the copy instead."""
        folder = Path(source).parent
        is_installed = folder.name in (*PACKAGE_FOLDERS, ".bin") or (folder.parent / "pyvenv.cfg").exists()
        shutil.copy2(source, target)
        if is_installed and os.path.getsize(source) <= _LARGEST_SCRIPT:
            text = os.fsdecode(Path(source).read_bytes())
            if "\0" not in text and (moved := self._moved(text)) != text:
                os.unlink(target)
                Path(target).write_bytes(os.fsencode(moved))
                shutil.copymode(source, target)

    def _environment(self, job: Job, own: str) -> dict[str, str]:
        toolchain, home = job.toolchain, Path(own, "home")
        for name in ("home", "tmp", "python"):
            os.mkdir(f"{own}/{name}")
        for path in map(Path, [*toolchain.links, *toolchain.readable]):
            if path.is_relative_to(toolchain.env["HOME"]):
                link = home / path.relative_to(toolchain.env["HOME"])
                if link.parent.resolve().is_relative_to(home) and not os.path.lexists(link):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
        env = {name: self._moved(value) for name, value in toolchain.env.items()}
        env |= {"HOME": str(home), "TMPDIR": f"{own}/tmp"}
        env.setdefault("JAVA_TOOL_OPTIONS", f"-Djava.io.tmpdir={own}/tmp")  # Java does not read TMPDIR
        if paths := self._editable_installs(toolchain.env["PATH"], f"{own}/python"):
            env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), *paths]))
        return env

    def _editable_installs(self, search_path: str, finders: str) -> list[str]:
        """A Python outside the workspace may have it installed. These paths lead that Python to the copy."""
        paths = []
        for programs in search_path.split(":"):
            if is_inside(programs, self._root):
                if os.path.exists(f"{programs}/python"):
                    break
                continue
            packages = f"{glob.escape(os.path.dirname(programs))}/lib/python*/*-packages"
            for file in [*glob.glob(f"{packages}/*.pth"), *glob.glob(f"{packages}/_*editable*.py")]:
                text = Path(file).read_text(errors="replace")
                if file.endswith(".pth"):
                    paths += [self._moved(line) for line in text.splitlines() if is_inside(line, self._root)]
                elif self._moved(text) != text:
                    Path(finders, os.path.basename(file)).write_text(self._moved(text))
                    paths.append(finders)
        return paths

    def _touched(self) -> tuple[Touched, list[str]]:
        """Also what the copy holds beyond the plan, parents first. The mirror forgets what is no longer as planned."""
        copy = self._copy
        touched, strays, intact = Touched(copy.folder), [], set()
        for path, status in entries_below(copy.folder):
            source, is_folder = copy.held.get(path), stat.S_ISDIR(status.st_mode)
            if source is Kind.FOLDER if is_folder else source and copy.stamps[path] == stamp_of(status):
                intact.add(path)
                continue
            strays.append(path)
            if not is_folder:
                touched.written[path] = status
        for path in copy.held.keys() - intact:
            if copy.held.pop(path) is not Kind.FOLDER:
                touched.removed.append(path)
        return touched, strays
