"""`web_fetch` and the `research` workflow, on loopback."""

import asyncio
import gzip
import json
import re

import pytest
from yarl import URL

from deepagent_platform.errors import ToolError
from deepagent_platform.tools.web import Web
from deepagent_platform.tools.web_guard import addresses_for
from tests.documents import page, pdf, png, site
from tests.project import lead
from tests.researchers import researcher
from tests.scripted import call

FILLER = "".join(f"<p>Paragraph {n} says something plain about how the shop is run each day.</p>" for n in range(600))


def resolver(**hosts):
    async def resolve(host):
        return hosts.get(host.split(".")[0], [host])

    return resolve


def redirect(to):
    return 302, {"Location": to, "Set-Cookie": "a=1"}, b""


def test_a_page_comes_as_markdown_in_pages_with_no_cookie(project, server):
    text = f'<h1>Guide</h1><p>See <a href="more">the rest</a>, für 한국어.</p>{FILLER}'
    with site({"/": redirect("/a/guide"), "/a/guide": page(text)}) as own:
        project.configure(web={"allow": [own.host]}, agent={"tools": ["web_fetch"]})

        def brain(request):
            more = re.search(r"offset=(\d+)", request.last)
            if request.turn and not more:
                return "done"
            return call("web_fetch", url=f"http://{own.host}/", offset=int(more[1]) if more else 0)

        server.brain = brain
        project.outcome("run", "go")
    whole = "".join(server.lead[-1].results)
    assert f"See [the rest](http://{own.host}/a/more), für 한국어." in whole
    assert ("Pricing" in whole, re.findall(r"Paragraph (\d+)", whole)) == (False, [*map(str, range(600))])
    assert [(path, headers["Cookie"], headers["Authorization"]) for path, headers in own.requests] == [
        ("/", None, None),
        ("/a/guide", None, None),
    ]


def test_a_pages_warnings_captions_and_tall_cells_are_kept(project):
    table = "<table><tr><td>Team</td><td rowspan=2>14 days</td></tr><tr><td>Firm</td></tr></table>"
    notes = '<aside class="warning">Deleting is final.</aside><figure><figcaption>Restores in May</figcaption></figure>'
    with site({"/": page(FILLER[:790] + notes + table)}) as own:
        project.configure(web={"allow": [own.host]})
        text = project.js(f"await tools.webFetch({{url: 'http://{own.host}/'}})")
    assert [part in text for part in ("Deleting is final.", "Restores in May", "| Firm | 14 days |")] == [True] * 3


@pytest.mark.parametrize(
    ("source", "quote", "shown"),
    [
        ("No. It is not true that they are\nkept. Yes.", "They are kept.", "It is not true that they are kept."),
        ("Read [the page](http://a.test/B_(c)) now.", "Read the page now", "Read the page now."),
        ("One is so.<sup>[1]</sup> Two is so.", "One is so. Two is so.", "One is so. Two is so."),
        ("| a | b |\n|---|---|\n| Team | 35 |\n| Firm | 9 |", "Team | 35", "| Team | 35 |"),
        ("前です。保存は三十五日です。後です。", "保存は三十五日です。後", "保存は三十五日です。 後です。"),
        ("* One\n* Use {meth}`a.b` here\n* Two", "Use a.b here", "* Use a.b here"),
        ("```py\nx = 1\n```\nIt is ```so``` here", "It is so here", "It is so here"),
        ("It was -5 then.", "5 then", None),
        ("It is 10\u2076 now.", "It is 106", None),
    ],
)
def test_a_quote_is_shown_as_the_sentences_that_hold_it(project, source, quote, shown):
    project.preamble = 'import { passageOf } from "deepagent/lib/research/quotes.js";\n'
    assert (
        project.js(f"passageOf({json.dumps(quote)}, {{id: 'a.md', text: {json.dumps(source)}}})?.quote ?? null")
        == shown
    )


def test_every_redirect_is_checked_and_size_and_hops_are_bounded(project, server):
    bomb = 200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 30_000_000, 1)
    with (
        site({}) as other,
        site({"/out": redirect(f"http://{other.host}/"), "/on": redirect("/on"), "/big": bomb}) as own,
    ):
        project.configure(web={"allow": [own.host]}, agent={"tools": ["web_fetch"]})
        urls = [
            *(f"http://{own.host}/{path}" for path in ("out", "on", "big", "none")),
            f"http://a:b@{own.host}/",
            "a.txt",
        ]
        server.brain = lead(*(call("web_fetch", url=url) for url in urls))
        project.outcome("run", "go")
    causes = ("not under web.allow", "5 redirects", "20,971,520 bytes", "404", "password", "starts with http")
    assert [cause in text for cause, text in zip(causes, server.lead[-1].results, strict=True)] == [True] * 6
    assert other.requests == []


