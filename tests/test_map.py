"""`deepagent map`: the same table, with new columns."""

import csv
import datetime
import io
import json
import random
import re
import signal
import zipfile

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font
from openpyxl.worksheet.filters import AutoFilter
from openpyxl.worksheet.table import Table

from tests.project import lead, wait_for
from tests.scripted import Reply, call, http_error, submit

COLUMNS = ("--column", "team=billing,bug", "--column", "urgent=boolean")


def values_for(text):
    return {"team": "billing" if "pay" in text else "bug", "urgent": "!" in text}


def items_in(request):
    """By id. An item that is asked for by itself has none."""
    if "rows" not in request.tools["submit_result"]["properties"]:
        return {None: request.prompt}
    return dict(re.findall(r"(?m)^(r[0-9a-f]+) (.*)", request.prompt))


def mapper(values=values_for, spoil=lambda rows: [[*row.values()] for row in rows]):
    def brain(request):
        items = items_in(request)
        if None in items:
            return submit(**values(request.prompt))
        return submit(rows=spoil([{"id": name, **values(text)} for name, text in items.items()]))

    return brain


@pytest.fixture(autouse=True)
def brain(server):
    server.brain = mapper()


def mapped(project, source, output, *flags, columns=COLUMNS, code=0):
    project.cli("map", source, "Route it", *columns, "-o", output, *flags, code=code)
    return (project.root / output).read_bytes()


def numbered(count):
    return "n,text\n" + "".join(f"{n},{'pay' if n % 3 else 'crash!'}\n" for n in range(count))


def expected(count):
    rows = (f"{n},pay,billing,false\n" if n % 3 else f"{n},crash!,bug,true\n" for n in range(count))
    return ("n,text,team,urgent\n" + "".join(rows)).encode()


@pytest.mark.parametrize(
    ("table", "result"),
    [
        (
            '\ufeffid;text\r\n007; pay \r\n\r\n;\r\n2;"a\r\nb!"',
            '\ufeffid;text;team;urgent\r\n007; pay ;billing;false\r\n\r\n;\r\n2;"a\r\nb!";bug;true',
        ),
        (
            "Tickets, May\n\nid;text\n1;pay\n2\n3;x\n" + "4;x\n" * 9,
            "Tickets, May\n\nid;text;team;urgent\n1;pay;billing;false\n2;;bug;false\n3;x;bug;false\n"
            + "4;x;bug;false\n" * 9,
        ),
        ("Export,,\nid,text,more\n1,=A1,-2\n", "Export,,\nid,text,more,team,urgent\n1,=A1,-2,bug,false\n"),
        ("sep=|\ntext\npay, now\n", "sep=|\ntext|team|urgent\npay, now|billing|false\n"),
    ],
)
def test_a_csv_keeps_its_bytes_and_gains_the_columns(project, table, result):
    project.write("in.csv", table)
    assert mapped(project, "in.csv", "out.csv") == result.encode()


@pytest.mark.slow
def test_any_table_that_a_csv_writer_saves_comes_back_with_its_cells(project):
    chance = random.Random(0)
    for _ in range(8):
        separator = chance.choice(",;\t|")
        rows = [["a", "b"], *([str(n), "".join(chance.choices([*' ",;\n\t|é=!', "pay"], k=5))] for n in range(30))]
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
        project.write("in.csv", text.getvalue())
        for output, own in (("out.csv", separator), ("out.tsv", "\t")):
            back = list(csv.reader(io.StringIO(mapped(project, "in.csv", output).decode()), delimiter=own))
            assert back[1:] == [
                [*row, *(str(value).lower() for value in values_for(row[1]).values())] for row in rows[1:]
            ]


def workbook(project):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "May & June"
    for row in (
        ["Our tickets"],
        [],
        ["id", "text", "day"],
        [1, "pay!", datetime.date(2026, 5, 1)],
        [],
        ["007", "=1+1"],
    ):
        sheet.append(row)
    sheet["B6"].data_type = "s"
    sheet["B4"].font = sheet["H4"].font = openpyxl.styles.Font(bold=True)
    (chart := BarChart()).add_data(Reference(sheet, 1, 4, 1, 4))
    sheet.add_chart(chart, "J1")
    book.create_sheet("Empty")
    book.save(project.root / "in.xlsx")
    return book


