"""This module places the samples whose times count from their arrival, as those of SenML without an absolute time do.

Messages that waited at the broker arrive together, so their samples would share a time, and all but one be lost as
conflicts or duplicates. A retained message arrives at every connection, and would be a new sample each time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from physiostream.monitor.engine import Engine
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import BEGINNING, END, MINUTE

DIGESTS = NoteKind("untimed", str)
"""The digests of a subject's last live payload and last retained one. A subject has one topic for SenML."""
_LIVE, _RETAINED = "live", "retained"
_BACKFILL_MS = 5 * MINUTE
"""A sensor's present value is younger than its usual interval. A message with nothing younger only fills a gap."""


class UntimedMessage(NamedTuple):
    """Holds those of one message's samples whose times count from its arrival."""

    samples: list[Sample]
    payload: bytes
    is_retained: bool


class UntimedPlacer:
    """Places the untimed samples of one batch. Call `place`, feed the engine, and then call `save`."""

    def __init__(self, engine: Engine, now: int) -> None:
        self._engine, self._log, self._now = engine, engine.log, now
        self._digests: dict[tuple[str, str], str] = {}

    def place(self, messages: Sequence[UntimedMessage], timed: Sequence[Sample]) -> list[Sample]:
        """Return the samples of messages that arrived in this order, each at a millisecond of its own.

        `timed` are the batch's other samples.
        """
        live = [timed, *(message.samples for message in messages if not message.is_retained)]
        arriving = {(sample.subject, sample.signal) for samples in live for sample in samples}
        series: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        newest: dict[tuple[str, str, str], int] = {}
        for samples, payload, is_retained in messages:
            subject, digest = samples[0].subject, sha256(payload).hexdigest()[:16]
            is_repeat = is_retained and digest in (self._digest(subject, _LIVE), self._digest(subject, _RETAINED))
            self._digests[subject, _RETAINED if is_retained else _LIVE] = digest
            if is_repeat:
                continue
            if is_retained:  # the last live payload is now an earlier one, which the device may well send again
                self._digests[subject, _LIVE] = digest
            for sample in self._after_earlier_messages(samples, newest):
                if not is_retained or self._ends_no_alert(sample, (subject, sample.signal) in arriving):
                    series[subject, sample.signal].append(sample)
        return [sample for samples in series.values() for sample in _spread(self._log, samples)]

    def save(self) -> None:
        """Keep the digests. A subject who was refused leaves nothing behind."""
        for (subject, key), digest in self._digests.items():
            if self._log.newest(subject):
                DIGESTS.put(self._log, subject, key, digest)

    def _digest(self, subject: str, key: str) -> str | None:
        return self._digests.get((subject, key)) or DIGESTS.get(self._log, subject, key)

    def _ends_no_alert(self, retained: Sample, has_live: bool) -> bool:
        """Return whether a retained sample is safe to take. It may be older than the live ones, whatever its time."""
        alerts = (found.alert for found in self._engine.alerts.open.get(retained.subject, {}).values())
        has_alert = any(alert.source == retained.signal and alert.value is not None for alert in alerts)
        return not (has_live or has_alert) or self._engine.is_urgent(retained)

    def _after_earlier_messages(self, samples: list[Sample], newest: dict[tuple[str, str, str], int]) -> list[Sample]:
        """Move a message's newest sample of each device and signal up to the `newest` of the messages before."""
        samples = sorted(samples, key=lambda sample: sample.time)
        for key, index in {(one.subject, one.signal, one.device): at for at, one in enumerate(samples)}.items():
            if self._now - _BACKFILL_MS < (time := samples[index].time) <= self._now:
                if key not in newest and self._log.newest(key[0]).get(key[1], BEGINNING) > time:
                    stored = self._log.samples(*key[:2], time, self._now)
                    time = max((one.time for one in stored if one.device == key[2]), default=time)
                newest[key] = max(time, newest.get(key, time))
                samples[index] = replace(samples[index], time=newest[key])
        return samples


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