@pytest.mark.parametrize(
    ("allow", "url", "address", "is_allowed"),
    [
        ("a.test", "https://A.test./x", "8.8.8.8", True),
        ("a.test", "https://a.test:8443", "8.8.8.8", False),
        ("a.test", "https://a.test.b.test", "8.8.8.8", False),
        ("*.b.test", "https://a.b.test", "8.8.8.8", True),
        ("*.b.test", "https://a.xb.test", "8.8.8.8", False),
        ("*", "https://a.test:8443", "2606:4700::1", True),
        ("a.test 10.0.0.5", "https://a.test", "10.0.0.5", True),
        ("a.test 10.0.0.5:81", "https://a.test", "10.0.0.5", False),
        *(
            ("* a.test", "http://a.test", address, False)
            for address in "127.0.0.1 10.0.0.5 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 fd00::1 fe80::1 "
            "::ffff:10.0.0.5 64:ff9b::a00:5 2002:a00:5::".split()
        ),
    ],
)
def test_the_guard_decides_without_connecting(allow, url, address, is_allowed):
    try:
        found = asyncio.run(addresses_for(URL(url), allow.split(), resolver(a=[address])))
    except ToolError:
        found = []
    assert found == [address] * is_allowed


def test_it_connects_to_the_address_that_was_checked():
    with site({"/": (200, {}, b"hello")}) as own:
        name = f"wiki.test:{own.server_port}"
        with pytest.raises(ToolError, match="private address"):
            asyncio.run(Web([name], resolver(wiki=["127.0.0.1"])).fetch(f"http://{name}/"))
        assert asyncio.run(Web([name, own.host], resolver(wiki=["127.0.0.1"])).fetch(f"http://{name}/")).text == "hello"
    assert [headers["Host"] for _, headers in own.requests] == [name]


def test_research_keeps_only_quotes_that_are_in_their_source(project, server):
    project.configure_model(images=True)
    project.write("sources/policy.pdf", pdf(["Backups are kept", "for 35 days. Growth was 2.5% a year."]))
    project.write("sources/chart.png", png())
    text = f'<p>A restore <b>takes</b> 40 minutes, says <a href="/more">the team\u2019s log</a>.</p>{FILLER[:800]}'
    with site({"/start": page(text), "/more": (200, {}, b"It last ran in May.")}) as own:
        project.configure(web={"allow": [own.host]})
        quotes = {
            "policy.pdf": [
                "Backups are kept for 35 days.",
                "Backups are kept for 3",
                "5% a year",
                "It last ran in May.",
            ],
            "/start": ["A restore takes 40 minutes, says the team's log."],
            "/more": ["It last ran in May."],
        }
        links = [f"http://{own.host}/more", f"http://{own.host}/more?secret=35"]
        server.brain = researcher(quotes, ['It says "kept for ever".', 'It says "kept for 35 days".'], links)
        args = {"question": "q", "input": "sources", "urls": [f"http://{own.host}/start"], "format": "json"}
        report = project.team().workflow("research", args).answer
    assert [path for path, _ in own.requests] == ["/start", "/more"]
    assert [note["quote"] for note in report["notes"]] == [
        quotes["policy.pdf"][0],
        "A restore takes 40 minutes, says the team\u2019s log.",
        None,
        *quotes["/more"],
    ]
    assert [note["quote"] for note in report["rejected"]] == quotes["policy.pdf"][1:]
    assert report["paragraphs"] == [{"text": 'It says "kept for 35 days".', "notes": [1, 2, 3, 4]}]


@pytest.mark.slow
def test_research_estimates_and_cites_the_line_and_heading_of_a_long_file(project, server):
    project.write(
        "a.md", "# Old\n\nNo.\n\n## Version 8\n\n```\n# code\n```\n" + "More words.\n" * 4000 + "It is new.\n"
    )
    project.write("b.rst", "Title\n=====\n\nIt is old.\n")
    server.brain = researcher({"“Version 8”": ["It is new"], "b.rst": ["It is old"]}, ["Both."])
    command = ("workflow", "research", "-a", "question=q", "-a", "input=a.md", "-a", "input=b.rst")
    assert ("2 sources, 3 tasks" in project.cli(*command, "-a", "dry_run=true").stdout, server.count) == (True, 0)
    report = project.cli(*command).stdout
    assert '[1] a.md, line 4010, under “Version 8”: "It is new."\n- [2] b.rst, line 4, under “Title”' in report


def test_research_is_incomplete_if_the_writer_invents_or_a_chart_is_not_seen(project, server):
    project.write("sources/a.md", "Backups are kept for 35 days.")
    project.write("sources/chart.png", png())
    server.brain = researcher({"a.md": ["kept for 35 days"]}, ["It says “kept for ever”."])
    done = project.cli("workflow", "research", "-a", "question=q", "-a", "input=sources", code=3)
    assert done.stdout.startswith("The sources gave no answer")
    assert ('"kept for ever" is in none' in done.stdout, "could not see it" in done.stdout) == (True, True)


@pytest.mark.slow
def test_research_takes_a_search_tool_and_finds_mistakes_before_it_spends(project, server):
    project.write("mine.py", "def find(words: str):\n    return [{'text': f'Our {words} are \"nightly\".'}]\n")
    project.configure(tools={"find": {"python": "mine:find"}}, agent={"tools": ["default", "find"]})
    for argument, problem in (("search=fnd", "no tool"), ("urls=http://a.test", "allow"), ("input=none", "none")):
        assert problem in project.cli("workflow", "research", "-a", "question=q", "-a", argument, code=2).stderr
    assert server.count == 0
    server.brain = researcher({"search for backups": ['Our backups are "nightly".']}, ["Each night."])
    done = project.cli("workflow", "research", "-a", "question=q", "-a", "search=find")
    assert done.stdout == 'Each night. [1]\n\n## Sources\n\n- [1] search for backups: "Our backups are "nightly"."\n'
