"""What an agent needs to know about a model."""

import msgspec

from deepagent_platform.models.quote import Terms


class Profile(msgspec.Struct, frozen=True):
    label: str
    """`provider:name`."""
    identity: str
    """A fingerprint that changes whenever the model's answers might."""
    context_tokens: int
    terms: Terms
    needs_guidance: bool = False
    """It cannot hold a plan, weigh many tools or end a text, so its agents get the `SmallModel` capability."""
    can_be_forced: bool = False
    """A reply that must be a tool call is demanded as one. Large hosted models refuse or ignore that too often."""
    parallel_requests: int = 10_000
    is_last_resort: bool = False
    """It, or one of its fallbacks, is the embedded model only because `auto` found no key."""
    unpriced: tuple[str, ...] = ()
    """Which of it and its fallbacks have no price."""
