"""Live alerts: what people have been told, and what they did about it. None of this is ever rewound."""

import hashlib
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from physiostream.monitor.events import SEVERITIES, Alert, Event, Severity
from physiostream.monitor.lifecycle import LIFECYCLE, Phase, Trigger
from physiostream.monitor.log import Log
from physiostream.monitor.notes import Notes
from physiostream.monitor.rules import Rule
from physiostream.monitor.times import END, from_datetime, to_datetime
from physiostream.monitor.watch import Change, Watch

COHORT = "_cohort"
"""The subject of an alert about many subjects. No person can have this id."""
_SNOOZING = (Phase.SNOOZED, Phase.SNOOZED_RESOLVED, Phase.SNOOZED_AGAIN)


class Case(Struct, frozen=True):
    """One rule, on one source of one subject."""

    subject: str
    name: str
    source: str
    rule: Rule | None
    """None once the config has dropped it."""
    onset: int | None = None
    """Tells one outage of many subjects from the next."""

    @classmethod
    def on(cls, subject: str, watch: Watch) -> "Case":
        return cls(subject, watch.name, watch.kind.name, watch.rule)

    @classmethod
    def of(cls, alert: Alert, rule: Rule | None = None) -> "Case":
        onset = from_datetime(alert.since) if alert.subject == COHORT else None
        return cls(alert.subject, alert.rule, alert.source, rule, onset)

    @property
    def key(self) -> str:
        return f"{self.name}/{self.source}" if self.onset is None else f"{self.name}/{self.source}/{self.onset}"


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

    def file(self, case: Case, change: Change) -> None:
        """Enter `change` in the history, and tell nobody."""
        self._log.record_alert(_alert(case, change, _episode(case, change.since)), notified=False)

    def report(self, case: Case, change: Change, now: int, events: list[Event]) -> bool:
        """Bring the live alert into line with `change`. Give whether that was news to the desk."""
        found = self.find(case)
        if not change.firing:
            trigger = Trigger.CLEAR
        elif found and SEVERITIES.index(change.severity) > SEVERITIES.index(found.level):
            trigger = Trigger.WORSEN
        else:
            trigger = Trigger.FIRE
        if (step := LIFECYCLE.get((found.phase if found else Phase.RESOLVED, trigger))) is None:
            return False
        if found and found.is_breaching:
            severity = max(change.severity, found.alert.severity, key=SEVERITIES.index)
            change = replace(change, since=from_datetime(found.alert.since), severity=severity)
            alert = _alert(case, change, found.alert.episode, found.alert.withdrawn and not change.firing)
        else:
            alert = _alert(case, change, self._new_episode(case, change))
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
        alert = replace(_alert(case, change, last.episode), id=f"{last.episode}-{now:x}", cause=trigger.value)
        self._move(case, found, alert if found.is_breaching else last, LIFECYCLE[found.phase, trigger], now, events)

    def respond(self, found: OpenAlert, trigger: Literal[Trigger.ACKNOWLEDGE, Trigger.SNOOZE], until: int) -> None:
        if step := LIFECYCLE.get((found.phase, trigger)):
            found.phase, found.snoozed_until = step[0], until
            self._notes.put(found.alert.subject, Case.of(found.alert).key, found)

    def revise(self, case: Case, since: int, was_firing: bool, changes: Sequence[Change]) -> None:
        """Replace the history from `since` on. `was_firing` is how things stood before the first of `changes`."""
        self._log.drop_unnotified_alerts(case.subject, case.name, since)
        for change in changes:
            if change.time >= since:
                self.file(case, change)
        told = self._log.notified_alerts(case.subject, case.name, since)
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
        episode = _episode(case, change.since)
        while episode in used:
            episode += "r"
        return episode


def _alert(case: Case, change: Change, episode: str, withdrawn: bool = False) -> Alert:
    state: Literal["firing", "resolved"] = "firing" if change.firing else "resolved"
    what = (case.rule and case.rule.message) or case.name.replace("_", " ").capitalize()
    summary = what if change.firing else f"{'Withdrawn' if withdrawn else 'Resolved'}: {what}"
    return Alert(
        id=f"{episode}-{change.severity if change.firing else state}",
        episode=episode,
        subject=case.subject,
        rule=case.name,
        state=state,
        severity=change.severity,
        time=to_datetime(change.time),
        message=f"{summary} ({change.detail})" if change.detail else summary,
        summary=summary,
        since=to_datetime(change.since),
        source=case.source,
        value=change.value,
        withdrawn=withdrawn,
    )


def _episode(case: Case, since: int) -> str:
    """Made from what happened, so it is the same after a crash. The time goes first, which keeps an index compact."""
    return f"{since:x}{hashlib.blake2s(f'{case.subject}/{case.key}'.encode(), digest_size=6).hexdigest()}"
