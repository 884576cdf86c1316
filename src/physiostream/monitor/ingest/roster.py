"""The roster says who is in the study. It is optional."""

from datetime import date, datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from physiostream.monitor.samples.details.profile import time_zone
from physiostream.monitor.samples.sample import checked_subject
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import END, from_datetime


class Enrolment(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Holds one subject's entry on the roster."""

    subject: str
    group: Annotated[str, Meta(max_length=128)] | None = None
    timezone: str | None = None
    start: date | None = None
    end: date | None = None
    """The last day, in `timezone`."""
    signals: tuple[str, ...] = ()
    """The signals whose silence raises an alert. Without any, those that have been streaming do."""
    enrolled_at: int = 0

    def __post_init__(self) -> None:
        checked_subject(self.subject)
        for signal in set(self.signals) - SIGNALS.keys():
            raise ValueError(f"{signal!r} is none of {', '.join(SIGNALS)}")
        start, end = self.period()
        if self.start and self.end and start >= end:
            raise ValueError(f"the end, {self.end}, is before the start, {self.start}")

    def period(self) -> tuple[int, int]:
        """Return the times at which the subject's part in the study starts and ends."""
        zone = time_zone(self.timezone or "UTC")

        def midnight(day: date, days_later: int) -> int:
            return from_datetime(datetime(min(day.year, 9000), day.month, day.day, tzinfo=zone) + timedelta(days_later))

        return midnight(self.start, 0) if self.start else self.enrolled_at, midnight(self.end, 1) if self.end else END


ROSTER = NoteKind("roster", Enrolment)
ERASURES = NoteKind("erased", int)
"""When each erased subject was erased."""
