"""The engine: it takes samples and the time, and gives readings and events. It does no input or output."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np
from msgspec import Struct

from physiostream.monitor.alerts.evaluator import Condition
from physiostream.monitor.alerts.manager import Desk
from physiostream.monitor.alerts.notification import tell_rebuild, tell_step
from physiostream.monitor.alerts.rulebook import RuleBook, RuleSet
from physiostream.monitor.alerts.silence import Silence
from physiostream.monitor.alerts.transitions import Case, Change
from physiostream.monitor.ingest.admission import Clock, Gate
from physiostream.monitor.ingest.duplicates import admit, remove
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import Readings
from physiostream.monitor.samples.sample import Sample, by_signal
from physiostream.monitor.settings import Settings
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.memory_log import MemoryLog
from physiostream.monitor.state.rebuilds import Mark, Marks, rebuild
from physiostream.monitor.state.sample_columns import Arrival, arrivals
from physiostream.monitor.state.subject_cache import Residents, Subject
from physiostream.monitor.state.track_runner import Lane, Plan, Step, TrackError
from physiostream.monitor.times import BEGINNING, END, SECOND
from physiostream.monitor.track import sample_order

__all__ = ["Clock", "Engine"]

_SUBJECTS_AT_ONCE = 32
"""Enough to share the cost of making columns, and few enough to stay in the processor's cache."""
_REBUILT_SAMPLES_A_TICK = 5000
_PROVISIONALS_A_TICK = 40


class _Admission(Struct, gc=False):
    """One subject's samples that changed the log, and how things stood before them."""

    subject: Subject
    samples: Sequence[Sample]
    lanes: list[Lane]
    newest: dict[str, int]


