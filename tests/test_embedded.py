"""The embedded model, at its smallest size. It is too small to be right, so these check form, not content."""

import pytest

pytestmark = pytest.mark.slow
SMALLEST = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def embedded(project, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")  # its threads spin while other tests hold the cores
    project.configure(models={"main": {"model": SMALLEST, "params": {"temperature": 0}}})


def test_results_are_held_to_their_schema_and_named_files_are_inlined(project):
    project.write("note.txt", "The cat is black.")
    project.save_workflow("""await task({description: "What colour is the cat in note.txt?", responseSchema:
        {type: "object", properties: {colour: {enum: ["black", "white"]}}, required: ["colour"], additionalProperties: false}})""")
    assert project.json("workflow", "job")["colour"] in ("black", "white")
    (task,) = project.json("show", "--json")["tasks"]
    assert "The cat is black." in task["steps"][0]["text"]
    assert task["tokens"] > 20
    again = project.cli("workflow", "job").stderr
    assert "hosted model" in again
    assert "quantizing" not in again


def test_asked_for_a_workflow_the_lead_runs_a_saved_one_on_the_named_files(project):
    project.write("src/a.py", "print(1)\n")
    answer = project.cli("run", "Run the fan-out-and-synthesize workflow on src to find bugs").stdout
    assert "src/a.py" in answer
    assert project.json("show", "--json")["scripts"][0]["workflow"] == "fan-out-and-synthesize"


def test_a_folder_that_holds_no_model_is_a_clear_error(project):
    project.write("weights/config.json", "{}")
    assert "cannot load the embedded model" in project.cli("run", "hi", "--model", "local:weights", code=3).stderr
