"""The chat's commands, on a pipe."""

import json

from tests.project import edit, write
from tests.scripted import call


def obeying(request):
    """A prompt is a call as JSON, or else is echoed."""
    if not request.is_lead:
        return "ok"
    role, said, _ = request.turns[-1]
    if role == "user" and said.startswith("["):
        name, args = json.loads(said.partition("\n")[0])
        return call(name, **args)
    return f"<{said}>"


def line(reply):
    return json.dumps(reply.calls[0])


def chat(project, *lines, flags=(), code=0):
    project.server.brain = obeying
    return project.cli("chat", *flags, stdin="".join(f"{each}\n" for each in lines), code=code)


def test_undo_takes_back_a_turn_at_a_time_and_then_what_was_written(project, server):
    path = project.write("a.txt", "one\n")
    first, second, third = edit("a.txt", "one", "two"), edit("a.txt", "two", "three"), write("b.txt", "new\n")
    done = chat(project, line(first), line(second), line(third), "hello", "/undo", "/undo", "/diff", "hi")
    shown = done.stdout.partition("took back")[2]
    assert ("-one\n+two\n" in shown, "+new" in shown, "+three" in shown) == (True, False, False)
    assert "took changes back:\ntook back the latest changes to b.txt" in server.lead[-1].last
    again = chat(project, "/apply", "hi", flags=["--continue"])
    assert "The person applied the changes" in server.lead[-1].last
    assert ("you: hi" in again.stderr, "-one\n+two\n" in again.stdout, path.read_text()) == (True, True, "two\n")
    chat(project, "/undo", flags=["--continue"])
    assert (path.read_text(), (project.root / "b.txt").exists()) == ("one\n", False)


def test_a_file_is_attached_unless_it_is_denied(project, server):
    project.write("a b.txt", "SPACED")
    project.write("c.txt", "PLAIN")
    project.write(".env", "KEY=secret")
    done = chat(project, 'see @c.txt, @"a b.txt" and @property', "see @.env", code=2)
    assert [text in server.lead[0].prompt for text in ("1\tSPACED", "1\tPLAIN", "Attached, property")] == [1, 1, 0]
    assert (server.count, "nothing was sent" in done.stderr) == (1, True)


def test_the_model_changes_within_a_conversation_and_clear_starts_another(project, server):
    project.configure(models={"other": project.config["models"]["main"] | {"model": "openai:second"}})
    done = chat(project, "one", "/model othr", "/model other", "two", "/cost", "/clear", "three")
    asked = [(request.body["model"], request.said) for request in server.lead]
    assert asked == [("scripted", ["one"]), ("second", ["one", "two"]), ("second", ["three"])]
    assert ('did you mean "other"' in done.stderr, "220 tokens" in done.stdout) == (True, True)
    assert project.cli("run", "--continue", "four").stdout == "<four>\n"
    assert server.lead[-1].said == ["three", "four"]


def test_the_last_script_becomes_a_workflow(project):
    done = chat(
        project, "/save twice", line(call("eval", code="const a = 21; a * 2")), "/save review", "/save twice", code=2
    )
    assert ("has not run a script" in done.stderr, "already" in done.stderr) == (True, True)
    assert project.json("workflow", "twice") == 42


def test_the_lead_hears_of_a_review(starter, server, reviewers):
    starter.write("new.py", "x = 1\n")
    server.brain = lambda request: "heard" if request.is_lead else reviewers(request)
    done = starter.cli("chat", stdin="/review new.py --base main\nfix them\n")
    assert ("0 findings in 1 file" in done.stdout, "0 findings in 1 file" in server.lead[0].last) == (True, True)