class Engine:
    """`now` is always the wall clock, in Unix milliseconds.

    On the "samples" clock, freshness and silence go by each subject's newest sample instead.
    """

    def __init__(self, settings: Settings | None = None, log: Log | None = None, clock: Clock = "wall") -> None:
        settings = settings or Settings()
        self.log: Log = MemoryLog() if log is None else log
        self.clock, self._limits = clock, settings.limits
        self.tracks, default_rules = settings.build_tracks()
        self._rulebook = RuleBook(default_rules, settings.rules, self.tracks)
        plans = [Plan(track, stored=True) for track in self.tracks]
        plans += [Plan(track, stored=False) for track in self._rulebook.measured]
        self._plans = {plan.track.name: plan for plan in plans}
        self._plans_for = lru_cache(1024)(partial(_fed_by, plans))
        self.reload()

    def reload(self) -> None:
        """Forget everything that is not in the log, as after a commit that failed."""
        self._gate = Gate(self.log, self.clock, self._limits.subjects)
        self.roster = self._gate.roster
        self.marks = Marks(self.log)
        self._residents = Residents(self.log, self.marks, self._rules, self._limits)
        self.desk = Desk(self.log)
        self.silence = Silence(self.log, self.desk, self.roster, self._rules, self._limits.silence_grace)
        self._rules_are_new = True
        self._swept_at, self._unswept = BEGINNING, list[str]()

    @property
    def subjects_in_memory(self) -> int:
        return len(self._residents.subjects)

    def reading_names(self) -> list[str]:
        return [kind.name for track in self.tracks for kind in track.readings]

    def warm_up(self) -> None:
        """Load or compile every kernel now, and not at somebody's first sample."""
        for plan in self._plans.values():
            plan.track.warm_up()
            for _, watch in self._rules("").watches.get(plan.track.name, ()):
                watch.follow(condition := Condition.restored(), np.empty((0, watch.kind.width)))
                watch.standing(condition)

    def feed(self, samples: Iterable[Sample], now: int, *, notify: bool = True) -> Outcome:
        """Take samples in any order. Without `notify` they are history, however fresh."""
        outcome = Outcome()
        admissions = self._admissions(samples, now, outcome)
        while some := list(islice(admissions, _SUBJECTS_AT_ONCE)):
            for admission, arrival in zip(some, arrivals([one.samples for one in some]), strict=True):
                self._run(admission, arrival, now, notify, outcome)
        self._residents.evict(now)
        return outcome

    def tick(self, now: int) -> Outcome:
        """Do what time alone brings: rebuilds, silence, repeats and provisional readings. Call it often."""
        outcome, budget = Outcome(), _REBUILT_SAMPLES_A_TICK
        for name, track, mark in self.marks.due(now):
            budget -= self._rebuild(name, track, mark, now, outcome)
            if budget <= 0:
                break
        if abs(now - self._swept_at) >= SECOND:
            self._swept_at = now
            self._remind(now, outcome)
            if self.clock == "wall":
                self.silence.sweep(now, outcome.events)
                self._unswept = self._unswept or list(self._residents.subjects)
            self._residents.evict(now)
        for name in self._unswept[-_PROVISIONALS_A_TICK:]:
            if subject := self._residents.subjects.get(name):
                self._provisional(subject, now, outcome)
        del self._unswept[-_PROVISIONALS_A_TICK:]
        return outcome

    def settle(self, now: int, subject: str | None = None) -> Outcome:
        """Do the waiting rebuilds at once."""
        outcome = Outcome()
        for name, track, mark in self.marks.due(END - 1):
            if subject in (None, name):
                self._rebuild(name, track, mark, now, outcome)
        return outcome

    def overdue(self, quiet_ms: int) -> Outcome:
        """The provisional readings that would follow if every subject in memory now went quiet for that long."""
        outcome = Outcome()
        for subject in self._residents.subjects.values():
            self._provisional(subject, max(subject.newest.values()) + quiet_ms, outcome)
        return outcome

    def recompute(self, name: str, now: int) -> Outcome:
        """Replace all of a subject's readings with those of the present models and settings."""
        subject = self._residents.load(name, now)
        for plan in self._plans_for(tuple(subject.newest)):
            self.marks.add(name, plan.track.name, Mark(BEGINNING, notify=False), now)
        return self.settle(now, name)

    def remove(self, samples: Iterable[Sample], now: int) -> int:
        """Take samples out of the log as if they had never come, and give how many. Rebuilds follow."""
        count = 0
        for name, own in _by_subject(samples):
            was_counted = bool(self.log.newest(name))
            for signal, part in by_signal(own).items():
                removed = remove(self.log, part)
                count += len(removed)
                for plan in self._plans_for((signal,)) if removed else ():
                    self.marks.add(name, plan.track.name, Mark(removed[0].time, notify=False), now)
            self._residents.forget(name)
            self._gate.subject_count -= was_counted and not self.log.newest(name)
        return count

    def enrol(self, enrolment: Enrolment, now: int) -> None:
        self._gate.enrol(enrolment, now)
        self.silence.expect(enrolment)
        self._residents.forget(enrolment.subject)  # its group may have other rules
        self._rules_are_new = True

    def erase(self, name: str, now: int) -> None:
        """Delete all that is known of a subject, but for its id and the time, so that resent samples are refused."""
        self._gate.erase(name, now)
        self._residents.forget(name)
        self.desk.open.pop(name, None)
        self.marks.forget(name)
        self.silence.forget(name)

    def _admissions(self, samples: Iterable[Sample], now: int, outcome: Outcome) -> Iterator[_Admission]:
        for name, own in _by_subject(samples):
            subject = self._residents.load(name, now)
            if not (own := self._gate.screen(own, subject.newest, now, outcome.events)):
                if not subject.newest:
                    self._residents.forget(name)
            elif (admission := self._admit(subject, own, now, outcome)).samples:
                yield admission

    def _admit(self, subject: Subject, samples: list[Sample], now: int, outcome: Outcome) -> _Admission:
        parts, before, lanes = by_signal(samples), subject.newest.copy(), []
        for plan in self._plans_for(tuple(parts)):  # lanes load first, because loading runs whatever the log has
            lane = subject.lanes.get(plan.track.name)
            if lane is None and plan.is_needed((*parts, *before)):
                lane = self._residents.lane(subject, plan, samples[0].time, now, outcome.events)
            if lane is not None:
                lanes.append(lane)
        admitted: list[Sample] = []
        for signal, part in parts.items():
            newest = before.get(signal, BEGINNING)
            if new := admit(self.log, part, newest, outcome):
                admitted += new
                subject.newest[signal] = max(newest, new[-1].time)
        if len(parts) > 1:
            admitted.sort(key=sample_order)
        outcome.stored += admitted
        return _Admission(subject, admitted, lanes, before)

    def _run(self, admission: _Admission, arrival: Arrival, now: int, notify: bool, outcome: Outcome) -> None:
        subject, samples, first = admission.subject, admission.samples, sample_order(admission.samples[0])
        present = self._present(admission.newest, now) if notify else END
        for lane in admission.lanes:
            fresh = arrival if first > lane.position else Arrival.of(self._mark_late(lane, samples, now, notify))
            try:
                step = lane.advance(fresh)
            except TrackError as error:
                since = fresh.samples[0].time
                outcome.events.append(self._residents.quarantine(subject, lane.plan, since, error, now))
                continue
            if step is not None:
                self._emit(lane, step, now, present, outcome)
        if self.clock == "samples" and notify:
            self.silence.follow(samples, admission.newest, outcome.events)
        else:
            self.silence.hear(samples, admission.newest, present)

    def _mark_late(self, lane: Lane, samples: Sequence[Sample], now: int, notify: bool) -> list[Sample]:
        """Ask for a rebuild from the first late sample that matters, and give those that are not late."""
        fresh = [sample for sample in samples if sample_order(sample) > lane.position]
        if late := [sample for sample in samples[: len(samples) - len(fresh)] if lane.would_change(sample)]:
            mark = Mark(late[0].time, notify, edited=any(sample.action for sample in late))
            self.marks.add(lane.subject, lane.plan.track.name, mark, now)
        return fresh

    def _emit(self, lane: Lane, step: Step, now: int, present: int, outcome: Outcome) -> None:
        plan, name = lane.plan, lane.subject
        if plan.stored:
            for kind, rows in zip(plan.track.readings, step.rows, strict=True):
                if len(rows):
                    outcome.readings.append(readings := Readings(name, kind, rows))
                    self.log.append_readings(readings, plan.made_by)
        if step.changes or name in self.desk.open:
            tell_step(self.desk, lane, step, present, now, outcome.events)
        lane.checkpoint(self.log)

    def _rebuild(self, name: str, track: str, mark: Mark, now: int, outcome: Outcome) -> int:
        """Give the number of samples that it ran."""
        subject, plan = self._residents.load(name, now), self._plans.get(track)
        if plan is None:  # the config has turned this track off; its mark waits for it
            self.marks.suspend(name, track, mark.since, now)
            return 0
        try:
            lane, count = rebuild(self.log, self.desk, plan, name, subject.rules, mark.since, outcome)
        except TrackError as error:
            outcome.events.append(self._residents.quarantine(subject, plan, mark.since, error, now))
            return 0
        self.marks.remove(name, track)
        subject.lanes[track] = lane
        if mark.notify:
            tell_rebuild(self.desk, lane, mark, self._present(subject.newest, now), now, outcome.events)
        return count

    def _remind(self, now: int, outcome: Outcome) -> None:
        for found in self.desk.all_open():
            if not (found.timer(now) or self._rules_are_new):
                continue
            alert, rules = found.alert, self._rules(found.alert.subject)
            case = Case.of(alert, rules.rules.get(alert.rule))
            newest = {} if self.clock == "wall" else self._residents.load(alert.subject, now).newest
            present = self._present(newest, now)
            if found.is_breaching and (case.rule is None or case.rule.on not in ("", case.source)):
                gone = Change(False, present, present, alert.severity, None, "the config no longer has this rule")
                self.desk.report(case, gone, now, outcome.events)
            elif found.timer(now):
                self.desk.remind(case, self._latest(case, rules, now, outcome), present, now, outcome.events)
        self._rules_are_new = False

    def _latest(self, case: Case, rules: RuleSet, now: int, outcome: Outcome) -> Change | None:
        """The rule's newest value, if it is fresh."""
        for track, watches in rules.watches.items():
            if any(watch.name == case.name for _, watch in watches):
                subject = self._residents.load(case.subject, now)
                lane = self._residents.lane(subject, self._plans[track], END, now, outcome.events)
                for _, watch, condition in lane.watched if lane else ():
                    standing = watch.standing(condition)
                    if watch.name == case.name and standing.time >= self._present(subject.newest, now) - watch.fresh_ms:
                        return standing
        return None

    def _provisional(self, subject: Subject, now: int, outcome: Outcome) -> None:
        for lane in list(subject.lanes.values()):
            try:
                outcome.readings += lane.provisional(now)
            except TrackError as error:
                outcome.events.append(self._residents.quarantine(subject, lane.plan, lane.position[0], error, now))

    def _rules(self, name: str) -> RuleSet:
        enrolment = self.roster.get(name)
        return self._rulebook.for_subject(name, enrolment.group if enrolment else None)

    def _present(self, newest: dict[str, int], now: int) -> int:
        return now if self.clock == "wall" else max(newest.values(), default=BEGINNING)


def _fed_by(plans: list[Plan], signals: tuple[str, ...]) -> list[Plan]:
    return list(dict.fromkeys(plan for signal in signals for plan in plans if signal in plan.track.signals))


def _by_subject(samples: Iterable[Sample]) -> Iterator[tuple[str, list[Sample]]]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.subject].append(sample)
    for name, group in groups.items():
        group.sort(key=sample_order)
        yield name, group
