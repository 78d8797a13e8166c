"""Random conversations, with summaries, reloads, fallbacks and resumes. The strict server must refuse none."""

import asyncio
import os
import random

import pytest

from deepagent_platform import events
from tests.project import model_entry
from tests.scripted import Reply, after, http_error

SEEDS = range(int(os.environ.get("CONVERSATIONS", 2)))
MODELS = {
    "claude": ("anthropic", {}),
    "thinking": ("anthropic", {"params": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}),
    "responses": ("responses", {}),
    "other-responses": ("responses", {"model": "openai:other"}),
    "deepseek": ("chat", {"model": "openai:deepseek-v4"}),
    "mistral": ("chat", {"model": "openai:mistral-large"}),
    "gemini": ("gemini", {}),
}
TEXTS = ["", "", " \n", "An answer.", "답", "<think>hm</think>Done.", "<think>never ends", "<function=ls></function>"]


class Moody:
    """A model that says anything, and is sometimes down or slow."""

    def __init__(self, chance):
        self.chance = chance

    def __call__(self, request):
        chance = self.chance
        if request.system.startswith("Condense"):
            return "A summary."
        if (mood := chance.random()) < 0.06:
            return http_error(401)
        if mood < 0.1:
            return after(60, "late")
        calls = [self.call(request) for _ in range(chance.choice([0, 0, 1, 1, 1, 3]))]
        stop = chance.choice(["done"] * 15 + ["truncated", "refused", "OTHER"])
        usage = (chance.choice([100] * 7 + [30_000]), 10, 0)
        return Reply(chance.choice(TEXTS), calls, stop, usage, thinks=chance.random() < 0.6)

    def call(self, request):
        todos = [{"content": "work", "status": self.chance.choice(["pending", "completed"])}]
        calls = [
            ("read_file", {"file_path": self.chance.choice(["long.txt", "empty.txt", "none.txt"])}),
            ("write_todos", {"todos": todos}),
            ("task", {"description": "a part", "subagent_type": "worker"}),
            ("functions.ls<|channel|>", {}),
        ]
        if request.protocol in ("chat", "responses"):
            calls.append(("ls", self.chance.choice(['{"path": ', "[1]", ""])))
        made = self.chance.choice(calls)
        has_own_ids = request.protocol != "gemini" and not request.body["model"].startswith("mistral")
        odd_id = self.chance.choice(["call_0", "functions.ls:0", "", "x" * 70, None, None])
        return (*made, odd_id) if has_own_ids and odd_id is not None else made


def edit(project, server, chance, first):
    names = [first, *chance.sample(sorted(MODELS), 2)]
    if chance.random() < 0.3:
        chance.shuffle(names)
    entries = [
        model_entry(server.url, MODELS[name][0]) | MODELS[name][1] | {"context_tokens": 20_000} for name in names
    ]
    project.config["models"] = {"main": entries[0] | {"fallback": ["b", "c"]}, "b": entries[1], "c": entries[2]}
    lead = {
        "system_prompt": f"LEAD {chance.randrange(2)}",
        "tools": chance.choice([["read_file"], ["read_file", "ls"]]),
    }
    project.configure(agent=lead, limits={"max_turns": 8, "max_cost": 1000})
    project.write(f"subagents/extra{chance.randrange(2)}.yaml", "description: Another")


async def interrupted_when_slow(work, server):
    work, waits = asyncio.ensure_future(work), 0
    while waits < 3 and not (await asyncio.wait([work], timeout=0.03))[0]:
        waits = waits + 1 if server.in_flight else 0
    work.cancel()
    await asyncio.wait([work])
    return None if work.cancelled() else work.result()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("first", ["claude", "thinking", "responses", "deepseek", "mistral", "gemini"])
@pytest.mark.slow
def test_no_conversation_is_refused_and_each_can_go_on(project, server, first, seed):
    chance, heard = random.Random(f"{first} {seed}"), []
    project.write("long.txt", "a line of text\n" * 800)
    project.write("empty.txt", "")
    server.brain = Moody(chance)

    async def converse(run, is_last):
        team = project.team()
        team, stored, _ = team.reopened(run) if run else (team, "chat", None)
        async with team.session(stored, stream_text=chance.random() < 0.5, on_event=heard.append) as chat:
            if is_last:
                return await chat.ask("And now?")
            for _ in range(3):
                resumes = chat.state.lead.entries and chance.random() < 0.35
                await interrupted_when_slow(chat.resume() if resumes else chat.ask("Go on."), server)
            return chat.id

    run = None
    for _ in range(4):
        edit(project, server, chance, first)
        run = asyncio.run(converse(run, is_last=False))
    server.brain = lambda _: "Fine."
    assert (asyncio.run(converse(run, is_last=True)).answer, server.errors) == ("Fine.", [])
    assert not any(event.drops_reasoning for event in heard if isinstance(event, events.Replied))
