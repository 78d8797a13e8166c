import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import needs
from tests.project import lead
from tests.scripted import call, http_error

MARKUP = "</script><img src=x onerror=\"document.title='owned'\"><!--"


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
