"""The manager holds the live alerts: what people were sent, and what they did about it. It is never rewound."""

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
    """Holds an alert that people were sent and that is not over, with its timers."""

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
        """Whether its episode still goes on. If not, it is kept only for its snooze."""
        return self.phase is not Phase.SNOOZED_RESOLVED

    def timer(self, now: int) -> Trigger | None:
        """Return the trigger of a timer that has run out, if there is one."""
        if self.phase in _SNOOZING:
            return Trigger.SNOOZE_ENDED if now >= self.snoozed_until else None
        if self.phase is Phase.FIRING:
            return Trigger.ESCALATION if now >= self.escalate_at else Trigger.REPEAT if now >= self.repeat_at else None
        return None


OPEN_ALERTS = NoteKind("alert", OpenAlert)


class AlertManager:
    """Keeps the open alerts in the log, and decides which transitions subscribers are sent."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.open: dict[str, dict[str, OpenAlert]] = {}
        """By subject, then by the alert's key."""
        for subject, key, found in OPEN_ALERTS.all(self._log):
            self.open.setdefault(subject, {})[key] = found

    def find(self, key: AlertKey) -> OpenAlert | None:
        """Return the open alert with this key, if there is one."""
        return self.open.get(key.subject, {}).get(key.text)

    def record_history(self, subject: str, alert_format: AlertFormat, changes: Floats) -> None:
        """Enter transitions in the history, and notify nobody."""
        if len(changes):
            self._log.record_history(subject, alert_format, changes)

    def would_transition(self, key: AlertKey, firing: bool, rank: int) -> bool:
        """Return whether applying a transition with that state and severity would do anything."""
        return _event(self.find(key), firing, rank) in LIFECYCLE

    def apply(self, key: AlertKey, transition: Transition, now: int, events: list[Event]) -> bool:
        """Bring the open alert into line with a transition, and return whether that changed it."""
        found = self.find(key)
        phase, trigger = _event(found, transition.firing, SEVERITIES.index(transition.severity))
        if (step := LIFECYCLE.get((phase, trigger))) is None:
            return False
        if found and found.is_breaching:
            severity = max(transition.severity, found.alert.severity, key=SEVERITIES.index)
            transition = replace(transition, since=from_datetime(found.alert.since), severity=severity)
            alert = key.alert(
                transition, found.alert.episode, withdrawn=found.alert.withdrawn and not transition.firing
            )
        else:
            alert = key.alert(transition, self._new_episode(key, transition))
        found = found or OpenAlert(alert, Phase.RESOLVED, transition.severity)
        if trigger is Trigger.WORSEN:
            found.level = transition.severity
        self._move(key, found, alert, step, now, events)
        return True

    def all_open(self) -> list[OpenAlert]:
        """Return every subject's open alerts."""
        return [found for own in self.open.values() for found in own.values()]

    def remind(self, key: AlertKey, latest: Transition | None, event_time: int, now: int, events: list[Event]) -> None:
        """Act on a timer that has run out. `latest` is the rule's newest value, or None if there is no fresh one.

        Timers run on the wall clock. The change is dated `event_time`, the subject's now, like those around it.
        """
        found = self.open[key.subject][key.text]
        trigger, last = found.timer(now), found.alert
        assert trigger is not None
        rank = min(SEVERITIES.index(last.severity) + (trigger is Trigger.ESCALATION), len(SEVERITIES) - 1)
        latest = latest or Transition(True, now, now, "info", None, "no recent data")
        transition = Transition(
            True, event_time, from_datetime(last.since), SEVERITIES[rank], latest.value, latest.detail
        )
        alert = replace(key.alert(transition, last.episode), id=f"{last.episode}-{now:x}", cause=trigger.value)
        self._move(key, found, alert if found.is_breaching else last, LIFECYCLE[found.phase, trigger], now, events)

    def respond(self, found: OpenAlert, trigger: Literal[Trigger.ACKNOWLEDGE, Trigger.SNOOZE], until: int) -> None:
        """Acknowledge an open alert, or snooze it until a time."""
        if step := LIFECYCLE.get((found.phase, trigger)):
            found.phase, found.snoozed_until = step[0], until
            OPEN_ALERTS.put(self._log, found.alert.subject, AlertKey.of(found.alert).text, found)

    def rewrite_history(
        self, key: AlertKey, alert_format: AlertFormat, since: int, was_firing: bool, rows: Floats
    ) -> None:
        """Replace the history from `since` on. `was_firing` is how things stood before the first of the changes."""
        self._log.drop_unnotified_alerts(key.subject, key.name, since)
        self.record_history(key.subject, alert_format, rows[rows[:, SAMPLE_TIME] >= since])
        notified = self._log.notified_alerts(key.subject, key.name, since)
        changes = [alert_format.transition(row) for row in rows.tolist()] if notified else []
        ends = {alert.episode: from_datetime(alert.time) for alert in notified if alert.state == "resolved"}
        for alert in notified:
            if from_datetime(alert.since) + (key.rule.hold if key.rule else 0) < since:
                continue
            start, end = from_datetime(alert.since), ends.get(alert.episode, END)
            firing = [was_firing, *(transition.firing for transition in changes if transition.time <= start)][-1]
            withdrawn = not firing and not any(
                transition.firing and start < transition.time <= end for transition in changes
            )
            if withdrawn != alert.withdrawn:
                self._log.record_alert(replace(alert, withdrawn=withdrawn), notified=True)
                if (found := self.find(key)) and found.alert.id == alert.id:
                    found.alert = replace(alert, withdrawn=withdrawn)
                    OPEN_ALERTS.put(self._log, key.subject, key.text, found)

    def _move(
        self,
        key: AlertKey,
        found: OpenAlert,
        alert: Alert,
        step: tuple[Phase, bool],
        now: int,
        events: list[Event],
    ) -> None:
        (found.phase, notify), found.alert = step, alert
        if notify:
            events.append(alert)
            repeat, escalate = (key.rule.repeat, key.rule.escalate) if key.rule else (None, None)
            found.repeat_at = now + repeat if repeat else END
            if alert.cause != "repeat":
                found.escalate_at = now + escalate if escalate and alert.severity != "urgent" else END
        self._log.record_alert(alert, notified=notify)
        own = self.open.setdefault(key.subject, {})
        own[key.text] = found
        if found.phase is Phase.RESOLVED:
            del own[key.text]
            if not own:
                del self.open[key.subject]
        OPEN_ALERTS.put(self._log, key.subject, key.text, own.get(key.text))

    def _new_episode(self, key: AlertKey, transition: Transition) -> str:
        """Return an id for an episode. One that a correction reopens needs a new id, or subscribers would drop it."""
        used = {alert.episode for alert in self._log.notified_alerts(key.subject, key.name, transition.since)}
        episode = key.episode(transition)
        while episode in used:
            episode += "r"
        return episode


def _event(found: OpenAlert | None, firing: bool, rank: int) -> tuple[Phase, Trigger]:
    if found is None:
        return Phase.RESOLVED, Trigger.FIRE if firing else Trigger.CLEAR
    if not firing:
        return found.phase, Trigger.CLEAR
    return found.phase, Trigger.WORSEN if rank > SEVERITIES.index(found.level) else Trigger.FIRE
