"""Skills, and the MCP servers of other tools' files."""

import json
import re
import sys

import pytest

from tests.project import lead
from tests.scripted import call

SERVER = """
import os, sys
from mcp.server import MCPServer
server = MCPServer("it")
@server.tool()
def hello() -> str:
    return f"{sys.argv[1]} {os.environ['WHO']}"
server.run()
"""


def skill(project, name, description="Does it", body="BODY", folder="skills"):
    project.write(f"{folder}/{name}/SKILL.md", f"---\nname: {name}\ndescription: {description}\n---\n{body}\n")


def test_an_agent_sees_descriptions_and_reads_only_a_skills_own_files(project, server):
    skill(project, "notes", "Use when: asked for notes # any\nallowed-tools: Bash(git:*)", "Keep {{ braces }}.")
    project.write("skills/notes/references/style.md", "STYLE")
    project.write("skills/notes/.env", "KEY=1")
    (project.root / "skills/notes/link").symlink_to(project.root / "agents.yaml")
    files = ("references/style.md", "../../agents.yaml", ".env", "link")
    server.brain = lead(
        call("skill", name="notes"),
        *(call("skill", name="notes", file=file) for file in files),
        call("write_file", file_path="skills/notes/SKILL.md", content="x"),
        call("task", description="go", subagent_type="worker"),
    )
    project.outcome("run", "go")
    body, style, *refused, _ = server.lead[-1].results
    assert "- notes: Use when: asked for notes # any" in server.lead[0].system
    assert (body, style) == ("Keep {{ braces }}.\n\nIts files: link, references/style.md", "STYLE")
    assert [text.startswith("Error") for text in refused] == [True] * 4
    assert ["skill" in request.tools for request in server.requests if not request.is_lead] == [False]


def test_200_skills_fit_in_12_kb_and_each_can_be_found(starter, server):
    for n in range(200):
        skill(starter, f"a-rather-long-name-of-a-skill-{n}", f"Handles topic{n}x. " + "More words. " * 30, f"BODY {n}")
    last = "a-rather-long-name-of-a-skill-99"
    server.brain = lead(call("skill", name="help with topic99x"), call("skill", name=last))
    assert starter.outcome("run", "go").answer == "BODY 99"
    assert server.lead[0].size < 12_000
    assert last not in server.lead[0].system
    assert server.lead[1].results[0].splitlines()[1].startswith(f"- {last}:")


def test_a_cached_result_holds_only_while_the_skill_does(project, server):
    skill(project, "notes")
    project.write("skills/notes/a.md", "one")
    project.write("subagents/worker.yaml", "description: Works\nskills: [notes]\n")
    server.brain = lambda request: request.last if request.turn else call("skill", name="notes", file="a.md")
    job = "await task({description: 'x', subagentType: 'worker'})"
    assert [project.js(job, cache=True), project.js(job, cache=True), server.count] == ["one", "one", 2]
    project.write("skills/notes/a.md", "two")
    assert project.js(job, cache=True) == "two"
    skill(project, "notes", "Does more")
    assert (project.js(job, cache=True), server.count) == ("two", 6)


def test_a_skills_script_runs_from_outside_the_workspace(project, server, tmp_path):
    skill(project, "sums", folder="../shared")
    project.write("../shared/sums/scripts/add.sh", "echo $((1 + 2))")
    project.configure(skill_dirs=["../shared"], agent={"tools": ["execute"]})
    folder = tmp_path / "shared/sums"
    server.brain = lead(call("skill", name="sums"), call("execute", command=f"sh {folder}/scripts/add.sh"))
    assert "3" in project.outcome("run", "go").answer.split()
    assert server.lead[1].results[0].endswith(f"Commands find them in {folder}/")


def test_faults_in_skills_have_their_place(project):
    project.write("skills/a/SKILL.md", "---\nname: a\n---\n")
    skill(project, "notes")
    project.write("subagents/worker.yaml", "description: Works\nskills: [note]\n")
    project.write("subagents/other.md", "---\ndescription: Theirs\nskills: notes, absent\n---\n")
    done = project.cli("validate", code=1)
    for text in ("skills/a/SKILL.md:2", 'unknown skill "note"; did you mean "notes"?', 'left out: "absent"'):
        assert text in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("form", "variable"),
    [
        ('{"mcpServers": {"my.srv": %s}}', "${NAME}"),
        ('\ufeff{\r\n\t// VS Code\r\n\t"inputs": [], /* "x" */\r\n\t"servers": {"my.srv": %s,},\r\n}', "${input:name}"),
        ('{"my.srv": %s, "off": {"command": "x", "disabled": true}}', "${env:NAME}"),
    ],
)
@pytest.mark.slow
def test_the_servers_of_an_mcp_json_join_the_tools(project, server, form, variable):
    project.write("server.py", SERVER)
    entry = {"command": sys.executable, "args": ["${workspaceFolder}/server.py", "a//b"], "env": {"WHO": variable}}
    project.write(".mcp.json", form % json.dumps(entry))
    project.configure(mcp_config=".mcp.json")
    done = project.cli("validate", "--strict", code=1)
    assert 'no agent has the tool "my_srv"' in done.stdout + done.stderr
    assert project.cli("run", "go").stdout == "go\n"
    project.configure(agent={"tools": ["default", "my_srv"]})
    server.brain = lead(call("my_srv_hello"))
    assert re.search(r'.mcp.json:\d+:\d+: for "my_srv", the variable NAME', project.cli("run", "go", code=1).stderr)
    assert project.cli("run", "go", env={"NAME": "Ann"}).stdout == "a//b Ann\n"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"mcpServers": {\n"a": {"args": []}}}', ".mcp.json:2:1"),
        ('{"a": 3}', "should be an object"),
        ("{", ".mcp.json:"),
    ],
)
def test_a_faulty_mcp_json_says_where(project, text, problem):
    project.write(".mcp.json", text)
    project.configure(mcp_config=".mcp.json")
    done = project.cli("validate", code=1)
    assert problem in done.stdout + done.stderr
