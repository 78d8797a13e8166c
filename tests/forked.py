"""Runs the command in a fork of a process that has already imported the SDKs, which are most of a short run's time."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])
_STREAMS = ("stdin", "stdout", "stderr")


def _command(arguments, env, cwd, folder):
    from deepagent_platform.cli import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, name in enumerate(_STREAMS):
        os.dup2(os.open(Path(folder, name), os.O_RDWR), number)
    sys.stdin = os.fdopen(0)
    sys.argv = ["deepagent", *arguments]
    main()


def run(arguments, env, cwd, stdin, seconds):
    """The exit code, the output and the errors."""
    with tempfile.TemporaryDirectory() as folder:
        for name in _STREAMS:
            Path(folder, name).write_text(stdin if name == "stdin" else "")
        process = _FORKS.Process(target=_command, args=(arguments, env, cwd, folder))
        process.start()
        try:
            process.join(seconds)
        finally:
            process.kill()
            process.join()
        return process.exitcode, Path(folder, "stdout").read_text(), Path(folder, "stderr").read_text()
