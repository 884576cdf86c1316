"""This is the log of an engine that has no store. It keeps what late samples need, and no readings."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.transitions import AlertFormat
from physiostream.monitor.events import Alert
from physiostream.monitor.readings import Readings
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Provenance
from physiostream.monitor.times import from_datetime

_time = attrgetter("time")


@dataclass
class _Memory:
    samples: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    checkpoints: dict[tuple[str, int], tuple[int, bytes]] = field(default_factory=dict)
    alerts: dict[str, Alert] = field(default_factory=dict)
    notes: dict[tuple[str, str], bytes] = field(default_factory=dict)


class MemoryLog:
    """Implements `Log` in memory. Without `history` it keeps each signal's newest sample: enough for ordered input."""

    def __init__(self, *, history: bool = True) -> None:
        self._history = history
        self._subjects: dict[str, _Memory] = defaultdict(_Memory)

    def subject_count(self) -> int:
        """Return how many subjects have samples."""
        return sum(bool(memory.samples) for memory in self._subjects.values())

    def newest(self, subject: str) -> dict[str, int]:
        """Return the time of the subject's newest sample of each signal."""
        return {signal: samples[-1].time for signal, samples in self._subjects[subject].samples.items() if samples}

    def samples(self, subject: str, signal: str, start: int, end: int) -> Iterable[Sample]:
        """Return the kept samples from `start` to `end`, in order."""
        samples = self._subjects[subject].samples[signal]
        return samples[bisect_left(samples, start, key=_time) : bisect_right(samples, end, key=_time)]

    def append_samples(self, samples: Sequence[Sample]) -> None:
        """Add ordered samples of one subject and signal."""
        self.replace_samples(samples[0].subject, samples[0].signal, samples[0].time, samples[-1].time, samples)

    def replace_samples(self, subject: str, signal: str, start: int, end: int, samples: Sequence[Sample]) -> None:
        """Put `samples` in the place of those from `start` to `end`."""
        kept = self._subjects[subject].samples[signal]
        kept[bisect_left(kept, start, key=_time) : bisect_right(kept, end, key=_time)] = samples
        if not self._history:
            del kept[:-1]

    def append_readings(self, readings: Readings, provenance: Provenance) -> None:
        """Do nothing, since the caller has the readings in its outcome."""

    def drop_readings(self, subject: str, name: str, since: int) -> int | None:
        """Return `since`: no readings are kept, so any from then on count as replaced."""
        return since

    def save_checkpoint(self, subject: str, track: str, slot: int, time: int, data: bytes) -> None:
        """Keep a checkpoint, if this log keeps history."""
        if self._history:
            self._subjects[subject].checkpoints[track, slot] = time, data

    def checkpoint(self, subject: str, track: str, before: int) -> bytes | None:
        """Return the track's newest checkpoint from before that time, if it has one."""
        saved = self._subjects[subject].checkpoints.items()
        return max((found for (name, _), found in saved if name == track and found[0] < before), default=(0, None))[1]

    def drop_checkpoints(self, subject: str, track: str, since: int) -> None:
        """Drop the track's checkpoints from `since` on."""
        saved = self._subjects[subject].checkpoints
        for key in [key for key, (time, _) in saved.items() if key[0] == track and time >= since]:
            del saved[key]

    def record_alert(self, alert: Alert, *, notified: bool) -> None:
        """Keep a change that was notified, if this log keeps history."""
        if notified and self._history:
            self._subjects[alert.subject].alerts[alert.id] = alert

    def record_history(self, subject: str, alert_format: AlertFormat, changes: Floats) -> None:
        """Do nothing, since nobody could read that history."""

    def notified_alerts(self, subject: str, rule: str, since: int) -> list[Alert]:
        """Return the rule's notified changes from `since` on."""
        alerts = self._subjects[subject].alerts.values()
        return [alert for alert in alerts if alert.rule == rule and from_datetime(alert.time) >= since]

    def drop_unnotified_alerts(self, subject: str, rule: str, since: int) -> None:
        """Do nothing, since only notified changes are kept."""

    def note(self, kind: str, subject: str, key: str) -> bytes | None:
        """Return one note, or None if there is none."""
        return self._subjects[subject].notes.get((kind, key))

    def notes(self, kind: str) -> Iterable[tuple[str, str, bytes]]:
        """Return the subject, key and document of every note of one kind."""
        return [
            (subject, key, data)
            for subject, memory in self._subjects.items()
            for (its_kind, key), data in memory.notes.items()
            if its_kind == kind
        ]

    def put_note(self, kind: str, subject: str, key: str, data: bytes | None) -> None:
        """Keep one note, or delete it if `data` is None."""
        if data is None:
            self._subjects[subject].notes.pop((kind, key), None)
        else:
            self._subjects[subject].notes[kind, key] = data

    def erase(self, subject: str) -> None:
        """Delete everything about a subject."""
        self._subjects.pop(subject, None)
