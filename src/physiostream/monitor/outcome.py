"""What one call of the engine gave."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Alert, Event, Record
from physiostream.monitor.readings import SAMPLE_TIME, Readings
from physiostream.monitor.samples import Sample
from physiostream.monitor.times import BEGINNING, from_datetime


@dataclass(slots=True)
class Outcome:
    readings: list[Readings] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    stored: list[Sample] = field(default_factory=list)
    """The samples that were new, or that changed the log."""
    duplicates: int = 0
    skipped: int = 0
    """Measurements in a standard format that no signal takes."""

    def absorb(self, other: "Outcome") -> None:
        self.readings += other.readings
        self.events += other.events
        self.stored += other.stored
        self.duplicates += other.duplicates
        self.skipped += other.skipped

    def records(self) -> list[Record]:
        """Every event as JSON, in the order of the samples behind them."""
        records = [record for readings in self.readings for record in readings.events()]
        records += msgspec.to_builtins(self.events)
        return [records[index] for index in self.times().argsort(kind="stable").tolist()]

    def times(self) -> Floats:
        """The time behind each reading, and then behind each other event."""
        times = [from_datetime(event.time) if isinstance(event, Alert) else BEGINNING for event in self.events]
        return np.concatenate([*(readings.rows[:, SAMPLE_TIME] for readings in self.readings), times])
