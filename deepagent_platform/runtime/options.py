"""What a caller can set for one run."""

from collections.abc import Callable, Iterable
from typing import Literal, TypedDict

from deepagent_platform.events import Event
from deepagent_platform.tools.approvals import Approver

RunKind = Literal["run", "chat", "workflow"]


class RunOptions(TypedDict, total=False):
    on_event: Callable[[Event], None]
    """Called, on the event loop, with each event."""
    approver: Approver | None
    """Asked before each call of a tool under `approve`. Without one, such a call stops the run."""
    allow: Iterable[str]
    """Tools under `approve` that need not ask in this run."""
    cache: bool
    """Answer tasks from earlier runs where nothing that they read has changed."""
    batch: bool
    """Send tasks' requests through the provider's batch API, at half the price and in up to a day."""
    watch: bool
    """Start from the config as it is on disk, and reload it when its files change."""
    stream_text: bool
    """Emit the lead's words as they arrive."""
    retry_failed: bool
    """On a resume, also try again the tasks that failed for a lasting cause."""
    checks: Iterable[str]
    """Names under `checks`. The run is done only if they pass on its files."""
