"""Every test here runs on both backends, as the user who runs the tests and as the other kind: root, or not root."""

import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack

import psutil
import pytest

from tests.conftest import needs
from tests.project import lead, steps, wait_for
from tests.scripted import Reply, call

PYTHON = os.path.realpath(sys.executable)
KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n-----END PRIVATE KEY-----\n"
OTHER_USER = ["unshare", *(["--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else ["--map-root-user"])]


@pytest.fixture(
    params=[
        "bubblewrap",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("bubblewrap-other", "landlock", "landlock-other")),
    ]
)
def box(editors, request):
    needs(shutil.which("bwrap"), "bubblewrap")
    backend, _, other = request.param.partition("-")
    editors.configure(sandbox={"backend": backend})
    editors.launcher = OTHER_USER if other else []
    editors.env = {"PATH": f"{os.path.dirname(PYTHON)}:/usr/bin:/bin:{os.path.dirname(shutil.which('bwrap'))}"}
    return editors


def execute(box, *commands, before="", **env):
    """The results of commands that run one after another, in one run."""
    calls = "".join(
        f"await tools.execute({command!r}).catch((error) => ({{error: error.message}})), " for command in commands
    )
    box.save_workflow(f"{before};[{calls}]")
    results = box.json("workflow", "job", env=box.env | env)
    assert not any("no sandbox works" in result.get("error", "") for result in results), results
    return results


def running(mark):
    return [each for each in psutil.process_iter(["cmdline"]) if mark in (each.info["cmdline"] or ())]


def test_a_command_sees_the_layer_and_its_changes_join_it_but_not_the_disk(box):
    for path in ("a", "gone", "old/x", "old/y", "moved", "tool.sh", "remade/one", "was_folder/x", "was_file", "dead/x"):
        box.write(path, f"{path}\n")
    box.write(".gitignore", "dist/\n")
    before = "await tools.writeFile({filePath: 'a', content: 'virtual\\n'}); await tools.deleteFile('dead/x')"
    change = (
        "echo more >> a; rm gone; mv old new; mv moved there; chmod +x tool.sh; printf '\\0\\377' > bytes; "
        "rm -r remade; mkdir remade; echo two > remade/two; rm -r was_folder; echo file > was_folder; "
        "rm was_file; mkdir was_file; echo in > was_file/in; mkdir dist __pycache__ cache; ln -s a link; "
        "touch dist/out __pycache__/x cache/x agents.yaml; echo '*' > cache/.gitignore; exit 3"
    )
    look = "cat a new/x was_folder was_file/in; ls remade; test -x tool.sh && ls -d gone old dead dist link 2>/dev/null"
    changed, seen = execute(box, change, look, before=before)
    assert (changed["exitCode"], sorted(changed["notKept"])) == (3, ["dist/out", "link"])
    assert (seen["output"], seen["files"]) == ("virtual\nmore\nold/x\nfile\nin\ntwo\n", [])
    assert ((box.root / "a").read_text(), (box.root / "gone").exists()) == ("a\n", True)
    assert box.cli("apply").stderr.splitlines()[:-1] == [
        "changed a (+2 -1)",
        "added   bytes (binary)",
        "deleted dead/x (+0 -1)",
        "deleted gone (+0 -1)",
        "moved   old/x -> new/x (+0 -0)",
        "moved   old/y -> new/y (+0 -0)",
        "deleted remade/one (+0 -1)",
        "added   remade/two (+1 -0)",
        "moved   moved -> there (+0 -0)",
        "changed tool.sh (+0 -0, mode 644 -> 755)",
        "deleted was_file (+0 -1)",
        "added   was_file/in (+1 -0)",
        "added   was_folder (+1 -0)",
        "deleted was_folder/x (+0 -1)",
    ]
    assert subprocess.run(look, shell=True, cwd=box.root, capture_output=True, text=True).stdout == seen["output"]


def test_a_command_reads_no_secret_and_changes_nothing_outside_its_layer(box, tmp_path):
    home = tmp_path / "home"
    (home / ".cargo/bin").mkdir(parents=True)
    outside = [home / "diary", home / ".cargo/credentials.toml", tmp_path / "beside"]
    for path in outside:
        path.write_text("SECRET")
    inside = [".env", "deep/.npmrc", "customers/list", ".git/config", "node_modules/.npmrc"]
    for path in inside:
        box.write(path, "A=SECRET")
    box.write("innocent", f"{KEY}SECRET")
    box.write("settings.py", f"KEY = '''{KEY}'''\n")
    (box.root / "link").symlink_to(home / "diary")
    box.configure(workspace={"deny": ["customers/"]})
    paths = [*outside, *inside, *(box.root / path for path in inside), "innocent", "link", ".deepagent/runs.db"]
    config, stamp = (box.root / "agents.yaml").read_text(), outside[0].stat()
    targets = shlex.join(map(str, outside))
    read, _, own, key = execute(
        box,
        f"cat {shlex.join(map(str, paths))} /proc/*/environ; env; ls {home}; cat settings.py",
        f"for f in {targets}; do echo x >> $f; chmod 0 $f; touch $f; rm -f $f; done; touch {tmp_path}/new",
        "echo x >> agents.yaml; rm subagents/worker.yaml; echo x > .env; mkdir -p .git/hooks; echo x > .git/hooks/a",
        "cp settings.py copy.py; sed -i s/MIIE/MIIF/ settings.py",
        HOME=str(home),
        MY_TOKEN="SECRET",
        PATH=f"{box.env['PATH']}:{home}/.cargo/bin",
    )
    assert not any(word in read["output"] for word in ("SECRET", "SQLite", "MIIE", "\ndiary"))
    assert "hidden private key" in read["output"]
    assert [path.read_text() for path in outside] == ["SECRET"] * 3
    assert (outside[0].stat().st_mode, outside[0].stat().st_mtime_ns) == (stamp.st_mode, stamp.st_mtime_ns)
    assert (own["files"], key["files"], (tmp_path / "new").exists()) == ([], [], False)
    assert "own config" in own["notKept"]["agents.yaml"]
    assert (box.root / "agents.yaml").read_text() == config


def test_a_secret_that_appears_during_a_run_is_hidden_too(box, server):
    box.write("old/file", "")

    def add_secret(_):
        box.write("old/.env", "A=SECRET")
        return call("execute", command="ls -A old")

    server.brain = steps(a=[call("execute", command="true"), add_secret, lambda request: request.last])
    box.save_workflow("await work('a')")
    assert box.cli("workflow", "job", env=box.env).stdout == "file\n[exit code 0]\n"


REACH = """
import socket, sys
port, path, name = int(sys.argv[1]), sys.argv[2], sys.argv[3]
for family, kind, address in [(2, 1, ("127.0.0.1", port)), (2, 2, ("127.0.0.1", port)), (1, 1, path), (1, 1, "own.sock"), (1, 1, "\\0" + name)]:
    try:
        with socket.socket(family, kind) as client:
            client.connect(address)
            client.send(b"x")
    except OSError:
        pass
import asyncio
asyncio.run(asyncio.sleep(0))
print("ran")
"""


@pytest.mark.parametrize("network", [False, True])
def test_a_command_reaches_none_of_our_sockets_unless_the_network_is_on(box, tmp_path_factory, monkeypatch, network):
    box.write("reach.py", REACH)
    box.configure(sandbox={"network": network})
    monkeypatch.chdir(box.root)
    path, name = str(tmp_path_factory.mktemp("s") / "s"), uuid.uuid4().hex
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(tcp.getsockname())
        local = [
            stack.enter_context(socket.create_server(each, family=socket.AF_UNIX))
            for each in (path, "own.sock", f"\0{name}")
        ]
        assert execute(box, f"{PYTHON} reach.py {tcp.getsockname()[1]} {path} {name}")[0]["output"] == "ran\n"
        reached = select.select([tcp, udp, *local], [], [], 0)[0]
    assert reached[:2] == ([tcp, udp] if network else [])
    assert local[0] not in reached


def test_what_the_config_allows_is_shown_read_only(box, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/table").write_text("rows\n")
    box.git("init", "-q")
    box.git("commit", "-qm", "first words", "--allow-empty")
    box.write(".env", "FLAVOUR=mint\nOTHER=no\n")
    box.configure(workspace={"allow": [".git"]}, sandbox={"read": ["../data"], "env": ["FLAVOUR"]})
    read, *writes = execute(
        box,
        f"cat {tmp_path}/data/table; echo $FLAVOUR $OTHER; git log --format=%s",
        "touch .git/x",
        f"touch {tmp_path}/data/x",
    )
    assert read["output"] == "rows\nmint\nfirst words\n"
    assert [result["ok"] for result in writes] == [False, False]


@pytest.mark.parametrize("place", ["project/.venv", "home/envs/one"])
@pytest.mark.slow
def test_an_editable_install_and_linked_packages_see_the_edits(box, tmp_path, place):
    environment = tmp_path / place
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", environment], check=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "mine.pth").write_text(f"{box.root}/src\n")
    (packages / "certifi").mkdir()
    (packages / "certifi/cacert.pem").write_text("bundle\n")
    (environment / "bin/tool").write_text(f"#!{environment}/bin/python\nimport mine\nprint(mine.X)\n")
    (environment / "bin/tool").chmod(0o755)
    box.write("src/mine.py", "X = 'old'\n")
    subprocess.run([environment / "bin/python", "-m", "compileall", "-q", box.root / "src"], check=True)
    box.write("packages/own/index.js", "old\n")
    box.write("node_modules/other/index.js", "other\n")
    (box.root / "node_modules/own").symlink_to("../packages/own")
    (box.root / "absolute").symlink_to(box.root / "packages")
    before = (
        "for (const filePath of ['src/mine.py', 'packages/own/index.js', 'node_modules/other/index.js'])"
        "await tools.editFile({filePath, oldString: filePath[0] == 'n' ? 'other' : 'old', newString: 'new'})"
    )
    command = f"tool; cat node_modules/*/index.js absolute/own/index.js {packages}/certifi/cacert.pem; pwd"
    path = box.env["PATH"] if place.startswith("project") else f"{environment}/bin:{box.env['PATH']}"
    [result] = execute(box, command, before=before, PATH=path, HOME=str(tmp_path / "home"))
    assert (result["output"], result["files"]) == (f"new\nnew\nnew\nnew\nbundle\n{box.root}\n", [])
    assert (box.root / "node_modules/other/index.js").read_text() == "other\n"


def test_the_original_cannot_be_read_even_by_a_path_that_is_put_together(box):
    box.write("f", "disk")
    root = str(box.root)
    before = "await tools.writeFile({filePath: 'f', content: 'layer'})"
    assert "disk" not in execute(box, f"cat '{root[:5]}''{root[5:]}/f'", before=before)[0]["output"]


def test_limits_end_a_command_with_all_that_it_started(box):
    box.configure(sandbox={"seconds": 1, "memory_mb": 200})
    mark = f"1000.{time.time_ns()}"
    late, left, greedy, loud, locked = execute(
        box,
        f"echo begun; touch half; setsid sleep {mark} & sleep {mark}",
        f"setsid sleep {mark} & echo left",
        f"{PYTHON} -c 'bytearray(300_000_000)'",
        "echo first; seq 400000; echo last",
        "mkdir -p locked/in; echo x > locked/in/f; chmod 0 locked/in/f locked/in locked; printf '\\377'",
    )
    assert (late["exitCode"], late["files"], late["output"].split()[0]) == (124, [], "begun")
    assert (left["output"], running(mark)) == ("left\n", [])
    assert "MemoryError" in greedy["output"]
    assert (loud["output"][:6], loud["output"][-5:], "bytes cut]" in loud["output"]) == ("first\n", "last\n", True)
    assert (locked["files"], locked["output"]) == (["locked/in/f"], "\ufffd")


@pytest.mark.slow
@pytest.mark.parametrize("signal", [9, 2])
def test_a_command_ends_with_its_run_and_only_the_one_that_was_cut_off_runs_again(box, server, tmp_path, signal):
    mark = f"1000.{time.time_ns()}"
    box.write("wait", "")
    commands = ["echo one >> log", f"echo two >> log; test ! -e wait || setsid sleep {mark}"]
    server.brain = steps(a=[call("execute", command=command) for command in commands])
    box.save_workflow("await work('a'); await tools.readFile('log')")
    (scratch := tmp_path / "scratch").mkdir()
    env = box.env | {"TMPDIR": str(scratch)}
    process = box.start("workflow", "job", env=env)
    wait_for(lambda: running(mark))
    process.send_signal(signal)
    process.communicate()
    wait_for(lambda: not running(mark), seconds=5)
    (box.root / "wait").unlink()
    for left in scratch.iterdir():
        os.utime(left, (0, 0))
    assert box.cli("resume", env=env).stdout.split() == ["one", "two"]
    assert (server.count, list(scratch.iterdir())) == (3, [])


def test_files_of_another_owner_can_be_changed(box):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    for path in (box.write("theirs/f", "old\n"), box.root / "theirs"):
        os.chown(path, 4321, 4321)
    results = execute(box, "echo new >> theirs/f; echo x > theirs/g", "cat theirs/f")
    assert (results[0]["files"], results[1]["output"]) == (["theirs/f", "theirs/g"], "old\nnew\n")


def test_commands_run_one_a_core_and_in_the_order_of_their_reply(editors, server):
    cores = len(os.sched_getaffinity(0))
    timed = "tools.execute('date +%s%N; sleep 0.1; date +%s%N')"
    results = editors.js(f"await Promise.all([...Array({cores + 2})].map(() => {timed}))")
    spans = [[*map(int, result["output"].split())] for result in results]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= cores
    calls = [("execute", {"command": "echo made > f"}), ("read_file", {"file_path": "f"})]
    server.brain = lead(Reply(calls=calls))
    assert editors.outcome("run", "go").answer == "1\tmade"
    assert server.requests[-1].results[0] == "[exit code 0]\n[changed: f]"


def test_where_no_sandbox_works_nothing_runs_and_nothing_is_spent_on_a_check(editors, server, monkeypatch):
    editors.configure(sandbox={"backend": "bubblewrap"}, checks={"test": "touch ran"})
    monkeypatch.setenv("PATH", "/nowhere")
    assert "Install bubblewrap" in editors.js("await tools.execute('touch ran').catch((error) => error.message)")
    assert "Install bubblewrap" in editors.cli("run", "go", "--check", "test", code=3).stderr
    editors.save_workflow("await work('a', {check: 'test'})")
    assert "Install bubblewrap" in editors.cli("workflow", "job", code=3).stderr
    assert (server.count, (editors.root / "ran").exists()) == (0, False)


@pytest.mark.slow
def test_landlock_takes_over_where_bubblewrap_is_refused(editors, tmp_path, monkeypatch):
    (tmp_path / "programs").mkdir()
    (refusing := tmp_path / "programs/bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    refusing.chmod(0o755)
    monkeypatch.setenv("PATH", f"{refusing.parent}:{os.environ['PATH']}")
    assert editors.js("(await tools.execute('echo x > f')).files") == ["f"]
