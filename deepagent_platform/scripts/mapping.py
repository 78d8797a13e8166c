"""The helpers that the `map` workflow imports."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from deepagent_platform.errors import ToolError
from deepagent_platform.events import Notice
from deepagent_platform.store.journal import Journal
from deepagent_platform.tasks.cache import KEEP_ROWS, TaskCache
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.util.text import as_text, some, to_json
from deepagent_platform.workspace.view import Workspace
from deepagent_platform.workspace.writing import Writer

if TYPE_CHECKING:
    from deepagent_platform.tools.mapped import Filled, Mapped, Row

_OBJECT = {"type": "object"}
_MOST_COUNTED = 20


@dataclass
class Mapping:
    journal: Journal
    workspace: Workspace
    cache: TaskCache

    def helpers(self) -> dict[str, Tool]:
        sizes = {name: {"type": "integer", "minimum": 1} for name in ("pack", "packBytes", "room")}
        keep = parameters("version", "label", "rows", version=TEXT, label=TEXT, rows=_OBJECT)
        results = parameters("table", "errors", table=_OBJECT, errors=_OBJECT)
        tools = [
            Tool(
                "rowsToMap", "", parameters("table", *sizes, table=_OBJECT, **sizes), self._rows, gates=("read_file",)
            ),
            Tool(KEEP_ROWS, "", keep, self._keep, gates=()),
            Tool("mappedRows", "", results, self._mapped, gates=()),
            Tool("writeTable", "", results, self._write, effect="write", gates=("write_file",)),
        ]
        return {tool.name: tool for tool in tools}

    async def _open(self, args: Args) -> tuple["Mapped", dict[str, list[Any]]]:
        """The table, and the results that earlier runs have for its rows."""
        from deepagent_platform.tools.mapped import Job, Mapped

        job = msgspec.convert(args["table"], Job)
        kept = await self.cache.kept_rows(job.version) if job.reuse else []
        return await self.workspace.threads.run(Mapped, self.workspace, job), _joined(kept)

    async def filled(self, args: Args, script: str) -> tuple["Mapped", "Filled"]:
        """The table as it is now, with this script's results and those of earlier runs. Raises ToolError."""
        mapped, results = await self._open(args)
        calls = self.journal.state.conversations[script].results.values()
        own = [call.output for call in calls if call.name == KEEP_ROWS and call.ok]
        results |= _joined(each["rows"] for each in own if each["version"] == mapped.job.version)
        return mapped, await self.workspace.threads.run(mapped.filled, results, args["errors"])

    def _output_of(self, mapped: "Mapped") -> str:
        from deepagent_platform.tables.writing import check_output

        check_output(output := mapped.job.output or "")
        path = self.workspace.guard.resolve(output, writing=True)
        if mapped.input.is_named and path == self.workspace.guard.resolve(mapped.input.paths[0]):
            raise ToolError(f"the output {output} is the input; give it another name")
        return path

    async def _rows(self, args: Args, _: Caller) -> dict[str, Any]:
        """The distinct rows that have no result yet, in packs. Each is one JSON text, which takes far less memory."""
        from deepagent_platform.tools.mapped import packs_of

        mapped, known = await self._open(args)
        found: dict[str, Any] = {"total": 0, "left": 0, "reused": 0, "asked": 0, "bytes": 0, "tooLarge": []}

        def to_ask() -> Iterator["Row"]:
            seen = set()
            for row in mapped.rows():
                found["total"] += 1
                if not row.text:
                    found["left"] += 1
                elif row.key in known:
                    found["reused"] += 1
                elif row.key not in seen:
                    seen.add(row.key)
                    found["asked"] += 1
                    if row.size > args["room"]:
                        found["tooLarge"].append([row.key, _name_of(row), row.size])
                    else:
                        found["bytes"] += row.size
                        yield row

        def read() -> list[str]:
            if mapped.job.output:
                self._output_of(mapped)
            packs = packs_of(to_ask(), args["pack"], args["packBytes"])
            return [to_json([[row.key, _name_of(row), row.text] for row in pack]) for pack in packs]

        found["packs"] = await self.workspace.threads.run(read)
        for note in mapped.input.notes:
            self.journal.emit(note)
        if skipped := [f"{path} ({reason})" for path, reason in sorted(mapped.input.reasons.items())]:
            self.journal.emit(Notice(f"these files get no row: {some(skipped, 20)}", "warning"))
        return found

    async def _keep(self, args: Args, caller: Caller) -> dict[str, Any]:
        """The record of this call holds the results. Their task, known by `label`, decides if other runs get them."""
        tasks = reversed(self.journal.state.scripts[caller.agent].tasks.values())
        result = next((task.result for task in tasks if task.label == args["label"]), None)
        reads = msgspec.to_builtins(result.reads) if result and result.fingerprint and not result.instructions else None
        return {"version": args["version"], "rows": to_json(args["rows"]), "reads": reads}

    async def _mapped(self, args: Args, caller: Caller) -> list[dict[str, Any]]:
        mapped, (values, errors, _) = await self.filled(args, caller.agent)
        return [
            {"row": place}
            | ({"error": errors[place]} if place in errors else dict(zip(mapped.job.columns, own, strict=True)))
            for place, own in values.items()
        ]

    async def _write(self, args: Args, caller: Caller) -> dict[str, Any]:
        mapped, filled = await self.filled(args, caller.agent)
        path = self._output_of(mapped)
        Writer(self.workspace, caller.agent).put(path, await self.workspace.threads.run(mapped.table, filled, path))
        counts = {
            name: Counter(as_text(own[index]) for place, own in filled.values.items() if place not in filled.errors)
            for index, name in enumerate(mapped.job.columns)
        }
        return {"wrote": path, "counts": {name: dict(own) for name, own in counts.items() if len(own) <= _MOST_COUNTED}}


def _name_of(row: "Row") -> str:
    return f"{row.file}:{row.number}" if row.number else row.file


def _joined(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Many rows have the same values, and then share one list."""
    shared: dict[str, list[Any]] = {}
    rows = (row for text in texts for row in msgspec.json.decode(text).items())
    return {key: shared.setdefault(to_json(values), values) for key, values in rows}
