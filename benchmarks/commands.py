"""What a sandboxed command costs beyond the command itself, in a large repository."""

import statistics
import subprocess
import time

from benchmarks.harness import median, row, scratch

FILES, IN_A_FOLDER, LAYER = 50_000, 20, 40
TIMED = """
const times = [];
for (let n = 0; n < %d; n++) await tools.writeFile({filePath: `p0/m${n}/new.py`, content: `x = ${n}`});
for (let n = 0; n < %d; n++) {
  const began = Date.now();
  const {ok, output} = await tools.execute(`%s`);
  if (!ok) throw new Error(output);
  times.push((Date.now() - began) / 1000);
}
times"""


def seconds(*commands, cwd):
    began = time.perf_counter()
    for command in commands:
        subprocess.run(command, shell=True, cwd=cwd, check=True, capture_output=True)
    return time.perf_counter() - began


def commands():
    with scratch() as project:
        for n in range(FILES):
            folder = n // IN_A_FOLDER
            project.write(f"p{folder // 50}/m{folder % 50}/f{n}.py", f"value = {n}\n" * 20)
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
            project.git(*arguments)
        tree = project.root / "worktree"
        make_and_remove = (f"git worktree add --detach {tree}", f"git worktree remove {tree}")
        worktree = median(lambda: seconds(*make_and_remove, cwd=project.root), 3)
        bare = median(lambda: seconds("true", cwd=project.root))
        for backend, times in (("bubblewrap", 21), ("landlock", 4)):
            project.configure(sandbox={"backend": backend}, agent={"tools": ["default", "execute"]})
            for kind, command in (("reads", "test -e p0/m0/new.py"), ("edits a file", "echo ${n} >> p0/m0/f0.py")):
                project.save_workflow(TIMED % (LAYER, times, command))
                first, *later = project.json("workflow", "job")
                overhead = statistics.median(later) - bare
                row(
                    f"a command that {kind}, {backend}",
                    f"{overhead * 1000:.0f} ms (the first: {first:.1f} s)",
                    f"git worktree {worktree:.1f} s",
                    f"{worktree / overhead:.0f}x less",
                )
