"""Read one person's stored samples and readings, a page at a time."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime

from physiostream.adapters.store.chunks import Kind
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Record
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.samples.sample import to_record
from physiostream.monitor.times import END, from_datetime

Timed = Iterator[tuple[int, Record]]


def page(
    reader: Reader, subject: str, kind: Kind, names: Sequence[str], start: int, end: int, limit: int
) -> tuple[list[Record], int | None]:
    """Return records in time order, and the time at which the next page starts.

    Records that share a time stay on one page.
    """
    read = _samples if kind == "samples" else _readings
    series = [
        read(reader, subject, name, start, end) for name in reader.series(subject, kind) if name in (names or [name])
    ]
    records: list[Record] = []
    last = None
    for time, record in heapq.merge(*series, key=lambda timed: timed[0]):
        if len(records) >= limit and time != last:
            return records, time
        records.append(record)
        last = time
    return records, None


def is_backdated(reader: Reader, subject: str, name: str) -> bool:
    """Return whether these readings are dated before the samples that made them, as a pulse is at its onset."""
    latest = reader.latest(subject, name)
    return latest is not None and latest.kind.time_column != SAMPLE_TIME


def _samples(reader: Reader, subject: str, signal: str, start: int, end: int) -> Timed:
    return (
        (one.time, to_record(one)) for one in reader.samples(subject, signal, start, end) if one.action != "retract"
    )


def _readings(reader: Reader, subject: str, name: str, start: int, end: int) -> Timed:
    backdated = is_backdated(reader, subject, name)
    events = reader.reading_events(subject, name, start, END if backdated else end)
    timed = ((from_datetime(datetime.fromisoformat(event["time"])), event) for event in events)
    if not backdated:
        return timed
    return iter(sorted((one for one in timed if start <= one[0] <= end), key=lambda one: one[0]))
