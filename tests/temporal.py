"""The real Temporal server on loopback."""

import shutil
import socket
import subprocess

from tests.project import REPOSITORY, wait_for

PROGRAM = shutil.which("temporal") or shutil.which("temporal", path=REPOSITORY / ".cache/temporal/bin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Temporal:
    def __init__(self, database=None):
        self.port, self._database = free_port(), database
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        command = [PROGRAM, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--db-filename", str(self._database)] * bool(self._database)
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        health = [PROGRAM, "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        wait_for(lambda: subprocess.run(health, capture_output=True).returncode == 0, 60)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def serve(self, project, **settings):
        """Point a project at this server, on a queue of its own."""
        project.configure(executor={"temporal": {"address": self.address, "task_queue": str(project.root), **settings}})


def start_worker(project, *arguments, **options):
    worker = project.start("worker", *arguments, **options)
    assert "working on" in (line := worker.stderr.readline()), line
    return worker
