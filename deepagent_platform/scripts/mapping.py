"""The helpers that the `map` workflow imports."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from deepagent_platform.errors import ToolError
from deepagent_platform.events import Notice
from deepagent_platform.store.journal import Journal
from deepagent_platform.tasks.cache import KEEP_ROWS, TaskCache
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.util.text import some
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import Writer

if TYPE_CHECKING:
    from deepagent_platform.tools.mapped import Mapped

_OBJECT = {"type": "object"}


@dataclass
class Mapping:
    journal: Journal
    workspace: Workspace
    cache: TaskCache

    def helpers(self) -> dict[str, Tool]:
        keep = parameters("job", "label", "rows", job=TEXT, label=TEXT, rows=_OBJECT)
        results = parameters("table", "results", "errors", table=_OBJECT, results=_OBJECT, errors=_OBJECT)
        tools = [
            Tool("rowsToMap", "", parameters("table", table=_OBJECT, job=TEXT), self._rows, gates=("read_file",)),
            Tool(KEEP_ROWS, "", keep, self._keep, gates=()),
            Tool("mappedRows", "", results, self._mapped, gates=()),
            Tool("writeTable", "", results, self._write, effect="write", gates=("write_file",)),
        ]
        return {tool.name: tool for tool in tools}

    def _open(self, args: Args) -> "Mapped":
        from deepagent_platform.tools.mapped import Job, Mapped

        return Mapped(self.workspace, msgspec.convert(args["table"], Job))

    def _output_of(self, mapped: "Mapped") -> str:
        from deepagent_platform.tables.writing import check_output

        check_output(output := mapped.job.output or "")
        path = self.workspace.guard.resolve(output, writing=True)
        if mapped.input.is_named and path == self.workspace.guard.resolve(mapped.input.paths[0]):
            raise ToolError(f"the output {output} is the input; give it another name")
        return path

    async def _rows(self, args: Args, _: Caller) -> dict[str, Any]:
        """The distinct rows that have no result yet, and the results of the others."""
        known = await self.cache.kept_rows(args["job"]) if "job" in args else {}

        def read() -> tuple["Mapped", dict[str, Any]]:
            mapped = self._open(args)
            if mapped.job.output:
                self._output_of(mapped)
            results, todo, counts = {}, {}, {"total": 0, "reused": 0}
            for row in mapped.rows():
                counts["total"] += 1
                if row.key in known:
                    counts["reused"] += 1
                    results[row.key] = known[row.key]
                elif row.key not in todo:
                    todo[row.key] = [row.key, f"{row.file}:{row.number}" if row.number else row.file, row.text]
            return mapped, {**counts, "known": [*results.items()], "rows": [*todo.values()]}

        mapped, found = await self.workspace.threads.run(read)
        for note in mapped.input.notes:
            self.journal.emit(Notice(note))
        if skipped := [f"{path} ({reason})" for path, reason in sorted(mapped.input.reasons.items())]:
            self.journal.emit(Notice(f"these files get no row: {some(skipped, 20)}", "warning"))
        return found

    async def _keep(self, args: Args, caller: Caller) -> dict[str, Any]:
        """The record of this call is what later runs reuse. `label` is that of the task which gave the rows."""
        tasks = reversed(self.journal.state.scripts[caller.agent].tasks.values())
        result = next((task.result for task in tasks if task.label == args["label"]), None)
        if not (result and result.fingerprint) or result.instructions:
            return {}
        return {"job": args["job"], "rows": args["rows"], "reads": msgspec.to_builtins(result.reads)}

    async def _mapped(self, args: Args, _: Caller) -> list[dict[str, Any]]:
        def read() -> list[dict[str, Any]]:
            mapped = self._open(args)
            return [
                {"row": row.number or row.file}
                | ({"error": error} if error else dict(zip(mapped.job.columns, values, strict=True)))
                for row, values, error in mapped.outcomes(args["results"], args["errors"])
            ]

        return await self.workspace.threads.run(read)

    async def _write(self, args: Args, caller: Caller) -> str:
        def build() -> tuple[str, bytes]:
            mapped = self._open(args)
            path = self._output_of(mapped)
            return path, mapped.table(mapped.outcomes(args["results"], args["errors"]), path)

        path, data = await self.workspace.threads.run(build)
        Writer(self.workspace, caller.agent).put(path, data)
        return path
