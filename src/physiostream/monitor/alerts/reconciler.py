"""The reconciler compares what is true with what people were last sent, and has the difference sent.

It runs after every step and every rebuild of a track, and after a start. For each rule it asks three questions:

1. Has the episode of the open alert ended? Then that alert resolves, however late this is learned.
2. Did an urgent episode begin and end unseen? Then it is sent once, as past.
3. Is an episode going on that nobody has been sent, or has the open one got worse? Then it fires.

`event_time` is the subject's now: the wall clock, or its newest sample when the engine is on the samples' clock.
"""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts import kernels
from physiostream.monitor.alerts.evaluator import RuleEvaluator, RuleState
from physiostream.monitor.alerts.history import record_history, was_sent_as_urgent
from physiostream.monitor.alerts.lifecycle import Phase
from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.transitions import AlertKey, Transition
from physiostream.monitor.events import SEVERITIES, Event
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.state.track_runner import Step, TrackRunner
from physiostream.monitor.times import DAY, SECOND, describe_duration

URGENT_FOR_MS = DAY
"""An urgent value is sent up to this long after its time. No wrong time zone or half of the day is further out."""
BACKLOG_PAUSE_MS, LONGEST_BACKLOG_MS = 2 * SECOND, 30 * SECOND
"""An old urgent value fires once its backlog has paused, or gone on this long: the next message may end the episode."""
_JUST_NOW = 1 / 3
"""The share of the freshness limit within which a warning that is already over is still sent."""
_MOST_PAST_AT_ONCE = 10
"""The older episodes of a backlog with more than this stay in the history, so that one message cannot flood a pager."""

UNRECONCILED = NoteKind("unreconciled", bool)
"""The tracks with an old urgent value that waits for its backlog to pause."""


