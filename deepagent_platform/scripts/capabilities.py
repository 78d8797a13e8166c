"""The lead's two ways to run a script: `eval` and `run_workflow`."""

from deepagent_platform.agents.capabilities.base import Capability
from deepagent_platform.agents.instructions import eval_instructions, instruction
from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import ToolError
from deepagent_platform.scripts.history import Scripts, workflow_code
from deepagent_platform.store.state import Script
from deepagent_platform.tools.base import TEXT, Args, Caller, Tool, parameters


async def _outcome(scripts: Scripts, script: Script) -> str:
    told = await scripts.run(script)
    if script.result and script.result.error:
        raise ToolError(told)
    return told


def evaluation(scripts: Scripts, registry: Registry, listed: list[Tool]) -> Capability:
    async def run(args: Args, caller: Caller) -> str:
        return await _outcome(scripts, scripts.record(caller.call, args["code"]))

    tool = Tool("eval", "Run JavaScript.", parameters("code", code=TEXT), run, effect="resumable")
    return Capability([tool], eval_instructions(registry, listed))


def saved_workflows(scripts: Scripts, registry: Registry) -> Capability:
    async def run(args: Args, caller: Caller) -> str:
        code = workflow_code(args["name"], args.get("args", {}))
        return await _outcome(scripts, scripts.record(caller.call, code, workflow=args["name"]))

    schema = parameters("name", name=TEXT, args={"type": "object"})
    tool = Tool("run_workflow", "Run a saved workflow.", schema, run, effect="resumable")
    return Capability([tool], instruction("workflows", workflows=registry.lead_workflows, is_brief=False))
