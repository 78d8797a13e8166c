import asyncio
import re
import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.conftest import needs
from tests.project import REPOSITORY, lead, write
from tests.reviewers import Reviewers, commit, replace
from tests.scripted import Reply, call, http_error
from tests.test_review_proofs import REPAIR, fixer, prover

MARKUP = "</script><img src=x onerror=\"document.title='owned'\"><!--"
LABEL = "한국어 " + "a long label " * 5 + "mod15"


@pytest.mark.slow
def test_the_report_shows_2000_tasks_and_works_by_keyboard_without_a_network(project, server):
    needs(chromium := shutil.which("chromium"), "chromium")
    script = "phase('Reading'); (await Promise.allSettled([...Array(2000).keys()].map((n) => task({description: `item ${n}.`})))).length"

    def work(request):
        if request.prompt == "item 1234.":
            return http_error(400, MARKUP) if request.turn else call("ls")
        return "fine"

    server.brain = lead(call("eval", code=script), MARKUP, tasks=work)
    project.cli("run", MARKUP, code=3)
    path = project.root / project.cli("show", "--html").stdout.strip()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(color_scheme="dark")
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        expect(page.locator("#shown")).to_contain_text("2000 of 2000")
        page.select_option("#status", "failed")
        expect(page.locator("#shown")).to_contain_text("1 of 2000")
        page.select_option("#status", "")
        page.locator("h1").click()
        page.keyboard.press("/")
        page.keyboard.type("item 1234.")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.locator(".task[open]")).to_contain_text(MARKUP)
        expect(page.locator(".task[open]")).to_contain_text("Calls ls")
        page.get_by_text("s1: eval").click()
        expect(page.locator("#overview")).to_contain_text("Promise.allSettled")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 24)"
        assert (page.locator("img").count(), fetched, errors) == (0, [path.as_uri()], [])


@pytest.fixture
def resumed(editors, server):
    """The address of the page of a run that was resumed, wrote a file and holds Korean text."""
    script = (
        f"phase('Verify'); await work('edit', {{label: '{LABEL}'}});"
        "await Promise.all([...Array(300).keys()].map((n) => work(`item ${n}.`)));"
        "'## Risks\\n\\n**bold** <b>raw</b> ![x](http://127.0.0.1:1/x.png) [y](javascript:alert(1))'"
    )

    async def work(request):
        if request.prompt == "edit":
            return [write("a.txt", "안녕\n"), call("execute", command="exit 3"), "one\ntwo"][request.turn]
        await asyncio.sleep(0.4 * (request.prompt == "item 250."))
        return Reply("fine", usage=(9000 if request.prompt == "item 7." else 100, 10, 0))

    server.brain = work
    editors.configure_model(price={"input": 1, "output": 1})
    editors.save_workflow(script)
    editors.cli("workflow", "job", "--max-tasks", 100, code=3)
    time.sleep(1)
    editors.cli("resume", "--max-tasks", 400)
    assert max(end - start for start, end in editors.json("show", "--json")["pauses"]) > 1
    return (editors.root / editors.cli("show", "--html").stdout.strip()).as_uri()


@pytest.mark.slow
def test_the_report_of_a_resumed_run_answers_a_readers_questions(editors, resumed):
    needs(chromium := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 375, "height": 700})
        page.goto(resumed)
        expect(page.locator(".answer strong")).to_have_text("bold")
        assert page.locator(".answer :is(b, img, a[href^=javascript])").count() == 0
        page.get_by_text("a.txt").click()
        expect(page.locator(".added").last).to_have_text("+안녕")
        expect(page.locator("#outcome .failed summary")).to_have_text("failed exit 3")
        for order, first in (("cost", "item 7."), ("time", "item 250.")):
            page.fill("#search", "item")
            page.select_option("#sort", order)
            expect(page.locator(".task .label").first).to_have_text(first)
        for words, count in (("output", 0), ("verify", 301), (" mod15", 1)):
            page.fill("#search", words)
            expect(page.locator("#shown")).to_contain_text(re.compile(f"^{count} of 301"))
        page.locator(".task summary").click()
        expect(page).to_have_url(re.compile("task="))
        page.goto("about:blank")
        page.go_back()
        expect(page.locator("#search")).to_have_value(" mod15")
        expect(page.locator(".task[open] h3")).to_have_text(LABEL)
        assert page.locator(".task[open] pre").first.inner_text() == "one\ntwo"
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.goto(f"{resumed}#task={editors.json('show', '--json')['tasks'][-1]['id']}")
        expect(page.locator(".task[open] h3")).to_have_text("item 299.")
        page.keyboard.press("ArrowUp")
        expect(page.locator(":focus")).to_contain_text("item 298.")


@pytest.mark.slow
def test_the_report_works_in_firefox(resumed):
    driver = shutil.which("geckodriver") or shutil.which("geckodriver", path=REPOSITORY / ".cache/geckodriver/bin")
    needs(driver and shutil.which("firefox"), "firefox or geckodriver")
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:

        def find(selector):
            return WebDriverWait(browser, 20).until(lambda _: browser.find_element("css selector", selector))

        browser.get(resumed)
        assert find(".answer strong").text == "bold"
        find("#outcome summary").send_keys(Keys.ENTER)
        assert find(".added:last-of-type").text.strip() == "+안녕"
        Select(find("#sort")).select_by_value("cost")
        find("#phases a").click()
        assert find(".task .label").text == "item 7."
        find("body").send_keys("/")
        browser.switch_to.active_element.send_keys("한국어", Keys.DOWN)
        browser.switch_to.active_element.send_keys(Keys.ENTER)
        assert find(".task[open] h3").text == LABEL
        for leave in (browser.refresh, lambda: (browser.get("about:blank"), browser.back())):
            leave()
            assert find(".task[open] pre").text == "one\ntwo"
            assert (find("#search").get_property("value"), find("#shown").text[:8]) == ("한국어", "1 of 301")


@pytest.mark.slow
def test_a_chats_page_shows_each_turn_and_each_reviews_findings_with_their_proofs(project, reviewers, server):
    needs(chromium := shutil.which("chromium"), "chromium")
    project.configure(checks={"test": "true"})
    replace(project, "shop/prices.py", "max(1, people)", "people")
    commit(project)
    reviewers.claim(Reviewers.CORRECTNESS, "amount / people", "return amount / people", f"`share` fails {MARKUP}")
    reviewers.others = {"reproduced": prover(), "done": fixer(REPAIR)}
    review = call("run_workflow", name="review", args={"base": "main", "fix": True})
    replies = iter(["**Hello**", review, "It has one fault"])
    server.brain = lambda request: reviewers(request) if "submit_result" in request.tools else next(replies)
    project.cli("chat", stdin="hi\n/review --base main\nfix it\n")
    assert "done: hi\n  done: workflow review\n  done: fix it" in project.cli("show").stdout
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto((project.root / project.cli("show", "--html").stdout.strip()).as_uri())
        first, second, third = page.locator(".turn").all()
        expect(first.locator(".prompt, .answer strong")).to_have_text(["hi", "Hello"])
        expect(second.locator(".finding > p").last).to_have_text(f"share fails {MARKUP}")
        expect(third.locator(".answer")).to_have_text("It has one fault")
        third.locator(".finding summary").click()
        expect(third.locator(".finding pre", has_text="$ python3 proof_a.py")).to_contain_text("ZeroDivisionError")
        for line in ("+share(1, 0)", "+    return amount / max(1, people)"):
            expect(third.locator(".added", has_text=line)).to_be_visible()
        assert page.locator("img").count() == 0
