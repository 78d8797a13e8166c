"""The docs' examples, as a reader would run them from a checkout."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.project import REPOSITORY, Project
from tests.scripted import submit

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def sample(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if "prefixItems" in schema:
        return [*map(sample, schema["prefixItems"])]
    if schema["type"] == "object":
        return {name: sample(inner) for name, inner in schema["properties"].items()}
    return (
        [sample(schema["items"])]
        if schema["type"] == "array"
        else {"string": "def", "integer": 7, "boolean": True}[schema["type"]]
    )


@pytest.fixture
def checkout(starter: Project, server, monkeypatch):
    server.brain = lambda request: (
        submit(**sample(request.tools["submit_result"])) if "submit_result" in request.tools else "An answer."
    )
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    shutil.copytree(REPOSITORY / "examples", starter.root / "examples", ignore=shutil.ignore_patterns(".deepagent"))
    for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "first"]):
        starter.git(*command)
    return starter


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(
            f"docs/{page}.md"
            for page in (
                "team",
                "models",
                "scripts",
                "tools",
                "changes",
                "patterns",
                "review",
                "testing",
                "tables",
                "sources",
                "embedding",
            )
        ),
    ],
)
@pytest.mark.slow
def test_a_pages_examples_work(checkout, name):
    page, checked = REPOSITORY / name, 0
    for block in blocks(page, "(?:yaml|js)"):
        if named := re.match(r"(?:#|//) (\S+\.(?:yaml|js))\n", block):
            checkout.write(named[1], block)
            checked += bool(checkout.team())
            checkout.configure()
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("deepagent "):
            checked += bool(checkout.cli(*shlex.split(line, comments=True)[1:]))
    for block in blocks(page, "python"):
        done = subprocess.run([sys.executable, "-c", block], cwd=checkout.root, capture_output=True, text=True)
        assert (done.stderr, "An answer." in done.stdout) == ("", True)
        checked += 1
    assert checked


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                assert anchor in [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                    for title in re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                ]
