"""Stands between one sample's runs and all that could answer differently next time: models, own tools and commands."""

import base64
import dataclasses
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from deepagent_platform.config.registry import Registry
from deepagent_platform.errors import DeepAgentError, RunStopped, ToolError
from deepagent_platform.evals.recordings import Library, RecordedModel, Recording, Setup, Step, readable
from deepagent_platform.events import LEAD, Entry, Event, Notice, Replied, Said, ToolCall, Usage
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.interface import ModelHealth, Models, Scope, TooLong
from deepagent_platform.models.prices import HOW_TO_PRICE
from deepagent_platform.models.profile import Profile
from deepagent_platform.models.quote import Terms
from deepagent_platform.models.request import Request
from deepagent_platform.sandbox.command import Command, CommandResult, Shell
from deepagent_platform.store.layers import Change, File
from deepagent_platform.store.state import RunState
from deepagent_platform.tools.base import Args, Caller, Tool
from deepagent_platform.tools.commands import fingerprint
from deepagent_platform.tools.toolbox import OwnTools
from deepagent_platform.util.text import as_text, digest, to_json
from deepagent_platform.util.timing import Clock
from deepagent_platform.workspace.private_keys import hide_keys

Answer = dict[str, Any]
_HOLDS_A_SECRET = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8


class NotRecorded(RunStopped):
    """A replay came to something that no recording has."""


@dataclass
class Source:
    """Where the answers of a whole test come from."""

    library: Library
    budget: Budget
    tell: Callable[[Notice], None]
    reuses: bool
    pays: bool
    keeps: bool
    needs_prices: bool = False
    health: ModelHealth = field(default_factory=ModelHealth)


@dataclass
class Miss:
    step: Step
    setup: Setup | None
    what: str


@dataclass
class Take:
    """All that one sample's runs were answered, in an order that does not depend on timing."""

    own: Recording | None
    recording: Recording = field(default_factory=Recording)
    steps: dict[tuple[Any, ...], Step] = field(default_factory=dict)
    setups: dict[str, Setup] = field(default_factory=dict)
    misses: dict[tuple[Any, ...], Miss] = field(default_factory=dict)
    trouble: str = ""
    """Why an answer could not be had, so that the result says nothing of the team."""
    has_paid: bool = False
    runs: int = 0

    @property
    def keys(self) -> set[str]:
        return {step.key for step in self.steps.values()}

    @property
    def is_unrecorded(self) -> bool:
        return not self.keys.issubset(step.key for step in (self.own.steps if self.own else ()))

    def finished(self) -> Recording:
        steps = [step for _, step in sorted(self.steps.items())]
        return msgspec.structs.replace(
            self.recording,
            models=dict(sorted(self.recording.models.items())),
            tools=dict(sorted(self.recording.tools.items())),
            tool_code=dict(sorted(self.recording.tool_code.items())),
            agents=dict(sorted(self.setups.items())),
            steps=steps,
        )


def _message(entry: Entry) -> dict[str, Any]:
    if isinstance(entry, Replied):
        return {"assistant": entry.text, "calls": [[call.name, call.args] for call in entry.calls]}
    return {"user": entry.text} if isinstance(entry, Said) else {entry.name: as_text(entry.output)}


def _model_key(name: str, registry: Registry) -> str:
    """Of the entry as it is written, so that it is the same on a machine with other keys and addresses."""
    entry = registry.config.models.get(name)
    return (
        name
        if entry is None
        else f"{name} {digest([entry.model, entry.params, entry.small, entry.context_tokens])[:8]}"
    )


def tool_code(name: str, registry: Registry) -> str:
    """Empty unless it is a Python tool whose module lies beside the config."""
    source = registry.config.tools.get(name)
    module = ((source and source.python) or "").partition(":")[0].replace(".", "/")
    files = [registry.root / f"{module}.py", registry.root / module / "__init__.py"] if module else []
    return next((digest(file.read_text("utf-8", "replace"))[:12] for file in files if file.is_file()), "")


