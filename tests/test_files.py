import os

import pytest

from tests.project import SAFELY, lead
from tests.scripted import Reply, call


def test_the_file_tools_give_scripts_native_values(project):
    for path, text in {
        "src/a.py": "one\r\ntwo\r\n",
        "src/[id]/b.py": "two",
        "src/c.log": "two",
        "build/d.py": "two",
        "src/keep.log": "",
    }.items():
        project.write(path, text)
    project.write(".gitignore", "build/\n*.log\n")
    project.write("src/.gitignore", "!keep.log\n")
    assert project.js("""await Promise.all([
        tools.ls({path: "/src"}), tools.glob({pattern: "**/*.py"}), tools.glob("src/[id]/*.{py,js}"), tools.glob("build/*"),
        tools.grep({pattern: "^tw.$", path: "src"}), tools.readFile({file_path: "/src/a.py"}),
        tools.readFile({file_path: "./src/a.py", offset: 1, limit: 1})])""") == [
        ["src/.gitignore", "src/[id]/", "src/a.py", "src/keep.log"],
        ["src/[id]/b.py", "src/a.py"],
        ["src/[id]/b.py"],
        ["build/d.py"],
        [{"path": "src/[id]/b.py", "line": 1, "text": "two"}, {"path": "src/a.py", "line": 2, "text": "two"}],
        "one\r\ntwo\r\n",
        "two\r\n",
    ]


def test_secrets_and_the_outside_are_out_of_reach_on_every_route(project, server, tmp_path):
    project.configure(workspace={"deny": ["secrets/**"]})
    secret = [".env", "app/.ENV.local", ".git/config", "secrets/a.txt", "id_rsa", "tls/server.pem"]
    for path in secret:
        project.write(path, "TOKEN=" + "hush" * 2)
    project.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "hush" * 2)
    (tmp_path / "outside.txt").write_text("hush" * 2)
    os.symlink(tmp_path / "outside.txt", project.root / "link.txt")
    os.symlink(tmp_path, project.root / "up")
    os.symlink(project.root / ".env", project.root / "innocent.txt")
    paths = [
        *secret,
        "deploy",
        "../outside.txt",
        "link.txt",
        "up/outside.txt",
        "innocent.txt",
        "a/../.env",
        ".deepagent/runs.db",
        str(tmp_path / "outside.txt"),
    ]
    calls = [("read_file", {"file_path": path}) for path in paths] + [
        ("grep", {"pattern": "(hush){2}", "path": path}) for path in ["", "up", "**", *paths]
    ]
    server.brain = lambda request: "\n".join(request.results) if request.turn else Reply(calls=calls)
    by_script, listed, by_task = project.js(f"""{SAFELY}
        [await Promise.all({paths}.map((path) => safely(tools.readFile(path)))), await tools.glob("**"), await task({{description: "x"}})]""")
    assert all(result.startswith("! ") for result in by_script)
    assert "hushhush" not in by_task
    assert listed == ["agents.yaml", "deploy", "subagents/worker.yaml", "workflows/job.js"]


@pytest.mark.parametrize("write", [False, True])
def test_agents_cannot_write_their_own_config(project, write):
    project.write(f"helper_{write}.py", "")
    project.write("my_tools.py", f"import helper_{write}\ndef f():\n    'Doc.'\n")
    project.configure(
        workspace={"write": write}, tools={"f": {"python": "my_tools:f"}}, agent={"tools": ["f", "write_file"]}
    )
    os.symlink(project.root / "subagents", project.root / "alias")
    paths = [
        "agents.yaml",
        "subagents/new.yaml",
        "alias/new.yaml",
        "prompts/x.j2",
        "workflows/lib/x.js",
        "my_tools.py",
        f"helper_{write}.py",
        "my_tools/__init__.py",
        ".env",
        ".git/hooks/x",
        "../x",
    ]
    results = project.js(
        f"{SAFELY} await Promise.all({paths}.map((file_path) => safely(tools.writeFile({{file_path, content: 'x'}}))))"
    )
    assert [result for result in results if "denied" not in result and "outside" not in result] == []


def test_binary_huge_and_odd_files_get_clear_answers(project, server):
    project.write("image.bin", b"\x89PNG\0\0")
    project.write("long.txt", "line\n" * 5000)
    project.write("slow.txt", "a" * 60 + "b")
    os.mkfifo(project.root / "pipe")
    with open(project.root / "huge.log", "wb") as file:
        file.truncate(2**30)
    reads = [
        ("read_file", {"file_path": path})
        for path in ("image.bin", "huge.log", "pipe", "subagents", "none.txt", "long.txt")
    ]
    server.brain = lead(
        Reply(
            calls=[
                *reads,
                ("grep", {"pattern": "("}),
                ("grep", {"pattern": "(a|aa)+$", "path": "slow.txt"}),
                ("read_file", {"path": "x"}),
            ]
        ),
        "ok",
    )
    project.team().run("go")
    expected = [
        "binary",
        "the limit is",
        "no regular file",
        "a folder",
        "no file",
        "offset=2000",
        "invalid regular",
        "too long",
        'did you mean "file_path"',
    ]
    assert [words in result for words, result in zip(expected, server.lead[-1].results, strict=True)] == [True] * 9


