"""Live alerts: what people have been told, and what they did about it. None of this is ever rewound."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.lifecycle import LIFECYCLE, Phase, Trigger
from physiostream.monitor.alerts.transitions import Case, Change, Wording
from physiostream.monitor.events import SEVERITIES, Alert, Event, Severity
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import Notes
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


def open_alerts(log: Log) -> Notes[OpenAlert]:
    return Notes(log, "alert", OpenAlert)


class Desk:
    def __init__(self, log: Log) -> None:
        self._log, self._notes = log, open_alerts(log)
        self.open: dict[str, dict[str, OpenAlert]] = {}
        """By subject, then by the case's key."""
        for subject, key, found in self._notes:
            self.open.setdefault(subject, {})[key] = found

    def find(self, case: Case) -> OpenAlert | None:
        return self.open.get(case.subject, {}).get(case.key)

    def file(self, subject: str, wording: Wording, changes: Floats) -> None:
        """Enter `changes` in the history, and tell nobody."""
        if len(changes):
            self._log.file_changes(subject, wording, changes)

    def is_news(self, case: Case, firing: bool, rank: int) -> bool:
        """Whether to `report` a change with that state and severity would do anything."""
        return _event(self.find(case), firing, rank) in LIFECYCLE

    def report(self, case: Case, change: Change, now: int, events: list[Event]) -> bool:
        """Bring the live alert into line with `change`. Give whether that was news to the desk."""
        found = self.find(case)
        phase, trigger = _event(found, change.firing, SEVERITIES.index(change.severity))
        if (step := LIFECYCLE.get((phase, trigger))) is None:
            return False
        if found and found.is_breaching:
            severity = max(change.severity, found.alert.severity, key=SEVERITIES.index)
            change = replace(change, since=from_datetime(found.alert.since), severity=severity)
            alert = case.alert(change, found.alert.episode, withdrawn=found.alert.withdrawn and not change.firing)
        else:
            alert = case.alert(change, self._new_episode(case, change))
        found = found or OpenAlert(alert, Phase.RESOLVED, change.severity)
        if trigger is Trigger.WORSEN:
            found.level = change.severity
        self._move(case, found, alert, step, now, events)
        return True

    def all_open(self) -> list[OpenAlert]:
        return [found for own in self.open.values() for found in own.values()]

    def remind(self, case: Case, latest: Change | None, present: int, now: int, events: list[Event]) -> None:
        """Act on a timer that has run out. `latest` is the rule's newest value, or None if there is no fresh one.

        Timers run on the wall clock. The change is dated `present`, the subject's now, like those around it.
        """
        found = self.open[case.subject][case.key]
        trigger, last = found.timer(now), found.alert
        assert trigger is not None
        rank = min(SEVERITIES.index(last.severity) + (trigger is Trigger.ESCALATION), len(SEVERITIES) - 1)
        latest = latest or Change(True, now, now, "info", None, "no recent data")
        change = Change(True, present, from_datetime(last.since), SEVERITIES[rank], latest.value, latest.detail)
        alert = replace(case.alert(change, last.episode), id=f"{last.episode}-{now:x}", cause=trigger.value)
        self._move(case, found, alert if found.is_breaching else last, LIFECYCLE[found.phase, trigger], now, events)

    def respond(self, found: OpenAlert, trigger: Literal[Trigger.ACKNOWLEDGE, Trigger.SNOOZE], until: int) -> None:
        if step := LIFECYCLE.get((found.phase, trigger)):
            found.phase, found.snoozed_until = step[0], until
            self._notes.put(found.alert.subject, Case.of(found.alert).key, found)

    def revise(self, case: Case, wording: Wording, since: int, was_firing: bool, rows: Floats) -> None:
        """Replace the history from `since` on. `was_firing` is how things stood before the first of the changes."""
        self._log.drop_unnotified_alerts(case.subject, case.name, since)
        self.file(case.subject, wording, rows[rows[:, SAMPLE_TIME] >= since])
        told = self._log.notified_alerts(case.subject, case.name, since)
        changes = [wording.change(row) for row in rows.tolist()] if told else []
        ends = {alert.episode: from_datetime(alert.time) for alert in told if alert.state == "resolved"}
        for alert in told:
            if from_datetime(alert.since) + (case.rule.hold if case.rule else 0) < since:
                continue
            start, end = from_datetime(alert.since), ends.get(alert.episode, END)
            firing = [was_firing, *(change.firing for change in changes if change.time <= start)][-1]
            withdrawn = not firing and not any(change.firing and start < change.time <= end for change in changes)
            if withdrawn != alert.withdrawn:
                self._log.record_alert(replace(alert, withdrawn=withdrawn), notified=True)
                if (found := self.find(case)) and found.alert.id == alert.id:
                    found.alert = replace(alert, withdrawn=withdrawn)
                    self._notes.put(case.subject, case.key, found)

    def _move(
        self, case: Case, found: OpenAlert, alert: Alert, step: tuple[Phase, bool], now: int, events: list[Event]
    ) -> None:
        (found.phase, tell), found.alert = step, alert
        if tell:
            events.append(alert)
            repeat, escalate = (case.rule.repeat, case.rule.escalate) if case.rule else (None, None)
            found.repeat_at = now + repeat if repeat else END
            if alert.cause != "repeat":
                found.escalate_at = now + escalate if escalate and alert.severity != "urgent" else END
        self._log.record_alert(alert, notified=tell)
        own = self.open.setdefault(case.subject, {})
        own[case.key] = found
        if found.phase is Phase.RESOLVED:
            del own[case.key]
            if not own:
                del self.open[case.subject]
        self._notes.put(case.subject, case.key, own.get(case.key))

    def _new_episode(self, case: Case, change: Change) -> str:
        """A correction can reopen an episode that was over. It gets a new name, or subscribers would drop it."""
        used = {alert.episode for alert in self._log.notified_alerts(case.subject, case.name, change.since)}
        episode = case.episode(change)
        while episode in used:
            episode += "r"
        return episode


def _event(found: OpenAlert | None, firing: bool, rank: int) -> tuple[Phase, Trigger]:
    if found is None:
        return Phase.RESOLVED, Trigger.FIRE if firing else Trigger.CLEAR
    if not firing:
        return found.phase, Trigger.CLEAR
    return found.phase, Trigger.WORSEN if rank > SEVERITIES.index(found.level) else Trigger.FIRE
