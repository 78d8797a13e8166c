"""The throttle, a task's clock and the budget, each by itself."""

import asyncio

import pytest

from deepagent_platform.config.schema import Limits
from deepagent_platform.errors import LimitReached, RunStopped, TaskError
from deepagent_platform.events import Replied, Usage
from deepagent_platform.models.budget import Budget
from deepagent_platform.models.quote import Amount, Quote, Terms
from deepagent_platform.models.throttle import Throttle
from deepagent_platform.util.timing import Clock, StopSignal

QUOTE = Quote(Terms("model", rates=None, longest_reply=300), likely_input=100, most_input=200, cap=None)


def in_loop(test):
    return lambda: asyncio.run(test())


async def settled(*works):
    """Tasks for these, once each has gone as far as it can."""
    tasks = [*map(asyncio.ensure_future, works)]
    for _ in range(5):
        await asyncio.sleep(0)
    return tasks


async def entered(throttle, number):
    return await settled(*(throttle.enter(Clock(), StopSignal()) for _ in range(number)))


def budget_of(tokens):
    return Budget(lambda: Limits(max_tokens=tokens), Amount(), StopSignal())


def spend(reservation, tokens):
    with reservation:
        reservation.charge(Replied("t1", "model", "", [], Usage(100, tokens - 100), None))


@in_loop
async def test_a_throttle_admits_up_to_its_ceiling():
    assert [task.done() for task in await entered(Throttle(2), 3)] == [True, True, False]


@in_loop
async def test_a_refusal_lowers_the_limit_to_what_was_admitted():
    await entered(throttle := Throttle(32), 9)
    throttle.refused(1)
    assert throttle.limit == 8


@in_loop
async def test_successes_bring_the_limit_back_and_no_further():
    await entered(throttle := Throttle(32), 9)
    throttle.refused(1)
    for _ in range(1000):
        throttle.succeeded()
    assert throttle.limit == 32


@in_loop
async def test_a_refusal_of_a_lone_request_quiets_all_until_the_run_stops():
    await entered(throttle := Throttle(4), 1)
    throttle.refused(3600)
    throttle.leave()
    (waiting,) = await settled(throttle.enter(Clock(), stop := StopSignal()))
    assert not waiting.done()
    stop.set(RunStopped("enough"))
    with pytest.raises(RunStopped):
        await waiting


@in_loop
async def test_a_clock_ends_work_that_takes_too_long():
    with pytest.raises(TaskError, match="task_seconds"):
        async with Clock(0.01).running():
            await asyncio.sleep(60)


@in_loop
async def test_a_clock_stands_still_until_the_last_pause_ends():
    async with (clock := Clock(60)).running():
        with clock.paused():
            left = clock.left
            with clock.paused():
                pass
            await asyncio.sleep(0.01)
            assert clock.left == left
        await asyncio.sleep(0.01)
        assert clock.left < left


@in_loop
async def test_a_clock_leaves_another_timeout_as_it_is():
    with pytest.raises(TimeoutError):
        async with Clock(60).running():
            raise TimeoutError


@in_loop
async def test_a_request_waits_until_the_budget_has_room_for_its_longest_reply():
    budget = budget_of(1200)
    first, second, third = await settled(*(budget.reserve(QUOTE, Clock()) for _ in range(3)))
    assert (second.done(), third.done()) == (True, False)
    spend(first.result(), 150)
    assert not (await third).is_alone


@in_loop
async def test_a_request_whose_input_alone_fits_goes_by_itself():
    budget = budget_of(150)
    first, second = await settled(*(budget.reserve(QUOTE, Clock()) for _ in range(2)))
    assert (first.result().is_alone, second.done()) == (True, False)
    spend(first.result(), 120)
    with pytest.raises(LimitReached, match="max_tokens"):
        await second


@in_loop
async def test_a_cancelled_wait_holds_none_of_the_budget():
    budget = budget_of(700)
    first, second, third = await settled(*(budget.reserve(QUOTE, Clock()) for _ in range(3)))
    spend(first.result(), 100)
    second.cancel()
    assert (await third).amount.tokens == 500


@in_loop
async def test_a_request_that_was_cut_off_is_charged():
    with await (budget := budget_of(1000)).reserve(QUOTE, Clock()) as reservation:
        reservation.abandon("t1", ran_out=True)
    assert budget.spent.tokens == 400
