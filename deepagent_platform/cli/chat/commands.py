"""The chat's commands, and the prompts that a line stands for."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from deepagent_platform.cli.drive import Action
from deepagent_platform.config.faults import ConfigError
from deepagent_platform.config.loader import Loader, Overrides
from deepagent_platform.errors import ToolError, UsageError
from deepagent_platform.events import LEAD, Replied, Said
from deepagent_platform.report.overview import summary, todo_line
from deepagent_platform.runtime.outcome import Outcome
from deepagent_platform.runtime.session import Session
from deepagent_platform.runtime.undoing import Undoing
from deepagent_platform.tools.base import Caller
from deepagent_platform.util.text import cut_middle, one_line, suggest, to_json
from deepagent_platform.workspace import apply
from deepagent_platform.workspace.summary import patch

HELP = {
    "/diff": "the changes that are not on the disk yet",
    "/apply": "show them, and write them",
    "/undo": "take back the last turn's changes, or what was written",
    "/review": "[PATHS] [--base REF]: review the files; the lead gets the findings with your next prompt",
    "/save": "NAME: keep the lead's last script as a saved workflow",
    "/model": "[NAME]: show the lead's model, or go on with another",
    "/cost": "what this chat has used",
    "/clear": "start a new conversation",
    "/agents": "the subagents, as loaded now",
    "/todos": "the lead's plan",
    "/resume": "go on with a turn that was cancelled or stopped",
    "/help": "this list",
    "/exit": "leave; so does Ctrl-D",
}
_KEYS = """@path attaches a file, and Tab completes. Alt-Enter, or a backslash before Enter, starts a new line.
What you type during a turn reaches the lead at its next step. Ctrl-C cancels the turn."""
_ATTACHED = re.compile(r'(?<!\S)@(?:"([^"]+)"|(\S*[^\s.,;:!?)]))')


def as_typed(prompt: str) -> str:
    """Its first paragraph, which is without what the chat has added."""
    return prompt.partition("\n\n")[0]


class Output(Protocol):
    def print(self, text: str) -> None: ...

    def diff(self, patch: str) -> None: ...


@dataclass
class Reopen:
    """Go on in another session: with this model, or else in a new conversation."""

    model: str | None = None


@dataclass
class Commands:
    session: Session
    output: Output
    news: list[str] = field(default_factory=list)
    """What the lead is told with the next prompt."""

    def __post_init__(self) -> None:
        self.undoing = Undoing(self.session)

    def take(self, line: str) -> Action | Reopen | None:
        """What a line asks for. Commands that need no model are served here. Raises UsageError."""
        name, _, rest = line.strip().partition(" ")
        if name in HELP:
            handler: Callable[[str], Action | Reopen | str] = getattr(self, f"_{name[1:]}")
            if not isinstance(result := handler(rest.strip()), str):
                return result
            self.output.print(result)
        elif re.fullmatch("/[A-Za-z]+", line.strip()):
            raise UsageError(f"unknown command {name}{suggest(name, HELP)}")
        elif name:
            return lambda _: self._ask(line)
        return None

    async def _ask(self, line: str) -> Outcome:
        blocks = [line, *await self._attachments(line)]
        news, self.news = "\n\n".join(self.news), []
        return await self.session.ask(blocks, news)

    async def _attachments(self, line: str) -> list[Any]:
        """A word such as @property, which names no file, stays a word."""
        run, blocks = self.session.run, list[Any]()
        reader = run.calls.file_tools["read_file"]
        for path in dict.fromkeys(quoted or bare for quoted, bare in _ATTACHED.findall(line)):
            if not run.workspace.is_file(run.workspace.guard.relative(path)):
                if re.search(r"[./ ]", path):
                    self.output.print(f"not attached, since it is no file: {path}")
                continue
            try:
                value = await reader.run({"file_path": path}, Caller(LEAD))
            except ToolError as error:
                raise UsageError(f"nothing was sent: {error}") from None
            blocks += [f"\nAttached, {path}:", *(value if isinstance(value, list) else [reader.show(value, {})])]
        return blocks

    def _help(self, _: str) -> str:
        return "\n".join([*(f"{name:<9} {text}" for name, text in HELP.items()), _KEYS])

    def _agents(self, _: str) -> str:
        agents = self.session.registry.subagents
        return "\n".join(f"{name}: {one_line(agent.description, 100)}" for name, agent in agents.items()) or "none"

    def _todos(self, _: str) -> str:
        return "\n".join(map(todo_line, self.session.state.lead.todos)) or "no todos"

    def _cost(self, _: str) -> str:
        limit = self.session.registry.config.limits.max_cost
        return f"{summary(self.session.state.totals)}; the limit is ${limit:g}"

    def _resume(self, _: str) -> Action:
        return Session.resume

    def _show_changes(self) -> None:
        if changes := patch(apply.plan(self.session.state.virtual_files, self.session.run.workspace)):
            self.output.diff(changes)

    def _diff(self, _: str) -> str:
        self._show_changes()
        return "/apply writes these" if self.session.state.virtual_files else "no changes are waiting"

    def _apply(self, _: str) -> str:
        self._show_changes()
        waiting, done = len(self.session.state.virtual_files), self.session.apply()
        if len(self.session.state.virtual_files) < waiting:
            self.undoing.forget_turns()
            self.news.append(f"The person applied the changes:\n{cut_middle(done, 2000)}")
        return done

    def _undo(self, _: str) -> str:
        self.news.append(f"The person took changes back:\n{cut_middle(done := self.undoing.undo(), 2000)}")
        return done

    def _clear(self, _: str) -> Reopen:
        return Reopen()

    def _model(self, name: str) -> Reopen | str:
        registry = self.session.registry
        if name:
            return Reopen(name)
        others = f"; the config names {', '.join(registry.models)}" if registry.models else ""
        return f"{registry.lead.model} ({registry.model(registry.lead.model).model}){others}"

    def _review(self, rest: str) -> Action:
        try:
            words = [word.removeprefix("@") for word in shlex.split(rest.replace("--base=", "--base "))]
        except ValueError as error:
            raise UsageError(f"/review: {error}") from None
        args: dict[str, Any] = {"paths": words}
        if "--base" in words[:-1]:
            args["base"] = words.pop(words.index("--base") + 1)
            words.remove("--base")

        async def review(session: Session) -> Outcome:
            from deepagent_platform.review.formats import render
            from deepagent_platform.review.result import review_of

            outcome = await session.workflow("review", args)
            report = render(review_of(session.state), "terminal", session.state.start.workspace)
            self.output.print(report)
            self.news.append(f"The person ran a review, which gave:\n{report}")
            return replace(outcome, answer=None)

        return review

    def _prompt_before(self, call: str) -> str:
        prompt = ""
        for entry in self.session.state.lead.entries:
            if isinstance(entry, Said) and entry.kind == "prompt":
                prompt = as_typed(entry.text)
            elif isinstance(entry, Replied) and any(each.id == call for each in entry.calls):
                return prompt
        return ""

    def _save(self, name: str) -> str:
        registry, scripts = self.session.registry, reversed(self.session.state.scripts.values())
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,60}", name):
            raise UsageError("give it a name of letters, digits, _ and -, as in /save triage")
        path = registry.root / "workflows" / f"{name}.js"
        if name in registry.workflows or path.exists():
            raise UsageError(f'there is a workflow "{name}" already; choose another name')
        script = next(
            (each for each in scripts if not each.start.workflow and each.result and not each.result.error), None
        )
        if script is None:
            raise UsageError("the lead has not run a script to its end yet")
        description = to_json(one_line(self._prompt_before(script.start.call) or name, 100))
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"export const meta = {{ description: {description} }};\n\n{script.start.code}\n", "utf-8")
        try:
            Loader(registry.path, Overrides()).load()
        except ConfigError:
            path.unlink()
            raise
        return f"saved workflows/{name}.js; it does not have the variables of earlier scripts"
