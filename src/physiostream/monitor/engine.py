"""The engine takes samples and the time, and returns readings and events. It does no input or output."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np
from msgspec import Struct

from physiostream.monitor.alerts.evaluator import RuleState
from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.notification import notify_after_rebuild, notify_after_step
from physiostream.monitor.alerts.rulebook import RuleBook, RuleSet
from physiostream.monitor.alerts.silence import SilenceDetector
from physiostream.monitor.alerts.transitions import AlertKey, Transition
from physiostream.monitor.ingest.admission import AdmissionPolicy, Clock
from physiostream.monitor.ingest.duplicates import remove, store_new
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import Readings
from physiostream.monitor.samples.sample import Sample, by_signal
from physiostream.monitor.settings import Settings
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.memory_log import MemoryLog
from physiostream.monitor.state.rebuilds import DirtyMark, RebuildQueue, rebuild
from physiostream.monitor.state.sample_columns import SampleColumns, columns_of_groups
from physiostream.monitor.state.subject_cache import Subject, SubjectCache
from physiostream.monitor.state.track_runner import Step, TrackError, TrackRunner, TrackSpec
from physiostream.monitor.times import BEGINNING, END, SECOND
from physiostream.monitor.track import sample_order

__all__ = ["Clock", "Engine"]

_SUBJECTS_AT_ONCE = 32
"""Enough to share the cost of making columns, and few enough to stay in the processor's cache."""
_REBUILT_SAMPLES_A_TICK = 5000
_PROVISIONALS_A_TICK = 40


class _Accepted(Struct, gc=False):
    """Holds one subject's samples that changed the log, with the newest time of each signal before them."""

    subject: Subject
    samples: Sequence[Sample]
    runners: list[TrackRunner]
    newest: dict[str, int]


