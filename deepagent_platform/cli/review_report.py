"""Prints or saves a review's report, and then posts it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from deepagent_platform.cli.terminal import answer, answer_json, say
from deepagent_platform.errors import DeepAgentError, UsageError
from deepagent_platform.review.formats import JSON_FORMATS, render
from deepagent_platform.review.result import Review, review_of
from deepagent_platform.runtime.session import Session
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import printable

if TYPE_CHECKING:
    from deepagent_platform.review.github.client import PullRequest


def pull_request_for(env: Mapping[str, str], number: int | None) -> dict[str, Any]:
    """What a run stores of the pull request that it will post to. A wrong token or number is found before it spends."""
    from deepagent_platform.review.github.client import PostFailed, PullRequest
    from deepagent_platform.review.github.posting import remembered

    pull, findings = PullRequest.from_environment(env, number), []
    try:
        findings = remembered(pull)
    except PostFailed as failure:
        if failure.status in (401, 404):
            raise UsageError(
                f"{failure}; check GITHUB_TOKEN, GITHUB_REPOSITORY and the pull request's number"
            ) from None
        say(f"warning: the pull request's comments cannot be read now: {failure}")
    return {"repository": pull.repository, "number": pull.number, "findings": msgspec.to_builtins(findings)}


def stored_pull_request(state: RunState, env: Mapping[str, str]) -> "PullRequest":
    """Raises UsageError if this process has no token for it."""
    from deepagent_platform.review.github.client import PullRequest

    target = state.start.options["presentation"]["pull_request"]
    return PullRequest.from_environment({**env, "GITHUB_REPOSITORY": target["repository"]}, target["number"])


async def present(session: Session, *, prints: bool) -> int:
    """Returns the exit code of a run that is done."""
    state = session.state
    assert state.finish
    presentation, review = state.start.options["presentation"], review_of(state)
    text = render(review, presentation["review"], state.start.workspace)
    is_json = presentation["review"] in JSON_FORMATS
    if presentation["output"]:
        Path(presentation["output"]).write_text((text if is_json else printable(text)) + "\n", "utf-8")
    elif prints:
        (answer_json if is_json else answer)(text)
    is_posted = True
    # A job is interrupted when a newer push replaces it, and must not write over that one's summary.
    if presentation.get("pull_request") and state.finish.status != "interrupted":
        is_posted = _post(review, state, session.registry.env)
        if state.finish.status == "done":  # a bare `resume` takes the latest run that is not listed as done
            await session.journal.commit("done" if is_posted else "incomplete")
    return 1 if review.failing else 0 if is_posted else 3


def _post(review: Review, state: RunState, env: Mapping[str, str]) -> bool:
    """False if it is worth trying again."""
    from deepagent_platform.review.github.client import ReadOnlyToken
    from deepagent_platform.review.github.posting import post

    try:
        say(post(review, stored_pull_request(state, env), state.start.workspace))
    except ReadOnlyToken as error:
        advice = 'A fork\'s job gets such a token; any other needs the permission "pull-requests: write"'
        say(f"warning: the review was not posted, because the token may not write. {advice} ({error})")
    except DeepAgentError as error:
        say(f"error: the review was not posted in full: {error}")
        say(f'its findings are in the report, and "deepagent resume {state.start.run}" posts what is missing')
        return False
    return True
