"""Summarise what the store knows of one person."""

from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import Any

from msgspec import Struct

from physiostream.adapters import clock
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.schema import metadata
from physiostream.monitor.events import Record
from physiostream.monitor.ingest.roster import ROSTER, Enrolment
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import DAY, to_datetime

_LATE = 1.5
"""A gap this many times the usual one has lost a sample."""


class Stream(Struct):
    """This says how recent and how complete one signal's samples are."""

    unit: str
    newest: datetime
    is_fresh: bool
    completeness: float | None
    """For a worn sensor, this is the share of the last 24 hours that its samples cover."""


class Person(Struct):
    """This summarises one person's enrolment, signals and newest readings."""

    subject: str
    group: str | None
    timezone: str | None
    now: datetime
    """This is the wall clock's time or, if the engine runs on the samples' clock, this person's newest sample's."""
    first_seen: datetime | None
    last_seen: datetime | None
    signals: dict[str, Stream]
    readings: dict[str, Record]
    """This holds the newest reading of each name."""


def enrolment(reader: Reader, subject: str) -> Enrolment | None:
    """Return the subject's entry on the roster, if there is one."""
    return ROSTER.get(reader, subject)


def is_known(reader: Reader, subject: str) -> bool:
    """Return whether the subject has samples or is on the roster."""
    return bool(reader.newest(subject) or enrolment(reader, subject))


def runs_on_samples(reader: Reader) -> bool:
    """Return whether the engine takes the present from the samples, and not from the wall clock."""
    return metadata(reader.database, "clock") == "samples"


def zone(reader: Reader, subject: str) -> str | None:
    """Return the subject's time zone: the roster's, or else that of the last profile that had one."""
    if (entry := enrolment(reader, subject)) and entry.timezone:
        return entry.timezone
    profiles: list[Any] = [sample.details for sample in reader.samples(subject, "profile") if sample.details]
    return next((profile.timezone for profile in reversed(profiles) if profile.timezone), None)


def person(reader: Reader, subject: str) -> Person:
    """Read one person's summary from the store."""
    newest, entry = reader.newest(subject), enrolment(reader, subject)
    firsts = {name: one.time for name in newest if (one := next(reader.samples(subject, name), None))}
    last = max(newest.values(), default=None)
    now = last if last and runs_on_samples(reader) else clock.now()
    signals = {
        name: Stream(
            SIGNALS[name].unit,
            to_datetime(newest[name]),
            now - newest[name] <= SIGNALS[name].fresh_ms,
            _completeness(reader, subject, name, first, now) if SIGNALS[name].streams else None,
        )
        for name, first in firsts.items()
    }
    latest = filter(None, (reader.latest(subject, name) for name in reader.series(subject, "readings")))
    return Person(
        subject,
        entry.group if entry else None,
        zone(reader, subject),
        to_datetime(now),
        to_datetime(min(firsts.values())) if firsts else None,
        to_datetime(last) if last else None,
        signals,
        {readings.kind.name: readings.events()[0] for readings in latest},
    )


def _completeness(reader: Reader, subject: str, signal: str, first: int, now: int) -> float:
    start = max(first, now - DAY)
    times = sorted(
        {sample.time for sample in reader.samples(subject, signal, start, now) if sample.action != "retract"}
    )
    return completeness(times, start, now, SIGNALS[signal].fresh_ms)


def completeness(times: list[int], start: int, end: int, slowest_ms: int) -> float:
    """Return the share of the time that is not in a gap, going by the stream's own usual interval.

    >>> completeness([0, 5, 10, 15, 20, 75, 80, 85, 90, 95], 0, 100, 30)
    0.5
    """
    if not times or end <= start:
        return float(end <= start)
    usual = min(median([later - time for time, later in pairwise(times)] or [slowest_ms]), slowest_ms)
    gaps = (later - time for time, later in pairwise([start, *times, end]))
    return round(1 - sum(gap - usual for gap in gaps if gap > _LATE * usual) / (end - start), 3)