def test_parallel_edits_all_land_and_a_stale_overwrite_is_refused(project, server):
    project.write("subagents/worker.yaml", "description: d\ntools: [read_file, write_file, edit_file]")
    project.write("list.txt", "".join(f"<{n}>\r\n" for n in range(20)))

    def brain(request):
        if request.prompt.isdigit():
            return (
                request.last
                if request.turn
                else call("edit_file", file_path="list.txt", old_string=f"<{request.prompt}>\n", new_string="done\n")
            )
        return request.last if request.turn else call("write_file", file_path="new.txt", content=request.prompt)

    server.brain = brain
    text, writes = (
        project.js("""const ask = (description) => task({description: `${description}`, subagentType: "worker"});
        await Promise.all([...Array(20).keys()].map(ask));
        [await tools.readFile("list.txt"), [await ask("a"), await ask("b")]]""")
    )
    assert text == "done\r\n" * 20
    assert sorted(writes) == [
        "Error: new.txt was changed by someone else, or by a command; read it, then write again",
        "Wrote new.txt.",
    ]


def test_apply_writes_virtual_files_and_refuses_those_changed_since(project):
    for name in ("a.sh", "b.txt"):
        project.write(name, "old\n").chmod(0o755)
    project.js("""for (const file_path of ["a.sh", "b.txt"]) await tools.editFile({file_path, old_string: "old", new_string: "new"});
        await tools.writeFile({file_path: "deep/c.txt", content: "fresh\\n"})""")
    project.write("b.txt", "mine\n")
    assert "-old\n+new" in project.cli("apply", "--dry-run", code=3).stdout
    assert (project.root / "a.sh").read_text() == "old\n"
    assert "refused b.txt: it changed on disk" in project.cli("apply", code=3).stderr
    assert [(project.root / name).read_text() for name in ("a.sh", "b.txt", "deep/c.txt")] == [
        "new\n",
        "mine\n",
        "fresh\n",
    ]
    assert os.access(project.root / "a.sh", os.X_OK)


def test_with_write_on_files_go_to_the_disk(project):
    project.configure(workspace={"write": True})
    project.js('await tools.writeFile({file_path: "out/a.txt", content: "한"})')
    assert (project.root / "out/a.txt").read_text() == "한"


def test_an_applied_file_is_the_disks_again(project, server):
    edits = {
        "one": call("write_file", file_path="a.txt", content="1"),
        "two": call("edit_file", file_path="a.txt", old_string="1", new_string="2"),
    }
    server.brain = lambda request: edits.get(request.last, "ok")
    project.cli("chat", stdin="one\n")
    project.cli("apply")
    project.write("a.txt", "1 and mine")
    project.cli("chat", "--continue", stdin="two\n/apply\n")
    assert (project.root / "a.txt").read_text() == "2 and mine"


@pytest.mark.parametrize("write", [False, True])
def test_a_file_that_the_user_deleted_can_be_written_again(project, server, write):
    project.configure(workspace={"write": write})
    server.brain = lambda request: (
        call("write_file", file_path=request.last[6:], content="x") if request.last[:6] == "write " else request.last
    )
    project.cli("chat", stdin="write a.txt\nwrite b\n/apply\n")
    for name in ("a.txt", "b"):
        (project.root / name).unlink()
    project.cli("chat", "--continue", stdin="write a.txt\nwrite b/c.txt\n/apply\n")
    assert [(project.root / name).read_text() for name in ("a.txt", "b/c.txt")] == ["x", "x"]


@pytest.mark.parametrize("folder", [".", "web", "web/src"])
def test_listings_leave_out_what_git_ignores_from_any_folder_of_a_repository(project, folder):
    project.git("init", "-q")
    project.write(".gitignore", "node_modules/\n/web/dist\n*.log\n/top.js\n")
    project.write("web/.gitignore", "!kept.log\n")
    project.write(".git/info/exclude", "notes.md\n")
    for name in ("top.js", "node_modules/b.js", "dist/c.js", "d.log", "kept.log", "notes.md"):
        project.write(f"web/{name}", "x")
        project.write(f"web/src/{name}", "x")
    project.save_workflow("await tools.glob('**')")
    listed = project.json("workflow", "job", "--workspace", folder)
    assert listed == project.git("-C", folder, "ls-files", "--others", "--exclude-standard").split()


def test_a_workspace_that_its_repository_ignores_is_listed_whole(project):
    project.git("init", "-q")
    project.write(".gitignore", "*\n")
    project.write("scratch/deep/a.txt", "x")
    project.save_workflow("await tools.glob('**')")
    assert project.json("workflow", "job", "--workspace", "scratch") == ["deep/a.txt"]


def test_a_long_line_gives_a_part_for_each_match(project, server):
    project.write("a.txt", ("x" * 5000).join(["needle1", "needle2", "needle3"]))
    server.brain = lead(call("grep", pattern="needle"))
    answer = project.team().run("go").answer
    assert (answer.count("needle"), len(answer) < 5000) == (3, True)