class Engine:
    """Runs every subject's tracks and alert rules over the samples that it is fed.

    `now` is always the wall clock, in Unix milliseconds. On the "samples" clock, freshness and silence go by each
    subject's newest sample instead.
    """

    def __init__(self, settings: Settings | None = None, log: Log | None = None, clock: Clock = "wall") -> None:
        settings = settings or Settings()
        self.log: Log = MemoryLog() if log is None else log
        self.clock, self._limits = clock, settings.limits
        self.tracks, default_rules = settings.build_tracks()
        self._rulebook = RuleBook(default_rules, settings.rules, self.tracks)
        specs = [TrackSpec(track, stored=True) for track in self.tracks]
        specs += [TrackSpec(track, stored=False) for track in self._rulebook.measured]
        self._specs = {spec.track.name: spec for spec in specs}
        self._specs_for = lru_cache(1024)(partial(_fed_by, specs))
        self.reload()

    def reload(self) -> None:
        """Forget everything that is not in the log, as after a commit that failed."""
        self._admission = AdmissionPolicy(self.log, self.clock, self._limits.subjects)
        self.roster = self._admission.roster
        self.rebuilds = RebuildQueue(self.log)
        self._cache = SubjectCache(self.log, self.rebuilds, self._rules, self._limits)
        self.alerts = AlertManager(self.log)
        self.silence = SilenceDetector(self.log, self.alerts, self.roster, self._rules, self._limits.silence_grace)
        self._rules_are_new = True
        self._swept_at, self._unswept = BEGINNING, list[str]()

    @property
    def subjects_in_memory(self) -> int:
        """The number of subjects whose state is loaded."""
        return len(self._cache.subjects)

    def reading_names(self) -> list[str]:
        """Return the name of every reading that the enabled tracks can produce."""
        return [kind.name for track in self.tracks for kind in track.readings]

    def warm_up(self) -> None:
        """Load or compile every kernel now, and not at somebody's first sample."""
        for spec in self._specs.values():
            spec.track.warm_up()
            for _, evaluator in self._rules("").evaluators.get(spec.track.name, ()):
                evaluator.evaluate(rule_state := RuleState.restored(), np.empty((0, evaluator.kind.width)))
                evaluator.current(rule_state)

    def feed(self, samples: Iterable[Sample], now: int, *, notify: bool = True) -> Outcome:
        """Store samples, given in any order, and return what follows. Without `notify` they alert nobody."""
        outcome = Outcome()
        accepted_groups = self._accept(samples, now, outcome)
        while some := list(islice(accepted_groups, _SUBJECTS_AT_ONCE)):
            for accepted, columns in zip(some, columns_of_groups([one.samples for one in some]), strict=True):
                self._run(accepted, columns, now, notify, outcome)
        self._cache.evict(now)
        return outcome

    def tick(self, now: int) -> Outcome:
        """Do what time alone brings: rebuilds, silence, repeats and provisional readings. Call it often."""
        outcome, budget = Outcome(), _REBUILT_SAMPLES_A_TICK
        for name, track, mark in self.rebuilds.due(now):
            budget -= self._rebuild(name, track, mark, now, outcome)
            if budget <= 0:
                break
        if abs(now - self._swept_at) >= SECOND:
            self._swept_at = now
            self._remind(now, outcome)
            if self.clock == "wall":
                self.silence.sweep(now, outcome.events)
                self._unswept = self._unswept or list(self._cache.subjects)
            self._cache.evict(now)
        for name in self._unswept[-_PROVISIONALS_A_TICK:]:
            if subject := self._cache.subjects.get(name):
                self._provisional(subject, now, outcome)
        del self._unswept[-_PROVISIONALS_A_TICK:]
        return outcome

    def settle(self, now: int, subject: str | None = None) -> Outcome:
        """Do the waiting rebuilds at once."""
        outcome = Outcome()
        for name, track, mark in self.rebuilds.due(END - 1):
            if subject in (None, name):
                self._rebuild(name, track, mark, now, outcome)
        return outcome

    def overdue(self, quiet_ms: int) -> Outcome:
        """Return the provisional readings that would follow if every loaded subject went quiet for that long."""
        outcome = Outcome()
        for subject in self._cache.subjects.values():
            self._provisional(subject, max(subject.newest.values()) + quiet_ms, outcome)
        return outcome

    def recompute(self, name: str, now: int) -> Outcome:
        """Replace all of a subject's readings with those of the present models and settings."""
        subject = self._cache.load(name, now)
        for spec in self._specs_for(tuple(subject.newest)):
            self.rebuilds.add(name, spec.track.name, DirtyMark(BEGINNING, notify=False), now)
        return self.settle(now, name)

    def remove(self, samples: Iterable[Sample], now: int) -> int:
        """Take samples out of the log as if they had never come, and return how many. Rebuilds follow."""
        count = 0
        for name, own in _by_subject(samples):
            was_counted = bool(self.log.newest(name))
            for signal, part in by_signal(own).items():
                removed = remove(self.log, part)
                count += len(removed)
                for spec in self._specs_for((signal,)) if removed else ():
                    self.rebuilds.add(name, spec.track.name, DirtyMark(removed[0].time, notify=False), now)
            self._cache.forget(name)
            self._admission.subject_count -= was_counted and not self.log.newest(name)
        return count

    def enrol(self, enrolment: Enrolment, now: int) -> None:
        """Add a subject to the roster, or replace its entry."""
        self._admission.enrol(enrolment, now)
        self.silence.expect(enrolment)
        self._cache.forget(enrolment.subject)  # its group may have other rules
        self._rules_are_new = True

    def erase(self, name: str, now: int) -> None:
        """Delete all that is known of a subject, but for its id and the time, so that resent samples are refused."""
        self._admission.erase(name, now)
        self._cache.forget(name)
        self.alerts.open.pop(name, None)
        self.rebuilds.forget(name)
        self.silence.forget(name)

    def _accept(self, samples: Iterable[Sample], now: int, outcome: Outcome) -> Iterator[_Accepted]:
        for name, own in _by_subject(samples):
            subject = self._cache.load(name, now)
            if not (own := self._admission.filter(own, subject.newest, now, outcome.events)):
                if not subject.newest:
                    self._cache.forget(name)
            elif (accepted := self._store(subject, own, now, outcome)).samples:
                yield accepted

    def _store(self, subject: Subject, samples: list[Sample], now: int, outcome: Outcome) -> _Accepted:
        parts, before, runners = by_signal(samples), subject.newest.copy(), []
        for spec in self._specs_for(tuple(parts)):  # runners load first, because loading runs whatever the log has
            runner = subject.runners.get(spec.track.name)
            if runner is None and spec.is_needed((*parts, *before)):
                runner = self._cache.runner(subject, spec, samples[0].time, now, outcome.events)
            if runner is not None:
                runners.append(runner)
        admitted: list[Sample] = []
        for signal, part in parts.items():
            newest = before.get(signal, BEGINNING)
            if new := store_new(self.log, part, newest, outcome):
                admitted += new
                subject.newest[signal] = max(newest, new[-1].time)
        if len(parts) > 1:
            admitted.sort(key=sample_order)
        outcome.stored += admitted
        return _Accepted(subject, admitted, runners, before)

    def _run(self, accepted: _Accepted, columns: SampleColumns, now: int, notify: bool, outcome: Outcome) -> None:
        subject, samples, first = accepted.subject, accepted.samples, sample_order(accepted.samples[0])
        event_time = self._event_time(accepted.newest, now) if notify else END
        for runner in accepted.runners:
            fresh = (
                columns if first > runner.position else SampleColumns.of(self._mark_late(runner, samples, now, notify))
            )
            try:
                step = runner.advance(fresh)
            except TrackError as error:
                since = fresh.samples[0].time
                outcome.events.append(self._cache.quarantine(subject, runner.spec, since, error, now))
                continue
            if step is not None:
                self._emit(runner, step, now, event_time, outcome)
        if self.clock == "samples" and notify:
            self.silence.observe_on_event_time(samples, accepted.newest, outcome.events)
        else:
            self.silence.observe(samples, accepted.newest, event_time)

    def _mark_late(self, runner: TrackRunner, samples: Sequence[Sample], now: int, notify: bool) -> list[Sample]:
        """Ask for a rebuild from the first late sample that matters, and return those that are not late."""
        fresh = [sample for sample in samples if sample_order(sample) > runner.position]
        if late := [sample for sample in samples[: len(samples) - len(fresh)] if runner.would_change(sample)]:
            mark = DirtyMark(late[0].time, notify, edited=any(sample.action for sample in late))
            self.rebuilds.add(runner.subject, runner.spec.track.name, mark, now)
        return fresh

    def _emit(self, runner: TrackRunner, step: Step, now: int, event_time: int, outcome: Outcome) -> None:
        spec, name = runner.spec, runner.subject
        if spec.stored:
            for kind, rows in zip(spec.track.readings, step.rows, strict=True):
                if len(rows):
                    outcome.readings.append(readings := Readings(name, kind, rows))
                    self.log.append_readings(readings, spec.made_by)
        if step.changes or name in self.alerts.open:
            notify_after_step(self.alerts, runner, step, event_time, now, outcome.events)
        runner.checkpoint(self.log)

    def _rebuild(self, name: str, track: str, mark: DirtyMark, now: int, outcome: Outcome) -> int:
        """Rebuild one track of one subject, and return the number of samples that it ran."""
        subject, spec = self._cache.load(name, now), self._specs.get(track)
        if spec is None:  # the config has turned this track off; its mark waits for it
            self.rebuilds.suspend(name, track, mark.since, now)
            return 0
        try:
            runner, count = rebuild(self.log, self.alerts, spec, name, subject.rules, mark.since, outcome)
        except TrackError as error:
            outcome.events.append(self._cache.quarantine(subject, spec, mark.since, error, now))
            return 0
        self.rebuilds.remove(name, track)
        subject.runners[track] = runner
        if mark.notify:
            notify_after_rebuild(self.alerts, runner, mark, self._event_time(subject.newest, now), now, outcome.events)
        return count

    def _remind(self, now: int, outcome: Outcome) -> None:
        for found in self.alerts.all_open():
            if not (found.timer(now) or self._rules_are_new):
                continue
            alert, rules = found.alert, self._rules(found.alert.subject)
            key = AlertKey.of(alert, rules.rules.get(alert.rule))
            newest = {} if self.clock == "wall" else self._cache.load(alert.subject, now).newest
            event_time = self._event_time(newest, now)
            if found.is_breaching and (key.rule is None or key.rule.on not in ("", key.source)):
                gone = Transition(
                    False, event_time, event_time, alert.severity, None, "the config no longer has this rule"
                )
                self.alerts.apply(key, gone, now, outcome.events)
            elif found.timer(now):
                self.alerts.remind(key, self._latest(key, rules, now, outcome), event_time, now, outcome.events)
        self._rules_are_new = False

    def _latest(self, key: AlertKey, rules: RuleSet, now: int, outcome: Outcome) -> Transition | None:
        """Return the rule's newest value, if it is fresh."""
        for track, evaluators in rules.evaluators.items():
            if any(evaluator.name == key.name for _, evaluator in evaluators):
                subject = self._cache.load(key.subject, now)
                runner = self._cache.runner(subject, self._specs[track], END, now, outcome.events)
                for _, evaluator, rule_state in runner.rule_states if runner else ():
                    current = evaluator.current(rule_state)
                    if (
                        evaluator.name == key.name
                        and current.time >= self._event_time(subject.newest, now) - evaluator.fresh_ms
                    ):
                        return current
        return None

    def _provisional(self, subject: Subject, now: int, outcome: Outcome) -> None:
        for runner in list(subject.runners.values()):
            try:
                outcome.readings += runner.provisional(now)
            except TrackError as error:
                outcome.events.append(self._cache.quarantine(subject, runner.spec, runner.position[0], error, now))

    def _rules(self, name: str) -> RuleSet:
        enrolment = self.roster.get(name)
        return self._rulebook.for_subject(name, enrolment.group if enrolment else None)

    def _event_time(self, newest: dict[str, int], now: int) -> int:
        return now if self.clock == "wall" else max(newest.values(), default=BEGINNING)


def _fed_by(specs: list[TrackSpec], signals: tuple[str, ...]) -> list[TrackSpec]:
    return list(dict.fromkeys(spec for signal in signals for spec in specs if signal in spec.track.signals))


def _by_subject(samples: Iterable[Sample]) -> Iterator[tuple[str, list[Sample]]]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.subject].append(sample)
    for name, group in groups.items():
        group.sort(key=sample_order)
        yield name, group
