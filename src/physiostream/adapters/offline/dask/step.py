"""What a replay gives for one batch of samples."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from physiostream.monitor.events import Notice, Reject
from physiostream.monitor.outcome import Outcome


class Step(NamedTuple):
    pages: Iterable[Iterable[Any]]
    """Its events, in order."""
    samples: int
    faults: int

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        faults = sum(isinstance(event, Reject | Notice) for event in outcome.events)
        return cls(outcome.pages(), len(outcome.stored) + outcome.duplicates, faults)
