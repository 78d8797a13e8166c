"""What a script can call beside `task()`: the lead's tools, and the helpers that workflows import from "deepagent"."""

import re
from dataclasses import dataclass, replace
from typing import Any

from deepagent_platform.agents.capabilities import no_code
from deepagent_platform.agents.capabilities.todos import Todos
from deepagent_platform.agents.setup import AgentSetup
from deepagent_platform.config.registry import CurrentRegistry, Definition
from deepagent_platform.config.schema import READ_TOOLS, WEB_FETCH
from deepagent_platform.errors import LimitReached, ToolError, UsageError
from deepagent_platform.events import Notice, ScriptStarted, add_cost
from deepagent_platform.scripts.drafts import Drafts
from deepagent_platform.scripts.mapping import Mapping
from deepagent_platform.scripts.reviewing import Reviewing
from deepagent_platform.store.conversation import BYTES_PER_TOKEN
from deepagent_platform.store.journal import Journal
from deepagent_platform.store.state import RunState
from deepagent_platform.tasks.dispatch import Dispatcher
from deepagent_platform.tools import items
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters
from deepagent_platform.tools.toolbox import Toolbox
from deepagent_platform.util.text import camel_case, digest, some, suggest
from deepagent_platform.workspace.view import Workspace

_BOOLEAN = {"type": "boolean"}
_INTEGER = {"type": "integer"}
_FORMS = {"enum": ["auto", "files", "lines", "csv", "xlsx", "jsonl", "json"]}
_WORK = {
    "type": "array",
    "items": parameters(
        "subagent",
        "tasks",
        "bytes",
        subagent=TEXT,
        tasks=_INTEGER,
        bytes=_INTEGER,
        answerBytes=_INTEGER,
        tools=_BOOLEAN,
    ),
}
_ANSWER_TOKENS = 300
READING_HELPERS = ("readItems", "reviewFiles", "reviewParts")


def script_arguments(tool: Tool, args: Any) -> Any:
    """Take arguments as JavaScript would spell them too: `{filePath}`, or a lone string for the first one."""
    names = tool.parameters.get("properties", {})
    if isinstance(args, str) and names:
        return {next(iter(names)): args}
    if not isinstance(args, dict):
        return args
    spelled = {camel_case(name): name for name in names}
    return {key if key in names else spelled.get(key, key): value for key, value in args.items()}


def is_review(state: RunState, script: str) -> bool:
    conversation = state.conversations[script]
    return not conversation.has_effects and any(
        result.name == "reviewFiles" for result in conversation.results.values()
    )


