"""A sample from a wrong clock keeps the time that it gave, and gets an `alert_time` for the rules on measured values.

The engine cannot tell whether the device's clock is wrong or its own, and need not. It knows two signs:

- A sample is dated more than five minutes ahead. It alerts at once. The estimators leave it until its time has come,
  so that it makes no right sample late.
- A stream's samples are old or out of order, yet keep coming with the same delay, which a backlog's do not.

The rules take such samples as those of a further device. So a low on either clock alerts, whichever is the newer.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from physiostream.monitor.events import Event, Notice
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import DAY, END, MINUTE, SECOND, describe_duration
from physiostream.monitor.track import sample_order

TOLERANCE_MS, FURTHEST_MS = 5 * MINUTE, DAY
"""A clock that is out by less than the first counts as right. Past the second, a sample is history or is refused."""
_CONFIRMED_AFTER_MS = MINUTE
_JITTER_MS, _JITTER_SHARE = 15 * SECOND, 0.1
"""Two delays are the same if they differ by less than this, plus this share of the time between their arrivals."""
_MOST_REMEMBERED = 100
_PACE_WHILE_AHEAD = 0.8
"""After the engine's clock steps back, the rules' time runs this fast until the clock has caught up with it.

If it stood still instead, an old low would go on counting, and no recovery would last long enough to end an episode.
"""


class ClockError(Struct):
    """Says how far out the clock of one subject's signal is. It is kept for as long as samples have an `alert_time`."""

    behind_ms: int
    """It is negative for a clock that is ahead, and 0 for one that is right again."""
    noticed_at: int = 0
    ahead_at: int = 0
    """The engine's clock showed this at the last sample that found the rules' time ahead of it."""


CLOCK_ERRORS = NoteKind("clock", ClockError)


@dataclass(slots=True)
class _Delay:
    """Holds a delay that has been seen, until a later sample shows whether it is a slow clock's."""

    behind_ms: int
    seen_at: int
    out_of_order: list[Sample] = field(default_factory=list)
    """A clock that was set back repeats its times, so these may have been refused as conflicts."""


