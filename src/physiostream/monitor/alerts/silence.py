"""Notice streams that have stopped."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from operator import attrgetter

from physiostream.monitor.alerts.manager import Desk
from physiostream.monitor.alerts.rulebook import RuleSet
from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.alerts.transitions import COHORT, Case, Change
from physiostream.monitor.events import Event
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.samples.sample import Sample, by_signal
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import Notes
from physiostream.monitor.times import BEGINNING, END, MINUTE, from_datetime, stamp

STREAMING_AFTER = 3
"""Samples in a row, each within the freshness limit of the one before."""
_STORM_SUBJECTS, _STORM_SHARE = 5, 0.1
_RECHECK_MS = 5 * MINUTE
_time, _signal = attrgetter("time"), attrgetter("signal")


@dataclass(slots=True)
class _Stream:
    last: int | None
    """None until it is looked up in the log, which spares a start with many subjects."""
    run: int


@dataclass(slots=True)
class _Lapse:
    """A stream that is silent, or well on its way."""

    case: Case
    last: int
    limit_ms: int
    is_silent: bool


class Silence:
    def __init__(
        self, log: Log, desk: Desk, roster: Mapping[str, Enrolment], rules: Callable[[str], RuleSet], grace_ms: int
    ) -> None:
        self._log, self._desk, self._roster, self._rules, self._grace_ms = log, desk, roster, rules, grace_ms
        self._notes = Notes(log, "stream", bool)
        self._streams: dict[str, dict[str, _Stream]] = {}
        self._due: dict[str, int] = {}
        """When each subject is next worth a look, so that a sweep passes over the healthy."""
        self._listening_since = BEGINNING
        for subject, signal, _ in self._notes:
            self._streams.setdefault(subject, {})[signal] = _Stream(None, STREAMING_AFTER)
            self._due[subject] = BEGINNING
        for enrolment in roster.values():
            self.expect(enrolment)

    def expect(self, enrolment: Enrolment) -> None:
        for signal in enrolment.signals:
            self._streams.setdefault(enrolment.subject, {}).setdefault(signal, _Stream(None, 0))
        self._due[enrolment.subject] = BEGINNING

    def forget(self, subject: str) -> None:
        self._streams.pop(subject, None)
        self._due.pop(subject, None)

    def listen_from(self, now: int) -> None:
        """The engine could hear nothing before `now`, so silence until then is no device's fault."""
        self._listening_since = now

    def hear(self, samples: Sequence[Sample], newest: dict[str, int], now: int) -> None:
        """Take one subject's new, ordered samples. `newest` is the time of each signal before them."""
        for signal, part in by_signal(samples).items():
            self._heard(part, newest.get(signal, BEGINNING), now)

    def follow(self, samples: Sequence[Sample], newest: dict[str, int], events: list[Event]) -> None:
        """Hear one subject's new, ordered samples, and judge it on its own clock. It may change `newest`.

        That clock stands still while the engine hears nothing, so there is no grace period.
        """
        subject = samples[0].subject
        if subject not in self._desk.open and len({*newest, *map(_signal, samples)}) == 1:
            self.hear(samples, newest, max(newest.values(), default=BEGINNING))
            return  # only another signal could show that this one is silent
        for start, stop in pairwise([0, *sorted({*self._turns(samples, newest), len(samples)})]):
            self.hear(samples[start:stop], newest, max(newest.values(), default=BEGINNING))
            for signal, part in by_signal(samples[start:stop]).items():
                newest[signal] = max(newest.get(signal, BEGINNING), part[-1].time)
            now = max(newest.values())
            for lapse in self._lapses(subject, now, BEGINNING, events):
                self._fire(lapse, now, events)

    def sweep(self, now: int, events: list[Event]) -> None:
        """Judge everybody. Many streams that stop together are one notice: the fault is not theirs."""
        due = [subject for subject, time in self._due.items() if time <= now]
        lapses = [lapse for subject in due for lapse in self._lapses(subject, now, self._listening_since, events)]
        storm = max(_STORM_SUBJECTS, _STORM_SHARE * len(self._streams))
        rules = self._rules(COHORT).rules
        for found in list(self._desk.open.get(COHORT, {}).values()):
            case, onset = Case.of(found.alert, rules.get(found.alert.rule)), from_datetime(found.alert.since)
            covered, others = _stopped_near(lapses, case, onset)
            if len(covered) < storm:
                self._desk.report(case, Change(False, now, onset, found.alert.severity), now, events)
            elif found.is_breaching:
                lapses = others
        while lapse := next((lapse for lapse in lapses if lapse.is_silent), None):
            case = Case(COHORT, lapse.case.name, lapse.case.source, rules.get(lapse.case.name), lapse.last)
            together, lapses = _stopped_near(lapses, case, lapse.last)
            if len(together) >= storm and case.rule:
                detail = f"{len(together)} subjects' {case.source} stopped near {stamp(lapse.last)}"
                self._desk.report(case, Change(True, now, lapse.last, case.rule.severity, None, detail), now, events)
            else:
                for lapse in together:
                    self._fire(lapse, now, events)

    def _heard(self, samples: Sequence[Sample], newest_before: int, now: int) -> None:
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
        if stream.run < STREAMING_AFTER and signal.streams and samples[-1].time >= now - signal.fresh_ms:
            last = newest_before
            for sample in samples[-STREAMING_AFTER:]:
                stream.run = stream.run + 1 if sample.time - last <= signal.fresh_ms else 1
                last = sample.time
            if stream.run >= STREAMING_AFTER:
                self._notes.put(subject, signal.name, True)
        if stream.last is None or subject in self._desk.open:
            self._due[subject] = BEGINNING
        stream.last = max(newest_before, samples[-1].time)

    def _turns(self, samples: Sequence[Sample], newest: dict[str, int]) -> Iterator[int]:
        """How many of `samples` have come whenever a gap outlasts its limit, and when it ends."""
        subject, parts = samples[0].subject, by_signal(samples)
        watched = {*self._streams.get(subject, ()), *(signal for signal in parts if SIGNALS[signal].streams)}
        for signal, (_, rule) in product(watched, self._rules(subject).silence):
            limit_ms = _limit_ms(rule, signal)
            times = [newest.get(signal, BEGINNING), *map(_time, parts.get(signal, ())), END]
            for turn in [turn for a, b in pairwise(times) if b - a > limit_ms for turn in (a + limit_ms + 1, b)]:
                if (index := bisect_left(samples, turn, key=_time)) < len(samples):
                    yield bisect_right(samples, samples[index].time, key=_time)

    def _lapses(self, subject: str, now: int, listening_since: int, events: list[Event]) -> Iterator[_Lapse]:
        """Those that have no alert yet. It also resolves the alerts of streams that are back, or no longer expected."""
        due = END
        for name, rule in self._rules(subject).silence:
            for signal, stream in self._streams.get(subject, {}).items():
                if rule.on not in ("", signal):
                    continue
                limit_ms = _limit_ms(rule, signal)
                if stream.last is None:
                    stream.last = self._log.newest(subject).get(signal, BEGINNING)
                last, case = self._counted_from(subject, signal, stream, now), Case(subject, name, signal, rule)
                found, due = self._desk.find(case), min(due, now + min(_RECHECK_MS, limit_ms // 2))
                if found and now - last <= limit_ms:
                    self._desk.report(case, Change(False, now, last, rule.severity), now, events)
                if now - last > limit_ms // 2 and not (found and found.is_breaching):
                    patient, due = now - listening_since < min(self._grace_ms, limit_ms), BEGINNING
                    yield _Lapse(case, last, limit_ms, now - last > limit_ms and not patient)
        self._due[subject] = due

    def _counted_from(self, subject: str, signal: str, stream: _Stream, now: int) -> int:
        """When this stream's silence began, or END if it is not expected now."""
        last, streaming = stream.last or BEGINNING, stream.run >= STREAMING_AFTER
        if not self._roster:
            return last if streaming else END
        if (enrolment := self._roster.get(subject)) is None:
            return END
        start, end = enrolment.period()
        expected = signal in enrolment.signals if enrolment.signals else streaming
        return max(last, start) if expected and now < end else END

    def _fire(self, lapse: _Lapse, now: int, events: list[Event]) -> None:
        if lapse.is_silent and lapse.case.rule:
            detail = f"no {lapse.case.source} since {stamp(lapse.last)}"
            self._desk.report(
                lapse.case, Change(True, now, lapse.last, lapse.case.rule.severity, None, detail), now, events
            )


def _limit_ms(rule: Rule, signal: str) -> int:
    return SIGNALS[signal].fresh_ms if rule.silent is True else int(rule.silent)


def _stopped_near(lapses: list[_Lapse], case: Case, time: int) -> tuple[list[_Lapse], list[_Lapse]]:
    """The lapses of this rule and signal that began near `time`, and the others."""
    near: list[_Lapse] = []
    others: list[_Lapse] = []
    for lapse in lapses:
        is_alike = (lapse.case.name, lapse.case.source) == (case.name, case.source)
        (near if is_alike and abs(lapse.last - time) <= lapse.limit_ms // 2 else others).append(lapse)
    return near, others
