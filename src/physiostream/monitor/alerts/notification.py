"""This module decides which of a rule's transitions are sent, and which are only history.

`event_time` is the subject's now: the wall clock, its newest sample, or END when nothing may be sent.
"""

from msgspec.structs import replace

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.evaluator import RuleEvaluator
from physiostream.monitor.alerts.kernels import FIRING, RESOLVED
from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.transitions import AlertKey
from physiostream.monitor.events import Event
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.state.rebuilds import DirtyMark
from physiostream.monitor.state.track_runner import Step, TrackRunner
from physiostream.monitor.times import END


def notify_after_step(
    alerts: AlertManager, runner: TrackRunner, step: Step, event_time: int, now: int, events: list[Event]
) -> None:
    """Notify subscribers after samples that came in order."""
    for index, evaluator, rule_state in runner.rule_states:
        if (changes := step.changes.get(evaluator)) is not None and len(changes):
            _notify_transitions(
                alerts, evaluator, evaluator.alert_key(runner.subject), changes, event_time, now, events
            )
        # A breach that began in a backlog may still hold, and one that a rebuild ended may still be open.
        phase, severity, time, _ = rule_state.summary()
        is_plain = phase == RESOLVED or evaluator.is_breaching(rule_state)
        if is_plain and time >= event_time - evaluator.fresh_ms and len(rows := step.rows[index]):
            key = evaluator.alert_key(runner.subject)
            if alerts.would_transition(key, phase == FIRING, severity) and time >= rows[0, SAMPLE_TIME]:
                alerts.apply(key, evaluator.current(rule_state), now, events)


def notify_after_rebuild(
    alerts: AlertManager, runner: TrackRunner, mark: DirtyMark, event_time: int, now: int, events: list[Event]
) -> None:
    """Notify subscribers after a rebuild. Only a fresh value that breaches fires, and only an edit clears."""
    for _, evaluator, rule_state in runner.rule_states:
        key, current = evaluator.alert_key(runner.subject), evaluator.current(rule_state)
        if evaluator.is_breaching(rule_state) and current.time >= event_time - evaluator.fresh_ms:
            alerts.apply(key, current, now, events)
        elif mark.edited and not current.firing:
            alerts.apply(key, replace(current, time=max(current.time, mark.since)), now, events)


def _notify_transitions(
    alerts: AlertManager,
    evaluator: RuleEvaluator,
    key: AlertKey,
    changes: Floats,
    event_time: int,
    now: int,
    events: list[Event],
) -> None:
    last = evaluator.alert_format.transition(changes[-1].tolist())
    # The end of an alert that people were sent is sent however late it is learned.
    if last.time >= event_time - evaluator.fresh_ms or (not last.firing and event_time != END and alerts.find(key)):
        # One that is already overtaken is news only if it has just happened, and not in a backlog.
        old = int(changes[:-1, SAMPLE_TIME].searchsorted(event_time - evaluator.fresh_ms // 3))
    else:
        old = len(changes)
    alerts.record_history(key.subject, evaluator.alert_format, changes[:old])
    for at, row in enumerate(changes[old:].tolist(), old):
        if not alerts.apply(key, evaluator.alert_format.transition(row), now, events):
            alerts.record_history(key.subject, evaluator.alert_format, changes[at : at + 1])
