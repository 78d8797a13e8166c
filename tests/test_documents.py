"""PDFs, notebooks and images."""

import base64
import io
import json
import re
import sqlite3
import sys

import pytest
from langchain_core.messages import HumanMessage
from PIL import Image

from tests.documents import pdf, png
from tests.project import lead
from tests.scripted import Reply, call

ENCODED = base64.b64encode(png("blue")).decode()
SERVER = """
from mcp.server.mcpserver import Image, MCPServer
server = MCPServer("it")
@server.tool()
def shot():
    return ["here", Image(path="a.png")]
server.run()
"""


def images_in(request):
    found = re.findall(r"iVBOR[\w+/=-]+", json.dumps(request.body))
    return [Image.open(io.BytesIO(base64.urlsafe_b64decode(each + "=="))) for each in found]


def colours_in(request):
    return [image.getpixel((0, 0)) for image in images_in(request)]


def read(path, **more):
    return call("read_file", file_path=path, **more)


@pytest.fixture(autouse=True)
def sighted(project):
    project.configure_model(images=True)


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
@pytest.mark.slow
def test_images_reach_the_model_in_order_and_are_stored_once(project, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "none")
    project.write("a.png", png("red", (4000, 1000)))
    project.write("b.jpg", png("blue"))
    project.write("broken.png", png()[:50])
    calls = [("read_file", {"file_path": name}) for name in ("a.png", "broken.png", "b.jpg", "a.png")]
    server.brain = lambda request: "seen" if request.turn else Reply(calls=calls)
    assert project.outcome("run", "go").answer == "seen"
    assert colours_in(server.lead[1]) == [(255, 0, 0), (0, 0, 255), (255, 0, 0)]
    assert images_in(server.lead[1])[0].size == (1568, 392)
    assert "an image that is not shown" in server.lead[1].results[1]
    project.cli("chat", "--continue", project.team().store().find(None).id, stdin="again\n")
    assert (len(images_in(server.lead[-1])), server.lead[-1].is_streamed) == (3, True)
    database = sqlite3.connect(project.team().store().path)
    assert database.execute("SELECT count(*) FROM blobs").fetchone() == (2,)
    assert database.execute("SELECT count(*) FROM log WHERE instr(events, 'iVBOR')").fetchone() == (0,)
    database.close()


def test_a_model_that_cannot_see_is_told_so_and_so_is_the_person(project, server):
    project.configure_model(images=None)
    project.write("a.png", png())
    server.brain = lead(read("a.png"))
    done = project.cli("run", "go")
    assert ("You cannot see images" in done.stdout, "images: true" in done.stderr) == (True, True)
    assert images_in(server.lead[1]) == []


def test_a_pdf_is_text_by_page_and_a_page_without_text_a_picture(project, server):
    project.write("a.pdf", pdf(["One", "Two"], *[[]] * 7, ["End"]))
    project.write("bad.pdf", b"%PDF-1.4 nonsense")
    server.brain = lambda request: [read("a.pdf"), read("a.pdf", offset=8), read("bad.pdf"), "done"][
        len(request.results)
    ]
    project.outcome("run", "go")
    first, second, bad = server.lead[-1].results
    assert first.startswith("1\t[page 1 of 9]\n2\tOne\n3\tTwo\n4\t[page 2 of 9 is a picture]")
    assert ("read on with offset=8" in first, "12\tEnd" in second) == (True, True)
    assert [len(images_in(request)) for request in server.lead] == [0, 5, 7, 7]
    assert "bad.pdf cannot be read as a PDF" in bad
    assert project.js("await tools.readFile({file_path: 'a.pdf', limit: 2})") == "[page 1 of 9]\nOne\n"
    assert project.js("await tools.grep({pattern: '^End$'})") == [{"path": "a.pdf", "line": 12, "text": "End"}]


def test_a_notebook_is_its_cells_for_a_model_and_json_for_a_script(project, server):
    outputs = [{"text": ["2\n"]}, {"data": {"image/png": ENCODED}}, {"traceback": ["\x1b[31mBoom"]}]
    raw = json.dumps({"cells": [{"cell_type": "code", "source": ["x = 1\n", "x + 1"], "outputs": outputs}]})
    project.write("a.ipynb", raw)
    server.brain = lambda request: [read("a.ipynb"), read("a.ipynb#raw"), "done"][len(request.results)]
    project.outcome("run", "go")
    cells, as_it_is = server.lead[-1].results
    assert ("3\tx = 1\n4\tx + 1" in cells, "\tBoom" in cells, as_it_is) == (True, True, f"1\t{raw}")
    assert colours_in(server.lead[1]) == [(0, 0, 255)]
    assert project.js("await tools.readFile({file_path: 'a.ipynb'})") == raw


def test_images_come_from_python_tools_mcp_and_a_graphs_messages(project, server):
    project.write("a.png", png("red"))
    project.write("server.py", SERVER)
    project.write("mine.py", f"def chart():\n    return [{{'type': 'image', 'base64': {ENCODED!r}}}]\n")
    tools = {"chart": {"python": "mine:chart"}, "it": {"mcp": {"command": [sys.executable, "server.py"]}}}
    project.configure(tools=tools, agent={"tools": ["chart", "it"]})
    server.brain = lambda request: [call("chart"), call("it_shot"), "done"][len(request.results)]
    url = f"data:image/png;base64,{base64.b64encode(png('white')).decode()}"
    message = HumanMessage([{"type": "text", "text": "go"}, {"type": "image_url", "image_url": {"url": url}}])
    project.team().graph().invoke({"messages": [message]})
    assert colours_in(server.lead[-1]) == [(255, 255, 255), (0, 0, 255), (255, 0, 0)]


def test_images_count_towards_the_budget_and_only_the_latest_are_sent(project, server):
    project.configure_model(context_tokens=200_000)
    project.write("a.png", png())
    server.brain = lambda request: (
        "done" if request.turn else Reply(calls=[("read_file", {"file_path": "a.png"})] * 25, usage=(2000, 10, 0))
    )
    project.cli("run", "go", "--max-tokens", 20_000, code=3)
    assert server.count == 1
    project.cli("resume", "--max-tokens", 300_000)
    assert (len(images_in(server.lead[-1])), "no longer shown" in server.lead[-1].results[0]) == (20, True)