class Recorder:
    """For one run."""

    def __init__(self, source: Source, take: Take, state: RunState, registry: Registry, files: str) -> None:
        """`files` is a fingerprint of the workspace."""
        self.source, self.take, self.state, self.registry, self.files = source, take, state, registry, files
        self._number = take.runs = take.runs + 1
        self._asked: Counter[str] = Counter()

    def name_of(self, agent: str) -> str:
        task = self.state.tasks.get(agent)
        return task.subagent if task else LEAD if agent == LEAD else "script"

    def occurrence(self, agent: str, content: Any) -> list[int]:
        """Tells apart what is asked alike: by equal tasks, as for three votes, or again by one agent."""
        task, asked = self.state.tasks.get(agent), digest([agent, content])
        self._asked[asked] += 1
        return [task.occurrence if task else 0, self._asked[asked]]

    async def answer(
        self, agent: str, step: Step, pay: Callable[[], Awaitable[Answer]], what: str, setup: Setup | None = None
    ) -> Answer:
        self._asked[agent] += 1
        order = (self._number, agent != LEAD, agent[:1], len(agent), agent, self._asked[agent])
        source = self.source
        if not source.reuses:
            step.got = await self._paid(step.key, pay)
        else:
            async with source.library.turns[step.key]:
                own = (
                    next((each.got for each in self.take.own.steps if each.key == step.key), None)
                    if self.take.own
                    else None
                )
                found = own or source.library.find(step.key, among_spares=source.pays)
                if found is None and not source.pays:
                    self.take.misses[order] = Miss(step, setup, what)
                    raise NotRecorded(f"no recording has {what}")
                step.got = found or await self._paid(step.key, pay)
        self.take.steps[order] = step
        return step.got

    async def _paid(self, key: str, pay: Callable[[], Awaitable[Answer]]) -> Answer:
        self.take.has_paid = True
        try:
            answer = await pay()
        except BaseException as error:
            self.take.trouble = self.take.trouble or str(error) or "a request ran out of time"
            raise
        if self.source.keeps:
            self.source.library.keep(key, answer)
        return answer

    def recorded(self, pick: Callable[[Recording], Any], what: str) -> Any:
        """Something that recordings say of a model or a tool, from the sample's own if it has it."""
        found = pick(self.take.own) if self.take.own else None
        if found is None:
            found = next(
                (each for each in map(pick, self.source.library.everything().values()) if each is not None), None
            )
        if found is None:
            self.take.misses[(self._number,)] = Miss(Step("", "", [], {}), None, what)
            raise NotRecorded(f"no recording has {what}")
        return found

    def scrubbed(self, value: Any) -> Any:
        """Without this machine's folders and keys. The agent gets the same, so that a replay sends what was sent."""
        if isinstance(value, dict):
            return {self.scrubbed(key): self.scrubbed(item) for key, item in value.items()}
        if not isinstance(value, str):
            return [self.scrubbed(item) for item in value] if isinstance(value, list) else value
        for name, secret in self.registry.env.items():
            if len(secret) >= _SHORTEST_SECRET and _HOLDS_A_SECRET.search(name):
                value = value.replace(secret, f"[{name}]")
        places = {
            self.state.start.workspace: ".",
            os.path.realpath(self.registry.root): "[config]",
            sys.prefix: "[python]",
            os.path.expanduser("~"): "~",
        }
        for place in sorted(places, key=len, reverse=True):
            if len(place) > 1:
                value = re.sub(rf"(?<![\w.]){re.escape(place)}(?![\w.-])", places[place], value)
        return hide_keys(re.sub(rf"{re.escape(tempfile.gettempdir())}/deepagent-[\w/-]*", "[scratch]", value))