class Reconciler:
    """Keeps the open alerts in line with the rules' states."""

    def __init__(self, log: Log, alerts: AlertManager, clock_note: Callable[[str], str], *, is_live: bool) -> None:
        """`clock_note` says what is wrong with a subject's clock. `is_live` means the wall clock."""
        self._is_live = is_live
        self._log, self._alerts, self._clock_note = log, alerts, clock_note
        self._waiting = {(subject, track): (0, 0) for subject, track, _ in UNRECONCILED.all(log)}
        """For each subject and track, when its wait began and when its last sample arrived."""

    def after_step(self, runner: TrackRunner, step: Step, event_time: int, now: int, events: list[Event]) -> None:
        """Reconcile a runner's rules after samples that came in order."""
        for _, evaluator, state in runner.rule_states:
            rows = step.changes.get(evaluator)
            if rows is None and runner.subject not in self._alerts.open:
                continue
            key, past = evaluator.alert_key(runner.subject), False
            if rows is not None and len(rows):
                live = _live(rows, event_time, evaluator.fresh_ms)
                record_history(self._log, runner.subject, evaluator, rows[:live])
                past = self._report_ended(key, evaluator, rows[:live], 0, event_time, now, events)
                for at, row in enumerate(rows[live:].tolist(), live):
                    if not self._alerts.apply(key, self._with_note(key, evaluator.transition(row)), now, events):
                        record_history(self._log, runner.subject, evaluator, rows[at : at + 1])
            self._match_present(runner, key, evaluator, state, event_time, now, events)
            if past:
                self._follow_past(key, events)

    def after_rebuild(
        self, runner: TrackRunner, step: Step, edited_at: int, event_time: int, now: int, events: list[Event]
    ) -> None:
        """Reconcile a runner's rules after a rebuild. `edited_at` is the time of a corrected sample, or 0."""
        for _, evaluator, state in runner.rule_states:
            key = evaluator.alert_key(runner.subject)
            as_of = found.as_of if (found := self._alerts.find(key)) else 0
            past = self._report_ended(key, evaluator, step.changes[evaluator], as_of, event_time, now, events)
            if edited_at and not (current := evaluator.current(state)).firing:
                self._alerts.apply(key, replace(current, time=max(current.time, edited_at)), now, events)
            self._match_present(runner, key, evaluator, state, event_time, now, events)
            if past:
                self._follow_past(key, events)

    def due(self, now: int | None = None) -> list[tuple[str, str]]:
        """Return the subjects and tracks whose backlog has paused, or without `now` all those that wait."""
        return [
            key
            for key, (first, last) in self._waiting.items()
            if now is None or abs(now - last) >= BACKLOG_PAUSE_MS or now - first >= LONGEST_BACKLOG_MS
        ]

    def recheck(self, runner: TrackRunner, event_time: int, now: int, events: list[Event], *, is_paused: bool) -> None:
        """Reconcile a runner's rules without new samples. `is_paused` says that none are on their way."""
        for _, evaluator, state in runner.rule_states:
            key = evaluator.alert_key(runner.subject)
            self._match_present(None if is_paused else runner, key, evaluator, state, event_time, now, events)

    def stop_waiting(self, subject: str, track: str) -> None:
        """Forget that a track waits for a pause."""
        if self._waiting.pop((subject, track), None):
            UNRECONCILED.put(self._log, subject, track, None)

    def _report_ended(
        self,
        key: AlertKey,
        evaluator: RuleEvaluator,
        rows: Floats,
        after: int,
        event_time: int,
        now: int,
        events: list[Event],
    ) -> bool:
        """Answer the first two questions for old rows, and return whether a past episode was sent.

        The open alert ends at the first ending that is later than `after`.
        """
        if not len(rows):
            return False
        endings = rows[rows[:, kernels.IS_FIRING] == 0]
        oldest = event_time - max(URGENT_FOR_MS, evaluator.fresh_ms)
        is_urgent = (endings[:, kernels.SEVERITY] == kernels.URGENT) & (endings[:, kernels.WORST_TIME] >= oldest)
        own = int(endings[:, SAMPLE_TIME].searchsorted(after, "right"))
        if (found := self._alerts.find(key)) and found.is_breaching and own < len(endings):
            ending = evaluator.transition(endings[own].tolist())
            is_unseen = bool(is_urgent[own]) and found.level != "urgent"
            self._alerts.apply(key, _at_worst(ending) if is_unseen else ending, now, events, past=is_unseen)
        unseen = [evaluator.transition(row) for row in endings[is_urgent][-_MOST_PAST_AT_ONCE:].tolist()]
        unseen = [ending for ending in unseen if not was_sent_as_urgent(self._log, key, ending)]
        for ending in unseen:
            self._alerts.report_past(key, _at_worst(ending), events)
        return bool(unseen)

    def _match_present(
        self,
        receiving: TrackRunner | None,
        key: AlertKey,
        evaluator: RuleEvaluator,
        state: RuleState,
        event_time: int,
        now: int,
        events: list[Event],
    ) -> None:
        """Make the open alert agree with the rule's state. `receiving` is the runner, if more samples may follow."""
        phase, rank, time, _, _, since = state.summary()
        if (found := self._alerts.find(key)) and found.is_breaching:
            # Only a batch's newest value is compared with the one sent, and a replay must not depend on its batches.
            may_be_worse = rank == kernels.URGENT and self._is_live
            # After a correction, a milder episode takes the place of the one that was sent.
            is_milder = phase == kernels.FIRING and rank < SEVERITIES.index(found.level)
            if is_milder or ((phase != kernels.FIRING or since > found.as_of) and time >= found.as_of):
                end = evaluator.current(state)
                ended_at = max(end.since, found.as_of)
                end = Transition(False, ended_at, ended_at, found.level) if end.firing else end
                self._alerts.apply(key, replace(end, severity=found.level), now, events)
            elif found.phase is Phase.FIRING and SEVERITIES[rank] == found.level and not may_be_worse:
                return
        age = event_time - time
        if phase != kernels.FIRING or age > max(evaluator.fresh_ms, URGENT_FOR_MS if rank == kernels.URGENT else 0):
            return
        if rank != kernels.URGENT and not evaluator.is_breaching(state):
            return
        current = evaluator.current(state)
        if not self._alerts.would_change(key, current):
            return
        if current.worst and current.detail and not evaluator.is_urgent(state):
            current = replace(current, detail=f"{current.detail}, after {current.worst.detail}")
        if age <= evaluator.fresh_ms:
            self._alerts.apply(key, self._with_note(key, current), now, events)
        elif receiving:
            self._wait(key.subject, receiving.spec.track.name, now)
        else:
            note = f"The newest sample is {describe_duration(age)} old: it was delayed, or a clock is wrong"
            self._alerts.apply(key, replace(current, note=note), now, events)

    def _follow_past(self, key: AlertKey, events: list[Event]) -> None:
        """Make sure that a past episode is not the last word on an alert that is firing."""
        found = self._alerts.find(key)
        if found and not (events and events[-1] is found.alert):
            self._alerts.restate(key, events)

    def _wait(self, subject: str, track: str, now: int) -> None:
        if (subject, track) not in self._waiting:
            UNRECONCILED.put(self._log, subject, track, True)
        self._waiting[subject, track] = self._waiting.get((subject, track), (now, now))[0], now

    def _with_note(self, key: AlertKey, transition: Transition) -> Transition:
        note = self._clock_note(key.subject)
        return replace(transition, note=note) if note and transition.firing else transition


def _live(rows: Floats, event_time: int, fresh_ms: int) -> int:
    """Return the index from which a step's transitions are sent one by one, as things that are happening now.

    An urgent episode that is already over is never among them, since it must not fire.
    """
    times = rows[:, SAMPLE_TIME]
    if times[0] >= event_time:
        return 0
    live = int(times.searchsorted(event_time - _JUST_NOW * fresh_ms))
    if rows[-1, kernels.IS_FIRING] and times[-1] >= event_time - fresh_ms:
        live = min(live, len(rows) - 1)
    over = np.flatnonzero(
        (rows[:, kernels.IS_FIRING] == 0)
        & (rows[:, kernels.SEVERITY] == kernels.URGENT)
        & (rows[:, kernels.SINCE] < event_time)
    )
    return max(live, int(over[-1]) + 1) if len(over) else live


def _at_worst(ending: Transition) -> Transition:
    """Return the end of an episode with its worst value, since that is what nobody has seen."""
    worst = ending.worst or ending
    return replace(ending, value=worst.value, detail=worst.detail and f"{worst.detail} at its worst")
