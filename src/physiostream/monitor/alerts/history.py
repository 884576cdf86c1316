"""The alert history also holds the transitions that nobody was sent. A rebuild corrects it."""

import numpy as np
from msgspec.structs import replace

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.evaluator import RuleEvaluator
from physiostream.monitor.alerts.manager import AlertManager
from physiostream.monitor.alerts.transitions import TRANSITION, AlertKey, Transition
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.state.log import Log
from physiostream.monitor.times import END, from_datetime


def record_history(log: Log, subject: str, evaluator: RuleEvaluator, rows: Floats) -> None:
    """Enter an evaluator's rows in the history, as not notified."""
    if len(rows):
        log.record_history(subject, evaluator.alert_format, np.ascontiguousarray(rows[:, : TRANSITION.width]))


def rewrite_history(
    log: Log, alerts: AlertManager, subject: str, evaluator: RuleEvaluator, since: int, was_firing: bool, rows: Floats
) -> None:
    """Replace the history from `since` on, and mark as withdrawn each notified episode that the rows no longer hold.

    `was_firing` says how things stood before the first of the rows.
    """
    key = evaluator.alert_key(subject)
    log.drop_unnotified_alerts(subject, key.name, since)
    record_history(log, subject, evaluator, rows[rows[:, SAMPLE_TIME] >= since])
    notified = [alert for alert in log.notified_alerts(subject, key.name, since) if alert.source == key.source]
    transitions = [evaluator.alert_format.transition(row) for row in rows.tolist()] if notified else []
    ends = {alert.episode: from_datetime(alert.time) for alert in notified if alert.state == "resolved"}
    for alert in notified:
        start, end = from_datetime(alert.since), ends.get(alert.episode, END)
        if start + evaluator.rule.hold < since:
            continue
        firing = [was_firing, *(one.firing for one in transitions if one.time <= start)][-1]
        withdrawn = not firing and not any(one.firing and start < one.time <= end for one in transitions)
        if withdrawn != alert.withdrawn:
            log.record_alert(replace(alert, withdrawn=withdrawn), notified=True)
            if (found := alerts.find(key)) and found.alert.id == alert.id:
                found.alert = replace(alert, withdrawn=withdrawn)
                alerts.save(key, found)


def was_sent_as_urgent(log: Log, key: AlertKey, ending: Transition) -> bool:
    """Return whether an urgent alert was sent for any part of an episode that is over."""
    for alert in log.notified_alerts(key.subject, key.name, ending.since):
        began = from_datetime(alert.since)
        first = began if alert.past or began >= ending.since else from_datetime(alert.time)
        if alert.severity == "urgent" and (alert.past or alert.state == "firing") and first < ending.time:
            return True
    return False
