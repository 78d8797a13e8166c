"""Prints or saves a review's report, and then posts it."""

from collections.abc import Mapping
from pathlib import Path

from deepagent_platform.cli.terminal import answer, answer_json, say
from deepagent_platform.errors import DeepAgentError
from deepagent_platform.review.formats import JSON_FORMATS, render
from deepagent_platform.review.result import Review, review_of
from deepagent_platform.store.state import RunState
from deepagent_platform.util.text import printable


def present(state: RunState, env: Mapping[str, str], *, prints: bool) -> int:
    """Returns the exit code of a run that is done."""
    assert state.finish
    presentation, review = state.start.options["presentation"], review_of(state)
    text = render(review, presentation["review"], state.start.workspace)
    is_json = presentation["review"] in JSON_FORMATS
    if presentation["output"]:
        Path(presentation["output"]).write_text((text if is_json else printable(text)) + "\n", "utf-8")
    elif prints:
        (answer_json if is_json else answer)(text)
    # A job is interrupted when a newer push replaces it, and must not write over that one's summary.
    is_to_post = presentation.get("pull_request") and state.finish.status != "interrupted"
    has_failed = is_to_post and not _post(review, state, env)
    return 1 if review.fails(presentation["fail_on"]) else 3 if has_failed else 0


def _post(review: Review, state: RunState, env: Mapping[str, str]) -> bool:
    """False if it is worth trying again."""
    from deepagent_platform.review.github.client import PullRequest, ReadOnlyToken
    from deepagent_platform.review.github.posting import post

    target = state.start.options["presentation"]["pull_request"]
    try:
        pull = PullRequest.from_environment({**env, "GITHUB_REPOSITORY": target["repository"]}, target["number"])
        say(post(review, pull, state.start.workspace))
    except ReadOnlyToken as error:
        advice = 'A fork\'s job gets such a token; any other needs the permission "pull-requests: write"'
        say(f"warning: the review was not posted, because the token may not write. {advice} ({error})")
    except DeepAgentError as error:
        say(f"error: the review was not posted in full: {error}")
        say(f'its findings are in the report, and "deepagent resume {state.start.run}" posts what is missing')
        return False
    return True
