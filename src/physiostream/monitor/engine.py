"""The engine takes samples and the time, and returns readings and events. It does no input or output."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np
from msgspec import Struct

from physiostream.monitor.alerts.evaluator import RuleEvaluator, RuleState
from physiostream.monitor.alerts.history import record_history
from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.reconciler import Reconciler
from physiostream.monitor.alerts.refusals import RefusalDetector
from physiostream.monitor.alerts.rulebook import RuleBook, RuleSet
from physiostream.monitor.alerts.silence import SilenceDetector
from physiostream.monitor.alerts.timers import AlertTimers
from physiostream.monitor.alerts.transitions import AlertKey
from physiostream.monitor.errors import TrackError
from physiostream.monitor.events import Event, Notice
from physiostream.monitor.ingest.admission import AdmissionPolicy, Clock
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.ingest.store_samples import remove, store_new
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import Readings
from physiostream.monitor.samples.sample import Sample, by_signal
from physiostream.monitor.settings import Settings
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.memory_log import MemoryLog
from physiostream.monitor.state.rebuilds import DirtyMark, RebuildQueue, rebuild
from physiostream.monitor.state.sample_columns import SampleColumns, columns_of_groups
from physiostream.monitor.state.subject_cache import Subject, SubjectCache
from physiostream.monitor.state.track_runner import Step, TrackRunner, TrackSpec
from physiostream.monitor.state.wrong_clocks import WrongClocks, at_alert_times, is_ahead
from physiostream.monitor.times import BEGINNING, END, SECOND
from physiostream.monitor.track import Block, sample_order

__all__ = ["Clock", "Engine"]

_SUBJECTS_AT_ONCE = 32
"""Enough to share the cost of making columns, and few enough to stay in the processor's cache."""
_REBUILT_SAMPLES_A_TICK = 5000
_PROVISIONALS_A_TICK = _RECONCILED_A_TICK = 40


class _Accepted(Struct, gc=False):
    """Holds one subject's samples that changed the log, with the newest time of each signal before them."""

    subject: Subject
    samples: Sequence[Sample]
    runners: list[TrackRunner]
    newest: dict[str, int]
    has_alert_times: bool


