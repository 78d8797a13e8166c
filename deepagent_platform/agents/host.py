"""What a script can call beside `task()`: the lead's tools, and the helpers that workflows import from "deepagent"."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from deepagent_platform.agents.context import Context
from deepagent_platform.agents.dispatch import Dispatcher
from deepagent_platform.agents.todos import Todos
from deepagent_platform.config.registry import Definition
from deepagent_platform.config.schema import FILE_TOOLS, READ_TOOLS
from deepagent_platform.errors import LimitReached, ToolError, UsageError
from deepagent_platform.events import Notice, ScriptStarted, add_cost
from deepagent_platform.store.conversation import BYTES_PER_TOKEN
from deepagent_platform.text import some, suggest, to_json
from deepagent_platform.tools import changes, items
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters

_TEXTS = {"type": "array", "items": TEXT}
_WORK = parameters("subagent", "tasks", "bytes", subagent=TEXT, tasks={"type": "integer"}, bytes={"type": "integer"})
_ANSWER_TOKENS = 300


def camel(name: str) -> str:
    return re.sub(r"[_-]+([a-zA-Z0-9])", lambda match: match[1].upper(), name)


def script_arguments(tool: Tool, args: Any) -> Any:
    """Take arguments as JavaScript would spell them too: `{filePath}`, or a lone string for the first one."""
    names = tool.parameters.get("properties", {})
    if isinstance(args, str) and names:
        return {next(iter(names)): args}
    if not isinstance(args, dict):
        return args
    spelled = {camel(name): name for name in names}
    return {key if key in names else spelled.get(key, key): value for key, value in args.items()}


class Host:
    """Serves one script."""

    def __init__(self, context: Context, dispatcher: Dispatcher, start: ScriptStarted) -> None:
        self._context, self._dispatcher, self._start = context, dispatcher, start
        lead = context.registry.lead
        self._names = [*dict.fromkeys([*lead.tools, *READ_TOOLS * start.by_person])]

    async def tool(self, name: str) -> Tool:
        """The tool behind `tools.NAME`. An MCP server is started only if no other tool has the name."""
        context, registry = self._context, self._context.registry
        known = []
        for listed in sorted(self._names, key=lambda listed: (listed not in FILE_TOOLS, camel(listed) != name)):
            for tool in await context.tools(context.local, registry, [listed]):
                if name in (camel(tool.name), tool.name):
                    return tool
                known.append(camel(tool.name))
        for tool in Todos(context).tools if registry.lead.todos else ():
            if name == camel(tool.name):
                return tool
        raise ToolError(f'no tool "{name}"{suggest(name, known)}')

    def helper(self, name: str) -> Tool:
        reads = ("read_file",)
        forms = {"enum": ["auto", "files", "lines", "csv", "jsonl", "json"]}
        loads = () if self._start.by_person or self._start.workflow else ("run_workflow",)
        helpers: dict[str, tuple[Callable[[Args, Caller], Awaitable[Any]], dict[str, Any], tuple[str, ...]]] = {
            "subagents": (self._subagents, parameters(), ()),
            "loadWorkflow": (self._load_workflow, parameters("name", name=TEXT, args={"type": "object"}), loads),
            "room": (self._room, parameters("subagent", subagent=TEXT), ()),
            "readItems": (self._read_items, parameters("source", source=TEXT, **{"as": forms}), reads),
            "reviewFiles": (
                self._review_files,
                parameters("room", paths=_TEXTS, base=TEXT, reviewers=_TEXTS, room={"type": "integer"}),
                reads,
            ),
            "reviewParts": (
                self._review_parts,
                parameters("path", "room", path=TEXT, old=TEXT, room={"type": "integer"}),
                reads,
            ),
            "estimate": (
                self._estimate,
                parameters("work", work={"type": "array", "items": _WORK}, enforce={"type": "boolean"}),
                (),
            ),
            "incomplete": (self._incomplete, parameters("reason", reason=TEXT), ()),
        }
        if name not in helpers or not self._start.may_delegate:
            raise ToolError(f'no helper "{name}"')
        run, schema, gates = helpers[name]
        if gates == reads and "read_file" not in self._names:
            raise ToolError("the lead has no read_file tool, so its workflows cannot read files")
        return Tool(name, "", schema, run, "read", gates=gates, is_timed=gates == reads)

    def _definition(self, name: str) -> Definition:
        subagents = self._context.registry.subagents
        if name not in subagents:
            raise ToolError(f'unknown subagent "{name}"{suggest(name, subagents)}')
        return subagents[name]

    async def _subagents(self, _: Args, __: Caller) -> list[dict[str, Any]]:
        return [
            {"name": agent.name, "description": agent.description, "tags": [*agent.tags], "files": [*agent.files]}
            for agent in self._context.registry.subagents.values()
        ]

    async def _load_workflow(self, args: Args, _: Caller) -> dict[str, Any]:
        try:
            workflow = self._context.registry.workflow(args["name"])
            return {"modules": workflow.modules, "args": workflow.bind(args.get("args", {}))}
        except UsageError as error:
            raise ToolError(str(error)) from None

    async def _room(self, args: Args, _: Caller) -> dict[str, Any]:
        kit = await self._dispatcher.kit(self._context.registry, self._definition(args["subagent"]))
        return {"bytes": kit.room, "small": kit.profile.is_small, "concurrency": self._dispatcher.concurrency}

    async def _read_items(self, args: Args, caller: Caller) -> dict[str, Any]:
        workspace = self._context.workspace
        found = await workspace.threads.run(items.read_items, workspace, args["source"], args.get("as", "auto"))
        for reason in sorted({*found["reasons"].values()} - {"binary"}) if caller.agent else ():
            paths = [path for path, why in found["reasons"].items() if why == reason]
            self._context.emit(Notice(f"skipped as {reason}: {some(paths, 20)}", "warning"))
        return found

    async def _review_files(self, args: Args, _: Caller) -> dict[str, Any]:
        reviewers = [self._definition(name) for name in args.get("reviewers", ())]
        return await self._context.workspace.threads.run(
            changes.review_files,
            self._context.workspace,
            args.get("paths", []),
            args.get("base"),
            reviewers,
            args["room"],
        )

    async def _review_parts(self, args: Args, _: Caller) -> list[str]:
        request = (self._context.workspace, args["path"], args.get("old", ""), args["room"])
        return (
            await self._context.workspace.threads.run(changes.review_parts, *request)
            if args.get("old")
            else changes.review_parts(*request)
        )

    async def _estimate(self, args: Args, _: Caller) -> dict[str, Any]:
        """What planned tasks would use at one model call each. With `enforce`, a plan past a limit stops the run."""
        context = self._context
        tasks = tokens = 0
        cost, is_priced = 0.0, True
        for work in args["work"]:
            kit = await self._dispatcher.kit(context.registry, self._definition(work["subagent"]))
            read = (work["bytes"] + work["tasks"] * (len(kit.system) + len(to_json(kit.specs)))) // BYTES_PER_TOKEN
            written = work["tasks"] * _ANSWER_TOKENS
            tasks, tokens = tasks + work["tasks"], tokens + read + written
            if rates := kit.profile.terms.rates:
                cost = add_cost(cost, read * rates.input + written * rates.output)
            else:
                is_priced = False
        limits = context.registry.config.limits
        needs: dict[str, float] = {"max_tasks": tasks, "max_tokens": tokens, "max_cost": cost}
        shown = {"max_tasks": f"{tasks:,}", "max_tokens": f"{tokens:,}", "max_cost": f"{cost:,.2f}"}
        past = [key for key, need in needs.items() if need > getattr(limits, key)]
        exceeds = [
            f"the run plans for {shown[key]}, which is past limits.{key} ({getattr(limits, key):,.10g})" for key in past
        ]
        # With the cache, most of a plan may cost nothing; the limits themselves still hold.
        if past and args.get("enforce") and not self._dispatcher.reuse.cache:
            raise LimitReached(f"{'; '.join(exceeds)}; no task was started", past, planned=needs)
        return {"tasks": tasks, "tokens": tokens, "cost": cost if is_priced else None, "exceeds": exceeds}

    async def _incomplete(self, args: Args, _: Caller) -> str:
        return str(args["reason"])
