"""Brings a pull request's comments up to date with a review. Doing it again adds nothing."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import asdict, replace

from deepagent_platform.errors import ToolError
from deepagent_platform.review.formats import path_prefix
from deepagent_platform.review.github import comments, marks
from deepagent_platform.review.github.client import Client, PostFailed, PullRequest
from deepagent_platform.review.github.marks import Comment
from deepagent_platform.review.github.positions import position, rows_of
from deepagent_platform.review.result import Finding, Remembered, Review
from deepagent_platform.util.text import count
from deepagent_platform.workspace.git import git

MOST_NEW_COMMENTS = 30
_REFUSED = 422


@contextmanager
def _connected(pull: PullRequest, workspace: str) -> Iterator["_Posting"]:
    with closing(Client(pull)) as client:
        try:
            yield _Posting(client, pull.number, workspace)
        except (KeyError, TypeError) as error:
            raise PostFailed(f"{pull.api} did not answer as GitHub's API does ({error!r})") from None


def remembered(pull: PullRequest) -> list[Remembered]:
    """The findings that the pull request's summary has. Raises PostFailed."""
    with _connected(pull, "") as posting:
        return posting.earlier


def post(review: Review, pull: PullRequest, workspace: str) -> str:
    """Says what it did. Raises PostFailed."""
    with _connected(pull, workspace) as posting:
        return posting.post(review)


class _Posting:
    def __init__(self, client: Client, number: int, workspace: str) -> None:
        self._client, self._number, self._workspace = client, number, workspace
        self._pull = f"{client.repository}/pulls/{number}"
        self._conversation = f"{client.repository}/issues/{number}/comments"
        self._head = str(client.get(self._pull)["head"]["sha"])
        summaries = marks.ours(client, self._conversation, "summary")
        self._summary = summaries[0][0] if summaries else None
        self.earlier = marks.remembered_in(summaries[0][1]) if summaries else []

    def post(self, review: Review) -> str:
        client = self._client
        posted = marks.ours(client, f"{self._pull}/comments", "finding")
        commented = _commented(review.findings, [mark for _, mark in posted])
        failure, added = None, set()
        try:
            added = self._comment_on_lines([each for each in review.findings if each.id not in commented], review)
            self._tell_statuses(review, posted, set(commented.values()))
        except PostFailed as error:
            failure = error
        # A fix that came after a finding's comment has no other place.
        on_lines = added | {
            each.id for each in review.findings if each.id in commented and not (each.fix and each.fix.kept)
        }
        # Whatever this review does not speak of stays as it was, also if the review was cut short.
        spoken_of = {each.id for each in (*review.findings, *review.fixed, *review.dismissed, *review.not_rechecked)}
        left = [Finding(**asdict(each), status="open") for each in self.earlier if each.id not in spoken_of]
        review = replace(review, not_rechecked=[*review.not_rechecked, *left])
        body = comments.summary(review, self._reviewed_commit(), on_lines)
        if self._summary is None:
            client.write("POST", self._conversation, {"body": body})
        elif self._summary["body"] != body:
            client.write("PATCH", f"{client.repository}/issues/comments/{self._summary['id']}", {"body": body})
        if failure:
            raise failure
        return (
            f"pull request {self._number}: the summary is up to date, with {count(len(added), 'new comment')} on lines"
        )

    def _tell_statuses(self, review: Review, posted: list[tuple[Comment, list[str]]], standing: set[str]) -> None:
        """Edit the comments of findings that are fixed or dismissed, and of those that have come back."""
        marked = [mark for _, mark in posted]
        statuses = {
            **dict.fromkeys(_commented(review.fixed, marked).values(), "Fixed."),
            **dict.fromkeys(_commented(review.dismissed, marked).values(), "Dismissed."),
            **dict.fromkeys(standing, ""),
        }
        for comment, mark in posted:
            if mark and mark[0] in statuses:
                body = comments.with_status(comment["body"], statuses[mark[0]])
                if body != comment["body"]:
                    url = f"{self._client.repository}/pulls/comments/{comment['id']}"
                    self._client.write("PATCH", url, {"body": body})

    def _reviewed_commit(self) -> str:
        with suppress(ToolError):
            return os.fsdecode(git(self._workspace, "rev-parse", "HEAD") or b"").strip()
        return self._head

    def _comment_on_lines(self, findings: list[Finding], review: Review) -> set[str]:
        """The ids of those that got a comment."""
        if not findings:
            return set()
        patches = {file["filename"]: file.get("patch") or "" for file in self._client.pages(f"{self._pull}/files")}
        prefix, is_same_commit = path_prefix(self._workspace), self._reviewed_commit() == self._head
        new: dict[str, Comment] = {}
        for finding in findings:
            duplicates = [each for each in review.dropped if each.reason == f"a duplicate of {finding.id}"]
            for at in (
                finding,
                *(replace(finding, file=each.file, line=each.line, evidence=each.evidence) for each in duplicates),
            ):
                place = position(at, rows_of(patches.get(prefix + at.file, "")), is_same_commit=is_same_commit)
                if place and len(new) < MOST_NEW_COMMENTS:
                    body = comments.on_a_line(finding, place.suggestion, is_elsewhere=at is not finding)
                    new[finding.id] = {"path": prefix + at.file, "body": body, **place.fields}
                    break
        # One review is one notification. But one refused position fails it whole, and GitHub does not say which.
        together = {"event": "COMMENT", "body": "The summary comment has all findings.", "comments": [*new.values()]}
        if not new or self._accepts("reviews", together):
            return set(new)
        return {name for name, comment in new.items() if self._accepts("comments", comment)}

    def _accepts(self, kind: str, body: Comment) -> bool:
        try:
            self._client.write("POST", f"{self._pull}/{kind}", {"commit_id": self._head, **body})
        except PostFailed as failure:
            if failure.status != _REFUSED:
                raise
            return False
        return True


def _commented(findings: list[Finding], posted: list[list[str]]) -> dict[str, str]:
    """For each finding that has a comment, the id in that comment. A reviewer may have quoted other lines then."""
    anchors = {name: set(rest) for name, *rest in filter(None, posted)}
    matched = {finding.id: finding.id for finding in findings if finding.id in anchors}
    for finding in findings:
        for name, lines in anchors.items():
            if finding.id not in matched and name not in matched.values() and lines.intersection(finding.anchors):
                matched[finding.id] = name
    return matched
