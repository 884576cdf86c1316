"""Receipts tell a device what became of its numbered samples, since a broker's acknowledgement does not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from physiostream.monitor.events import Event, Ranges, Receipt, Reject
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind

MAX_RANGES = 256
"""Past this many, the lowest are forgotten. They then count as missing, and resending them is harmless."""
SEQUENCES = NoteKind("seqs", tuple[Ranges, Ranges])
"""For each boot of a device, the numbers that were stored and those that were refused."""

Boot = tuple[str, str, str]
"""A subject, a device and a boot id."""


def receipts(log: Log, samples: Iterable[Sample], events: Iterable[Event]) -> Iterator[Receipt]:
    """Yield a receipt for each boot among the `samples` that were fed, and among the rejects in `events`."""
    sent: dict[Boot, set[int]] = defaultdict(set)
    refused: dict[Boot, set[int]] = defaultdict(set)
    for sample in samples:
        if sample.seq is not None:
            sent[sample.subject, sample.device, sample.boot].add(sample.seq)
    for event in events:
        if isinstance(event, Reject) and event.seq is not None and event.subject is not None:
            refused[event.subject, event.device, event.boot].add(event.seq)
    for boot, numbers in sent.items():
        bad = refused.pop(boot, set())
        yield _receipt(log, boot, numbers - bad, bad)
    for boot, bad in refused.items():
        yield _receipt(log, boot, set(), bad)


def _receipt(log: Log, boot: Boot, newly_stored: set[int], newly_refused: set[int]) -> Receipt:
    subject, key = boot[0], msgspec.json.encode(boot[1:]).decode()
    known = SEQUENCES.get(log, subject, key)
    stored, refused = known or ([], [])
    settled = stored = _union(stored, [(seq, seq) for seq in newly_stored])
    if refused or newly_refused:
        refused = _without(_union(refused, [(seq, seq) for seq in newly_refused]), stored)
        settled = _union(stored, refused)
    note = stored[-MAX_RANGES:], refused[-MAX_RANGES:]
    # A subject without samples, such as one that was erased, must leave nothing in the store.
    if note != known and (stored or log.newest(subject)):
        SEQUENCES.put(log, subject, key, note)
    return Receipt(*boot, stored, refused, _without([(1, settled[-1][1])], settled))


def _union(one: Ranges, other: Ranges) -> Ranges:
    merged: Ranges = []
    for first, last in sorted(one + other):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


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
