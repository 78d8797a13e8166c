"""Runs a test from the terminal: progress, signals, the report and the exit code."""

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

import uvloop

from deepagent_platform.cli import tuning
from deepagent_platform.cli.drive import cancelling_on_signals, program
from deepagent_platform.cli.options import Flags
from deepagent_platform.cli.terminal import answer, answer_json, say, stdout
from deepagent_platform.config.environment import export_dotenv
from deepagent_platform.config.loader import Loader
from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import DeepAgentError, UsageError
from deepagent_platform.evals.cases import FOLDER, LoadedCase, load_cases
from deepagent_platform.evals.formats import FORMATS
from deepagent_platform.evals.summary import summarize, worth_storing
from deepagent_platform.evals.testing import Results, Settings, Test, load_registry, prune_recordings, store_runs
from deepagent_platform.events import Notice
from deepagent_platform.util.text import count, money, printable

_PROGRESS_SECONDS = 3


@dataclass
class TestCommand:
    flags: Flags
    settings: Settings
    paths: Sequence[Path]
    words: Sequence[str]
    form: str
    output: Path | None

    def run(self) -> int:
        async def main() -> int:
            asyncio.get_running_loop().call_later(0.5, tuning.collect_garbage_again)
            work = asyncio.create_task(self._watch() if self.flags.watch else self._once())
            try:
                with cancelling_on_signals(work):
                    return await work
            except asyncio.CancelledError:
                say("interrupted")
                return 130

        stdout()
        return uvloop.run(main())

    def _load(self) -> tuple[Registry, list[LoadedCase], list[LoadedCase]]:
        """The config, the cases of the files, and those of them that are chosen."""
        registry = load_registry(self.flags.config, self.flags.overrides(), next(iter(self.settings.models), None))
        export_dotenv(registry.dotenv)
        cases = load_cases(registry, self.paths)
        chosen = [case for case in cases if not self.words or any(map(case.answers_to, self.words))]
        if not cases:
            where = ", ".join(map(str, self.paths)) or f"{FOLDER}/"
            raise UsageError(
                f'no cases in {where}; "deepagent init" adds some, and "deepagent test --from RUN" writes one'
            )
        if not chosen:
            raise UsageError(f"no case has {' or '.join(self.words)} in its name, or as a tag")
        return registry, cases, chosen

    async def _once(self) -> int:
        registry, cases, chosen = self._load()
        return await self._test(registry, cases, Results(chosen))

    async def _watch(self) -> int:
        from deepagent_platform.evals.watching import Versions, saves, watched_paths

        registry, cases, _ = self._load()
        versions, last_error = Versions(), ""
        paths = {registry.root / FOLDER, *self.paths, *watched_paths(cases)}
        async with aclosing(saves(Loader(registry.path, self.flags.overrides()), paths)) as each_save:
            async for _ in each_save:
                try:
                    registry, cases, chosen = self._load()
                    results = Results([case for case in chosen if versions.is_touched(case, registry)])
                    if results.cases:
                        await self._test(registry, cases, results)
                        versions.note(results, registry)
                    if results.cases or last_error:
                        say("watching for saves; Ctrl-C ends it")
                    last_error = ""
                except DeepAgentError as error:
                    if str(error) != last_error:
                        say(last_error := str(error))
        return 0

    def _tell(self, notice: Notice) -> None:
        if notice.level == "warning":
            say(f"warning: {notice.text}")
        elif not self.flags.quiet:
            say(notice.text)

    async def _show_progress(self, results: Results) -> None:
        shown = 0
        while not self.flags.quiet:
            await asyncio.sleep(_PROGRESS_SECONDS)
            if results.finished != shown:
                say(f"{(shown := results.finished):,} of {results.planned:,} done")

    async def _test(self, registry: Registry, all_cases: list[LoadedCase], results: Results) -> int:
        progress = asyncio.create_task(self._show_progress(results))
        try:
            await Test(registry, self.flags.overrides(), self.settings, self._tell).run(results)
        except asyncio.CancelledError:
            if results.finished and self.settings.pays:
                self._report(registry, results)
            raise
        finally:
            progress.cancel()
        everything = [result for by_case in results.by_variant.values() for own in by_case.values() for result in own]
        if self.settings.record and not any(result.status == "error" for result in everything):
            results.removed += prune_recordings(all_cases, None if self.paths else registry.root)
        return self._report(registry, results)

    def _report(self, registry: Registry, results: Results) -> int:
        store_runs(worth_storing(results, self.settings.repeat), registry.root)
        summary = summarize(results, self.settings)
        config = [] if self.flags.config == Path("agents.yaml") else ["--config", str(self.flags.config)]
        command = shlex.join([program(), "show", *config]).replace("{", "{{").replace("}", "}}") + " {run}"
        text = FORMATS[self.form](summary, command)
        if self.output:
            self.output.write_text((text if self.form == "json" else printable(text)) + "\n", "utf-8")
            text = FORMATS["text"](summary, command)
        (answer_json if self.form == "json" and not self.output else answer)(text)
        if self.settings.pays:
            cost = f", {money(summary.paid)}" if summary.paid or not summary.paid_tokens else ""
            say(f"paid for {count(summary.paid_tokens, 'token')}{cost}")
        if self.settings.record:
            say(f"recordings: {results.written:,} written, {results.removed:,} removed")
        if results.lacks_recordings:
            say(
                "to keep these answers for CI, run it again with --record, which is free now, and commit the recordings"
            )
        return summary.exit_code
