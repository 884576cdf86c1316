"""This module defines the engine's counters, which it stores every few seconds for any process to read."""

from collections import Counter

from msgspec import Struct, field

from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Alert, Notice, Reject
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.state.notes import NoteKind


class Health(Struct):
    """These counters describe one engine's work since the time `started`."""

    started: int
    committed: int = 0
    """The last commit succeeded at this time."""
    connected: bool = False
    messages: int = 0
    samples: int = 0
    duplicates: int = 0
    skipped: int = 0
    readings: int = 0
    alerts: int = 0
    rejects: dict[str, int] = field(default_factory=Counter)
    """These are counted by reason, as are the notices."""
    notices: dict[str, int] = field(default_factory=Counter)
    commits: int = 0
    commit_seconds: float = 0
    lag_seconds: float = 0
    """The last stored sample was this old when it was committed."""
    rebuilds_waiting: int = 0

    def count(self, outcome: Outcome, now: int, seconds: float) -> None:
        """Add one commit to the counters. It took `seconds`."""
        self.committed = now
        self.duplicates += outcome.duplicates
        self.skipped += outcome.skipped
        if outcome.stored:
            self.samples += len(outcome.stored)
            self.readings += sum(len(readings.rows) for readings in outcome.readings)
            self.commits += 1
            self.commit_seconds += seconds
            self.lag_seconds = (now - outcome.stored[-1].time) / 1000
        for event in outcome.events:
            if isinstance(event, Reject):
                self.rejects[event.reason] += 1
            elif isinstance(event, Notice):
                self.notices[event.reason] += 1
            elif isinstance(event, Alert):
                self.alerts += 1


HEALTH = NoteKind("health", Health)


def engine_health(reader: Reader) -> dict[str, Health]:
    """Return the last counters that each engine wrote to this store, by the engine's name."""
    return {name: health for _, name, health in HEALTH.all(reader)}
