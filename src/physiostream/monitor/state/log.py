"""The log is the interface to all that the engine remembers. The samples are the truth, and the rest follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.transitions import AlertFormat
from physiostream.monitor.events import Alert
from physiostream.monitor.readings import Readings
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.notes import NoteWriter


@dataclass(frozen=True, eq=False)
class Provenance:
    """Says which track, version and settings made a reading."""

    track: str
    version: int
    settings: str
    """As JSON."""
    fingerprint: str
    """A short hash of all the above."""

    @property
    def label(self) -> str:
        """The short name that exported readings carry as `model`."""
        return f"{self.track}/{self.version}/{self.fingerprint}"


class Log(NoteWriter, Protocol):
    """Stores samples, readings, checkpoints, alerts and notes.

    Every read sees every earlier write. Whoever drives the engine decides when they are committed.
    """

    def subject_count(self) -> int:
        """Return how many subjects have samples."""

    def newest(self, subject: str) -> dict[str, int]:
        """Return the time of the subject's newest sample of each signal."""

    def samples(self, subject: str, signal: str, start: int, end: int) -> Iterable[Sample]:
        """Return the samples from `start` to `end`, in order and with both ends included."""

    def append_samples(self, samples: Sequence[Sample]) -> None:
        """Add ordered samples of one subject and signal, which are later than all its others."""

    def replace_samples(self, subject: str, signal: str, start: int, end: int, samples: Sequence[Sample]) -> None:
        """Put `samples` in the place of those from `start` to `end`."""

    def append_readings(self, readings: Readings, provenance: Provenance) -> None:
        """Add readings, with what made them."""

    def drop_readings(self, subject: str, name: str, since: int) -> int | None:
        """Drop the readings made by samples from `since` on, and return the earliest `time` among them."""

    def save_checkpoint(self, subject: str, track: str, slot: int, time: int, data: bytes) -> None:
        """Save a track's state as of `time`, in the place of whatever that slot held."""

    def checkpoint(self, subject: str, track: str, before: int) -> bytes | None:
        """Return the track's newest checkpoint from before that time, if it has one."""

    def drop_checkpoints(self, subject: str, track: str, since: int) -> None:
        """Drop the track's checkpoints from `since` on."""

    def record_alert(self, alert: Alert, *, notified: bool) -> None:
        """Add one change to the alert history. If it was notified, it replaces a change with the same id."""

    def record_history(self, subject: str, alert_format: AlertFormat, changes: Floats) -> None:
        """Add rows of `TRANSITION` of which nobody was notified. A recorded alert with the same id hides a row."""

    def notified_alerts(self, subject: str, rule: str, since: int) -> list[Alert]:
        """Return the rule's notified changes from `since` on, in the order in which they were sent."""

    def drop_unnotified_alerts(self, subject: str, rule: str, since: int) -> None:
        """Drop the rule's changes from `since` on, except those that were notified."""

    def erase(self, subject: str) -> None:
        """Delete everything about a subject."""
