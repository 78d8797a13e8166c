"""Siblings pay once for what they share, and nobody pays to cache what nobody reads."""

import pytest

from tests.billing import PRICES, Biller, use_model
from tests.scripted import call, http_error

FAN_OUT = """const context = "Shared words. ".repeat(%d);
    await Promise.all([...Array(%d).keys()].map((n) => task({description: `item ${n} ${"own ".repeat(2000)}`, context})))"""


@pytest.fixture(params=PRICES)
def biller(project, server, request):
    use_model(project, request.param)
    server.brain = Biller(lambda _: "ok")
    return server.brain


def test_one_sibling_goes_first_and_the_rest_read_what_it_wrote(project, server, biller):
    project.save_workflow(FAN_OUT % (1000, 60))
    said = project.cli("workflow", "job").stderr
    assert (biller.reads[0], min(biller.reads[1:]) > 3500, sum(biller.writes[1:])) == (0, True, 0)
    assert server.most_in_flight > 8
    assert len({request.body.get("prompt_cache_key") for request in server.requests}) == 1
    totals = project.json("runs", "--json")[0]["totals"]
    assert (totals["cost"], totals["prompt_cache_saving"]) == pytest.approx(
        (biller.cost, biller.uncached - biller.cost)
    )
    assert f"which saved ${biller.uncached - biller.cost:.2f}" in said


@pytest.mark.slow
def test_a_lone_task_and_a_short_prefix_write_nothing_and_wait_for_nobody(project, server, biller):
    project.js(FAN_OUT % (1000, 1))
    server.brain = short = Biller(lambda request: "ok" if request.turn else call("ls"), seconds=0.3)
    project.js(FAN_OUT % (10, 10))
    assert (sum(biller.writes + short.writes), server.most_in_flight) == (0, 10)


def test_a_long_task_caches_its_own_conversation(project, server, biller):
    server.brain = biller = Biller(
        lambda request: "ok" if request.turn > 5 else call("glob", pattern=f"{request.turn}*"), 0
    )
    project.js(FAN_OUT % (1, 1))
    assert biller.cost < 0.7 * biller.uncached


def test_a_gateway_that_refuses_the_marks_gets_none(project, server):
    use_model(project, "gpt-5.6")
    refusal = "Unrecognized request argument supplied: prompt_cache_key"
    server.brain = lambda request: http_error(400, refusal) if "prompt_cache" in str(request.body) else "ok"
    assert project.js(FAN_OUT % (1000, 5)) == ["ok"] * 5
