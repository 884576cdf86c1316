"""List a store's subjects, roster and alerts as records, for commands to show."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import msgspec

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.exports import exported
from physiostream.adapters.store.location import StoreLocation, open_shared
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.schema import SNAPSHOT
from physiostream.monitor.alerts.manager import OPEN_ALERTS, OpenAlert
from physiostream.monitor.events import SEVERITIES, Record
from physiostream.monitor.ingest.roster import ERASURES, ROSTER, Enrolment
from physiostream.monitor.times import END, from_datetime, stamp

OPEN_COLUMNS = ("subject", "rule", "phase", "severity", "since", "snoozed_until", "episode", "message")
SUBJECT_COLUMNS = ("subject", "status", "group", "last_sample", "open_alerts", "signals")
ROSTER_COLUMNS = ("subject", "group", "timezone", "start", "end", "signals")
PERSON_COLUMNS = ("type", "subject", "time", "value", "unit")


@contextmanager
def snapshot(location: StoreLocation) -> Iterator[Reader]:
    """Yield a reader that sees one moment of the store, however long the block takes."""
    with closing(open_shared(location)) as database:
        database.read(SNAPSHOT)
        yield Reader(database)


def open_alerts(reader: Reader, subject: str | None = None) -> list[Record]:
    """Return the open alerts. Those still breaching come first, then the most severe, and then the oldest."""
    found = [one for who, _, one in OPEN_ALERTS.all(reader) if subject in (None, who)]
    found.sort(key=lambda one: (not one.is_breaching, -SEVERITIES.index(one.alert.severity), one.alert.since))
    return [
        {name: record.get(name) for name in OPEN_COLUMNS} | {"phase": one.phase, "snoozed_until": _snooze_end(one)}
        for one, record in ((one, msgspec.to_builtins(one.alert)) for one in found)
    ]


def alert_history(reader: Reader, subject: str | None, since: int) -> Iterator[Record]:
    """Yield the alerts' transitions from the time `since` on, in time order."""
    recent = [stored for stored in reader.alerts(subject) if from_datetime(stored.alert.time) >= since]
    for stored in sorted(recent, key=lambda stored: stored.alert.time):
        yield msgspec.to_builtins(stored.alert) | {"notified": stored.notified}


def roster(reader: Reader) -> dict[str, Enrolment]:
    """Return each enrolled subject's entry, sorted by subject."""
    return dict(sorted((subject, enrolment) for subject, _, enrolment in ROSTER.all(reader)))


def roster_row(enrolment: Enrolment) -> Record:
    """Return an enrolment as a row of a roster file."""
    row = {name: getattr(enrolment, name) for name in ROSTER_COLUMNS}
    return row | {"signals": " ".join(enrolment.signals) or None}


def erased(reader: Reader) -> set[str]:
    """Return the subjects that have been erased."""
    return {subject for subject, _, _ in ERASURES.all(reader)}


def unenrolled(reader: Reader) -> list[str]:
    """Return the subjects that have samples but are missing from the roster. With no roster, there are none."""
    enrolled = roster(reader)
    return [subject for subject in reader.subjects() if enrolled and subject not in enrolled]


def subjects(reader: Reader) -> Iterator[Record]:
    """Yield a summary of each subject that has samples, is enrolled or has been erased."""
    enrolled, gone = roster(reader), erased(reader)
    alerting = Counter(found["subject"] for found in open_alerts(reader) if found["phase"] != "snoozed_resolved")
    for subject in sorted({*reader.subjects(), *enrolled, *gone}):
        newest, enrolment = reader.newest(subject), enrolled.get(subject)
        status = "enrolled" if enrolment else "erased" if subject in gone else "not_on_roster" if enrolled else None
        yield {
            "subject": subject,
            "status": status,
            "group": enrolment.group if enrolment else None,
            "last_sample": stamp(max(newest.values())) if newest else None,
            "open_alerts": alerting[subject],
            "signals": " ".join(sorted(newest)) or None,
        }


def require_known(reader: Reader, subject: str) -> None:
    """Raise a `UserError` unless the store has a sample, a note or an alert of this subject."""
    if not (subject and (reader.newest(subject) or _notes(reader, subject) or any(reader.alerts(subject)))):
        raise UserError(f"the store has nothing of subject {subject!r}")


def all_about(reader: Reader, subject: str) -> Iterator[Record]:
    """Yield one subject's notes, samples, readings and alerts."""
    for kind, key, data in _notes(reader, subject):
        with suppress(msgspec.DecodeError):  # the others are packed copies of samples, for undoing an import
            yield {"type": "note", "subject": subject, "kind": kind, "key": key, "content": msgspec.json.decode(data)}
    if reader.newest(subject):
        yield from ({"type": "sample"} | sample for sample in exported(reader, "samples", [subject]))
        yield from exported(reader, "readings", [subject])
    yield from alert_history(reader, subject, -END)


def _notes(reader: Reader, subject: str) -> list[tuple[str, str, bytes]]:
    return reader.database.read("SELECT kind, key, data FROM notes WHERE subject = ? ORDER BY kind, key", subject)


def _snooze_end(found: OpenAlert) -> str | None:
    is_snoozed = found.phase.startswith("snoozed") and found.snoozed_until < END
    return stamp(found.snoozed_until // 1000 * 1000) if is_snoozed else None
