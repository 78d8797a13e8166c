"""With no key, `auto` is the embedded model, which is never asked about code. Nothing here loads it."""

from types import SimpleNamespace

import pytest


@pytest.fixture
def keyless(starter):
    starter.configure(model="auto")
    starter.write("src/a.py", "print(1)\n")
    return starter


@pytest.mark.parametrize(
    "command",
    [
        "review src",
        "review src --no-verify --reviewer worker",
        "workflow review",
        "workflow fan-out-and-synthesize -a input=src -a question=Bugs",
    ],
)
def test_code_is_refused_with_the_ways_to_name_a_model(keyless, command):
    keyless.write("subagents/worker.yaml", "description: d")
    said = keyless.cli(*command.split(), code=2).stderr
    assert all(way in said for way in ("ANTHROPIC_API_KEY", "base_url", "--model local:"))
    assert "loading" not in said


def test_a_review_can_still_be_planned(keyless):
    assert "src/a.py" in keyless.cli("review", "src", "--dry-run").stdout


def test_the_embedded_model_as_verifier_or_fallback_is_refused_before_anything_is_spent(keyless, server):
    keyless.write("subagents/mine.yaml", "description: d\nmodel: main")
    keyless.cli("review", "src", "--reviewer", "mine", code=2)
    keyless.configure_model(fallback=["auto"])
    keyless.cli("review", "src", "--model", "main", code=2)
    assert server.count == 0


def test_an_embedded_model_that_is_named_may_review(keyless):
    keyless.write("weights/config.json", "{}")
    assert "cannot load the embedded model" in keyless.cli("review", "src", "--model", "local:weights", code=3).stderr


def test_too_little_memory_is_refused_before_the_download(project, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=3 * 10**9, total=3 * 10**9))
    project.configure(model="auto")
    assert "needs 8.0 GB of memory, and 3.0 GB are free" in project.outcome("run", "hello").reason