class WrongClocks:
    """Notices wrong clocks among the live samples of an engine that is on the wall clock."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._errors: dict[str, dict[str, ClockError]] = {}
        self._delays: dict[str, dict[str, _Delay]] = {}
        for subject, signal, error in CLOCK_ERRORS.all(log):
            self._errors.setdefault(subject, {})[signal] = error

    def review(self, samples: Sequence[Sample], position: int, now: int, events: list[Event]) -> Sequence[Sample]:
        """Return one subject's ordered samples of a signal, with an `alert_time` on those from a wrong clock.

        `position` is the time that the signal's rules have reached.
        """
        last = samples[-1]
        signal, behind_ms = SIGNALS[last.signal], now - last.time
        if -TOLERANCE_MS <= behind_ms <= signal.fresh_ms and last.time > position:
            if last.subject in self._delays or last.subject in self._errors:
                self._delays.get(last.subject, {}).pop(last.signal, None)
                self._record(last, 0, now, events)
            return samples
        if behind_ms < -TOLERANCE_MS:
            right = [sample for sample in samples if sample.time <= now + TOLERANCE_MS]
            wrong, position = samples[len(right) :], max(position, right[-1].time if right else 0)
        elif last.action or not signal.streams:
            return samples
        elif (slow := self._from_slow_clock(samples, position, now)) is not None:
            right, wrong = [], slow
        elif position > now + TOLERANCE_MS and behind_ms <= signal.fresh_ms:  # the engine's own clock has stepped back
            right, wrong, behind_ms = [], samples, 0
        else:
            return samples
        self._record(last, behind_ms, now, events, is_needed=True)
        if position > now + TOLERANCE_MS:
            behind_ms += position - now + round(_PACE_WHILE_AHEAD * self._elapsed_ms(last, now))
        for sample in wrong:
            position = max(position + 1, sample.time + behind_ms)
            right.append(replace(sample, alert_time=position))
        return right

    def describe(self, subject: str) -> str:
        """Return a sentence on the subject's wrong clock, or nothing if its clocks are right."""
        errors = self._errors.get(subject)
        return next((_sentence(error.behind_ms) for error in errors.values() if error.behind_ms), "") if errors else ""

    def forget(self, subject: str) -> None:
        """Drop what is known of an erased subject."""
        self._errors.pop(subject, None)
        self._delays.pop(subject, None)

    def _from_slow_clock(self, samples: Sequence[Sample], position: int, now: int) -> Sequence[Sample] | None:
        """Return the samples, with any that were refused before, if their delay is that of a slow clock."""
        last = samples[-1]
        if not TOLERANCE_MS < (behind_ms := now - last.time) <= FURTHEST_MS:
            return None
        known = self._errors.get(last.subject, {}).get(last.signal)
        if known and known.behind_ms and abs(behind_ms - known.behind_ms) <= TOLERANCE_MS / 2:
            return samples
        delays = self._delays.setdefault(last.subject, {})
        seen = delays.get(last.signal)
        if seen is None or abs(behind_ms - seen.behind_ms) > _JITTER_MS + _JITTER_SHARE * (now - seen.seen_at):
            seen = delays[last.signal] = _Delay(behind_ms, now)
        if now - seen.seen_at >= _CONFIRMED_AFTER_MS:
            return sorted([*delays.pop(last.signal).out_of_order, *samples], key=sample_order)
        if last.time <= position:
            seen.out_of_order = [*seen.out_of_order, last][-_MOST_REMEMBERED:]
        return None

    def _elapsed_ms(self, sample: Sample, now: int) -> int:
        """Return the time since the last call for this stream, or 0 if the clock may have stepped in between."""
        error = self._errors[sample.subject][sample.signal]
        elapsed_ms, error.ahead_at = now - error.ahead_at, now
        CLOCK_ERRORS.put(self._log, sample.subject, sample.signal, error)
        return elapsed_ms if 0 < elapsed_ms <= SIGNALS[sample.signal].fresh_ms else 0

    def _record(self, sample: Sample, behind_ms: int, now: int, events: list[Event], is_needed: bool = False) -> None:
        """Store a clock's error if it has changed, and give a notice of it at most once a day."""
        error = self._errors.get(sample.subject, {}).get(sample.signal)
        if abs(behind_ms - error.behind_ms) < MINUTE if error else not is_needed:
            return
        error = replace(error, behind_ms=behind_ms) if error else ClockError(behind_ms)
        if behind_ms and abs(now - error.noticed_at) >= DAY:
            error.noticed_at = now
            events.append(Notice(sample.subject, "wrong_clock", f"{_sentence(behind_ms)}; its {sample.signal} is kept"))
        self._errors.setdefault(sample.subject, {})[sample.signal] = error
        CLOCK_ERRORS.put(self._log, sample.subject, sample.signal, error)


def is_ahead(sample: Sample, now: int) -> bool:
    """Return whether a sample came from a clock that is ahead, and its time has not come yet."""
    return 0 < sample.alert_time < sample.time > now


def at_alert_times(samples: Iterable[Sample]) -> list[Sample]:
    """Return the samples in order, as the rules on measured values take them."""
    moved = (replace(one, time=one.alert_time, device=f"{one.device}~") if one.alert_time else one for one in samples)
    return sorted(moved, key=sample_order)


def logged_at_alert_times(log: Log, subject: str, signal: str, start: int) -> Iterable[Sample]:
    """Return the log's samples as `at_alert_times` does, from `start` on or earlier."""
    if CLOCK_ERRORS.get(log, subject, signal) is None:
        return log.samples(subject, signal, start, END)
    # The device's clock and the engine's may each have been as far out as we allow.
    moved = at_alert_times(one for one in log.samples(subject, signal, start - 2 * FURTHEST_MS, END) if one.alert_time)
    right = (one for one in log.samples(subject, signal, start, END) if not one.alert_time)
    return heapq.merge(moved, right, key=sample_order)


def _sentence(behind_ms: int) -> str:
    if behind_ms < 0:
        return f"The device's clock is {describe_duration(-behind_ms)} ahead of the engine's"
    return f"The device's clock is {describe_duration(behind_ms)} behind the engine's, or its data is delayed"
