"""Files come back whole: what an agent did not mean to change stays as it was."""

import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import zlib
from contextlib import closing

import pytest

from tests.project import DEEPAGENT, SAFELY, lead
from tests.scripted import call

WORDS = {
    "utf-8": "año 한글 \f \u2028",
    "latin-1": "año",
    "cp1252": "“q”",
    "shift_jis": "表",
    "utf-16": "año",
    "ascii": "plain",
}


def random_file(chance):
    """Its lines, their endings, and a function from those to its bytes."""
    encoding = chance.choice([*WORDS, "utf-8", "utf-8", "ascii"])
    mark = "\ufeff" if encoding == "utf-8" and chance.random() < 0.5 else ""
    usual = chance.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    lines = [chance.choice([f"<{n}> {WORDS[encoding]}", "", "same"]) for n in range(chance.randrange(8))]
    lines.insert(chance.randrange(len(lines) + 1), f"OLD {WORDS[encoding]}")
    endings = [chance.choice(usual) for _ in lines]
    if lines[-1] and chance.random() < 0.3:
        endings[-1] = ""
    return lines, endings, lambda lines: (mark + "".join(map(str.__add__, lines, endings))).encode(encoding), encoding


def test_random_files_keep_every_other_byte_and_the_diff_is_the_change(project, tmp_path):
    chance, calls, expected = random.Random(4), [], {}
    for number in range(300):
        path = f"files/{number} é.txt"
        lines, endings, to_bytes, encoding = random_file(chance)
        changed = [line.replace("OLD", "NEW") for line in lines]
        project.write(path, to_bytes(lines))
        expected[path] = to_bytes(changed if encoding in ("utf-8", "ascii") else lines)
        # A model sees neither the mark nor the endings, and writes plain line feeds.
        at = next(index for index, line in enumerate(lines) if "OLD" in line)
        old = "\n".join(lines[max(0, at - 1) : at + 2])
        content = "\n".join(changed) + ("\n" if endings[-1] else "")
        edit = ["editFile", {"file_path": path, "old_string": old, "new_string": old.replace("OLD", "NEW")}]
        calls.append(chance.choice([edit, ["writeFile", {"file_path": path, "content": content}]]))
    shutil.copytree(project.root / "files", tmp_path / "copy/files")
    project.js(f"{SAFELY} await Promise.all({json.dumps(calls)}.map(([tool, args]) => safely(tools[tool](args))))")
    diff = subprocess.run([DEEPAGENT, "apply"], cwd=project.root, capture_output=True, check=True).stdout
    assert {path: (project.root / path).read_bytes() for path in expected} == expected
    # Control characters other than line endings are printed as escapes.
    subprocess.run(
        ["git", "apply"], input=diff.replace(b"\\x0c", b"\f").replace(b"\\r", b"\r"), cwd=tmp_path / "copy", check=True
    )
    assert {path: (tmp_path / "copy" / path).read_bytes() for path in expected} == expected


def test_new_lines_take_the_files_usual_ending(project):
    project.configure(workspace={"write": True})
    project.write("a.txt", "\ufeffone\r\ntwo\nthree\r\n")
    project.js("await tools.writeFile({file_path: 'a.txt', content: 'zero\\none\\ntwo\\nthree\\nfour\\n'})")
    assert (project.root / "a.txt").read_bytes() == "\ufeffzero\r\none\r\ntwo\nthree\r\nfour\r\n".encode()


def test_a_file_that_is_not_utf_8_is_not_written_and_the_model_hears_why(project, server):
    project.write("a.txt", "el año".encode("latin-1"))
    server.brain = lead(call("write_file", file_path="a.txt", content="un a\ufffdo"))
    outcome = project.team().run("go")
    assert "without damaging it: a.txt:1: this is not UTF-8" in outcome.answer
    assert outcome.files == {}


def test_text_that_overlaps_itself_is_not_taken_for_unique(project):
    project.write("a.txt", "aaa")
    assert "occurs 2 times" in project.js(
        f"{SAFELY} await safely(tools.editFile({{file_path: 'a.txt', old_string: 'aa', new_string: 'b'}}))"
    )


def test_the_lead_and_its_scripts_can_write_one_file_in_turn(project, server):
    def script(content):
        return call("eval", code=f"await tools.writeFile({{file_path: 'a.txt', content: '{content}'}})")

    server.brain = lead(script(1), script(2), call("write_file", file_path="a.txt", content="3"), script(4))
    assert project.team().run("go").files == {"a.txt": "4"}
    assert server.lead[-1].results == ["Wrote a.txt."] * 4


