"""Takes one batch from its stored plan to its stored results, whatever became of the process in between."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from deepagent_platform.errors import RunStopped
from deepagent_platform.events import BatchCleaned, BatchEnded, BatchPlanned, BatchSubmitted, Failure, Notice, Replied
from deepagent_platform.models.batches.api import BatchApi, LineError, Progress, TooManyToSearch
from deepagent_platform.models.connection import ModelConnection
from deepagent_platform.models.failures import ProviderError, classify
from deepagent_platform.models.providers.base import BrokenReply, Json
from deepagent_platform.models.providers.sdk import SdkProvider
from deepagent_platform.store.journal import Journal
from deepagent_platform.util.text import count, digest

T = TypeVar("T")
SEND_AGAIN, NOT_TAKEN, TOO_LARGE, STOP = "again", "not_taken", "too_large", "stop"
"""Codes of a request's failure, beside the kinds of a provider's error."""
_FIRST_POLL_SECONDS = 0.25
_LONGEST_POLL_SECONDS = 60
# A batch whose sender was cut off may take a moment to be listed, and the two clocks may differ.
_SECONDS_TO_APPEAR = 5
_CLOCKS_APART = 86_400


def custom_id(batch: str, request: str) -> str:
    return digest([batch, request])


def account_of(connection: ModelConnection) -> str:
    """Enough of a fingerprint to tell that the key or the address is another."""
    return digest([connection.model.address, connection.model.key])[:6]


class _Gone(RunStopped):
    """The provider knows no such batch."""


@dataclass
class Following:
    """Raises RunStopped where it cannot go on. The batch then stays as it is, for a resume."""

    plan: BatchPlanned
    journal: Journal
    connection: ModelConnection
    provider: SdkProvider
    api: BatchApi
    retries: int
    may_send_twice: bool

    async def to_the_end(self, lines: list[bytes] | None) -> None:
        """`lines` are those of a batch that is new."""
        record, name = self.journal.state.batches[self.plan.batch], self.plan.batch
        if not record.has_ended:
            ended = await self._submit(lines) if lines else None
            self.journal.emit(ended or await self._outcome())
            await self.journal.commit()
        try:
            await self._patiently(lambda: self.api.clean_up(name, record.remote))
        except RunStopped as error:
            self.journal.emit(
                Notice(f"the files of the batch {record.remote or name} were not deleted: {error}", "warning")
            )
        else:
            self.journal.emit(BatchCleaned(name))

    def _all_failed(self, code: str, message: str) -> BatchEnded:
        return BatchEnded(self.plan.batch, {}, dict.fromkeys(self.plan.requests, Failure(code, message)))

    def _classified(self, error: Exception) -> ProviderError:
        return classify(error, self.connection.model.key)

    async def _submit(self, lines: list[bytes]) -> BatchEnded | None:
        """Gives its end if it was plainly refused. Where that is unclear, it is looked for like one after a kill."""
        await self.journal.commit()
        try:
            remote = await self.api.submit(self.plan.batch, lines)
        except Exception as raised:
            error = self._classified(raised)
            if error.kind == "temporary":
                return None
            if error.kind in ("busy", "unreachable"):
                await asyncio.sleep(min(error.retry_after or 1, _LONGEST_POLL_SECONDS))
                return self._all_failed(NOT_TAKEN, error.message)
            return self._all_failed(TOO_LARGE if error.kind == "too_long" else STOP, error.message)
        self.journal.emit(BatchSubmitted(self.plan.batch, remote))
        size = count(len(lines), "request")
        self.journal.emit(
            Notice(f"batch {remote}: {size} submitted; it can take up to 24 hours, and Ctrl-C leaves it running")
        )
        await self.journal.commit()
        return None

    async def _outcome(self) -> BatchEnded:
        remote = self.journal.state.batches[self.plan.batch].remote
        try:
            if remote:
                return await self._collect(remote) or self._all_failed(SEND_AGAIN, "the batch had no result for it")
            return await self._find_again()
        except (_Gone, TooManyToSearch) as doubt:
            if self.may_send_twice:
                return self._all_failed(SEND_AGAIN, str(doubt))
            size = count(len(self.plan.requests), "request")
            raise RunStopped(
                f"it cannot be known what became of a batch of {size}: {doubt}. Resume with the key that submitted it; "
                "or, to send them again, and perhaps pay twice, with --retry-failed"
            ) from None

    async def _find_again(self) -> BatchEnded:
        plan = self.plan
        if plan.account != account_of(self.connection):
            raise _Gone("the run stopped while it was being submitted, and the key or the address has changed since")
        known = {batch.remote for batch in self.journal.state.batches.values()}
        for wait in (0, _SECONDS_TO_APPEAR):
            await asyncio.sleep(wait)
            listed = await self._patiently(
                lambda: self.api.candidates(plan.batch, len(plan.requests), plan.at - _CLOCKS_APART)
            )
            for remote in [remote for remote in listed if remote not in known]:
                known.add(remote)
                if ended := await self._collect(remote):
                    self.journal.emit(BatchSubmitted(plan.batch, remote))
                    return ended
        return self._all_failed(NOT_TAKEN, "the provider did not take the batch")

    async def _collect(self, remote: str) -> BatchEnded | None:
        """None if its results are those of other requests."""
        progress = await self._wait_for(remote)
        if progress.refusal:
            return self._all_failed(TOO_LARGE if progress.is_too_large else STOP, progress.refusal)
        requests = {custom_id(self.plan.batch, request): request for request in self.plan.requests}

        async def download() -> dict[str, Json | LineError | None]:
            return {name: result async for name, result in self.api.results(remote, progress)}

        results = await self._patiently(download)
        if results and results.keys().isdisjoint(requests):
            return None
        not_run = Failure(STOP, f"the batch {remote} was cancelled") if progress.was_cancelled else None
        ended = BatchEnded(self.plan.batch, {}, {})
        for name, request in requests.items():
            outcome = self._outcome_of(results.get(name), request)
            if isinstance(outcome, Replied):
                ended.replies[request] = outcome
            else:
                ended.failures[request] = outcome or not_run or Failure(SEND_AGAIN, "it expired in its batch")
        return ended

    def _outcome_of(self, result: Json | LineError | None, request: str) -> Replied | Failure | None:
        if result is None:
            return None
        try:
            if isinstance(result, LineError):
                raise result
            return self.connection.reply_from_batch(self.provider.read(result), self.plan.requests[request])
        except (LineError, BrokenReply) as raised:
            error = self._classified(raised)
            codes = {"fatal": STOP, "too_long": "too_long", "rejected": "rejected"}
            return Failure(codes.get(error.kind, SEND_AGAIN), error.message)

    async def _wait_for(self, remote: str) -> Progress:
        began, told = time.monotonic(), None
        while True:
            progress = await self._patiently(lambda: self.api.progress(remote))
            if progress.done != told:
                told = progress.done
                self.journal.emit(Notice(f"batch {remote}: {told:,} of {len(self.plan.requests):,} done"))
            if progress.has_ended:
                return progress
            await asyncio.sleep(min(_LONGEST_POLL_SECONDS, _FIRST_POLL_SECONDS + (time.monotonic() - began) / 4))

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """For calls that can be repeated."""
        tries = 0
        while True:
            try:
                return await call()
            except TooManyToSearch:
                raise
            except Exception as raised:
                error, tries = self._classified(raised), tries + 1
                if getattr(raised, "status_code", None) == 404:
                    raise _Gone(f"the provider does not have it ({error.message})") from None
                if error.kind in ("fatal", "rejected") or tries > self.retries * 2:
                    raise RunStopped(
                        f"{self.connection.label}: {error.message} (its batch goes on meanwhile)"
                    ) from None
                await asyncio.sleep(min(_LONGEST_POLL_SECONDS, error.retry_after or 0.25 * 2**tries))