@dataclass
class RecordedModels(Models):
    recorder: Recorder
    real: Models
    _labels: dict[str, str] = field(default_factory=dict)

    def _shared(self, scope: Scope) -> Scope:
        source = self.recorder.source

        def emit(event: Event) -> None:
            if isinstance(event, Notice):
                source.tell(event)
            else:
                scope.emit(event)

        return dataclasses.replace(scope, budget=source.budget, health=source.health, emit=emit)

    async def profile(self, name: str, scope: Scope) -> Profile:
        recorder, key = self.recorder, _model_key(name, scope.registry)
        if recorder.source.pays:
            real = await self.real.profile(name, self._shared(scope))
            if recorder.source.needs_prices and real.unpriced:
                reason = f"--max-cost cannot hold, because no price is known for {real.unpriced[0]}. {HOW_TO_PRICE}"
                recorder.take.trouble = reason
                raise RunStopped(reason)
            model = RecordedModel(real.label, real.context_tokens, real.needs_guidance, real.is_last_resort)
        else:
            model = recorder.recorded(
                lambda recording: recording.models.get(key), f'the model "{name}" as it is set up now'
            )
        recorder.take.recording.models[key], self._labels[name] = model, model.label
        return Profile(
            label=model.label,
            identity=key,
            context_tokens=model.context_tokens,
            terms=Terms(model.label, rates=None, longest_reply=model.context_tokens),
            needs_guidance=model.small,
            is_last_resort=model.last_resort,
        )

    async def ask(self, request: Request, scope: Scope) -> Replied:
        recorder, label = self.recorder, self._labels[request.model]
        messages = [*map(_message, request.entries)]
        content = digest([_model_key(request.model, scope.registry), label, request.system, request.tools, messages])
        setup = Setup(label, request.system, [to_json(tool["function"]) for tool in request.tools])
        agent = recorder.name_of(request.agent)
        name = f"{agent} {digest(setup)[:6]}"
        recorder.take.setups[name] = setup
        replied = [index for index, message in enumerate(messages) if "assistant" in message]
        key = digest([content, recorder.occurrence(request.agent, content)])
        step = Step(key, name, [*map(readable, messages[replied[-1] + 1 if replied else 0 :])], {})
        paid: list[Replied] = []

        async def pay() -> Answer:
            try:
                paid.append(await self.real.ask(request, self._shared(scope)))
            except TooLong:
                return {"too_long": True}
            if paid[0].by_fallback:
                raise DeepAgentError(f"{label} did not answer, and a fallback's reply says nothing of it")
            return _answer_of(paid[0])

        answer = await recorder.answer(request.agent, step, pay, f"this request of {agent}", setup)
        if answer.get("too_long"):
            raise TooLong(f"{label}: the conversation is too long")
        return paid[0] if paid else _reply_of(answer, request.agent, label)


def _answer_of(reply: Replied) -> Answer:
    calls = [
        {"name": call.name, "args": call.args} | ({"error": call.error} if call.error else {}) for call in reply.calls
    ]
    said = {
        "text": reply.text,
        "calls": calls,
        "stop": "" if reply.stop == "done" else reply.stop,
        "cause": reply.cause,
    }
    used = {
        "input_tokens": reply.usage.input,
        "output_tokens": reply.usage.output,
        "cost": reply.cost and round(reply.cost, 9),
    }
    return {key: value for key, value in said.items() if value} | used


def _reply_of(answer: Answer, agent: str, label: str) -> Replied:
    calls = [ToolCall("", call["name"], call["args"], call.get("error")) for call in answer.get("calls", ())]
    usage, stop = Usage(answer.get("input_tokens", 0), answer.get("output_tokens", 0)), answer.get("stop", "done")
    return Replied(
        agent, label, answer.get("text", ""), calls, usage, answer.get("cost"), stop, cause=answer.get("cause", "")
    )


