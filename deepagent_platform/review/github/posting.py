"""Brings a pull request's comments up to date with a review. Doing it again adds nothing."""

import os
from contextlib import closing, suppress
from typing import Any

from msgspec.structs import replace

from deepagent_platform.errors import ToolError
from deepagent_platform.review.formats import path_prefix
from deepagent_platform.review.github import comments
from deepagent_platform.review.github.client import Client, PostFailed, PullRequest
from deepagent_platform.review.github.positions import position, rows_of
from deepagent_platform.review.result import Finding, Review
from deepagent_platform.util.text import count
from deepagent_platform.workspace.git import git

MOST_NEW_COMMENTS = 30
_REFUSED = 422

Comment = dict[str, Any]


def post(review: Review, pull: PullRequest, workspace: str) -> str:
    """Says what it did. Raises PostFailed."""
    with closing(Client(pull)) as client:
        try:
            return _Posting(client, pull.number, workspace).post(review)
        except (KeyError, TypeError) as error:
            raise PostFailed(f"{pull.api} did not answer as GitHub's API does ({error!r})") from None


class _Posting:
    def __init__(self, client: Client, number: int, workspace: str) -> None:
        self._client, self._number, self._workspace = client, number, workspace
        self._pull = f"{client.repository}/pulls/{number}"
        self._conversation = f"{client.repository}/issues/{number}/comments"
        self._head = str(client.get(self._pull)["head"]["sha"])
        self._login = client.login()

    def post(self, review: Review) -> str:
        summary, reported = next(iter(self._ours(self._conversation, "summary")), (None, []))
        commented = _commented(review.findings, [mark for _, mark in self._ours(f"{self._pull}/comments", "finding")])
        known = {*reported, *commented}
        findings = [replace(each, status="open") if each.id in known else each for each in review.findings]
        failure, added = None, set()
        try:
            added = self._comment_on_lines([each for each in findings if each.id not in commented])
        except PostFailed as error:
            failure = error
        # A fix that came after a finding's comment has no other place.
        on_lines = added | {each.id for each in findings if each.id in commented and not (each.fix and each.fix.kept)}
        accounted_for = {*commented.values(), *(each.id for each in (*findings, *review.fixed, *review.dismissed))}
        absent = [name for name in reported if name not in accounted_for]
        has_seen_all = review.complete and not review.is_partial
        remembered = [each.id for each in findings] + ([] if has_seen_all else absent)
        gone = absent if has_seen_all else []
        body = comments.summary(replace(review, findings=findings), self._reviewed_commit(), on_lines, remembered, gone)
        if summary is None:
            self._client.write("POST", self._conversation, {"body": body})
        elif summary["body"] != body:
            self._client.write("PATCH", f"{self._client.repository}/issues/comments/{summary['id']}", {"body": body})
        if failure:
            raise failure
        return (
            f"pull request {self._number}: the summary is up to date, with {count(len(added), 'new comment')} on lines"
        )

    def _ours(self, url: str, kind: str) -> list[tuple[Comment, list[str]]]:
        """Anyone can write our mark, so the author counts too."""
        found = []
        for comment in self._client.pages(url):
            author = comment.get("user") or {}
            is_ours = author.get("login") == self._login if self._login else author.get("type") == "Bot"
            if is_ours and (mark := comments.mark_of(comment.get("body"), kind)) is not None:
                found.append((comment, mark))
        return found

    def _reviewed_commit(self) -> str:
        with suppress(ToolError):
            return os.fsdecode(git(self._workspace, "rev-parse", "HEAD") or b"").strip()
        return self._head

    def _comment_on_lines(self, findings: list[Finding]) -> set[str]:
        """The ids of those that got a comment."""
        if not findings:
            return set()
        patches = {file["filename"]: file.get("patch") or "" for file in self._client.pages(f"{self._pull}/files")}
        prefix, is_same_commit = path_prefix(self._workspace), self._reviewed_commit() == self._head
        new: dict[str, Comment] = {}
        for finding in findings:
            path = prefix + finding.file
            place = position(finding, rows_of(patches.get(path, "")), is_same_commit=is_same_commit)
            if place and len(new) < MOST_NEW_COMMENTS:
                new[finding.id] = {"path": path, "body": comments.on_a_line(finding, place.suggestion), **place.fields}
        # One review is one notification. But one refused position fails it whole, and GitHub does not say which.
        review = {"event": "COMMENT", "body": f"{count(len(new), 'new finding')}.", "comments": [*new.values()]}
        if not new or self._accepts("reviews", review):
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


def _commented(findings: list[Finding], marks: list[list[str]]) -> dict[str, str]:
    """For each finding that has a comment, the id in that comment. A reviewer may have quoted other lines then."""
    anchors = {name: set(rest) for name, *rest in filter(None, marks)}
    matched = {finding.id: finding.id for finding in findings if finding.id in anchors}
    for finding in findings:
        for name, lines in anchors.items():
            if finding.id not in matched and name not in matched.values() and lines.intersection(finding.anchors):
                matched[finding.id] = name
    return matched
