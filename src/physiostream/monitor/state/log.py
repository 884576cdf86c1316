"""What the engine remembers, as an interface. The sample log is the truth; the rest follows from it or is small."""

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
    """What made a reading."""

    track: str
    version: int
    settings: str
    """As JSON."""
    fingerprint: str
    """A short hash of all the above."""

    @property
    def label(self) -> str:
        return f"{self.track}/{self.version}/{self.fingerprint}"


class Log(NoteWriter, Protocol):
    """Every read sees every earlier write. Whoever drives the engine decides when they are committed."""

    def subject_count(self) -> int: ...

    def newest(self, subject: str) -> dict[str, int]:
        """The time of the newest sample of each signal."""

    def samples(self, subject: str, signal: str, start: int, end: int) -> Iterable[Sample]:
        """In order, with both ends included."""

    def append_samples(self, samples: Sequence[Sample]) -> None:
        """Samples of one subject and signal, in order, and later than all its others."""

    def replace_samples(self, subject: str, signal: str, start: int, end: int, samples: Sequence[Sample]) -> None: ...

    def append_readings(self, readings: Readings, made_by: Provenance) -> None: ...

    def drop_readings(self, subject: str, name: str, since: int) -> int | None:
        """Drop those made by samples from `since` on, and give the earliest `time` among them."""

    def save_checkpoint(self, subject: str, track: str, slot: int, time: int, data: bytes) -> None: ...

    def checkpoint(self, subject: str, track: str, before: int) -> bytes | None:
        """The newest one from before that time."""

    def drop_checkpoints(self, subject: str, track: str, since: int) -> None: ...

    def record_alert(self, alert: Alert, *, notified: bool) -> None:
        """A change that was notified replaces one with its id. One that was not never does."""

    def record_history(self, subject: str, alert_format: AlertFormat, changes: Floats) -> None:
        """Rows of `CHANGE` that nobody was told. A recorded alert with the same id stands in a row's place."""

    def notified_alerts(self, subject: str, rule: str, since: int) -> list[Alert]: ...

    def drop_unnotified_alerts(self, subject: str, rule: str, since: int) -> None: ...

    def erase(self, subject: str) -> None: ...
