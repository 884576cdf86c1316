"""The engine: it takes samples and the time, and gives readings and events. It does no input or output."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np
from msgspec.structs import replace

from physiostream.monitor.admission import admit, remove
from physiostream.monitor.desk import Case, Desk
from physiostream.monitor.events import Notice
from physiostream.monitor.lane import ALL_SIGNALS, Lane, Plan, Step, TrackError
from physiostream.monitor.lifecycle import Phase
from physiostream.monitor.log import Log
from physiostream.monitor.memory_log import MemoryLog
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import Readings
from physiostream.monitor.rebuilds import Mark, Marks, rebuild
from physiostream.monitor.roster import Enrolment, enrolments, erasures
from physiostream.monitor.rulebook import RuleBook, RuleSet
from physiostream.monitor.samples import Sample
from physiostream.monitor.settings import Settings
from physiostream.monitor.silence import Silence
from physiostream.monitor.times import BEGINNING, DAY, END, MINUTE, SECOND, stamp
from physiostream.monitor.track import Block, sample_order
from physiostream.monitor.watch import Change, Condition

Clock = Literal["wall", "samples"]

_AHEAD_MS = {"wall": 5 * MINUTE, "samples": 366 * DAY}
"""How far past now a sample may be. An accelerated feed runs ahead of the wall, but no feed leaps a year."""
_REBUILT_SAMPLES_A_TICK = 5000
_SUBJECTS_A_SWEEP = 2000


@dataclass(slots=True)
class Subject:
    name: str
    rules: RuleSet
    newest: dict[str, int]
    """The time of the newest sample of each signal."""
    lanes: dict[str, Lane] = field(default_factory=dict)
    used_at: int = 0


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
        self._fed_by = {signal: [plan for plan in plans if signal in plan.track.signals] for signal in ALL_SIGNALS}
        self.reload()

    def reload(self) -> None:
        """Forget everything that is not in the log, as after a commit that failed."""
        self._subjects: OrderedDict[str, Subject] = OrderedDict()
        self._subject_count = self.log.subject_count()
        self.roster = {subject: enrolment for subject, _, enrolment in enrolments(self.log)}
        self._erased = {subject: time for subject, _, time in erasures(self.log)}
        self.marks = Marks(self.log)
        self.desk = Desk(self.log)
        self.silence = Silence(self.log, self.desk, self.roster, self._rules, self._limits.silence_grace)
        self._is_first_sweep = True
        self._swept_at, self._unswept = BEGINNING, iter(list[str]())

    @property
    def subjects_in_memory(self) -> int:
        return len(self._subjects)

    def reading_names(self) -> list[str]:
        return [kind.name for track in self.tracks for kind in track.readings]

    def warm_up(self) -> None:
        """Load or compile every kernel now, and not at somebody's first sample."""
        for plan in self._plans.values():
            plan.track.warm_up()
            for _, watch in self._rules("").watches.get(plan.track.name, ()):
                watch.follow(Condition(), np.empty((0, watch.kind.width)), thorough=False)

    def feed(self, samples: Iterable[Sample], now: int, *, notify: bool = True) -> Outcome:
        """Take samples in any order. Without `notify` they are history, however fresh."""
        outcome = Outcome()
        for name, own in _by_subject(samples).items():
            subject = self._subject(name, now)
            if own := self._acceptable(subject, own, now, outcome):
                self._feed(subject, own, now, notify, outcome)
            elif not subject.newest:
                del self._subjects[name]
        self._evict(now)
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
                self._publish_provisional(now, outcome)
            self._evict(now)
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
        for subject in self._subjects.values():
            self._provisional(subject, max(subject.newest.values()) + quiet_ms, outcome)
        return outcome

    def recompute(self, name: str, now: int) -> Outcome:
        """Replace all of a subject's readings with those of the present models and settings."""
        subject = self._subject(name, now)
        for plan in self._plans_for(subject.newest):
            self.marks.add(name, plan.track.name, Mark(BEGINNING, notify=False), now)
        return self.settle(now, name)

    def remove(self, samples: Iterable[Sample], now: int) -> int:
        """Take samples out of the log as if they had never come, and give how many. Rebuilds follow."""
        count = 0
        for name, own in _by_subject(samples).items():
            was_counted = bool(self.log.newest(name))
            for signal, part in _by_signal(own).items():
                removed = remove(self.log, part)
                count += len(removed)
                for plan in self._fed_by[signal] if removed else ():
                    self.marks.add(name, plan.track.name, Mark(removed[0].time, notify=False), now)
            self._subjects.pop(name, None)
            self._subject_count -= was_counted and not self.log.newest(name)
        return count

    def enrol(self, enrolment: Enrolment, now: int) -> None:
        known = self.roster.get(enrolment.subject)
        enrolment = self.roster[enrolment.subject] = replace(enrolment, enrolled_at=known.enrolled_at if known else now)
        enrolments(self.log).put(enrolment.subject, "", enrolment)
        self.silence.expect(enrolment)
        self._subjects.pop(enrolment.subject, None)  # its group may have other rules
        self._is_first_sweep = True

    def erase(self, name: str, now: int) -> None:
        """Delete all that is known of a subject, but for its id and the time, so that resent samples are refused."""
        self._subject_count -= bool(self.log.newest(name))
        self.log.erase(name)
        erasures(self.log).put(name, "", now)
        self._erased[name] = now
        for held in (self._subjects, self.roster, self.desk.open):
            held.pop(name, None)
        self.marks.forget(name)
        self.silence.forget(name)

    def _acceptable(self, subject: Subject, samples: list[Sample], now: int, outcome: Outcome) -> list[Sample]:
        name, is_new = subject.name, not subject.newest
        earliest, latest = BEGINNING, now + _AHEAD_MS[self.clock]
        reason, message = "erased", "this subject was erased; only the roster can bring its id back"
        if name in self._erased:
            earliest = self._erased[name] if name in self.roster else END
        elif is_new and self._subject_count >= self._limits.subjects and name not in self.roster:
            earliest, reason, message = END, "too_many_subjects", f"the limit is {self._limits.subjects} subjects"
        accepted = samples
        if samples[0].time < earliest or samples[-1].time > latest:
            accepted, reached = [], max(subject.newest.values(), default=BEGINNING)
            for sample in samples:
                if sample.time < earliest:
                    outcome.events.append(sample.reject(reason, message))
                elif sample.time > latest and (self.clock == "wall" or sample.time > reached + _AHEAD_MS[self.clock]):
                    ahead = f"time {stamp(sample.time)} is too far ahead of now; is the device's clock right?"
                    outcome.events.append(sample.reject("time_in_future", ahead))
                else:
                    accepted.append(sample)
                    reached = max(reached, sample.time)
        if accepted and is_new:
            self._subject_count += 1
            if self.roster and name not in self.roster:
                outcome.events.append(Notice(name, "unknown_subject", "this id is not on the roster; it is stored"))
        return accepted

    def _feed(self, subject: Subject, samples: list[Sample], now: int, notify: bool, outcome: Outcome) -> None:
        parts = _by_signal(samples)
        # Lanes load first, because loading runs whatever the log has.
        lanes = [
            subject.lanes.get(plan.track.name) or self._lane(subject, plan, samples[0].time, now, outcome)
            for plan in self._plans_for(parts)
            if not (awaited := plan.awaited) or not (awaited.isdisjoint(parts) and awaited.isdisjoint(subject.newest))
        ]
        present = self._present(subject, now) if notify else END
        admitted: list[Sample] = []
        for signal, part in parts.items():
            newest = subject.newest.get(signal, BEGINNING)
            if new := admit(self.log, part, newest, outcome):
                admitted += new
                subject.newest[signal] = max(newest, new[-1].time)
                self.silence.heard(new, newest, present)
        if not admitted:
            return
        if len(parts) > 1:
            admitted.sort(key=sample_order)
        outcome.stored += admitted
        shared, first = Block.of(admitted, ALL_SIGNALS), sample_order(admitted[0])
        for lane in lanes:
            if lane is None:
                continue
            is_in_order = first > lane.position
            fresh = admitted if is_in_order else self._mark_late(lane, admitted, now, notify)
            try:
                step = lane.advance(fresh, shared if is_in_order else None, thorough=subject.name in self.desk.open)
            except TrackError as error:
                self._quarantine(subject, lane.plan, fresh[0].time, error, now, outcome)
                continue
            if step is not None:
                self._emit(lane, step, now, present, outcome)
        if self.clock == "samples" and notify and (len(subject.newest) > 1 or subject.name in self.desk.open):
            self.silence.check(subject.name, self._present(subject, now), outcome.events)

    def _mark_late(self, lane: Lane, samples: list[Sample], now: int, notify: bool) -> list[Sample]:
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
                    self.log.append_readings(readings, plan.made_by, step.count)
        is_open = name in self.desk.open
        for (index, watch), condition, changes in zip(lane.watches, lane.conditions, step.changes, strict=True):
            if not (changes or is_open or condition.phase is Phase.FIRING) or not len(step.rows[index]):
                continue
            case, fresh_since = Case(name, watch.name, watch.kind.name, watch.rule), present - watch.fresh_ms
            for change in changes:
                # The end of an alert that people were told of is always told, however late it is learned.
                is_live = change.time >= fresh_since or (not change.firing and present != END)
                is_live &= self.clock != "wall" or change is changes[-1]  # a backlog tells only how it ended
                if not (is_live and self.desk.report(case, change, now, outcome.events)):
                    self.desk.file(case, change)
            is_plain = condition.phase is Phase.RESOLVED or (
                condition.phase is Phase.FIRING and condition.score > watch.threshold
            )
            if condition.time >= max(fresh_since, step.rows[index][0, 0]) and is_plain:
                self.desk.report(case, watch.standing(condition), now, outcome.events)
        lane.checkpoint(self.log)

    def _rebuild(self, name: str, track: str, mark: Mark, now: int, outcome: Outcome) -> int:
        """Give the number of samples that it ran."""
        subject, plan = self._subject(name, now), self._plans.get(track)
        if plan is None:  # the config has turned this track off; its mark waits for it
            self.marks.suspend(name, track, mark.since, now)
            return 0
        try:
            lane, count = rebuild(self.log, self.desk, plan, name, subject.rules, mark.since, outcome)
        except TrackError as error:
            self._quarantine(subject, plan, mark.since, error, now, outcome)
            return 0
        self.marks.remove(name, track)
        subject.lanes[track] = lane
        for (_, watch), condition in zip(lane.watches, lane.conditions, strict=True) if mark.notify else ():
            standing = watch.standing(condition)
            # An old sample alone neither fires nor clears: it takes a fresh value that breaches, or an edit.
            is_fresh = condition.time >= self._present(subject, now) - watch.fresh_ms
            if (is_fresh and condition.score > watch.threshold) if standing.firing else mark.edited:
                case = Case(name, watch.name, watch.kind.name, watch.rule)
                change = standing if standing.firing else replace(standing, time=max(condition.time, mark.since))
                self.desk.report(case, change, now, outcome.events)
        return count

    def _quarantine(
        self, subject: Subject, plan: Plan, since: int, error: TrackError, now: int, outcome: Outcome
    ) -> None:
        subject.lanes.pop(plan.track.name, None)
        self.marks.suspend(subject.name, plan.track.name, since, now)
        message = f"track {plan.track.name} raised {error}; its samples are stored, and it is tried again at a restart"
        outcome.events.append(Notice(subject.name, "quarantined", message))

    def _remind(self, now: int, outcome: Outcome) -> None:
        for found in self.desk.all_open():
            if not (found.timer(now) or self._is_first_sweep):
                continue
            alert, rules = found.alert, self._rules(found.alert.subject)
            case = Case(alert.subject, alert.rule, alert.source, rules.rules.get(alert.rule))
            if found.is_breaching and (case.rule is None or case.rule.on not in ("", case.source)):
                gone = Change(False, now, now, alert.severity, None, "the config no longer has this rule")
                self.desk.report(case, gone, now, outcome.events)
            elif found.timer(now):
                self.desk.remind(case, self._latest(case, rules, now, outcome), now, outcome.events)
        self._is_first_sweep = False

    def _latest(self, case: Case, rules: RuleSet, now: int, outcome: Outcome) -> Change | None:
        """The rule's newest value, if it is fresh."""
        for track, watches in rules.watches.items():
            for position, (_, watch) in enumerate(watches):
                if watch.name == case.name:
                    subject = self._subject(case.subject, now)
                    lane = self._lane(subject, self._plans[track], END, now, outcome)
                    if lane and lane.conditions[position].time >= self._present(subject, now) - watch.fresh_ms:
                        return watch.standing(lane.conditions[position])
        return None

    def _publish_provisional(self, now: int, outcome: Outcome) -> None:
        names = list(islice(self._unswept, _SUBJECTS_A_SWEEP))
        if len(names) < _SUBJECTS_A_SWEEP:
            self._unswept = iter(list(self._subjects))
            names += islice(self._unswept, _SUBJECTS_A_SWEEP)
        for subject in filter(None, map(self._subjects.get, names)):
            self._provisional(subject, now, outcome)

    def _provisional(self, subject: Subject, now: int, outcome: Outcome) -> None:
        for lane in list(subject.lanes.values()):
            try:
                outcome.readings += lane.provisional(now)
            except TrackError as error:
                self._quarantine(subject, lane.plan, lane.position[0], error, now, outcome)

    def _subject(self, name: str, now: int) -> Subject:
        subject = self._subjects.get(name)
        if subject is None:
            subject = self._subjects[name] = Subject(name, self._rules(name), self.log.newest(name))
        self._subjects.move_to_end(name)
        subject.used_at = now
        return subject

    def _lane(self, subject: Subject, plan: Plan, since: int, now: int, outcome: Outcome) -> Lane | None:
        """None while it is quarantined. It then misses the samples from `since` on."""
        name, track = subject.name, plan.track
        if lane := subject.lanes.get(track.name):
            return lane
        if self.marks.is_suspended(name, track.name):
            self.marks.suspend(name, track.name, since, now)
            return None
        has_history = any(signal in subject.newest for signal in track.signals)
        saved = self.log.checkpoint(name, track.name, END) if has_history else None
        lane = Lane(plan, name, subject.rules.watches.get(track.name, ()), saved)
        try:
            for _ in lane.catch_up(self.log) if has_history else ():
                pass  # their readings are stored already, perhaps by another version
        except TrackError as error:
            self._quarantine(subject, plan, min(since, lane.position[0]), error, now, outcome)
            return None
        subject.lanes[track.name] = lane
        return lane

    def _plans_for(self, signals: Iterable[str]) -> Iterable[Plan]:
        return dict.fromkeys([plan for signal in signals for plan in self._fed_by[signal]])

    def _rules(self, name: str) -> RuleSet:
        enrolment = self.roster.get(name)
        return self._rulebook.for_subject(name, enrolment.group if enrolment else None)

    def _present(self, subject: Subject, now: int) -> int:
        return now if self.clock == "wall" else max(subject.newest.values(), default=BEGINNING)

    def _evict(self, now: int) -> None:
        while self._subjects:
            oldest = next(iter(self._subjects.values()))
            if len(self._subjects) <= self._limits.subjects_in_memory and now - oldest.used_at < self._limits.idle:
                return
            del self._subjects[oldest.name]


def _by_subject(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.subject].append(sample)
    for group in groups.values():
        group.sort(key=sample_order)
    return groups


def _by_signal(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.signal].append(sample)
    return groups
