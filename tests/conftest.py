import gc
import os
import signal

import pytest

from tests import temporal as temporal_server
from tests.project import Project, forget_provider_settings, lead
from tests.reviewers import Reviewers, branch
from tests.scripted import Server

forget_provider_settings()
# A shell starts background jobs with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "temporal" in item.fixturenames or "temporal" in item.name.partition("[")[2]:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def short_pauses():
    """Scanning all that earlier tests imported could stall a run for longer than a test's task_seconds."""
    gc.freeze()


@pytest.fixture
def server():
    with Server(lead()) as running:
        yield running


@pytest.fixture
def protocol():
    return "chat"


@pytest.fixture
def project(tmp_path, server, protocol):
    made = Project(tmp_path / "project", server, protocol, forks=True)
    yield made
    made.close()


@pytest.fixture
def starter(project):
    """A project with the starter team."""
    (project.root / "subagents/worker.yaml").unlink()
    project.cli("init")
    return project


@pytest.fixture
def editors(project):
    """A project whose `worker` can write and run commands. Its scripts have `work(description, options)`."""
    tools = "[default, write_file, edit_file, delete_file, move_file, execute]"
    project.write("subagents/worker.yaml", f"description: Works\nsystem_prompt: WORKER\ntools: {tools}\n")
    project.configure(agent={"tools": ["default", "execute"]})
    project.preamble = (
        "const request = (description, more) => ({description, subagentType: 'worker', ...more});\n"
        "const work = (description, more) => task(request(description, more)).catch((error) => `! ${error.code}`);\n"
    )
    return project


def needs(found, what):
    if not found and os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI skips nothing")
    if not found:
        pytest.skip(f"{what} is missing; .ci/run shows how to install it")


@pytest.fixture(scope="session")
def temporal():
    needs(temporal_server.PROGRAM, "the temporal program")
    with temporal_server.Temporal() as running:
        yield running


@pytest.fixture
def reviewers(starter, server):
    """The starter team, scripted, on a new branch of a small library."""
    server.brain = Reviewers()
    branch(starter)
    return server.brain
