"""`make bench`: prints a Markdown table. Name benchmarks to run only those. It needs Linux's /proc."""

import compileall
import sys

from benchmarks.bills import bills, large_table
from benchmarks.commands import commands
from benchmarks.dispatching import (
    concurrent_runs,
    dispatch,
    overheads,
    prompts,
    rate_limit,
    scale,
    startup,
    throughput,
    tuning,
)
from benchmarks.editing import editing
from benchmarks.jobs import jobs
from benchmarks.page import page
from benchmarks.replay import replay
from benchmarks.wide import wide
from benchmarks.workers import workers
from tests.project import REPOSITORY, forget_provider_settings

ALL = {
    each.__name__: each
    for each in (
        dispatch,
        startup,
        tuning,
        concurrent_runs,
        prompts,
        throughput,
        scale,
        overheads,
        rate_limit,
        editing,
        commands,
        replay,
        bills,
        large_table,
        workers,
        wide,
        jobs,
        page,
    )
}

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"unknown benchmark {unknown.pop()}; choose from {', '.join(ALL)}")
forget_provider_settings()
compileall.compile_dir(REPOSITORY / "deepagent_platform", quiet=1)
print("| benchmark | ours | beside | ratio |\n| --- | --- | --- | --- |")
for name in sys.argv[1:] or ALL:
    ALL[name]()
