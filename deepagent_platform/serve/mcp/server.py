"""Answers MCP's requests."""

import asyncio
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server

from deepagent_platform.config import result_schema
from deepagent_platform.errors import DeepAgentError, UsageError
from deepagent_platform.runtime.options import RunOptions
from deepagent_platform.runtime.session import Session
from deepagent_platform.serve.mcp.jobs import Job, Jobs, Question, summary
from deepagent_platform.serve.mcp.offers import OWN, about, tools_of, workflows_of
from deepagent_platform.team import Team
from deepagent_platform.tools.approvals import NobodyToAsk
from deepagent_platform.util.text import digest, suggest, to_json

_TICK_SECONDS, _PROGRESS_SECONDS = 0.2, 5
_LEAST_TO_ANSWER = 45
_FIRST_STATELESS = "2026-07-28"
_FORM: Any = {"type": "object", "properties": {}}
Result = types.CallToolResult | types.InputRequiredResult


class TeamServer:
    def __init__(self, team: Team, options: RunOptions, wait_seconds: float) -> None:
        self._team, self._wait_seconds = team, wait_seconds
        self.jobs = Jobs(team, options)
        self.mcp: Server[Any] = Server(
            "deepagent",
            version=version("deepagent-platform"),
            instructions=about(team.registry, self.jobs.workspace),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def _list(self, _: Any, __: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools_of(self._team.reloaded()))

    async def _call(self, context: Any, params: types.CallToolRequestParams) -> Result:
        try:
            if params.request_state:
                return await self._answered(context, params.request_state, params.input_responses or {})
            if params.name not in OWN:
                return await self._workflow(context, params.name, params.arguments or {})
            args = params.arguments or {}
            schema = OWN[params.name][1] | {"additionalProperties": False}
            for error in result_schema.validator(schema).iter_errors(args):
                raise UsageError(f"wrong arguments for {params.name}: {result_schema.explain(error)}")
            if params.name == "run":
                return await self._new(context, self.jobs.start("run", lambda session: session.ask(args["prompt"])))
            if params.name == "cancel":
                return await self._cancel(args["run"])
            return await self._result(context, args["run"], resumes=args.get("resume", False))
        except DeepAgentError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)

    async def _workflow(self, context: Any, name: str, args: dict[str, Any]) -> Result:
        workflows = workflows_of(self._team.reloaded())
        if (workflow := workflows.get(name)) is None:
            raise UsageError(f'no tool "{name}"{suggest(name, [*OWN, *workflows])}')
        title = workflow.title(args)
        job = self.jobs.start("workflow", lambda session: session.workflow(workflow.name, args), title)
        return await self._new(context, job)

    async def _new(self, context: Any, job: Job) -> Result:
        try:
            return await self._wait(context, job)
        except asyncio.CancelledError:
            job.task.cancel()  # the caller never got its id, so nobody would collect what it goes on to spend
            raise

    async def _result(self, context: Any, run: str, *, resumes: bool = False) -> Result:
        if job := self.jobs.going_on(run):
            return await self._wait(context, job)
        stored, state = await self.jobs.stored(run)
        if resumes and stored.status not in ("done", "running"):
            return await self._wait(context, self.jobs.start(stored, Session.resume))
        return _told(summary(run, state, is_going_on=stored.status == "running"))

    async def _cancel(self, run: str) -> Result:
        if job := self.jobs.going_on(run):
            await job.cancel()
        stored, state = await self.jobs.stored(run)
        if stored.status == "running":
            raise UsageError(f"run {run} is going on in another process, and can be stopped only there")
        return _told(summary(run, state, is_going_on=False), is_asked_for=True)

    async def _wait(self, context: Any, job: Job) -> Result:
        start = reported = time.monotonic()
        while not job.task.done():
            await asyncio.wait([job.task], timeout=_TICK_SECONDS)
            if job.session is None or job.task.done():
                continue
            state, now = job.session.state, time.monotonic()
            if job.question and not job.question.answer.done():
                try:
                    # The next call asks again, since this one must end before its client gives up on it.
                    async with asyncio.timeout(start + max(self._wait_seconds, _LEAST_TO_ANSWER) - now):
                        if asking := await self._ask(context, job.session.id, job.question):
                            return asking
                except TimeoutError:
                    return _told(
                        summary(job.session.id, state, is_going_on=True) | {"reason": "it waits for an approval"}
                    )
            elif now - start > self._wait_seconds:
                return _told(summary(job.session.id, state, is_going_on=True))
            elif now - reported > min(_PROGRESS_SECONDS, self._wait_seconds / 4):
                reported, done = now, sum(task.result is not None for task in state.tasks.values())
                message = f"run {job.session.id}: {done} of {len(state.tasks)} tasks done"
                await context.session.report_progress(round(now - start, 1), None, message)
        if not job.task.cancelled():
            job.task.result()
        if job.session is None:
            raise UsageError("the run was stopped before it began")
        told = summary(job.session.id, job.session.state, is_going_on=False)
        return _told(told | ({"warnings": job.warnings} if job.warnings else {}))

    async def _ask(self, context: Any, run: str, question: Question) -> types.InputRequiredResult | None:
        """A client of the stateless protocol is given the question as a result, and calls again with the answer."""
        session, approval = context.session, question.approval
        asks = session.client_capabilities and session.client_capabilities.elicitation
        has_forms = asks and (asks.form is not None or asks.url is None)
        message = f"Allow {approval.agent} to call {approval.tool}?\n{to_json(approval.args, 2)}"
        if has_forms and session.protocol_version >= _FIRST_STATELESS:
            request = types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=_FORM))
            return types.InputRequiredResult(input_requests={_key_of(question): request}, request_state=run)
        reply = None
        if has_forms and session.can_send_request:
            with suppress(MCPError):
                reply = await session.elicit_form(message, _FORM, context.request_id)
        _settle(question, reply)
        return None

    async def _answered(self, context: Any, run: str, replies: dict[str, Any]) -> Result:
        if (job := self.jobs.going_on(run)) and job.question and _key_of(job.question) in replies:
            _settle(job.question, replies[_key_of(job.question)])
        return await self._result(context, run)


def _key_of(question: Question) -> str:
    """So that the answer to one call cannot approve another."""
    return digest([question.approval.agent, question.approval.call, question.approval.args])


def _settle(question: Question, reply: Any) -> None:
    if question.answer.done():
        return
    if (action := getattr(reply, "action", None)) in ("accept", "decline"):
        question.answer.set_result(action == "accept")
    else:
        question.answer.set_exception(NobodyToAsk())


def _told(told: dict[str, Any], *, is_asked_for: bool = False) -> types.CallToolResult:
    is_error = told["status"] not in ("done", "running") and not is_asked_for
    return types.CallToolResult(
        content=[types.TextContent(text=to_json(told))], structured_content=told, is_error=is_error
    )