def test_a_workbook_keeps_all_that_it_had(project, server):
    book = workbook(project)
    data = mapped(project, "in.xlsx", "out.xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO(data)).active
    assert [row[:5] for row in sheet.values][2:] == [
        ("id", "text", "day", "team", "urgent"),
        (1, "pay!", datetime.datetime(2026, 5, 1), "billing", True),
        (None,) * 5,
        ("007", "=1+1", None, "bug", False),
    ]
    assert sheet["B4"].font.bold
    assert zipfile.ZipFile(io.BytesIO(data)).namelist() == zipfile.ZipFile(project.root / "in.xlsx").namelist()
    assert '{"id":1,"text":"pay!","day":"2026-05-01"}' in server.requests[0].prompt
    assert mapped(project, "in.xlsx", "out.csv").startswith(
        b"id,text,day,team,urgent\n1,pay!,2026-05-01,billing,true\n007,"
    )

    book["Empty"].append(["x"])
    book["Empty"].append(["pay"])
    book.save(project.root / "in.xlsx")
    assert (
        "several sheets; choose from May & June, Empty" in project.cli("map", "in.xlsx", "i", *COLUMNS, code=2).stderr
    )
    assert (
        mapped(project, "in.xlsx", "out.jsonl", "--sheet", "empty")
        == b'{"x": "pay", "team": "billing", "urgent": false}\n'
    )
    assert project.js("(await readItems({source: 'in.xlsx#Empty'})).items") == [
        {"id": "in.xlsx:2", "text": '{"x":"pay"}'}
    ]


def sheet_of(*rows):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


def test_a_formatted_table_takes_the_new_columns_and_its_totals_are_no_row(project, server):
    sheet = sheet_of(["who", "text", "sum"], ["Ann", "pay", 11.110000000000001], [None, "x", 2.0], ["Total"])
    sheet["C4"], sheet["C1"].font = "=SUM(C2:C3)", Font(bold=True)
    sheet.merge_cells("A2:A3")
    sheet.add_table(Table(displayName="T", ref="A1:C4", totalsRowCount=1, autoFilter=AutoFilter("A1:C3")))
    sheet.parent.save(project.root / "in.xlsx")
    result = openpyxl.load_workbook(io.BytesIO(mapped(project, "in.xlsx", "out.xlsx"))).active
    assert [json.loads(text) for text in items_in(server.requests[0]).values()] == [
        {"who": "Ann", "text": "pay", "sum": 11.11},
        {"who": "Ann", "text": "x", "sum": 2},
    ]
    table = result.tables["T"]
    assert (table.ref, table.autoFilter.ref, table.column_names[3:]) == ("A1:E4", "A1:E3", ["team", "urgent"])
    assert [cell.value for cell in result["D"]] == ["team", "billing", "bug", None]
    assert result["D1"].font.bold


def test_totals_and_footnotes_below_a_filter_are_no_rows_but_a_row_that_was_added_is(project):
    sheet = sheet_of(["who", "text", "sum"], ["Ann", "pay", 1], ["Bo"], ["Total", None, "=C2+C3"], [], ["* In EUR"])
    sheet.append(["Cy", "pay", "=SUM(C2:C3)"])
    sheet.auto_filter.ref, sheet.print_area = "A1:C2", "A1:C6"
    sheet.parent.save(project.root / "in.xlsx")
    assert (
        "footnotes, and left out: 4, 6"
        in project.cli(
            "map", "in.xlsx", "Route", *COLUMNS, "--use", "who", "--use", "text", "-q", "-o", "o.xlsx"
        ).stderr
    )
    result = openpyxl.load_workbook(project.root / "o.xlsx").active
    assert [cell.value for cell in result["D"]] == ["team", "billing", "bug", None, None, None, "billing"]
    assert result.print_area.endswith("$A$1:$E$6")


@pytest.mark.parametrize(
    ("name", "table", "result"),
    [
        (
            "a.csv",
            '\ufeffteam;text\r\nmine; "as" typed\r\n;"pay\nnow!"\r\n ;1,5',
            '\ufeffteam;text;urgent\r\nmine; "as" typed;false\r\nbilling;"pay\nnow!";true\r\nbug;1,5;false',
        ),
        (
            "a.jsonl",
            '{"text":"pay","Team":"mine","urgent":false}\n{"text":"pay!","Team":null}\n',
            '{"text":"pay","Team":"mine","urgent":false}\n{"text": "pay!", "Team": "billing", "urgent": true}\n',
        ),
    ],
)
def test_fill_takes_only_the_empty_cells(project, name, table, result):
    (project.root / name).write_bytes(table.encode())
    assert "--fill" in project.cli("map", name, "Route it", *COLUMNS, code=2).stderr
    assert mapped(project, name, f"out-{name}", "--fill").decode() == result


@pytest.mark.slow
def test_a_person_goes_on_in_the_output_and_loses_no_correction(project, server):
    sheet_of(["n", "text"], [1, "pay"], [2, "x"]).parent.save(project.root / "in.xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO(mapped(project, "in.xlsx", "out.xlsx"))).active
    sheet["C2"], sheet["D2"], sheet["D2"].font = "mine", None, Font(bold=True)
    sheet.append([3, "crash!"])
    sheet.parent.save(project.root / "out.xlsx")
    assert "not as map wrote it" in project.cli("map", "in.xlsx", "Route it", *COLUMNS, "-o", "out.xlsx", code=2).stderr
    server.requests.clear()
    result = openpyxl.load_workbook(io.BytesIO(mapped(project, "out.xlsx", "next.xlsx", "--fill"))).active
    assert [row[2:] for row in result.values] == [("team", "urgent"), ("mine", False), ("bug", False), ("bug", True)]
    assert (result["D2"].font.bold, ["crash!" in request.prompt for request in server.requests]) == (True, [True])


def test_a_row_with_nothing_in_the_columns_that_are_used_is_not_asked_for(project, server):
    project.write("in.csv", "n,text\n1,\n2,pay\n")
    assert mapped(project, "in.csv", "out.csv", "--use", "text") == b"n,text,team,urgent\n1,,,\n2,pay,billing,false\n"


def test_a_formula_with_no_value_and_a_header_of_two_rows_are_not_guessed_at(project, server):
    sheet = sheet_of(["text", "both"], ["pay", "=A2&A2"])
    sheet.parent.save(project.root / "in.xlsx")
    assert "the formula in B2 has no saved value" in project.cli("map", "in.xlsx", "i", *COLUMNS, code=2).stderr
    sheet = sheet_of(["id", "customer"], [None, "name", "city"], [1, "Ann", "Oslo"])
    sheet.merge_cells("A1:A2")
    sheet.parent.save(project.root / "two.xlsx")
    assert "merged over rows 1 to 2" in project.cli("map", "two.xlsx", "i", *COLUMNS, code=2).stderr
    assert server.count == 0
    result = openpyxl.load_workbook(io.BytesIO(mapped(project, "in.xlsx", "out.xlsx", "--use", "text"))).active
    assert [*result.values][1] == ("pay", "=A2&A2", "billing", False)


def test_json_lines_a_folder_a_pipe_and_a_file_from_elsewhere(project, tmp_path):
    project.write("in.jsonl", '{"n":1.10, "t": "pay"}\n\n"x!"\n{}')
    lines = mapped(project, "in.jsonl", "out.jsonl").decode().splitlines()
    assert lines[0] == '{"n":1.10, "t": "pay", "team": "billing", "urgent": false}'
    assert [*map(json.loads, lines[2:])] == [
        {"text": "x!", "team": "bug", "urgent": True},
        {"team": "bug", "urgent": False},
    ]
    project.write("notes/a.md", "one\npay")
    project.write("notes/b.md", "")
    for _ in range(2):
        assert (
            mapped(project, "notes", "notes/all.csv")
            == b"file,team,urgent\nnotes/a.md,billing,false\nnotes/b.md,bug,false\n"
        )
    assert project.cli("map", "-", "i", *COLUMNS, "--as", "csv", stdin=numbered(3)).stdout.encode() == expected(3)
    (tmp_path / "far.csv").write_text(numbered(3))
    assert mapped(project, tmp_path / "far.csv", "out.csv") == expected(3)


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.xlsx"])
@pytest.mark.parametrize("source", ["in.csv", "in.xlsx"])
def test_what_a_model_wrote_never_becomes_a_formula(project, server, source, output):
    texts = ["=1+1", " @SUM(A1)", "-2+3", "+cmd|x", "\t=1", "a;=1", "<b>&\x00", "-5"]
    (book := openpyxl.Workbook()).active.append(["n"])
    for number in range(len(texts)):
        book.active.append([number])
    book.save(project.root / "in.xlsx")
    project.write("in.csv", "\n".join(["n", *map(str, range(len(texts)))]))
    server.brain = mapper(lambda text: {"note": texts[int(re.search(r"\d", text)[0])]})
    data = mapped(project, source, output, columns=("--column", "note"))
    if output.endswith("xlsx"):
        cells = [row[1] for row in openpyxl.load_workbook(io.BytesIO(data)).active][1:]
        assert [(cell.data_type, cell.value) for cell in cells] == [
            ("s", text.replace("\0", "\ufffd")) for text in texts
        ]
    else:
        rows = csv.reader(io.StringIO(data.decode()), delimiter="," if "csv" in output else "\t")
        assert [row[1] for row in rows][1:] == [f"'{text}" for text in texts[:5]] + texts[5:]
        assert b'"a;=1"' in data


def test_rows_that_come_back_missing_doubled_or_invalid_are_asked_again_alone(project, server):
    def spoil(rows):
        wrong = [
            rows[1] | {"team": "bug"},
            rows[2] | {"team": "sales"},
            rows[3] | {"id": "r0"},
            {"id": rows[4]["id"]},
            7,
        ]
        return [
            *reversed(rows[6:]),
            rows[1],
            *wrong,
            rows[5] | {"team": rows[5]["team"].upper(), "urgent": str(rows[5]["urgent"])},
        ]

    server.brain = mapper(spoil=spoil)
    project.write("in.csv", numbered(40))
    assert mapped(project, "in.csv", "out.csv") == expected(40)
    assert sorted(len(items_in(request)) for request in server.requests) == [1] * 10 + [20] * 2
    assert list(server.requests[0].tools) == ["submit_result"]


@pytest.mark.parametrize("refusal", [lambda: Reply("no", stop="refused"), lambda: http_error(400)])
def test_a_row_that_fails_for_good_is_marked_and_a_resume_asks_only_for_it(project, server, refusal):
    project.write("in.csv", numbered(5).replace("n,text", "n,error"))
    server.brain = lambda request: refusal() if '"n":"2"' in request.prompt else mapper()(request)
    rows = list(csv.reader(io.StringIO(mapped(project, "in.csv", "out.csv", code=3).decode())))
    assert (rows[0][-1], rows[2][2:], rows[3][2:4]) == ("error 2", ["billing", "false", ""], ["", ""])
    assert "failed" in rows[3][4]
    server.brain, before = mapper(), server.count
    project.cli("resume", "--retry-failed")
    assert ((project.root / "out.csv").read_bytes(), server.count - before) == (
        expected(5).replace(b"text", b"error"),
        1,
    )


def test_a_row_is_paid_for_once_in_a_run_and_across_trials_and_additions(project, server):
    def asked(*flags):
        server.requests.clear()
        result = mapped(project, "in.csv", "out.csv", *flags)
        return result, sum(len(items_in(request)) for request in server.requests)

    project.write("in.csv", numbered(50))
    assert asked("--use", "text") == (expected(50), 2)
    assert asked("--limit", 7) == (expected(7), 7)
    assert asked() == (expected(50), 43)
    project.write("in.csv", numbered(55))
    assert asked("--pack", 3) == (expected(55), 5)
    assert asked("--no-reuse")[1] == 55
    project.configure_model(params={"temperature": 0})
    assert asked()[1] == 55


def test_a_subagents_results_are_reused_only_while_what_it_read_holds(project, server):
    project.write("in.csv", numbered(4))
    server.brain = lambda request: mapper()(request) if request.turn else call("read_file", file_path="rules.txt")
    for rules, requests in (("a", 2), ("a", 2), ("b", 4)):
        project.write("rules.txt", rules)
        mapped(project, "in.csv", "out.csv", "--subagent", "worker")
        assert server.count == requests


def test_a_stopped_run_writes_nothing_and_a_row_that_changed_meanwhile_gets_no_stale_result(project, server):
    project.write("in.csv", numbered(60))
    project.write("out.csv", "earlier")
    project.configure(limits={"concurrency": 1})
    server.brain = lambda request: http_error(401) if server.count > 1 else mapper()(request)
    assert mapped(project, "in.csv", "out.csv", "--overwrite", code=3) == b"earlier"
    project.write("in.csv", numbered(60).replace("\n0,crash!", "\nnew,x\n0,pay"))
    server.brain = mapper()
    project.cli("resume", code=3)
    lines = (project.root / "out.csv").read_text().splitlines()
    assert ["has changed" in line for line in lines[1:4]] == [True, True, False]
    assert lines[3:] == [f"{line}," for line in expected(60).decode().splitlines()[2:]]


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["-o", "./in.csv"], "is the input"),
        (["-o", "link.csv"], "is the input"),
        (["-o", "out.pdf"], "should end in"),
        (["-o", "no/out.csv"], "no folder"),
        (["--column", "text"], 'has a column "text" already'),
        (["--column", "size=bolean"], "needs a type"),
        (["--column", "size=s,m, late=boolean"], "several columns"),
        (["--column", "late:boolean"], "name=boolean"),
        (["--column", "team"], "the same name"),
        (["--use", "txet"], 'did you mean "text"?'),
        (["--subagent", "wroker"], 'did you mean "worker"?'),
    ],
)
def test_a_mistake_is_found_before_anything_is_spent(project, server, flags, problem):
    (project.root / "link.csv").symlink_to(project.write("in.csv", numbered(3)))
    assert problem in project.cli("map", "in.csv", "i", *COLUMNS, *flags, code=2).stderr
    assert server.count == 0


