"""Tell a device what became of its numbered samples, since a broker's acknowledgement does not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from physiostream.monitor.events import Event, Ranges, Receipt, Reject
from physiostream.monitor.log import Log
from physiostream.monitor.notes import Notes
from physiostream.monitor.samples import Sample

MAX_RANGES = 2000
"""Past this many, a receipt forgets its lowest ranges. They then count as missing, and resending them is harmless."""
_UNRECORDED = ("erased", "too_many_subjects", "bad_subject")  # these must leave nothing in the store


def receipts(log: Log, samples: Iterable[Sample], events: Iterable[Event]) -> Iterator[Receipt]:
    """One for each boot among `samples` that were fed, and among the rejects in `events`."""
    notes = Notes(log, "receipt", Receipt)
    sent: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    refused: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    unrecorded = set()
    for sample in samples:
        if sample.seq is not None:
            sent[sample.subject, sample.device, sample.boot].add(sample.seq)
    for event in events:
        if isinstance(event, Reject) and event.seq is not None and event.subject is not None:
            refused[event.subject, event.device, event.boot].add(event.seq)
            if event.reason in _UNRECORDED or not log.newest(event.subject):
                unrecorded.add(event.subject)
    for boot in dict.fromkeys([*sent, *refused]):
        subject, key = boot[0], msgspec.json.encode(boot[1:]).decode()
        known = notes.get(subject, key) or Receipt(*boot, [], [], [])
        stored = _union(known.stored, [(seq, seq) for seq in sent[boot] - refused[boot]])
        gone = _without(_union(known.refused, [(seq, seq) for seq in refused[boot]]), stored)
        settled = _union(stored, gone)
        receipt = Receipt(
            *boot, stored, gone, _without([(1, max(1, settled[-1][1]))], settled) if settled[-1][1] else []
        )
        if subject not in unrecorded:
            notes.put(subject, key, receipt)
        yield receipt


def _union(one: Ranges, other: Ranges) -> Ranges:
    merged: Ranges = []
    for first, last in sorted(one + other):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged[-MAX_RANGES:]


def _without(ranges: Ranges, holes: Ranges) -> Ranges:
    left: Ranges = []
    index = 0
    for first, last in ranges:
        while index < len(holes) and holes[index][0] <= last:
            start, end = holes[index]
            if start > first:
                left.append((first, start - 1))
            first = max(first, end + 1)
            if end > last:
                break
            index += 1
        if first <= last:
            left.append((first, last))
    return left
