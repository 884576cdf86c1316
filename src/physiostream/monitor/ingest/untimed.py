"""This module places the samples whose times count from their arrival, as those of SenML without an absolute time do.

Messages that waited at the broker arrive together, so their samples would share a time, and all but one be lost as
conflicts or duplicates. A retained message arrives at every connection, and would be a new sample each time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Log
from physiostream.monitor.times import BEGINNING, END


class UntimedMessage(NamedTuple):
    """Holds those of one message's samples whose times count from its arrival."""

    samples: list[Sample]
    is_retained: bool


def place(log: Log, messages: Sequence[UntimedMessage]) -> list[Sample]:
    """Return the samples of messages that arrived in this order, each at a millisecond of its own.

    A retained message counts only if it has a value that its device has never given. So it is taken at most once, and
    an old one cannot come back as the newest value and end an alert.
    """
    series: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for samples, is_retained in messages:
        if not is_retained or not all(_is_known(log, one, series[one.subject, one.signal]) for one in samples):
            for sample in samples:
                series[sample.subject, sample.signal].append(sample)
    return [sample for samples in series.values() if samples for sample in _spread(log, samples)]


def _spread(log: Log, samples: list[Sample]) -> Iterator[Sample]:
    """Move each sample of one subject and signal on to the first millisecond that is free, keeping their order."""
    samples.sort(key=lambda sample: sample.time)  # a stable sort, so equal times stay in their order of arrival
    first, time = samples[0], BEGINNING
    is_newest = log.newest(first.subject).get(first.signal, BEGINNING) < first.time
    taken = set() if is_newest else {one.time for one in log.samples(first.subject, first.signal, first.time, END)}
    for sample in samples:
        time = max(sample.time, time + 1)
        while time in taken:
            time += 1
        yield replace(sample, time=time)


def _is_known(log: Log, sample: Sample, arrived: list[Sample]) -> bool:
    """Return whether the sample's device has given its value before, in this batch or in the log."""

    def is_among(others: Iterable[Sample]) -> bool:
        return any((one.value, one.device) == (sample.value, sample.device) for one in others)

    newest = log.newest(sample.subject).get(sample.signal, BEGINNING)
    starts = newest, BEGINNING  # it is nearly always the newest, which saves reading the rest
    return is_among(arrived) or any(is_among(log.samples(sample.subject, sample.signal, at, END)) for at in starts)