class Engine:
    """Runs every subject's tracks and alert rules over the samples that it is fed.

    `now` is always the wall clock, in Unix milliseconds. On the "samples" clock, freshness and silence go by each
    subject's newest sample instead.
    """

    def __init__(self, settings: Settings | None = None, log: Log | None = None, clock: Clock = "wall") -> None:
        settings = settings or Settings()
        self.log: Log = MemoryLog() if log is None else log
        self.clock, self._limits = clock, settings.limits
        track_set = settings.build_tracks()
        self.tracks = track_set.tracks
        self._rulebook = RuleBook(track_set.rules, track_set.usable(settings.rules), self.tracks)
        self._start_notices: list[Event] = [Notice(None, "quarantined", fault) for fault in track_set.faults]
        specs = [TrackSpec(track, stored=True) for track in self.tracks]
        specs += [TrackSpec(track, stored=False) for track in self._rulebook.signal_tracks]
        self._specs = {spec.track.name: spec for spec in specs}
        self._measured_tracks = {spec.track.signals[0]: spec.track.name for spec in specs if spec.takes_alert_times}
        self._specs_for = lru_cache(1024)(partial(_fed_by, specs))
        self.reload()

    def reload(self) -> None:
        """Forget everything that is not in the log, as after a commit that failed."""
        self._admission = AdmissionPolicy(self.log, self.clock, self._limits.subjects)
        self.roster = self._admission.roster
        self.rebuilds = RebuildQueue(self.log)
        self._cache = SubjectCache(self.log, self.rebuilds, self._rules, self._limits)
        self._clocks = WrongClocks(self.log)
        self.alerts = AlertManager(self.log, self._rules)
        self.timers = AlertTimers(self.alerts, self._rule_state, self._event_time)
        self._reconciler = Reconciler(self.log, self.alerts, self._clocks.describe, is_live=self.clock == "wall")
        self.refusals = RefusalDetector(self.log, self.alerts, self._admission, self._rules, self._event_time)
        self.silence = SilenceDetector(self.log, self.alerts, self.roster, self._rules, self._limits.silence_grace)
        keys = [self.alerts.key_of(found) for found in self.alerts.all_open() if found.alert.severity != "info"]
        self._unchecked = [(key.subject, self._rules(key.subject).tracks.get(key.text, "")) for key in keys]
        """The tracks behind the alerts that were open at the start. The config or the version may have changed."""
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
        outcome = self._new_outcome()
        accepted_groups = self._accept(samples, now, notify, outcome)
        while some := list(islice(accepted_groups, _SUBJECTS_AT_ONCE)):
            for accepted, columns in zip(some, columns_of_groups([one.samples for one in some]), strict=True):
                self._run(accepted, columns, now, notify, outcome)
        self._cache.evict(now)
        return outcome

    def tick(self, now: int) -> Outcome:
        """Do what time alone brings: rebuilds, silence, repeats and provisional readings. Call it often."""
        outcome, budget = self._new_outcome(), _REBUILT_SAMPLES_A_TICK
        for name, track, mark in sorted(self.rebuilds.due(now), key=self._is_estimator):  # measured alerts go first
            budget -= self._rebuild(name, track, mark, now, outcome)
            if budget <= 0:
                break
        self._reconcile([*self._reconciler.due(now), *self._unchecked[-_RECONCILED_A_TICK:]], now, outcome)
        del self._unchecked[-_RECONCILED_A_TICK:]
        if abs(now - self._swept_at) >= SECOND:
            if now < self._swept_at:
                self.timers.step_back(self._swept_at - now)
                self.silence.step_back(self._swept_at - now)
            self._swept_at = now
            self.timers.sweep(now, outcome.events)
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
        """Do the waiting rebuilds at once, and send any alert that waits for a backlog to pause."""
        outcome = Outcome()
        for name, track, mark in self.rebuilds.due(now, at_once=True):
            if subject in (None, name):
                self._rebuild(name, track, mark, now, outcome)
        self._reconcile([key for key in self._reconciler.due() if subject in (None, key[0])], now, outcome)
        return outcome

    def overdue(self, quiet_ms: int) -> Outcome:
        """Return the provisional readings that would follow if every loaded subject went quiet for that long."""
        outcome = Outcome()
        for subject in self._cache.subjects.values():
            self._provisional(subject, max(subject.newest.values()) + quiet_ms, outcome)
        return outcome

    def is_urgent(self, sample: Sample) -> bool:
        """Return whether a sample's value alone would raise an urgent alert. It is not stored."""
        name = self._measured_tracks.get(sample.signal, "")
        for index, evaluator in self._rules(sample.subject).evaluators.get(name, ()):
            track, rule_state = self._specs[name].track, RuleState.restored()
            evaluator.evaluate(rule_state, track.update(track.start(), Block.of([sample], track.signals))[index])
            if evaluator.is_urgent(rule_state):
                return True
        return False

    def recompute(self, name: str, now: int) -> Outcome:
        """Replace all of a subject's readings with those of the present models and settings."""
        subject = self._cache.load(name, now)
        for spec in self._specs_for(tuple(subject.newest)):
            self.rebuilds.add(name, spec.track.name, DirtyMark(BEGINNING, notify=False), now)
        return self.settle(now, name)

    def remove(self, samples: Iterable[Sample], now: int, *, notify: bool = True) -> int:
        """Take samples out of the log as if they had never come, and return how many.

        Rebuilds follow, which with `notify` bring the open alerts into line with the samples that are left.
        """
        count = 0
        for name, own in _by_subject(samples):
            was_counted = bool(self.log.newest(name))
            for signal, part in by_signal(own).items():
                removed = remove(self.log, part)
                count += len(removed)
                since = min((min(one.time, one.alert_time or END) for one in removed), default=END)
                for spec in self._specs_for((signal,)) if removed else ():
                    self.rebuilds.add(name, spec.track.name, DirtyMark(since, notify, edited=notify), now)
            self._cache.forget(name)
            self._admission.subject_count -= was_counted and not self.log.newest(name)
        return count

    def enrol(self, enrolment: Enrolment, now: int) -> None:
        """Add a subject to the roster, or replace its entry."""
        self._admission.enrol(enrolment, now)
        self.silence.expect(enrolment)
        self._cache.forget(enrolment.subject)  # its group may have other rules
        self.timers.rules_are_new = True

    def erase(self, name: str, now: int) -> None:
        """Delete all that is known of a subject, but for its id and the time, so that resent samples are refused."""
        self._admission.erase(name, now)
        self._cache.forget(name)
        self.alerts.open.pop(name, None)
        self.rebuilds.forget(name)
        self.silence.forget(name)
        self._clocks.forget(name)
        for track in self._specs:
            self._reconciler.stop_waiting(name, track)

    def _new_outcome(self) -> Outcome:
        """Return an empty outcome, except that the first says which plug-ins were left out."""
        notices, self._start_notices = self._start_notices, []
        return Outcome(events=notices)

    def _accept(self, samples: Iterable[Sample], now: int, notify: bool, outcome: Outcome) -> Iterator[_Accepted]:
        for name, own in _by_subject(samples):
            subject = self._cache.load(name, now)
            if not (own := self._admission.filter(own, subject.newest, now, notify, outcome.events)):
                if not subject.newest:
                    self._cache.forget(name)
            elif (accepted := self._store(subject, own, now, notify, outcome)).samples:
                yield accepted
            elif notify:  # an import, which notifies nobody, may have brought these duplicates first
                for runner in (runner for runner in accepted.runners if runner.spec.takes_alert_times):
                    self._reconciler.recheck(runner, self._event_time(name, now), now, outcome.events, is_paused=False)

    def _store(self, subject: Subject, samples: list[Sample], now: int, notify: bool, outcome: Outcome) -> _Accepted:
        parts, before, runners = by_signal(samples), subject.newest.copy(), []
        for spec in self._specs_for(tuple(parts)):  # runners load first, because loading runs whatever the log has
            runner = subject.runners.get(spec.track.name)
            if runner is None and spec.is_needed((*parts, *before)):
                runner = self._cache.runner(subject, spec, samples[0].time, now, outcome.events)
            if runner is not None:
                runners.append(runner)
        stored: list[Sample] = []
        has_alert_times = False
        for signal, part in parts.items():
            newest, reviewed = before.get(signal, BEGINNING), part
            if notify and self.clock == "wall":
                measured = subject.runners.get(self._measured_tracks.get(signal, ""))
                position = measured.position[0] if measured else min(newest, now)
                reviewed = self._clocks.review(part, position, now, outcome.events)
            if new := store_new(self.log, reviewed, newest, outcome):
                stored += new
                subject.newest[signal] = max(newest, new[-1].time)
                is_plain = reviewed is part and new is part
                has_alert_times = has_alert_times or (not is_plain and any(one.alert_time for one in new))
        if len(parts) > 1:
            stored.sort(key=sample_order)
        outcome.stored += stored
        return _Accepted(subject, stored, runners, before, has_alert_times)

    def _run(self, accepted: _Accepted, columns: SampleColumns, now: int, notify: bool, outcome: Outcome) -> None:
        subject, samples, first = accepted.subject, accepted.samples, sample_order(accepted.samples[0])
        event_time = now if self.clock == "wall" else max(accepted.newest.values(), default=BEGINNING)
        for runner in accepted.runners:
            fresh = columns
            if accepted.has_alert_times or first <= runner.position:
                fresh = SampleColumns.of(self._in_order(runner, samples, now, notify))
            try:
                step = runner.advance(fresh)
            except TrackError as error:
                since = fresh.samples[0].time
                outcome.events.append(self._cache.quarantine(subject, runner.spec, since, error, now))
                continue
            if step is not None:
                self._emit(runner, step, event_time if notify else None, now, outcome)
        if self.clock == "samples" and notify:
            self.silence.observe_on_event_time(samples, accepted.newest, outcome.events)
        else:
            heard = at_alert_times(samples) if accepted.has_alert_times else samples
            self.silence.observe(heard, accepted.newest, event_time if notify else END)

    def _in_order(self, runner: TrackRunner, samples: Sequence[Sample], now: int, notify: bool) -> list[Sample]:
        """Return the samples that a runner can take now, and ask for a rebuild for those that are late or ahead."""
        if runner.spec.takes_alert_times:
            samples = at_alert_times(samples)
        elif ahead := [one for one in samples if is_ahead(one, now) and one.signal in runner.spec.track.signals]:
            self.rebuilds.hold(runner, ahead[0].time, now)
            samples = [sample for sample in samples if not is_ahead(sample, now)]
        fresh = [sample for sample in samples if sample_order(sample) > runner.position]
        if late := [sample for sample in samples[: len(samples) - len(fresh)] if runner.would_change(sample)]:
            mark = DirtyMark(late[0].time, notify, edited=any(sample.action for sample in late))
            self.rebuilds.add(runner.subject, runner.spec.track.name, mark, now)
        return fresh

    def _emit(self, runner: TrackRunner, step: Step, event_time: int | None, now: int, outcome: Outcome) -> None:
        """Store a step's readings and deal with its transitions, which without an `event_time` are only history."""
        spec, name = runner.spec, runner.subject
        if spec.stored:
            for kind, rows in zip(spec.track.readings, step.rows, strict=True):
                if len(rows):
                    outcome.readings.append(readings := Readings(name, kind, rows))
                    self.log.append_readings(readings, spec.provenance)
        if event_time is None:
            for evaluator, transitions in step.changes.items():
                record_history(self.log, name, evaluator, transitions)
        elif step.changes or name in self.alerts.open:
            self._reconciler.after_step(runner, step, event_time, now, outcome.events)
        runner.checkpoint(self.log)

    def _rebuild(self, name: str, track: str, mark: DirtyMark, now: int, outcome: Outcome) -> int:
        """Rebuild one track of one subject, and return the number of samples that it ran."""
        subject, spec = self._cache.load(name, now), self._specs.get(track)
        if spec is None:  # the config has turned this track off; its mark waits for it
            self.rebuilds.suspend(name, track, mark.since, now)
            return 0
        self.log.drop_checkpoints(name, track, mark.since)
        saved = self.log.checkpoint(name, track, mark.since)
        runner = TrackRunner(spec, name, subject.rules.evaluators.get(track, ()), saved)
        count_before = runner.count
        try:
            step = rebuild(self.log, self.alerts, runner, mark.since, now, outcome)
        except TrackError as error:
            outcome.events.append(self._cache.quarantine(subject, spec, mark.since, error, now))
            return 0
        self.rebuilds.remove(name, track)
        self.rebuilds.hold(runner, runner.held_from, now)
        subject.runners[track] = runner
        if mark.notify:
            edited_at = mark.since if mark.edited else 0
            self._reconciler.after_rebuild(runner, step, edited_at, self._event_time(name, now), now, outcome.events)
        return runner.count - count_before

    def _is_estimator(self, rebuild: tuple[str, str, DirtyMark]) -> bool:
        return rebuild[1] not in self._measured_tracks.values()

    def _reconcile(self, tracks: Iterable[tuple[str, str]], now: int, outcome: Outcome) -> None:
        """Reconcile the alerts of these subjects' tracks, for which no samples are on their way."""
        for name, track in tracks:
            self._reconciler.stop_waiting(name, track)
            if runner := self._runner(name, track, now, outcome.events):
                self._reconciler.recheck(runner, self._event_time(name, now), now, outcome.events, is_paused=True)

    def _runner(self, name: str, track: str, now: int, events: list[Event]) -> TrackRunner | None:
        spec = self._specs.get(track)
        return self._cache.runner(self._cache.load(name, now), spec, END, now, events) if spec else None

    def _rule_state(self, key: AlertKey, now: int, events: list[Event]) -> tuple[RuleEvaluator, RuleState] | None:
        runner = self._runner(key.subject, self._rules(key.subject).tracks.get(key.text, ""), now, events)
        states = runner.rule_states if runner else ()
        return next(((evaluator, state) for _, evaluator, state in states if evaluator.name == key.name), None)

    def _provisional(self, subject: Subject, now: int, outcome: Outcome) -> None:
        for runner in list(subject.runners.values()):
            try:
                outcome.readings += runner.provisional(now)
            except TrackError as error:
                outcome.events.append(self._cache.quarantine(subject, runner.spec, runner.position[0], error, now))

    def _rules(self, name: str) -> RuleSet:
        enrolment = self.roster.get(name)
        return self._rulebook.for_subject(name, enrolment.group if enrolment else None)

    def _event_time(self, name: str, now: int) -> int:
        """Return a subject's now, which on the samples' clock is the time of its newest sample."""
        return now if self.clock == "wall" else max(self._cache.load(name, now).newest.values(), default=BEGINNING)


def _fed_by(specs: list[TrackSpec], signals: tuple[str, ...]) -> list[TrackSpec]:
    return list(dict.fromkeys(spec for signal in signals for spec in specs if signal in spec.track.signals))


def _by_subject(samples: Iterable[Sample]) -> Iterator[tuple[str, list[Sample]]]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.subject].append(sample)
    for name, group in groups.items():
        group.sort(key=sample_order)
        yield name, group
