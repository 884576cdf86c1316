"""A sample from a wrong clock keeps the time that it gave, and gets an `alert_time` for the rules on measured values.

The engine cannot tell whether the device's clock is wrong or its own, and need not. It knows two signs:

- A sample is dated more than five minutes ahead. It alerts at once. The estimators leave it until its time has come,
  so that it makes no right sample late.
- A device's samples are old or out of order, yet keep coming with the same delay, which a backlog's do not.

The rules take such samples as those of a further device. So a low on either clock alerts, whichever is the newer.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from physiostream.monitor.events import Event, Notice
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import DAY, END, MINUTE, describe_duration
from physiostream.monitor.track import sample_order

TOLERANCE_MS, FURTHEST_MS = 5 * MINUTE, DAY
"""A clock that is out by less than the first counts as right. Past the second, a sample is history or is refused."""
_CONFIRMED_AFTER_MS = MINUTE
_JITTER_MS = TOLERANCE_MS // 2
"""A delay that is within this of a known one is the same delay."""
_MOST_DEVICES, _MOST_REMEMBERED = 8, 100
_PACE_WHILE_AHEAD = 0.8
"""After the engine's clock steps back, the rules' time runs this fast until the clock has caught up with it.

If it stood still instead, an old low would go on counting, and no recovery would last long enough to end an episode.
"""


class ClockError(Struct):
    """Says how far out one device's clock is."""

    behind_ms: int
    """It is negative for a clock that is ahead."""
    newest: int
    """The time that its newest sample gave. Any other sample is a backlog, and must not take that one's place."""


class StreamClocks(Struct):
    """Holds the wrong clocks of one subject's signal. It stays when they are right again, as the `alert_time`s do."""

    errors: dict[str, ClockError] = {}
    """By device."""
    noticed_at: int = 0
    used_at: int = 0
    """When a live sample was last given an `alert_time`."""


STREAM_CLOCKS = NoteKind("clock", StreamClocks)


class _Delay(Struct):
    """Holds a delay that has been seen, until a later sample shows whether it is a wrong clock's."""

    behind_ms: int
    seen_at: int
    out_of_order: list[Sample] = []
    """A clock that was set back repeats its times, so these may have been refused as conflicts."""


_DELAYS = NoteKind("delay", _Delay)
"""A delay with samples out of order is stored, or a restart would leave a live low looking late for longer."""


