"""A resumed run never passes off what it read earlier as current."""

import pytest

from tests.project import lead
from tests.scripted import call, http_error
from tests.test_review import CODE, reviewed
from tests.test_review import brain as reviewing


@pytest.fixture
def stopped_review(project, server):
    project.write(
        "subagents/security.yaml", "description: d\nsystem_prompt: SECURITY\ntags: [reviewer]\nfiles: ['*.py']"
    )
    project.configure(limits={"concurrency": 1})
    for name in "abcd":
        project.write(f"src/{name}.py", f"{name} = 1\n")
    project.write("notes.txt", "old")

    def brain(request):
        return (
            call("read_file", file_path="notes.txt")
            if "b.py" in request.prompt and not request.turn
            else reviewing(request)
        )

    server.brain = lambda request: http_error(401) if "d.py" in request.prompt else brain(request)
    project.cli("review", "src", "--format", "json", "--fail-on", "high", code=3)
    server.brain = brain
    server.requests.clear()


def test_a_review_does_the_changed_files_again_and_only_those(project, server, stopped_review):
    project.write("src/a.py", CODE)
    project.write("src/new.py", CODE)
    (project.root / "src/c.py").unlink()
    review = project.json("resume", code=1)
    assert [finding["file"] for finding in review["findings"]] == ["src/a.py", "src/new.py"]
    assert (review["reviewed"], reviewed(server)) == (4, ["src/a.py", "src/d.py", "src/new.py"])


def test_a_reviewer_that_read_another_changed_file_starts_over(project, server, stopped_review):
    project.write("notes.txt", "new")
    project.team().resume()
    assert reviewed(server) == ["src/b.py", "src/b.py", "src/d.py"]
    assert [request.results for request in server.requests if request.results] == [["1\tnew"]]


def test_a_finished_review_does_not_pass_again_for_a_file_that_changed(project, server, stopped_review):
    project.cli("resume")
    project.write("src/c.py", CODE)
    assert [finding["file"] for finding in project.json("resume", code=1)["findings"]] == ["src/c.py"]


@pytest.mark.parametrize(
    "look",
    [
        call("read_file", file_path="src/a.txt"),
        call("grep", pattern="old|new", path="src"),
        call("eval", code="await tools.readFile('src/a.txt')"),
        call("eval", code="await tools.grep({pattern: 'old', path: 'src'})"),
        call("task", description="read", subagent_type="worker"),
        call("run_workflow", name="fan-out-and-synthesize", args={"input": "src/a.txt", "question": "q"}),
    ],
)
def test_any_other_run_names_changed_files_to_the_person_and_the_lead(project, server, look):
    project.write("src/a.txt", "old")
    project.write("src/same.txt", "old")

    def work(request):
        return call("read_file", file_path="src/a.txt") if request.prompt == "read" and not request.turn else "ok"

    server.brain = lead(look, http_error(401), tasks=work)
    assert project.outcome("run", "go").status == "stopped"
    project.write("src/a.txt", "new")
    server.brain, warnings = lead(), []
    outcome = project.team().resume(
        on_event=lambda event: getattr(event, "level", "") == "warning" and warnings.append(event.text)
    )
    assert outcome.changed_files == ["src/a.txt"]
    assert "out of date: src/a.txt" in server.lead[-1].last
    assert warnings == ["changed since this run read them, so its result may be out of date: src/a.txt"]


def test_new_files_in_a_listing_are_named_and_the_runs_own_writes_are_not(project, server):
    project.write("src/a.txt", "old")
    project.save_workflow("""await tools.glob("src/*"); await tools.ls("src"); await tools.grep({pattern: "old", path: "src"});
        await tools.editFile({file_path: "src/a.txt", old_string: "old", new_string: "mine"});
        await tools.writeFile({file_path: "src/deep/b.txt", content: "old"}); await task({description: "x"})""")
    server.brain = lambda _: http_error(401)
    project.outcome("workflow", "job")
    assert project.outcome("resume").changed_files == []
    project.write("src/c.txt", "")
    assert project.outcome("resume").changed_files == ["src/c.txt"]
