"""What to tell a person about a run's limits: that one cannot hold, or how far to raise it."""

import math
from dataclasses import replace

from deepagent_platform.config.schema import Limits
from deepagent_platform.errors import LimitReached, UsageError
from deepagent_platform.models.interface import ModelHealth
from deepagent_platform.models.prices import HOW_TO_PRICE
from deepagent_platform.runtime.run import Run
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import some

_MARGIN = 1.25


def higher_limits(state: RunState, limits: Limits, stop: LimitReached | None) -> list[str]:
    """The flags with which a resume gets past every limit in its way, and should finish the tasks that are open."""
    totals = state.totals
    open_tasks = sum(task.result is None for task in state.tasks.values())
    requests_to_come = open_tasks + 1
    finished = max(1, totals.tasks - open_tasks - totals.cached)
    next_tokens, next_cost = (stop.next_tokens, stop.next_cost) if stop else (0, 0.0)
    expected: dict[str, float] = {
        "max_tasks": totals.tasks - totals.cached,
        "max_tokens": totals.tokens + requests_to_come * max(totals.tokens / finished, next_tokens),
        "max_cost": totals.cost + requests_to_come * max(totals.cost / finished, next_cost),
    }
    used_up = {"max_tokens": totals.tokens >= limits.max_tokens, "max_cost": totals.cost >= limits.max_cost}
    flags = []
    for key, amount in expected.items():
        limit = getattr(limits, key)
        if stop:
            amount = max(amount, stop.planned.get(key, 0))
        if used_up.get(key) or (stop and (key in stop.keys or amount > limit)):
            higher = _rounded_up(max(limit * 2, amount * _MARGIN))
            value = f"{higher:.12g}" if key == "max_cost" else math.ceil(higher)
            flags.append(f"--{key.replace('_', '-')} {value}")
    return flags


def _rounded_up(number: float) -> float:
    """To two digits."""
    step = 10.0 ** (math.floor(math.log10(number)) - 1)
    return math.ceil(round(number / step, 6)) * step


async def require_prices(run: Run, *, has_lead: bool) -> None:
    """Raises UsageError if a model that the run may use has no price."""
    registry = run.registry()
    agents = [(run.lead_builder, "the lead", registry.lead.model)] if has_lead else []
    agents += [(run.task_builder, agent.name, agent.model) for agent in registry.subagents.values()]
    unpriced: dict[tuple[int, str], tuple[str, ...]] = {}
    users: dict[str, list[str]] = {}
    for builder, name, model in agents:
        if (key := (id(builder), model)) not in unpriced:
            # The error below says all that the gateway's notices would.
            quiet = replace(builder.models, health=ModelHealth(), emit=lambda _: None)
            unpriced[key] = (await quiet.profile(registry, model)).unpriced
        for label in unpriced[key]:
            users.setdefault(label, []).append(name)
    if users:
        listed = "; ".join(f"{label} (for {some(names, 3)})" for label, names in users.items())
        raise UsageError(f"--max-cost cannot hold, because no price is known for {listed}. {HOW_TO_PRICE}")
