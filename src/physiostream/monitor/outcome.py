"""An outcome holds what one call of the engine produced."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Alert, Event, Record
from physiostream.monitor.readings import SAMPLE_TIME, ReadingKind, Readings
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.times import BEGINNING, from_datetime

_PAGE = 2000


@dataclass(slots=True)
class Outcome:
    """Holds the readings and events of one call of the engine, and says what became of its samples."""

    readings: list[Readings] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    stored: list[Sample] = field(default_factory=list)
    """The samples that were new, or that changed the log."""
    duplicates: int = 0
    skipped: int = 0
    """Measurements in a standard format that no signal takes."""

    def absorb(self, other: "Outcome") -> None:
        """Add the contents of another outcome to this one."""
        self.readings += other.readings
        self.events += other.events
        self.stored += other.stored
        self.duplicates += other.duplicates
        self.skipped += other.skipped

    def records(self) -> list[Record]:
        """Return every reading and event as JSON, in the order of the samples behind them."""
        return [record for page in self.pages() for record in msgspec.to_builtins(page)]

    def pages(self) -> Iterator[list[Any]]:
        """Yield the same as `records`, as structs and a page at a time: an event takes ten times its row's memory."""
        kinds: dict[ReadingKind, list[Readings]] = defaultdict(list)
        for readings in self.readings:
            kinds[readings.kind].append(readings)
        rows = {kind: np.concatenate([one.rows for one in own]) for kind, own in kinds.items()}
        subjects = {
            kind: np.array([one.subject for one in own], object).repeat([len(one.rows) for one in own])
            for kind, own in kinds.items()
        }
        numbers = {kind: number for number, kind in enumerate(kinds)}
        source = np.array([*(numbers[one.kind] for one in self.readings), -1])
        source = source.repeat([*(len(one.rows) for one in self.readings), len(self.events)])
        index = np.empty(len(source), np.int64)  # of each event, among those of its source
        for number in (*numbers.values(), -1):
            index[source == number] = np.arange(np.count_nonzero(source == number))
        order = self.times().argsort(kind="stable")
        for chosen in (order[start : start + _PAGE] for start in range(0, len(order), _PAGE)):
            sources, indexes = source[chosen], index[chosen]
            made = [(kind, indexes[sources == number]) for kind, number in numbers.items()]
            events = [iter(kind.structs(subjects[kind][own].tolist(), rows[kind][own])) for kind, own in made]
            events.append(map(self.events.__getitem__, indexes[sources == -1].tolist()))
            yield [next(events[number]) for number in sources.tolist()]

    def times(self) -> Floats:
        """Return the time behind each reading, followed by the time behind each other event."""
        times = [from_datetime(event.time) if isinstance(event, Alert) else BEGINNING for event in self.events]
        return np.concatenate([*(readings.rows[:, SAMPLE_TIME] for readings in self.readings), times])
