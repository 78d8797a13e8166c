"""What `init` writes, and how a project's workflows stand to the shipped ones."""

import re


def test_init_writes_only_what_a_user_edits(project, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    project.cli("init", cwd=folder)
    assert {path.name for path in folder.iterdir()} == {
        "agents.yaml",
        "subagents",
        "prompts",
        "evals",
        ".deepagent",
        ".gitignore",
    }


def test_init_keeps_the_file_of_keys_out_of_git(project, tmp_path):
    (folder := tmp_path / "own").mkdir()
    (folder / ".gitignore").write_text("build")
    project.cli("init", cwd=folder)
    assert (folder / ".gitignore").read_text() == "build\n/.env\n"


def test_a_workflow_lists_its_arguments_and_a_mistyped_model_is_wrong_usage(project):
    assert "-a task=..." in project.cli("workflow", "change", "--help").stdout
    assert "-a task=..." in project.cli("workflow", "change", code=2).stderr
    assert project.cli("run", "-m", "nope", "hi", code=2).stderr.startswith('error: (options): unknown model "nope"')


def test_editors_find_the_schemas_in_a_new_clone_after_one_command(project, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    project.cli("init", cwd=folder)
    for schema in (folder / ".deepagent/schemas").iterdir():
        schema.unlink()
    project.cli("validate", cwd=folder)
    named = [path.parent / re.search(r"\$schema=(\S+)", path.read_text())[1] for path in folder.rglob("*.yaml")]
    assert len(named) > 3
    assert all(path.exists() for path in named)


def test_a_projects_own_module_does_not_reach_the_shipped_workflows(project):
    project.write("workflows/lib/text.js", "export const mine = 1;")
    project.save_workflow("""import { mine } from "./lib/text.js";\nmine""")
    assert project.outcome("workflow", "job").answer == 1
    assert "tournament" in project.team().registry.workflows


def test_an_ejected_workflow_runs_and_the_run_says_that_it_overrides(starter):
    starter.cli("eject", "fan-out-and-synthesize")
    starter.write("a.txt", "text")
    done = starter.cli("workflow", "fan-out-and-synthesize", "-a", "input=a.txt", "-a", "question=what")
    assert "workflows/fan-out-and-synthesize.js" in done.stderr
    assert "not the shipped" in done.stderr


def test_eject_never_overwrites(project):
    mine = project.write("workflows/tournament.js", "mine")
    assert "exists" in project.cli("eject", "tournament", code=2).stderr
    assert mine.read_text() == "mine"
