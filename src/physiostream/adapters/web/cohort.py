"""List the cohort. One pass ranks everybody, and only the people on the page are then read in full."""

import re
from collections import defaultdict
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from physiostream.adapters import clock
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.web.alerts import InboxAlert, breaching, needs_attention, presented, urgency
from physiostream.adapters.web.people import Person, person, runs_on_samples
from physiostream.monitor.alerts.manager import OpenAlert
from physiostream.monitor.ingest.roster import ROSTER
from physiostream.monitor.samples.signals import SIGNALS

Only = Literal["all", "attention", "quiet"]
Order = Literal["attention", "subject", "last_seen"]


class Member(NamedTuple):
    """A member holds just enough about one person to filter and rank the cohort."""

    subject: str
    group: str
    last_seen: int
    is_quiet: bool


class Row(Person):
    """This is one person's summary, with their open alerts."""

    alerts: list[InboxAlert]


class Cohort(Struct):
    """This is one page of the cohort."""

    subjects: list[Row]
    matching: int
    """This many people match, on all pages together."""
    counts: dict[Only, int]
    """These count the whole cohort.

    A person needs attention if nobody has answered a warning of theirs, and is quiet if a worn sensor, or every signal,
    has stopped.
    """


def members(reader: Reader) -> list[Member]:
    """Return all who have samples or are on the roster, in natural order: p2 before p10."""
    newest = reader.newest_of_all()
    groups = {subject: entry.group for subject, _, entry in ROSTER.all(reader)}
    wall = None if runs_on_samples(reader) else clock.now()
    subjects = sorted(newest.keys() | groups.keys(), key=lambda name: (_padded(name), name))
    return [_member(subject, groups.get(subject) or "", newest.get(subject, {}), wall) for subject in subjects]


def cohort(reader: Reader, everybody: list[Member], search: str, only: Only, order: Order, page: slice) -> Cohort:
    """Filter and sort `everybody`, and read the people on the page in full."""
    alerts: dict[str, list[OpenAlert]] = defaultdict(list)
    for found in breaching(reader):
        alerts[found.alert.subject].append(found)
    urgencies = {subject: urgency(own[0]) for subject, own in alerts.items()}
    unanswered = {subject for subject, own in alerts.items() if needs_attention(own[0])}
    kinds: dict[Only, list[Member]] = {
        "all": everybody,
        "attention": [one for one in everybody if one.subject in unanswered],
        "quiet": [one for one in everybody if one.is_quiet],
    }
    search = search.strip().casefold()
    chosen = [one for one in kinds[only] if search in one.subject.casefold() or search in one.group.casefold()]
    if order == "attention":  # `info` alerts come and go all day, so they move nobody
        chosen.sort(key=lambda one: (-max(urgencies.get(one.subject, 0), 1), not one.is_quiet))
    elif order == "last_seen":
        chosen.sort(key=lambda one: one.last_seen)
    rows = [_row(reader, one.subject, alerts[one.subject]) for one in chosen[page]]
    return Cohort(rows, len(chosen), {kind: len(some) for kind, some in kinds.items()})


def row(reader: Reader, subject: str) -> Row:
    """Return one person's summary and open alerts."""
    return _row(reader, subject, breaching(reader, subject))


def _row(reader: Reader, subject: str, alerts: list[OpenAlert]) -> Row:
    return Row(**asdict(person(reader, subject)), alerts=presented(reader, alerts))


def _member(subject: str, group: str, newest: dict[str, int], wall: int | None) -> Member:
    last = max(newest.values(), default=0)
    is_stale = {signal: (wall or last) - time > SIGNALS[signal].fresh_ms for signal, time in newest.items()}
    is_quiet = all(is_stale.values()) or any(stale and SIGNALS[name].streams for name, stale in is_stale.items())
    return Member(subject, group, last, is_quiet)


def _padded(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())
