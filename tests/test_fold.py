"""What events add up to."""

from deepagent_platform import events as ev
from deepagent_platform.store.state import RunState

START = ev.RunStarted("id", "run", "title", "/work", {}, {})
SCRIPT = ev.ScriptStarted("s1", "call", "code", seed=0)
FAILURE = ev.Failure("provider", "no")


def started(task, key="same.0"):
    return [ev.TaskQueued(task, "s1", key, "worker", "label", "phase", "do it"), ev.TaskStarted(task, "print")]


def reply(cost, stop="done"):
    return ev.Replied(ev.LEAD, "model", "text", [], ev.Usage(10, 5), cost, stop)


def fold(*events):
    return RunState([START, SCRIPT, *events])


def test_small_costs_add_up_exactly():
    assert fold(*[reply(0.1)] * 10).totals.cost == 1


def test_tokens_with_no_price_are_counted_apart():
    totals = fold(reply(0.5), reply(None)).totals
    assert (totals.tokens, totals.unpriced_tokens, totals.cost) == (30, 15, 0.5)


def test_a_cut_reply_is_billed_and_stays_out_of_the_conversation():
    state = fold(ev.Said(ev.LEAD, "go"), reply(0.5, "truncated"))
    assert (state.totals.cost, [entry.text for entry in state.lead.entries]) == (0.5, ["go"])


def test_a_task_that_was_running_when_its_process_ended_is_unfinished():
    state = fold(*started("t1"), START)
    assert (state.tasks["t1"].status, state.running) == ("unfinished", {})


def test_a_task_that_is_taken_up_again_counts_once():
    again = [ev.TaskRequeued("t1"), ev.TaskStarted("t1", "print"), ev.TaskFinished("t1", "ok")]
    state = fold(*started("t1"), ev.TaskFinished("t1", error=FAILURE), *again)
    assert (state.counted_tasks, state.totals.failed, +state.phases["phase"]) == (1, 0, {"done": 1})


def test_asking_again_for_the_same_replaces_a_failed_task():
    state = fold(*started("t1"), ev.TaskFinished("t1", error=FAILURE), *started("t2", "same.1"))
    assert state.tasks["t1"].replaced


def test_a_cached_task_counts_as_saved_and_not_as_spent():
    totals = fold(started("t1")[0], ev.TaskFinished("t1", "ok", tokens=7, cost=0.2, source="earlier")).totals
    assert (totals.cached, totals.saved_cost, totals.cost) == (1, 0.2, 0)


def test_an_applied_file_is_no_longer_virtual():
    written = [
        ev.FileWritten(agent=ev.LEAD, path="a/b.txt", content="x", base=None, on_disk=on_disk)
        for on_disk in (False, True)
    ]
    assert ([*fold(written[0]).virtual_files], fold(*written).virtual_files) == (["a/b.txt"], {})