@dataclass
class ScriptApi:
    journal: Journal
    registry: CurrentRegistry
    workspace: Workspace
    toolbox: Toolbox
    """The lead's."""
    dispatcher: Dispatcher

    def __post_init__(self) -> None:
        helpers = {
            "subagents": (self._subagents, parameters()),
            "loadWorkflow": (self._load_workflow, parameters("name", name=TEXT, args={"type": "object"})),
            "room": (self._room, parameters("subagent", subagent=TEXT, tools=_BOOLEAN)),
            "readItems": (self._read_items, parameters("source", source=TEXT, **{"as": _FORMS})),
            "hasWeb": (self._has_web, parameters(subagent=TEXT)),
            "searchTool": (self._search_tool, parameters("name", name=TEXT)),
            "estimate": (self._estimate, parameters("work", work=_WORK, enforce=_BOOLEAN)),
            "incomplete": (self._incomplete, parameters("reason", reason=TEXT)),
        }
        self._helpers = {
            name: Tool(
                name,
                "",
                schema,
                run,
                effect="read",
                gates=("read_file",) if name in READING_HELPERS else (),
                is_timed=name in READING_HELPERS,
            )
            for name, (run, schema) in helpers.items()
        }
        self._helpers |= Drafts(self.dispatcher.landing).helpers() | Reviewing(self.journal, self.workspace).helpers()
        self.mapping = Mapping(self.journal, self.workspace, self.dispatcher.cache)
        self._helpers |= self.mapping.helpers()

    def _granted(self, script: ScriptStarted) -> list[str]:
        """The lead's tools. A person's own workflow can always read."""
        registry = self.registry()
        has_web = registry.config.web.allow and WEB_FETCH not in registry.custom_tools
        reading = (*READ_TOOLS, WEB_FETCH) if has_web else READ_TOOLS
        return list(dict.fromkeys([*registry.lead.tools, *(reading if script.by_person else ())]))

    async def tool(self, name: str, script: ScriptStarted) -> Tool:
        """The tool behind `tools.NAME`. An MCP server is started only if no other tool has the name."""
        registry, known = self.registry(), []
        for listed in sorted(
            self._granted(script), key=lambda each: (not registry.is_built_in(each), camel_case(each) != name)
        ):
            for tool in await self.toolbox.find(registry, [listed]):
                if name in (camel_case(tool.name), tool.name):
                    return tool
                known.append(camel_case(tool.name))
        for tool in Todos(self.journal).tools if registry.lead.todos else ():
            if name == camel_case(tool.name):
                return tool
        raise ToolError(f'no tool "{name}"{suggest(name, known)}')

    def helper(self, name: str, script: ScriptStarted) -> Tool:
        if name not in self._helpers or not script.may_delegate:
            raise ToolError(f'no helper "{name}"')
        if name == "writeTable" and not script.by_person and "write_file" not in self._granted(script):
            raise ToolError("the lead has no write_file tool, so its workflows cannot write a table")
        if name in (*READING_HELPERS, "rowsToMap") and "read_file" not in self._granted(script):
            raise ToolError("the lead has no read_file tool, so its workflows cannot read files")
        if name == "loadWorkflow" and not (script.by_person or script.workflow):
            return replace(self._helpers[name], gates=("run_workflow",))
        return self._helpers[name]

    def _definition(self, name: str) -> Definition:
        subagents = self.registry().subagents
        if name not in subagents:
            raise ToolError(f'unknown subagent "{name}"{suggest(name, subagents)}')
        return subagents[name]

    async def _setup(self, args: Args) -> AgentSetup:
        definition = self._definition(args["subagent"])
        return await self.dispatcher.setup(
            self.registry(), definition if args.get("tools", True) else definition.without_tools
        )

    async def _subagents(self, _: Args, __: Caller) -> list[dict[str, Any]]:
        registry = self.registry()
        return [
            {
                "name": agent.name,
                "description": agent.description,
                "tags": [*agent.tags],
                "files": [*agent.files],
                "scope": agent.scope,
                "canWrite": registry.can_write(agent),
                "canExecute": registry.can_execute(agent),
            }
            for agent in registry.subagents.values()
        ]

    async def _load_workflow(self, args: Args, _: Caller) -> dict[str, Any]:
        try:
            workflow = self.registry().workflow(args["name"])
            bound = workflow.bind(args.get("args", {}))
        except UsageError as error:
            raise ToolError(str(error)) from None
        if workflow.overrides_shipped:
            self.journal.emit(Notice(f"using this project's workflows/{workflow.name}.js, not the shipped workflow"))
        return {"modules": workflow.modules, "args": bound}

    async def _has_web(self, args: Args, caller: Caller) -> bool:
        if "subagent" in args:
            return WEB_FETCH in self._definition(args["subagent"]).tools
        return WEB_FETCH in self._granted(self.journal.state.scripts[caller.agent].start)

    async def _search_tool(self, args: Args, caller: Caller) -> dict[str, str]:
        """Its name under `tools`, and the argument that takes the query."""
        own = [each for each in self.registry().lead.tools if not self.registry().is_built_in(each)]
        if not any(camel_case(args["name"]).startswith(camel_case(each.partition(".")[0])) for each in own):
            raise ToolError(f'the lead has no tool "{args["name"]}" to search with{suggest(args["name"], own)}')
        name = camel_case(re.sub(r"[^\w-]", "_", args["name"]))
        tool = await self.tool(name, self.journal.state.scripts[caller.agent].start)
        wanted = tool.parameters.get("required") or [*tool.parameters.get("properties", ())][:1]
        if len(wanted) != 1:
            raise ToolError(f'the tool "{args["name"]}" should need one argument, which is the query')
        return {"tool": name, "argument": wanted[0]}

    async def _room(self, args: Args, _: Caller) -> dict[str, Any]:
        setup = await self._setup(args)
        return {
            "bytes": setup.max_input_bytes,
            "small": setup.profile.needs_guidance,
            "concurrency": self.dispatcher.concurrency,
            "setup": setup.digest,
            "version": digest([setup.definition.digest, setup.profile.identity]),
        }

    async def _read_items(self, args: Args, caller: Caller) -> dict[str, Any]:
        found = await self.workspace.threads.run(
            items.read_items, self.workspace, args["source"], args.get("as", "auto")
        )
        notes = found.pop("notes")
        for note in notes if caller.agent else ():
            self.journal.emit(note)
        for reason in ("denied", "unreadable"):
            paths = [path for path, why in found["reasons"].items() if why == reason]
            if paths and caller.agent:
                self.journal.emit(Notice(f"skipped as {reason}: {some(paths, 20)}", "warning"))
        return found

    async def _estimate(self, args: Args, caller: Caller) -> dict[str, Any]:
        """What planned tasks would use at one model call each. With `enforce`, a plan past a limit stops the run."""
        tasks = tokens = 0
        cost, is_priced = 0.0, True
        for work in args["work"]:
            setup = await self._setup(work)
            if setup.profile.is_last_resort and args.get("enforce") and is_review(self.journal.state, caller.agent):
                raise no_code.refusal("reviewing code")
            read = (work["bytes"] + work["tasks"] * setup.fixed_bytes) // BYTES_PER_TOKEN
            written = work.get("answerBytes", 0) // BYTES_PER_TOKEN or work["tasks"] * _ANSWER_TOKENS
            tasks, tokens = tasks + work["tasks"], tokens + read + written
            if rates := setup.profile.terms.rates:
                cost = add_cost(cost, read * rates.input + written * rates.output)
            else:
                is_priced = False
        limits = self.registry().config.limits
        needs: dict[str, float] = {"max_tasks": tasks, "max_tokens": tokens, "max_cost": cost}
        shown = {"max_tasks": f"{tasks:,}", "max_tokens": f"{tokens:,}", "max_cost": f"{cost:,.2f}"}
        past = [key for key, need in needs.items() if need > getattr(limits, key)]
        exceeds = [
            f"the run plans for {shown[key]}, which is past limits.{key} ({getattr(limits, key):,.10g})" for key in past
        ]
        # With the cache, most of a plan may cost nothing; the limits themselves still hold.
        if past and args.get("enforce") and not self.dispatcher.cache.uses_earlier_runs:
            raise LimitReached(f"{'; '.join(exceeds)}; no task was started", past, planned=needs)
        return {"tasks": tasks, "tokens": tokens, "cost": cost if is_priced else None, "exceeds": exceeds}

    async def _incomplete(self, args: Args, _: Caller) -> str:
        return str(args["reason"])
