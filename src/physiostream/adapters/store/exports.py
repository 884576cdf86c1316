"""Export stored samples, readings and alerts as records, subject by subject and in time order."""

import heapq
import json
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import to_record
from physiostream.monitor.track import sample_order

COLUMNS = {
    "samples": ("subject", "time", "signal", "value", "unit", "device"),
    "readings": ("subject", "time", "name", "value", "quality", "model"),
    "alerts": ("subject", "time", "rule", "state", "severity", "notified", "message"),
    "models": ("model", "track", "version"),
}


def chosen(reader: Reader, subjects: Sequence[str] | None) -> Sequence[str]:
    """Return `subjects` after checking that the store knows each. If none is named, return all that have samples."""
    for subject in subjects or ():
        if not reader.newest(subject) and not any(reader.alerts(subject)):
            raise UserError(f"the store has nothing of subject {subject!r}")
    return subjects or reader.subjects()


def exported(reader: Reader, what: str, subjects: Sequence[str] | None = None) -> Iterator[Record]:
    """Return the records of one export. `what` is a key of `COLUMNS`."""
    if what == "models":
        return (
            {"model": one.label, "track": one.track, "version": one.version, "settings": json.loads(one.settings)}
            for one in reader.provenances()
        )
    if what == "alerts" and not subjects:  # a silent sensor's subject may have no samples
        subjects = [subject for (subject,) in reader.database.read("SELECT DISTINCT subject FROM alerts ORDER BY 1")]
        return chain.from_iterable(_alerts(reader, subject) for subject in subjects)
    records = {"samples": _samples, "readings": _readings, "alerts": _alerts}[what]
    return chain.from_iterable([records(reader, subject) for subject in chosen(reader, subjects)])


def _samples(reader: Reader, subject: str) -> Iterator[Record]:
    series = [reader.samples(subject, signal) for signal in reader.series(subject, "samples")]
    yield from (to_record(one) for one in heapq.merge(*series, key=sample_order) if one.action != "retract")


def _readings(reader: Reader, subject: str) -> Iterator[Record]:
    for name in reader.series(subject, "readings"):
        yield from reader.reading_events(subject, name)


def _alerts(reader: Reader, subject: str) -> Iterator[Record]:
    for stored in sorted(reader.alerts(subject), key=lambda stored: stored.alert.time):
        yield msgspec.to_builtins(stored.alert) | {"notified": stored.notified}