@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("a.xlsx", b"not a zip", "cannot be read as a workbook"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0", "has a password"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
        ("a.csv", b"a,b\n", "has no rows"),
        ("a.csv", b"text\nhello, world\nbye, now\n", "a.csv:2: this row has 2 cells"),
        ("a.csv", "a,b\n1,é".encode("latin-1"), "a.csv:2: this is not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(project, name, data, problem):
    project.write(name, data)
    assert problem in project.cli("map", name, "i", *COLUMNS, code=2).stderr


def test_a_plan_is_shown_and_one_past_a_limit_spends_nothing(project, server):
    project.configure_model(price={"input": 1, "output": 5})
    project.write("in.csv", numbered(2000))
    plans = [project.cli("map", "in.csv", "i", *COLUMNS, "--dry-run", *batch).stdout for batch in ([], ["--batch"])]
    full, half = (
        float(re.fullmatch(r"2,000 rows; 100 requests, about [\d,]+ tokens, \$(.*)\n", plan)[1]) for plan in plans
    )
    assert half == pytest.approx(full / 2, abs=0.01)
    assert "no task was started" in project.cli("map", "in.csv", "i", *COLUMNS, "--max-tasks", 99, code=3).stderr
    for workflow, argument in (
        ("classify-and-act", "labels=a,b"),
        ("tournament", "criteria=c"),
        ("loop-until-done", "question=q"),
    ):
        done = project.cli("workflow", workflow, "-a", "input=in.csv", "-a", argument, "--max-tasks", 1999, code=3)
        assert "no task was started" in done.stderr
    assert server.count == 0


@pytest.mark.parametrize("protocol", ["responses", "anthropic", "gemini"])
@pytest.mark.slow
def test_every_provider_takes_its_schemas(project):
    project.write("in.csv", numbered(21))
    assert project.cli("map", "in.csv", "i", *COLUMNS, env={"GOOGLE_API_KEY": "none"}).stdout.encode() == expected(21)


def test_it_goes_through_one_batch(project, server):
    project.write("in.csv", numbered(1500))
    assert (mapped(project, "in.csv", "out.csv", "--batch"), server.batches.sizes) == (expected(1500), [75])


@pytest.mark.slow
def test_a_job_whose_batch_is_out_is_not_started_again(project, server):
    project.write("in.csv", numbered(30))
    server.batches.is_held = True
    command = ("map", "in.csv", "i", *COLUMNS, "--batch")
    process = project.start(*command)
    wait_for(lambda: "0 of 2 done" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert "this job has a batch at the provider" in project.cli(*command, code=2).stderr
    server.batches.is_held = False
    assert project.cli("resume").stdout.encode() == project.cli(*command).stdout.encode() == expected(30)
    assert server.batches.sizes == [2]


def test_the_lead_gets_the_rows_or_a_virtual_file(project, server):
    project.write("in.csv", numbered(2))
    args = {"input": "in.csv", "instruction": "Route it", "columns": ["team=billing,bug", "urgent=boolean"]}
    calls = [
        call("run_workflow", name="map", args=args | more) for more in ({}, {"output": "in.csv"}, {"output": "out.csv"})
    ]
    server.brain = lead(*calls, tasks=mapper())
    assert project.outcome("run", "go").files == {"out.csv": expected(2).decode()}
    rows, refusal, written = server.lead[-1].results
    assert json.loads(rows)["rows"][1] == {"row": 3, "team": "billing", "urgent": False}
    assert "is the input" in refusal
    assert json.loads(written)["counts"] == {"team": {"bug": 1, "billing": 1}, "urgent": {"true": 1, "false": 1}}
