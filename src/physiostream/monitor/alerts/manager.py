"""Live alerts: what people have been told, and what they did about it. None of this is ever rewound."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.lifecycle import LIFECYCLE, Phase, Trigger
from physiostream.monitor.alerts.transitions import AlertFormat, AlertKey, Transition
from physiostream.monitor.events import SEVERITIES, Alert, Event, Severity
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import END, from_datetime

_SNOOZING = (Phase.SNOOZED, Phase.SNOOZED_RESOLVED, Phase.SNOOZED_AGAIN)


class OpenAlert(Struct):
    alert: Alert
    """Its newest change."""
    phase: Phase
    level: Severity
    """The worst severity that the values reached. Escalation does not count, so it cannot mask a real worsening."""
    repeat_at: int = END
    escalate_at: int = END
    snoozed_until: int = END

    @property
    def is_breaching(self) -> bool:
        return self.phase is not Phase.SNOOZED_RESOLVED

    def timer(self, now: int) -> Trigger | None:
        if self.phase in _SNOOZING:
            return Trigger.SNOOZE_ENDED if now >= self.snoozed_until else None
        if self.phase is Phase.FIRING:
            return Trigger.ESCALATION if now >= self.escalate_at else Trigger.REPEAT if now >= self.repeat_at else None
        return None


OPEN_ALERTS = NoteKind("alert", OpenAlert)


class AlertManager:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.open: dict[str, dict[str, OpenAlert]] = {}
        """By subject, then by the case's key."""
        for subject, key, found in OPEN_ALERTS.all(self._log):
            self.open.setdefault(subject, {})[key] = found

    def find(self, alert_key: AlertKey) -> OpenAlert | None:
        return self.open.get(alert_key.subject, {}).get(alert_key.key)

    def record_history(self, subject: str, alert_format: AlertFormat, changes: Floats) -> None:
        """Enter `changes` in the history, and tell nobody."""
        if len(changes):
            self._log.record_history(subject, alert_format, changes)

    def would_transition(self, alert_key: AlertKey, firing: bool, rank: int) -> bool:
        """Whether to `report` a change with that state and severity would do anything."""
        return _event(self.find(alert_key), firing, rank) in LIFECYCLE

    def apply(self, alert_key: AlertKey, change: Transition, now: int, events: list[Event]) -> bool:
        """Bring the live alert into line with `change`. Give whether that was news to the desk."""
        found = self.find(alert_key)
        phase, trigger = _event(found, change.firing, SEVERITIES.index(change.severity))
        if (step := LIFECYCLE.get((phase, trigger))) is None:
            return False
        if found and found.is_breaching:
            severity = max(change.severity, found.alert.severity, key=SEVERITIES.index)
            change = replace(change, since=from_datetime(found.alert.since), severity=severity)
            alert = alert_key.alert(change, found.alert.episode, withdrawn=found.alert.withdrawn and not change.firing)
        else:
            alert = alert_key.alert(change, self._new_episode(alert_key, change))
        found = found or OpenAlert(alert, Phase.RESOLVED, change.severity)
        if trigger is Trigger.WORSEN:
            found.level = change.severity
        self._move(alert_key, found, alert, step, now, events)
        return True

    def all_open(self) -> list[OpenAlert]:
        return [found for own in self.open.values() for found in own.values()]

    def remind(
        self, alert_key: AlertKey, latest: Transition | None, event_time: int, now: int, events: list[Event]
    ) -> None:
        """Act on a timer that has run out. `latest` is the rule's newest value, or None if there is no fresh one.

        Timers run on the wall clock. The change is dated `present`, the subject's now, like those around it.
        """
        found = self.open[alert_key.subject][alert_key.key]
        trigger, last = found.timer(now), found.alert
        assert trigger is not None
        rank = min(SEVERITIES.index(last.severity) + (trigger is Trigger.ESCALATION), len(SEVERITIES) - 1)
        latest = latest or Transition(True, now, now, "info", None, "no recent data")
        change = Transition(True, event_time, from_datetime(last.since), SEVERITIES[rank], latest.value, latest.detail)
        alert = replace(alert_key.alert(change, last.episode), id=f"{last.episode}-{now:x}", cause=trigger.value)
        self._move(
            alert_key, found, alert if found.is_breaching else last, LIFECYCLE[found.phase, trigger], now, events
        )

    def respond(self, found: OpenAlert, trigger: Literal[Trigger.ACKNOWLEDGE, Trigger.SNOOZE], until: int) -> None:
        if step := LIFECYCLE.get((found.phase, trigger)):
            found.phase, found.snoozed_until = step[0], until
            OPEN_ALERTS.put(self._log, found.alert.subject, AlertKey.of(found.alert).key, found)

    def rewrite_history(
        self, alert_key: AlertKey, alert_format: AlertFormat, since: int, was_firing: bool, rows: Floats
    ) -> None:
        """Replace the history from `since` on. `was_firing` is how things stood before the first of the changes."""
        self._log.drop_unnotified_alerts(alert_key.subject, alert_key.name, since)
        self.record_history(alert_key.subject, alert_format, rows[rows[:, SAMPLE_TIME] >= since])
        told = self._log.notified_alerts(alert_key.subject, alert_key.name, since)
        changes = [alert_format.change(row) for row in rows.tolist()] if told else []
        ends = {alert.episode: from_datetime(alert.time) for alert in told if alert.state == "resolved"}
        for alert in told:
            if from_datetime(alert.since) + (alert_key.rule.hold if alert_key.rule else 0) < since:
                continue
            start, end = from_datetime(alert.since), ends.get(alert.episode, END)
            firing = [was_firing, *(change.firing for change in changes if change.time <= start)][-1]
            withdrawn = not firing and not any(change.firing and start < change.time <= end for change in changes)
            if withdrawn != alert.withdrawn:
                self._log.record_alert(replace(alert, withdrawn=withdrawn), notified=True)
                if (found := self.find(alert_key)) and found.alert.id == alert.id:
                    found.alert = replace(alert, withdrawn=withdrawn)
                    OPEN_ALERTS.put(self._log, alert_key.subject, alert_key.key, found)

    def _move(
        self,
        alert_key: AlertKey,
        found: OpenAlert,
        alert: Alert,
        step: tuple[Phase, bool],
        now: int,
        events: list[Event],
    ) -> None:
        (found.phase, tell), found.alert = step, alert
        if tell:
            events.append(alert)
            repeat, escalate = (alert_key.rule.repeat, alert_key.rule.escalate) if alert_key.rule else (None, None)
            found.repeat_at = now + repeat if repeat else END
            if alert.cause != "repeat":
                found.escalate_at = now + escalate if escalate and alert.severity != "urgent" else END
        self._log.record_alert(alert, notified=tell)
        own = self.open.setdefault(alert_key.subject, {})
        own[alert_key.key] = found
        if found.phase is Phase.RESOLVED:
            del own[alert_key.key]
            if not own:
                del self.open[alert_key.subject]
        OPEN_ALERTS.put(self._log, alert_key.subject, alert_key.key, own.get(alert_key.key))

    def _new_episode(self, alert_key: AlertKey, change: Transition) -> str:
        """A correction can reopen an episode that was over. It gets a new name, or subscribers would drop it."""
        used = {alert.episode for alert in self._log.notified_alerts(alert_key.subject, alert_key.name, change.since)}
        episode = alert_key.episode(change)
        while episode in used:
            episode += "r"
        return episode


def _event(found: OpenAlert | None, firing: bool, rank: int) -> tuple[Phase, Trigger]:
    if found is None:
        return Phase.RESOLVED, Trigger.FIRE if firing else Trigger.CLEAR
    if not firing:
        return found.phase, Trigger.CLEAR
    return found.phase, Trigger.WORSEN if rank > SEVERITIES.index(found.level) else Trigger.FIRE
