"""Puts the lead together from the capabilities that the config turns on."""

import re
from dataclasses import replace

from deepagent_platform.agents.capability import Capability, Kit
from deepagent_platform.agents.context import Context
from deepagent_platform.agents.delegation import Delegation
from deepagent_platform.agents.dispatch import Dispatcher
from deepagent_platform.agents.host import camel
from deepagent_platform.agents.instructions import instruction
from deepagent_platform.agents.scripts import Scripts, workflow_code
from deepagent_platform.agents.shortlist import call_schema, shortlist
from deepagent_platform.agents.todos import Todos
from deepagent_platform.config.loader import GENERAL_PURPOSE
from deepagent_platform.errors import ToolError
from deepagent_platform.store.state import Script
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters


async def _outcome(scripts: Scripts, script: Script) -> str:
    told = await scripts.run(script)
    if script.result and script.result.error:
        raise ToolError(told)
    return told


def _evaluation(
    context: Context, scripts: Scripts, tools: list[Tool], *, delegates: bool, small: bool = False
) -> Capability:
    async def run(args: Args, caller: Caller) -> str:
        return await _outcome(scripts, scripts.record(caller.call, args["code"]))

    subagents = context.registry.subagents
    names = sorted((camel(tool.name) for tool in tools), key=lambda name: name != "readFile")
    example = GENERAL_PURPOSE if GENERAL_PURPOSE in subagents else next(iter(subagents), "")
    text = instruction("eval", tools=names, delegates=delegates, example=example, small=small)
    return Capability([Tool("eval", "Run JavaScript.", parameters("code", code=TEXT), run, "resumable")], text)


def _saved_workflows(context: Context, scripts: Scripts, *, small: bool) -> Capability:
    async def run(args: Args, caller: Caller) -> str:
        code = workflow_code(args["name"], args.get("args", {}))
        return await _outcome(scripts, scripts.record(caller.call, code, workflow=args["name"]))

    workflows = [*context.registry.workflows.values()]
    schema = parameters("name", name=TEXT, args={"type": "object"})
    if small:
        workflows = shortlist(context.state.lead.prompt, workflows)
        schema = call_schema(workflows, context.state.lead.prompt, context.workspace)
    tool = Tool("run_workflow", "Run a saved workflow.", schema, run, "resumable")
    return Capability([tool], instruction("workflows", workflows=workflows, small=small))


async def lead_kit(context: Context, dispatcher: Dispatcher, scripts: Scripts) -> Kit:
    registry = context.registry
    lead, interpreter = registry.lead, registry.config.interpreter
    profile = await context.local.profile(registry, lead.model)
    tools = await context.tools(context.local, registry, lead.tools)
    has_team = bool(registry.subagents)
    orchestrates = bool(interpreter and interpreter.subagents and has_team)
    kit = Kit(lead.prompt or instruction("persona"), [Capability(tools)], profile)
    if profile.is_small:
        # It cannot hold a plan or weigh many options, so the request's own words narrow them.
        prompt = context.state.lead.prompt
        if interpreter and re.search(r"\b(script|javascript|eval)\b", prompt, re.IGNORECASE):
            return replace(
                kit,
                capabilities=[_evaluation(context, scripts, tools, delegates=orchestrates, small=True)],
                must_call=True,
            )
        if orchestrates and re.search(r"workflow", prompt, re.IGNORECASE):
            return replace(
                kit,
                capabilities=[_saved_workflows(context, scripts, small=True)],
                must_call=True,
                relays=["run_workflow"],
            )
        return kit
    capabilities = [*kit.capabilities]
    if lead.todos:
        capabilities.append(Todos(context))
    if interpreter:
        capabilities.append(_evaluation(context, scripts, tools, delegates=orchestrates))
    if orchestrates:
        capabilities.append(_saved_workflows(context, scripts, small=False))
    if has_team:
        capabilities.append(Delegation(context, dispatcher))
    return replace(kit, capabilities=capabilities)