class WrongClocks:
    """Notices wrong clocks among the live samples of an engine that is on the wall clock."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._streams: dict[str, dict[str, StreamClocks]] = {}
        self._delays: dict[str, dict[str, _Delay]] = {}
        for subject, signal, clocks in STREAM_CLOCKS.all(log):
            self._streams.setdefault(subject, {})[signal] = clocks
        for subject, key, delay in _DELAYS.all(log):
            self._delays.setdefault(subject, {})[key] = delay

    def review(self, samples: Sequence[Sample], position: int, now: int, events: list[Event]) -> Sequence[Sample]:
        """Return one subject's ordered samples of a signal, with an `alert_time` on those from a wrong clock.

        `position` is the time that the signal's rules have reached.
        """
        first, last = samples[0], samples[-1]
        is_suspect = first.subject in self._delays or first.subject in self._streams
        if first.time > position and _is_prompt(last, now) and not is_suspect:
            return samples
        by_device: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            by_device[sample.device].append(sample)
        reviewed = [one for own in by_device.values() for one in self._review_device(own, position, now, events)]
        return sorted(reviewed, key=sample_order) if any(one.alert_time for one in reviewed) else samples

    def describe(self, subject: str) -> str:
        """Return a sentence on the subject's wrong clock, or nothing if its clocks are right."""
        errors = (error for clocks in self._streams.get(subject, {}).values() for error in clocks.errors.values())
        return next((_sentence(error.behind_ms) for error in errors), "") if subject in self._streams else ""

    def forget(self, subject: str) -> None:
        """Drop what is known of an erased subject."""
        self._streams.pop(subject, None)
        self._delays.pop(subject, None)

    def _review_device(self, samples: list[Sample], position: int, now: int, events: list[Event]) -> list[Sample]:
        last, behind_ms = samples[-1], now - samples[-1].time
        clocks = self._streams.get(last.subject, {}).get(last.signal) or StreamClocks()
        error, is_early = clocks.errors.get(last.device), behind_ms < -TOLERANCE_MS
        # Only a device's newest sample may follow its others. A resend or a backfill must not end a low.
        is_newest = last.time > error.newest if error else is_early
        if _is_prompt(last, now) and (last.time > position or behind_ms <= TOLERANCE_MS) and not last.action:
            self._forget_delay(last.subject, _delay_key(last))
            is_put_right = error and (is_newest or now - clocks.used_at > SIGNALS[last.signal].fresh_ms)
            if is_put_right or position > now + TOLERANCE_MS:  # or the engine's own clock has stepped back
                clocks.errors.pop(last.device, None)
                return self._place(samples, clocks, 0, position, now)
            return samples
        if is_newest and (not error or behind_ms <= error.behind_ms + _JITTER_MS):
            self._forget_delay(last.subject, _delay_key(last))
        elif (remembered := self._confirm_delay(samples, max(position, error.newest if error else 0), now)) is not None:
            is_newest, samples = True, sorted([*remembered, *samples], key=sample_order)
        elif error:
            behind_ms = min(behind_ms, error.behind_ms)  # it was held up on its way
        count_right = bisect_right(samples, now + TOLERANCE_MS, key=attrgetter("time")) if is_early else 0
        right, wrong = samples[:count_right], samples[count_right:]
        if not is_newest:
            return right + [replace(one, alert_time=one.time + behind_ms) for one in wrong] if is_early else samples
        others = list(clocks.errors.items())[-_MOST_DEVICES:]
        clocks.errors = dict(others) | {last.device: ClockError(behind_ms, last.time)}
        if abs(now - clocks.noticed_at) >= DAY:
            clocks.noticed_at = now
            events.append(Notice(last.subject, "wrong_clock", f"{_sentence(behind_ms)}; its {last.signal} is kept"))
        return right + self._place(wrong, clocks, behind_ms, max(position, right[-1].time if right else 0), now)

    def _place(
        self, samples: list[Sample], clocks: StreamClocks, behind_ms: int, position: int, now: int
    ) -> list[Sample]:
        """Give live samples the times at which the rules take them, all after `position`."""
        if position > now + TOLERANCE_MS:
            fresh_ms = SIGNALS[samples[0].signal].fresh_ms
            if not 0 <= (elapsed_ms := now - clocks.used_at) <= fresh_ms:  # the step came in between
                elapsed_ms = min(max(samples[-1].time - position, 0), fresh_ms)
            behind_ms += position - now + round(_PACE_WHILE_AHEAD * elapsed_ms)
        placed = [replace(one, alert_time=(position := max(position + 1, one.time + behind_ms))) for one in samples]
        clocks.used_at, last = now, samples[-1]
        self._streams.setdefault(last.subject, {})[last.signal] = clocks
        STREAM_CLOCKS.put(self._log, last.subject, last.signal, clocks)
        return placed

    def _confirm_delay(self, samples: list[Sample], reached: int, now: int) -> list[Sample] | None:
        """Return None unless a device's delay is steady. If it is, return the samples that may have been refused."""
        last, behind_ms = samples[-1], now - samples[-1].time
        if last.action or not SIGNALS[last.signal].streams or not TOLERANCE_MS < abs(behind_ms) <= FURTHEST_MS:
            return None
        key = _delay_key(last)
        seen = self._delays.get(last.subject, {}).get(key)
        # A live stream's times advance about as fast as the wall clock, however unevenly it is uploaded.
        if seen is None or abs(behind_ms - seen.behind_ms) > min((now - seen.seen_at) / 2, 2 * TOLERANCE_MS):
            self._forget_delay(last.subject, key)
            if len(delays := self._delays.setdefault(last.subject, {})) > _MOST_DEVICES:
                self._forget_delay(last.subject, next(iter(delays)))
            seen = delays[key] = _Delay(behind_ms, now)
        if now - seen.seen_at >= _CONFIRMED_AFTER_MS:
            self._forget_delay(last.subject, key)
            return seen.out_of_order
        repeated = [sample for sample in samples[-_MOST_REMEMBERED:] if sample.time <= reached and not sample.action]
        seen.out_of_order = [*seen.out_of_order, *repeated][-_MOST_REMEMBERED:]
        if repeated:
            _DELAYS.put(self._log, last.subject, key, seen)
        return None

    def _forget_delay(self, subject: str, key: str) -> None:
        delays = self._delays.get(subject, {})
        if (seen := delays.pop(key, None)) and seen.out_of_order:
            _DELAYS.put(self._log, subject, key, None)
        if not delays:
            self._delays.pop(subject, None)


def are_on_one_clock(one: Sample, other: Sample) -> bool:
    """Return whether two samples' clocks were both right, or wrong by about as much."""
    errors = [sample.alert_time - sample.time if sample.alert_time else 0 for sample in (one, other)]
    return abs(errors[0] - errors[1]) <= TOLERANCE_MS


def is_ahead(sample: Sample, now: int) -> bool:
    """Return whether a sample came from a clock that is ahead, and its time has not come yet."""
    return 0 < sample.alert_time < sample.time > now


def at_alert_times(samples: Iterable[Sample]) -> list[Sample]:
    """Return the samples in order, as the rules on measured values take them."""
    moved = (replace(one, time=one.alert_time, device=f"{one.device}~") if one.alert_time else one for one in samples)
    return sorted(moved, key=sample_order)


def logged_at_alert_times(log: Log, subject: str, signal: str, start: int) -> Iterable[Sample]:
    """Return the log's samples as `at_alert_times` does, from `start` on or earlier."""
    if STREAM_CLOCKS.get(log, subject, signal) is None:
        return log.samples(subject, signal, start, END)
    # The device's clock and the engine's may each have been as far out as we allow.
    moved = at_alert_times(one for one in log.samples(subject, signal, start - 2 * FURTHEST_MS, END) if one.alert_time)
    right = (one for one in log.samples(subject, signal, start, END) if not one.alert_time)
    return heapq.merge(moved, right, key=sample_order)


def _delay_key(sample: Sample) -> str:
    return f"{sample.signal}/{sample.device!r}"  # quoted, since a database's text cannot hold every character


def _is_prompt(sample: Sample, now: int) -> bool:
    """Return whether a sample is as recent as a right clock's are, with time left for the next to come while fresh."""
    return -TOLERANCE_MS <= now - sample.time <= SIGNALS[sample.signal].fresh_ms // 2


def _sentence(behind_ms: int) -> str:
    if behind_ms < 0:
        return f"The device's clock is {describe_duration(-behind_ms)} ahead of the engine's"
    return f"The device's clock is {describe_duration(behind_ms)} behind the engine's, or its data is delayed"
