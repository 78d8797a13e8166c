"""Writes the table that a `map` run has filled."""

import os
from pathlib import Path
from typing import Any

from deepagent_platform.cli.terminal import answer, answer_data, say
from deepagent_platform.errors import DeepAgentError, ToolError
from deepagent_platform.runtime.session import Session
from deepagent_platform.store.database import Store
from deepagent_platform.tables.outputs import Outputs
from deepagent_platform.tables.reading import form_of
from deepagent_platform.util.text import count, money
from deepagent_platform.workspace.disk import read_disk
from deepagent_platform.workspace.view import STANDARD_INPUT


async def present_table(session: Session, *, prints: bool) -> int:
    """Returns the exit code of a run that is done."""
    assert session.state.finish
    result, output = session.state.finish.answer, session.state.start.options["presentation"]["output"]
    if result is None:
        say("no table was written")
        return 0
    if plan := result.get("plan"):
        needs = f"{count(plan['tasks'], 'request')}, about {count(plan['tokens'], 'token')}, {money(plan['cost'])}"
        answer(f"{_tally(result)}; {needs}")
        for line in plan["exceeds"]:
            answer(line)
        return 0
    verb = "replaced" if output and os.path.exists(output) else "wrote"
    try:
        failed = await _write(session, result, output, prints=prints)
    except ToolError as error:
        advice = f'its results are stored, and "deepagent resume {session.id}" writes it'
        raise DeepAgentError(f"no table was written: {error}; {advice}") from None
    written = f"; {verb} {os.path.relpath(output)}" if output else ""
    say(f"{_tally(result)}{f', {failed:,} failed' if failed else ''}{written}")
    return 3 if failed else 0


def _tally(result: dict[str, Any]) -> str:
    details = {
        "with nothing to do": (left := result.get("left", 0)),
        "from earlier runs": result["reused"],
        "the same as others": result["total"] - left - result["reused"] - result["asked"],
    }
    return ", ".join(
        [count(result["total"], "row"), *(f"{number:,} {what}" for what, number in details.items() if number)]
    )


async def _write(session: Session, result: dict[str, Any], output: str | None, *, prints: bool) -> int:
    """Says how many rows have no result."""
    workspace, script, original = session.run.workspace, session.state.turn_workflow, None
    assert script
    mapped, filled = await session.run.script_api.mapping.filled(result, script.id)
    path = mapped.input.paths[0] if mapped.input.is_named else STANDARD_INPUT
    if path != STANDARD_INPUT:
        original = read_disk(workspace.full(path), path)
        if output and os.path.exists(output) and os.path.samefile(output, workspace.full(path)):
            raise ToolError(f"{output} is the input")
    if output:
        outputs = Outputs(Store(session.registry.root))
        if not session.state.start.options["presentation"].get("overwrite"):
            outputs.require_ours(Path(output))
        outputs.write(Path(os.path.realpath(output)), mapped.table(filled, output, original))
    elif prints:
        own = path if form_of(path) == mapped.input.form else f"table.{mapped.input.form}"
        answer_data(mapped.table(filled, own if form_of(own) in ("csv", "jsonl") else "table.csv", original).decode())
    return len(filled.errors)
