"""Define the result of replaying one batch of samples."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from physiostream.monitor.events import Notice, Reject
from physiostream.monitor.outcome import Outcome


class Step(NamedTuple):
    """A step holds one batch's events, and counts its samples and its faults (rejects and notices)."""

    pages: Iterable[Iterable[Any]]
    """These are the batch's events, in order."""
    samples: int
    faults: int

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        """Make a step from an engine's outcome."""
        faults = sum(isinstance(event, Reject | Notice) for event in outcome.events)
        return cls(outcome.pages(), len(outcome.stored) + outcome.duplicates, faults)