@dataclass
class RecordedTools(OwnTools):
    recorder: Recorder
    real: OwnTools

    async def resolve(self, registry: Registry, name: str, emit: Callable[[Event], None]) -> list[Tool]:
        recorder, real = self.recorder, {}
        if recorder.source.pays:
            real = {tool.name: tool for tool in await self.real.resolve(registry, name, emit)}
            specs = [
                recorder.scrubbed({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
                for tool in real.values()
            ]
        else:
            specs = recorder.recorded(lambda recording: recording.tools.get(name), f'the tool "{name}"')
        recorder.take.recording.tools[name] = specs
        code = self._code_version(name, registry)
        return [
            Tool(
                **spec,
                run=partial(self._call, spec["name"], code, real.get(spec["name"])),
                effect="external",
                gates=real[spec["name"]].gates if real else (),
            )
            for spec in specs
        ]

    def _code_version(self, name: str, registry: Registry) -> str:
        """A tool whose file was edited is called again wherever that may be paid for. A replay only says so."""
        recorder, now = self.recorder, tool_code(name, registry)
        source, version = recorder.source, now
        if not source.pays:
            version = recorder.recorded(lambda each: each.tool_code.get(name, "") if name in each.tools else None, name)
            if now and now != version and name not in source.health.introduced:
                source.health.introduced.add(name)
                source.tell(
                    Notice(f'the tool "{name}" was edited since it was recorded; --record calls it again', "warning")
                )
        if version:
            recorder.take.recording.tool_code[name] = version
        return version

    async def _call(self, name: str, code: str, real: Tool | None, args: Args, caller: Caller) -> Any:
        recorder = self.recorder

        async def pay() -> Answer:
            assert real
            try:
                return {"value": recorder.scrubbed(await real.run(args, caller))}
            except ToolError as error:
                return {"error": recorder.scrubbed(str(error))}

        task = recorder.state.tasks.get(caller.agent)
        content = [name, code, args, caller.is_script, task.content if task else recorder.state.lead.prompt]
        key = digest([content, recorder.occurrence(caller.agent, content)])
        answer = await recorder.answer(caller.agent, Step(key, name, [args], {}), pay, f"this call of {name}")
        if "error" in answer:
            raise ToolError(answer["error"])
        return answer["value"]


@dataclass
class RecordedShell(Shell):
    """A command prints times and paths, so the request after it would never be the same twice."""

    recorder: Recorder
    real: Callable[[], Shell]

    async def prepare(self) -> None:
        if not self.recorder.source.reuses:
            await self.real().prepare()

    async def run(self, command: Command, step: str, clock: Clock) -> CommandResult:
        recorder, agent = self.recorder, step.partition("-")[0]

        async def pay() -> Answer:
            result = await self.real().run(command, step, clock)
            changes = {path: _change_as_data(change) for path, change in sorted(result.changes.items())}
            more = {key: value for key, value in (("changes", changes), ("not_kept", result.not_kept)) if value}
            return {"exit_code": result.exit_code, "output": recorder.scrubbed(result.output), **more}

        content = [command.text, command.keeps_changes, recorder.files, fingerprint(command.files)]
        sent = Step(digest([content, recorder.occurrence(agent, content)]), "shell", [{"command": command.text}], {})
        answer = await recorder.answer(agent, sent, pay, "this command on these files")
        changes = {path: _change_of(data) for path, data in answer.get("changes", {}).items()}
        return CommandResult(answer["exit_code"], answer["output"], 0, changes, answer.get("not_kept", {}))


def _change_as_data(change: Change) -> dict[str, Any]:
    def file(version: File | None) -> dict[str, Any] | None:
        if version is None:
            return None
        text = version.text
        return {"mode": version.mode} | (
            {"base64": base64.b64encode(version.data).decode()} if text is None else {"text": text}
        )

    return {
        "before": file(change.before),
        "after": file(change.after),
        "base": change.base,
        "moved_from": change.moved_from,
    }


def _change_of(data: dict[str, Any]) -> Change:
    def file(version: dict[str, Any] | None) -> File | None:
        if version is None:
            return None
        return File(
            version["text"].encode() if "text" in version else base64.b64decode(version["base64"]), version["mode"]
        )

    return Change(file(data["before"]), file(data["after"]), data["base"], data["moved_from"])
