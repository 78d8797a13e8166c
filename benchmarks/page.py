"""The report page of a large run, in Chromium."""

import shutil
import time

from playwright.sync_api import sync_playwright

from benchmarks.dispatching import job
from benchmarks.harness import row

TASKS = 20_000


def page():
    with job() as work, sync_playwright() as playwright:
        work.ours(TASKS)
        path = work.project.root / work.project.cli("show", "--html").stdout.strip()
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        steps = {
            "load": lambda: tab.goto(path.as_uri()),
            "sort by cost": lambda: tab.select_option("#sort", "cost"),
            "first search": lambda: tab.fill("#search", "item 1999"),
            "next search": lambda: tab.fill("#search", "item 777"),
        }
        for name, step in steps.items():
            began = time.perf_counter()
            step()
            tab.evaluate("new Promise(requestAnimationFrame)")
            row(f"page of {TASKS:,} tasks: {name}", f"{time.perf_counter() - began:.2f} s")