@pytest.mark.parametrize("how", [shutil.copytree, shutil.move])
@pytest.mark.parametrize("config", [".", "team"])
def test_apply_writes_where_the_project_is_now(project, tmp_path, how, config):
    project.save_workflow("await tools.writeFile({file_path: 'a.txt', content: 'x'})")
    if config != ".":
        shutil.copytree(project.root, tmp_path / config)
        shutil.move(tmp_path / config, project.root)
    project.cli("workflow", "job", "-c", config)
    how(project.root, moved := tmp_path / "moved")
    assert f"wrote 1 file in {moved}" in project.cli("apply", "-c", config, cwd=moved).stderr
    assert ((moved / "a.txt").exists(), (project.root / "a.txt").exists()) == (True, False)


@pytest.mark.parametrize("how", [shutil.copytree, shutil.move])
def test_so_does_a_run_of_the_first_release_which_did_not_record_its_home(project, tmp_path, how):
    project.js("await tools.writeFile({file_path: 'a.txt', content: 'x'})")
    with closing(sqlite3.connect(project.root / ".deepagent/runs.db")) as database, database:
        row, events = database.execute("SELECT id, events FROM log ORDER BY id").fetchone()
        events = re.sub(rb',"home":"[^"]*"', b"", events)
        database.execute("UPDATE log SET events = ?, checksum = ? WHERE id = ?", (events, zlib.crc32(events), row))
    how(project.root, moved := tmp_path / "moved")
    project.cli("apply", cwd=moved)
    assert ((moved / "a.txt").exists(), (project.root / "a.txt").exists()) == (True, False)


def test_apply_from_an_unrelated_folder_asks_where_to_write(project, tmp_path):
    project.save_workflow("await tools.writeFile({file_path: 'a.txt', content: 'x'})")
    for name in ("work", "copy"):
        (tmp_path / name).mkdir()
    project.cli("workflow", "job", "-c", project.root, cwd=tmp_path / "work")
    assert "--workspace" in project.cli("apply", "-c", project.root, cwd=tmp_path / "copy", code=2).stderr
    assert not (tmp_path / "work/a.txt").exists()


def test_apply_writes_all_that_it_can_and_names_the_rest(project):
    paths = ["a.txt", "locked/b.txt", "c.txt", "d/e.txt", "Makefile", ".github/workflows/ci.yml"]
    project.write("locked/other.txt", "")
    project.write("c.txt", "mine")
    project.js(f"for (const file_path of {paths}) await tools.writeFile({{file_path, content: 'x'}})")
    (project.root / "locked").chmod(0o555)
    (project.root / "c.txt").chmod(0o444)
    project.write("d", "a file where a folder is needed")
    told = project.cli("apply", code=3).stderr
    assert paths_after(told, "refused") == ["c.txt", "d/e.txt", "locked/b.txt"]
    assert paths_after(told, "look closely at") == [".github/workflows/ci.yml", "Makefile"]
    assert "Errno" not in told
    assert [
        path for path in paths if os.path.isfile(project.root / path) and (project.root / path).read_text() == "x"
    ] == [paths[0], *paths[4:]]
    (project.root / "locked").chmod(0o755)
    assert "wrote 1 file" in project.cli("apply", code=3).stderr


def paths_after(text, start):
    return [line.removeprefix(start).partition(":")[0].strip() for line in text.splitlines() if line.startswith(start)]


def test_a_write_that_fails_half_way_leaves_the_file_as_it_was(project):
    project.write("a.txt", "old")
    project.js("await tools.writeFile({file_path: 'a.txt', content: 'x'.repeat(2e6)})")
    limited = ["bash", "-c", f"ulimit -f 1000; exec {DEEPAGENT} apply"]
    done = subprocess.run(limited, cwd=project.root, capture_output=True, text=True)
    assert (done.returncode, "refused a.txt: file too large" in done.stderr) == (3, True)
    assert (project.root / "a.txt").read_text() == "old"
    assert not list(project.root.glob("*.tmp"))


@pytest.mark.parametrize(
    ("table", "row"),
    [
        ("Name, full;Note\nDoe, Jo;late\n", {"Name, full": "Doe, Jo", "Note": "late"}),
        ("Last, first, middle;Note\nDoe, Jo, A;late\n", {"Last, first, middle": "Doe, Jo, A", "Note": "late"}),
        ("Price,EUR\tNote\n1,50\tlate\n", {"Price,EUR": "1,50", "Note": "late"}),
        ("id,a;b;c\n1,x\n", {"id": "1", "a;b;c": "x"}),
        ('"a,b,c";d\n"1,2,3";4\n', {"a,b,c": "1,2,3", "d": "4"}),
    ],
)
def test_a_table_is_split_at_its_real_separator(project, table, row):
    project.write("a.csv", table)
    assert (
        project.js(
            "import { readItems } from 'deepagent';\nJSON.parse((await readItems({source: 'a.csv'})).items[0].text)"
        )
        == row
    )


def test_a_table_with_two_possible_separators_is_not_guessed_at(project):
    project.write("a.csv", "a;b,c\n1;2,3\n")
    assert '"sep=;"' in project.js(
        f"import {{ readItems }} from 'deepagent';\n{SAFELY} await safely(readItems({{source: 'a.csv'}}))"
    )
