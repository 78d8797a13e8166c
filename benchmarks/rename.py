"""`change` on a real library: renames `using` across Pygments, with scripted editors of which one errs.

It fetches the sdist, installs it editable, and runs the library's own tests before and after `apply`.
"""

import io
import subprocess
import sys
import tarfile
import time
import tokenize
from pathlib import Path

from benchmarks.harness import scratch
from tests.project import edit, forget_provider_settings, write
from tests.scripted import call, submit

RELEASE, OLD, NEW, WRONG = "pygments-2.21.1", "using", "lexed_with", "lexed_wiht"
PLANTED = "pygments/lexers/html.py"
TESTS = "pytest -q -x tests/test_basic_api.py tests/test_using_api.py tests/snippets"


def renamed(source):
    lines = source.splitlines(keepends=True)
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(source).readline))):
        if token.type == tokenize.NAME and token.string == OLD:
            (row, start), line = token.start, lines[token.start[0] - 1]
            lines[row - 1] = line[:start] + NEW + line[start + len(OLD) :]
    return "".join(lines).replace(f"'bygroups', '{OLD}'", f"'bygroups', '{NEW}'")


def install(project):
    def run(*command):
        subprocess.run(command, cwd=project.root, check=True, capture_output=True)

    run(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "pygments", RELEASE.replace("-", "=="))
    with tarfile.open(project.root / f"{RELEASE}.tar.gz") as sdist:
        sdist.extractall(project.root, filter="data")
    uv, library = Path(sys.executable).with_name("uv"), project.root / RELEASE
    run(uv, "venv", "--python", sys.executable, library / ".venv")
    run(uv, "pip", "install", "--python", library / ".venv", "--editable", library, "pytest")
    return library


def editors(edits):
    def brain(request):
        done = submit(done=True, summary=f"Renamed {OLD}")
        if "Plan this change" in request.prompt:
            return submit(files=list(edits), notes=f"The new name is {NEW}", pattern=OLD, independent=False)
        if "the check (" in request.prompt:
            assert WRONG in request.prompt, "the tests did not name the wrong edit"
            return [
                edit(PLANTED, WRONG, NEW),
                call("execute", command="python -c 'import pygments.lexers.html'"),
                done,
            ][request.turn]
        path = request.prompt.partition("lies in ")[2].partition(",")[0]
        content = edits[path].replace(f"{NEW}(", f"{WRONG}(", 1) if path == PLANTED else edits[path]
        return done if request.turn else write(path, content)

    return brain


forget_provider_settings()
with scratch() as project:
    library = install(project)
    sources = {str(path.relative_to(library)): path.read_text() for path in library.glob("[pt]*/**/*.py")}
    edits = {path: new for path, old in sources.items() if OLD in old and (new := renamed(old)) != old}
    project.cli("init")
    project.configure_model(context_tokens=200_000)
    project.configure(checks={"test": TESTS})
    project.server.brain = editors(edits)
    began = time.perf_counter()
    report = project.cli("workflow", "change", "--workspace", library, "-a", f"task=Rename {OLD} to {NEW}")
    print(report.stdout.splitlines()[0], f"It took {time.perf_counter() - began:.0f} s.")
    for check in project.json("show", "--json")["checks"]:
        print(f"exit {check['exit_code']} in {check['seconds']:.0f} s: {check['output'].splitlines()[-1]}")
    assert all((library / path).read_text() == old for path, old in sources.items()), "the disk changed before apply"
    print(project.cli("apply", "--workspace", library).stderr.splitlines()[-1].partition(" in ")[0])
    assert all((library / path).read_text() == new for path, new in edits.items()), "a wrong edit landed"
    after = subprocess.run(f".venv/bin/{TESTS}", shell=True, cwd=library, check=True, capture_output=True, text=True)
    print("after apply:", after.stdout.splitlines()[-1])
