"""Says why a recording no longer fits: how the request differs, and whose edit that was."""

import difflib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from deepagent_platform.config.loader import BUILT_IN_SUBAGENT, GENERAL_PURPOSE
from deepagent_platform.config.registry import Definition, Registry
from deepagent_platform.config.sources import STARTER
from deepagent_platform.config.workflows import SHIPPED
from deepagent_platform.evals.cases import LoadedCase, Sample
from deepagent_platform.evals.recorder import Miss, Take
from deepagent_platform.evals.recordings import Recording, Setup, Step
from deepagent_platform.events import LEAD
from deepagent_platform.util.text import as_text, digest

_PACKAGE = Path(__file__).parent.parent
_SPEAK_TO_MODELS = ("agents", "tools", "tasks", "scripts", "review")
_MOST_COMPARED = 200
_SHOWN_LINES = 30
_SHOWN_WIDTH = 240
OUR_UPGRADE = (
    "This is not your edit: deepagent's own prompts have changed since it was recorded. "
    'Record it again with "deepagent test --record".'
)


@cache
def built_in_version() -> str:
    """A fingerprint of every file of ours that words something for a model."""
    folders = [STARTER / "workflows", *(_PACKAGE / name for name in _SPEAK_TO_MODELS)]
    files = [path for folder in folders for path in sorted(folder.rglob("*.*")) if path.suffix in (".j2", ".js", ".py")]
    return digest([path.read_text("utf-8") for path in (*files, BUILT_IN_SUBAGENT)])[:12]


def agents_in(setups: Iterable[str]) -> set[str]:
    return {name.rpartition(" ")[0] for name in setups}


def inputs_version(case: LoadedCase, sample: Sample, files: str, agents: set[str], registry: Registry) -> str:
    """A fingerprint of all that the user wrote and that can shape what these agents are sent in this sample."""

    def written(agent: Definition | None) -> object:
        if agent is None:
            return None
        is_ours = agent.name == GENERAL_PURPOSE and BUILT_IN_SUBAGENT in registry.own_paths
        entry = registry.config.models.get(agent.model)
        model = [agent.model, entry and [entry.model, entry.params, entry.small, entry.context_tokens]]
        keys = [agent.tools, agent.todos, agent.max_turns, agent.response_schema, agent.check, agent.instructions]
        return [model, None if is_ours else [agent.prompt, *keys]]

    spec, config = sample.spec, registry.config
    judged = [[each.at, each.judge] for each in spec.expect if each.judge]
    parts: list[object] = [spec.input, spec.context, spec.response_schema, judged, files, registry.instructions]
    parts += [written(registry.lead if name == LEAD else registry.subagents.get(name)) for name in sorted(agents)]
    parts += [config.checks, [*config.tools], config.workspace.model_dump(exclude_defaults=True)]
    if not case.subagent:
        roster = [agent for agent in registry.subagents.values() if agent.name != GENERAL_PURPOSE]
        parts += [[agent.name, agent.description, agent.tags, agent.files, agent.scope] for agent in roster]
        workflows = [each for name, each in registry.workflows.items() if case.workflow in (None, name)]
        parts += [module for each in workflows for module in each.modules if not module[0].startswith(SHIPPED)]
        parts += [config.model_dump(include={"review", "interpreter"}, exclude_defaults=True), [*registry.dismissed]]
    return digest(parts)[:12]


def _lines(step: Step, setup: Setup | None) -> list[str]:
    head = [f"[model] {setup.model}", "[system]", setup.system, "[tools]", *setup.tools] if setup else []
    sent = [f"[{name}]\n{as_text(value)}" for message in step.sent for name, value in message.items()]
    return "\n".join([*head, *sent]).split("\n")


def _around_the_difference(old: str, new: str) -> tuple[str, str]:
    """Long lines are cut to where they part."""
    same = next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    start = max(0, same - _SHOWN_WIDTH // 3) if max(len(old), len(new)) > _SHOWN_WIDTH else 0
    return ("…" if start else "") + old[start:], ("…" if start else "") + new[start:]


def _difference(old: list[str], new: list[str]) -> list[str]:
    lines = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(1):
        for kind, old_start, old_end, new_start, new_end in group:
            gone, come = old[old_start:old_end], new[new_start:new_end]
            if kind == "equal":
                lines += [f"  {line}" for line in gone]
                continue
            if gone and come:
                gone[0], come[0] = _around_the_difference(gone[0], come[0])
            lines += [*(f"- {line}" for line in gone), *(f"+ {line}" for line in come)]
    shown = [line if len(line) <= _SHOWN_WIDTH else f"{line[:_SHOWN_WIDTH]}…" for line in lines[:_SHOWN_LINES]]
    return shown + ([f"[and {len(lines) - _SHOWN_LINES} more lines]"] if len(lines) > _SHOWN_LINES else [])


def nearest_difference(miss: Miss, take: Take, others: Iterable[Recording]) -> str:
    """Against the most alike step that this sample has not used: in its own recording, else in those of its file."""
    used = {step.key for step in take.steps.values()}
    now = _lines(miss.step, miss.setup)
    candidates = [
        _lines(step, recording.agents.get(step.agent))
        for recording in ([take.own] if take.own else others)
        for step in recording.steps
        if step.key not in used and (step.agent in recording.agents) == (miss.setup is not None)
    ]
    if not (candidates and miss.step.key):
        return ""
    words = set(" ".join(now).split())
    nearest = min(candidates[:_MOST_COMPARED], key=lambda lines: len(words ^ set(" ".join(lines).split())))
    return "\n".join(_difference(nearest, now)) or "(its text is the same; the model's params or the files differ)"
