"""This module raises an alert when a stream of samples stops."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from operator import attrgetter

from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.rulebook import RuleSet
from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.alerts.transitions import COHORT, AlertKey, Transition
from physiostream.monitor.events import Event
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.samples.sample import Sample, by_signal
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import BEGINNING, END, MINUTE, from_datetime, stamp

STREAMING_AFTER = 3
"""Samples in a row, each within the freshness limit of the one before."""
_STORM_SUBJECTS, _STORM_SHARE = 5, 0.1
_RECHECK_MS = 5 * MINUTE
STREAMS = NoteKind("stream", bool)
"""The signals that each subject has been streaming."""
_time, _signal = attrgetter("time"), attrgetter("signal")


@dataclass(slots=True)
class _Stream:
    last: int | None
    """None until it is looked up in the log, which spares a start with many subjects."""
    run: int


@dataclass(slots=True)
class _Gap:
    """A stream that is silent, or well on its way."""

    key: AlertKey
    last: int
    limit_ms: int
    is_silent: bool


class SilenceDetector:
    """Follows each subject's streams, and fires the silence rules on those that have stopped."""

    def __init__(
        self,
        log: Log,
        alerts: AlertManager,
        roster: Mapping[str, Enrolment],
        rules: Callable[[str], RuleSet],
        grace_ms: int,
    ) -> None:
        self._log, self._alerts, self._roster, self._rules, self._grace_ms = log, alerts, roster, rules, grace_ms
        self._streams: dict[str, dict[str, _Stream]] = {}
        self._due: dict[str, int] = {}
        """When each subject is next worth a look, so that a sweep passes over the healthy."""
        self._listening_since = BEGINNING
        for subject, signal, _ in STREAMS.all(self._log):
            self._streams.setdefault(subject, {})[signal] = _Stream(None, STREAMING_AFTER)
            self._due[subject] = BEGINNING
        for enrolment in roster.values():
            self.expect(enrolment)

    def expect(self, enrolment: Enrolment) -> None:
        """Start to expect the signals that a roster entry lists."""
        for signal in enrolment.signals:
            self._streams.setdefault(enrolment.subject, {}).setdefault(signal, _Stream(None, 0))
        self._due[enrolment.subject] = BEGINNING

    def forget(self, subject: str) -> None:
        """Stop following an erased subject."""
        self._streams.pop(subject, None)
        self._due.pop(subject, None)

    def listen_from(self, now: int) -> None:
        """Record that the engine could receive nothing before `now`, so that no device is blamed for it."""
        self._listening_since = now

    def step_back(self, by_ms: int) -> None:
        """Follow a wall clock that has stepped back, so that no silence is noticed later for it."""
        self._listening_since -= by_ms
        self._due = dict.fromkeys(self._due, BEGINNING)

    def observe(self, samples: Sequence[Sample], newest: dict[str, int], now: int) -> None:
        """Take one subject's new, ordered samples. `newest` is the time of each signal before them."""
        for signal, part in by_signal(samples).items():
            self._observe_signal(part, newest.get(signal, BEGINNING), now)

    def observe_on_event_time(self, samples: Sequence[Sample], newest: dict[str, int], events: list[Event]) -> None:
        """Take one subject's new, ordered samples, and judge it on its own clock. It may change `newest`.

        That clock stands still while the engine hears nothing, so there is no grace period.
        """
        subject = samples[0].subject
        if subject not in self._alerts.open and len({*newest, *map(_signal, samples)}) == 1:
            self.observe(samples, newest, max(newest.values(), default=BEGINNING))
            return  # only another signal could show that this one is silent
        for start, stop in pairwise([0, *sorted({*self._check_points(samples, newest), len(samples)})]):
            self.observe(samples[start:stop], newest, max(newest.values(), default=BEGINNING))
            for signal, part in by_signal(samples[start:stop]).items():
                newest[signal] = max(newest.get(signal, BEGINNING), part[-1].time)
            now = max(newest.values())
            for gap in self._gaps(subject, now, BEGINNING, events):
                self._fire(gap, now, events)

    def sweep(self, now: int, events: list[Event]) -> None:
        """Judge everybody. Many streams that stop together are one notice: the fault is not theirs."""
        due = [subject for subject, time in self._due.items() if time <= now]
        gaps = [gap for subject in due for gap in self._gaps(subject, now, self._listening_since, events)]
        storm = max(_STORM_SUBJECTS, _STORM_SHARE * len(self._streams))
        rules = self._rules(COHORT).rules
        for found in list(self._alerts.open.get(COHORT, {}).values()):
            key, onset = AlertKey.of(found.alert, rules.get(found.alert.rule)), from_datetime(found.alert.since)
            covered, others = _stopped_near(gaps, key, onset)
            if len(covered) < storm:
                self._alerts.apply(key, Transition(False, now, onset, found.alert.severity), now, events)
            elif found.is_breaching:
                gaps = others
        while gap := next((gap for gap in gaps if gap.is_silent), None):
            key = AlertKey(COHORT, gap.key.name, gap.key.source, rules.get(gap.key.name), gap.last)
            together, gaps = _stopped_near(gaps, key, gap.last)
            if len(together) >= storm and key.rule:
                detail = f"{len(together)} subjects' {key.source} stopped near {stamp(gap.last)}"
                self._alerts.apply(key, Transition(True, now, gap.last, key.rule.severity, None, detail), now, events)
            else:
                for gap in together:
                    self._fire(gap, now, events)

    def _observe_signal(self, samples: Sequence[Sample], newest_before: int, now: int) -> None:
        """Take new, ordered samples of one subject and signal."""
        if samples[-1].action == "retract":
            return
        subject, signal = samples[0].subject, SIGNALS[samples[0].signal]
        streams = self._streams.get(subject)
        stream = streams.get(signal.name) if streams else None
        if stream is None:
            if not signal.streams or samples[-1].time < now - signal.fresh_ms:
                return
            stream = self._streams.setdefault(subject, {})[signal.name] = _Stream(None, 0)
        before = max(stream.last or BEGINNING, min(newest_before, now))  # the log's newest may be from a wrong clock
        if stream.run < STREAMING_AFTER and signal.streams and samples[-1].time >= now - signal.fresh_ms:
            last = before
            for sample in samples[-STREAMING_AFTER:]:
                stream.run = stream.run + 1 if sample.time - last <= signal.fresh_ms else 1
                last = sample.time
            if stream.run >= STREAMING_AFTER:
                STREAMS.put(self._log, subject, signal.name, True)
        if stream.last is None or subject in self._alerts.open:
            self._due[subject] = BEGINNING
        stream.last = max(before, samples[-1].time)

    def _check_points(self, samples: Sequence[Sample], newest: dict[str, int]) -> Iterator[int]:
        """Yield how many of `samples` have come whenever a gap outlasts its limit, and when it ends."""
        subject, parts = samples[0].subject, by_signal(samples)
        followed = {*self._streams.get(subject, ()), *(signal for signal in parts if SIGNALS[signal].streams)}
        for signal, (_, rule) in product(followed, self._rules(subject).silence):
            limit_ms = _limit_ms(rule, signal)
            times = [newest.get(signal, BEGINNING), *map(_time, parts.get(signal, ())), END]
            for turn in [turn for a, b in pairwise(times) if b - a > limit_ms for turn in (a + limit_ms + 1, b)]:
                if (index := bisect_left(samples, turn, key=_time)) < len(samples):
                    yield bisect_right(samples, samples[index].time, key=_time)

    def _gaps(self, subject: str, now: int, listening_since: int, events: list[Event]) -> Iterator[_Gap]:
        """Yield the gaps that have no alert yet, and resolve the alerts of streams that are back or not expected."""
        due = END
        for name, rule in self._rules(subject).silence:
            for signal, stream in self._streams.get(subject, {}).items():
                if rule.on not in ("", signal):
                    continue
                limit_ms = _limit_ms(rule, signal)
                if stream.last is None:
                    stream.last = self._log.newest(subject).get(signal, BEGINNING)
                stream.last = min(stream.last, now)  # a time that is ahead must not put off the alert
                key = AlertKey(subject, name, signal, rule)
                last = self._counted_from(subject, signal, stream, now)
                found, due = self._alerts.find(key), min(due, now + min(_RECHECK_MS, limit_ms // 2))
                if found and now - last <= limit_ms:
                    self._alerts.apply(key, Transition(False, now, last, rule.severity), now, events)
                if now - last > limit_ms // 2 and not (found and found.is_breaching):
                    in_grace, due = now - listening_since < min(self._grace_ms, limit_ms), BEGINNING
                    yield _Gap(key, last, limit_ms, now - last > limit_ms and not in_grace)
        self._due[subject] = due

    def _counted_from(self, subject: str, signal: str, stream: _Stream, now: int) -> int:
        """Return when this stream's silence began, or END if it is not expected now."""
        last, streaming = stream.last or BEGINNING, stream.run >= STREAMING_AFTER
        if not self._roster:
            return last if streaming else END
        if (enrolment := self._roster.get(subject)) is None:
            return END
        start, end = enrolment.period()
        expected = signal in enrolment.signals if enrolment.signals else streaming
        return max(last, start) if expected and now < end else END

    def _fire(self, gap: _Gap, now: int, events: list[Event]) -> None:
        if gap.is_silent and gap.key.rule:
            detail = f"no {gap.key.source} since {stamp(gap.last)}"
            self._alerts.apply(
                gap.key, Transition(True, now, gap.last, gap.key.rule.severity, None, detail), now, events
            )


def _limit_ms(rule: Rule, signal: str) -> int:
    return SIGNALS[signal].fresh_ms if rule.silent is True else int(rule.silent)


def _stopped_near(gaps: list[_Gap], key: AlertKey, time: int) -> tuple[list[_Gap], list[_Gap]]:
    """Split the gaps into those of this rule and signal that began near `time`, and the others."""
    near: list[_Gap] = []
    others: list[_Gap] = []
    for gap in gaps:
        is_alike = (gap.key.name, gap.key.source) == (key.name, key.source)
        (near if is_alike and abs(gap.last - time) <= gap.limit_ms // 2 else others).append(gap)
    return near, others
