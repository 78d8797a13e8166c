"""What a person sees and types: chat, the panel, plain output, JSON lines and make."""

import json
import os
import subprocess

import jsonschema_rs
import pexpect
import pytest

from tests.project import DEEPAGENT, REPOSITORY, lead, wait_for
from tests.scripted import after, call

NASTY = "\x1b]0;owned\x07\x1b[2J[bold red]text[/]"


@pytest.fixture
def terminal(project):
    opened = []

    def spawn(*arguments, **env):
        env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | env
        opened.append(
            pexpect.spawn(
                DEEPAGENT, [*arguments], cwd=project.root, env=env, encoding="utf-8", dimensions=(30, 60), timeout=30
            )
        )
        return opened[-1]

    yield spawn
    for child in opened:
        child.close(force=True)


@pytest.mark.slow
def test_chat_keeps_its_conversation_and_variables_through_ctrl_c_and_a_restart(project, server, terminal):
    def brain(request):
        if not request.is_lead:
            return after(60, "late")
        last = request.last.rpartition("\n\n")[2]
        return call("eval", code=last[3:]) if last.startswith("js ") else f"<{last}>"

    def send(line, expected):
        chat.expect_exact("\x1b[?2004h")
        chat.send(f"{line}\r")
        chat.expect_exact(expected)

    server.brain = brain
    chat = terminal("chat")
    send("js const a = 20;\\\ra + 1", "<21>")
    send("js const b = 2; await task({description: 'slow'})", "running")
    chat.sendintr()
    chat.expect("interrupted")
    send("/resume", "running")
    chat.sendintr()
    chat.expect("interrupted")
    send("js a + b", "<22>")
    send("\x1b[A", "<22>")
    project.write("subagents/fresh.yaml", "description: Brand new")
    chat.expect("reloaded: added subagent fresh")
    send("/agents", "fresh: Brand new")
    send("/tods", 'did you mean "/todos"')
    chat.expect_exact("\x1b[?2004h")
    chat.sendeof()
    chat.expect(pexpect.EOF)
    assert project.cli("chat", "--continue", stdin="js a * b\n").stdout == "<40>\n"
    assert server.lead[-1].prompt == "js const a = 20;\na + 1"
    assert len({request.system for request in server.lead}) == 1


@pytest.mark.slow
def test_the_panel_shows_plan_phases_and_tasks_as_text_and_asks_for_approval(project, server, terminal):
    project.configure(approve=["write_file"], workspace={"write": True})
    script = f"phase('Reading'); await Promise.all([...Array(2000).keys()].map((n) => task({{description: `${{n}}`, label: {json.dumps(NASTY)}}}))); 1"
    plan = [call("write_todos", todos=[{"content": "Read it all", "status": "completed"}]), call("eval", code=script)]
    shown = ""

    async def work(_):
        while not shown:
            await after(0.02, None)
        return "ok"

    server.brain = lead(*plan, call("write_file", file_path="a.txt", content="x"), tasks=work)
    run = terminal("run", "go", NO_COLOR="1")
    run.expect("32 running")
    shown = run.before + run.after
    run.expect("Allow")
    shown += run.before
    run.send("y\r")
    run.expect(pexpect.EOF)
    assert all(
        words in shown for words in ("[x] Read it all", "Reading", "/2000", "32 running", "queued", "tokens", "[bold r")
    )
    assert not any(code in shown for code in ("\x1b]0;", "\x1b[2J", "\x1b[32m"))
    assert (project.root / "a.txt").read_text() == "x"


@pytest.mark.slow
def test_without_a_terminal_output_is_plain_and_quiet_is_quiet(project, server):
    server.brain = lead(call("eval", code=f"console.log({json.dumps(NASTY)}); await task({{description: 'x'}})"), NASTY)
    done = project.cli("run", "go")
    assert "\x1b" not in done.stdout + done.stderr + project.cli("show").stdout
    assert "[bold red]text" in done.stdout
    assert "1 done" in done.stderr
    assert project.cli("run", "go", "--quiet").stderr == ""


def test_json_lines_follow_their_schema(project, server):
    server.brain = lead(call("eval", code="await task({description: 'x'})"))
    events = [json.loads(line) for line in project.cli("run", "go", "--json").stdout.splitlines()]
    validator = jsonschema_rs.validator_for(json.loads((REPOSITORY / "docs/events.schema.json").read_text()))
    assert all(map(validator.is_valid, events))
    assert (events[0]["type"], events[-1]["type"], events[-1]["answer"]) == ("run_started", "run_finished", "did x")
    assert [event["type"] for event in events if event["type"].startswith("task")] == [
        "task_queued",
        "task_started",
        "task_finished",
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", " "],
        ["run"],
        ["workflow", "nope"],
        ["workflow", "tournament"],
        ["workflow", "tournament", "--arg", "x"],
        ["resume"],
        ["render", "nope"],
    ],
)
def test_wrong_usage_exits_2(project, arguments):
    assert "rror" in project.cli(*arguments, code=2).stderr


@pytest.mark.slow
def test_make_run_hands_the_prompt_over_as_typed(project, server):
    prompt = '-it\'s "$HOME" $(shell touch pwned) `id` \\n #1 100%\n한국어 $$'
    arguments = f"ARGS=--config {project.root}"
    done = subprocess.run(
        ["make", "run", f"PROMPT={prompt}", arguments], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert wait_for(lambda: server.requests)[0].prompt == prompt
    assert not (REPOSITORY / "pwned").exists()


@pytest.mark.slow
def test_closed_pipes_do_not_stop_a_run(project, server):
    server.brain = lead(call("eval", code="console.log(1); await task({description: 'x'})"))
    run = project.start("run", "go", "--json")
    run.stdout.close()
    run.stderr.close()
    assert run.wait(60) == 0
    assert project.json("show", "--json")["answer"] == "1\ndid x"


@pytest.mark.slow
def test_a_chat_shows_the_work_and_hears_a_message_and_a_reason(project, server, terminal):
    project.write("notes/my plan.txt", "one\n")
    project.configure(approve=["edit_file"])
    is_held = True

    async def brain(request):
        while is_held:
            await after(0.02, None)
        change = call("edit_file", file_path="notes/my plan.txt", old_string="one", new_string="two")
        return [call("grep", pattern=NASTY), change, change, "It is **done**.\n\n- List<Item>"][request.turn]

    def typed(keys, expected):
        chat.send(keys)
        chat.expect_exact(expected)

    server.brain = brain
    chat = terminal("chat")
    chat.expect_exact("\x1b[?2004h")
    typed("see @no\t", "tes/")
    typed("\t", "plan.txt")
    typed("\r", "working")
    typed("be brief\r", "> be brief")
    typed("half a li", "li")
    is_held = False
    chat.expect_exact("• grep")
    chat.expect_exact("cleared")
    chat.send("\x15")
    chat.expect_exact("\x1b[32m+two")
    chat.expect_exact("Allow?")
    typed("no, ask twice\r", "said: ask twice")
    chat.expect_exact("\x1b[32m+two")
    typed("y\r", "\x1b[1mdone")
    chat.expect_exact("List<Item>")
    chat.expect_exact("1 virtual file")
    typed("/exit\r", pexpect.EOF)
    assert ("1\tone" in server.lead[0].prompt, "working: be brief" in server.lead[1].last) == (True, True)
