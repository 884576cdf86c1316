"""The manager holds the open alerts: what people were sent, and how they answered. It is never rewound."""

from collections.abc import Callable
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from physiostream.monitor.alerts.lifecycle import LIFECYCLE, NOTIFY, Phase, Trigger
from physiostream.monitor.alerts.rulebook import RuleSet
from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.alerts.transitions import AlertKey, Transition
from physiostream.monitor.events import SEVERITIES, Alert, Cause, Event, Reason, Severity
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import END, from_datetime

MARKEDLY_WORSE = 0.15
"""The share by which a value must be worse than the one last sent: from 53 to 45 mg/dL, which is more than noise."""
NO_RECENT_DATA = "no recent data"
_SNOOZING = (Phase.SNOOZED, Phase.SNOOZED_RESOLVED, Phase.SNOOZED_AGAIN)


class OpenAlert(Struct):
    """Holds an alert that is not over, or whose snooze is not, with its timers. Timers run on the wall clock."""

    alert: Alert
    """Its newest change."""
    phase: Phase
    level: Severity
    """The worst severity that the values reached. Escalation does not count, so it cannot mask a real worsening."""
    repeat_at: int = END
    """When it is repeated or, once it is acknowledged, when a reminder is due."""
    escalate_at: int = END
    snoozed_until: int = END
    as_of: int = 0
    """The time of the newest value that was sent. An episode that began later is not this one."""
    resends: int = 0

    def __post_init__(self) -> None:
        self.as_of = self.as_of or from_datetime(self.alert.time)

    @property
    def is_breaching(self) -> bool:
        """Whether its episode still goes on. If not, it is kept only for its snooze."""
        return self.phase is not Phase.SNOOZED_RESOLVED

    @property
    def is_snoozed(self) -> bool:
        """Whether a snooze is running."""
        return self.phase in _SNOOZING

    def timer(self, now: int) -> Trigger | None:
        """Return the trigger of a timer that has run out, if there is one."""
        if self.phase in _SNOOZING:
            return Trigger.SNOOZE_ENDED if now >= self.snoozed_until else None
        if self.phase is Phase.ACKNOWLEDGED:
            return Trigger.REMINDER if now >= self.repeat_at else None
        return Trigger.ESCALATION if now >= self.escalate_at else Trigger.REPEAT if now >= self.repeat_at else None


OPEN_ALERTS = NoteKind("alert", OpenAlert)


class AlertManager:
    """Moves the open alerts along their life cycle, keeps them in the log, and adds what must be sent to `events`."""

    def __init__(self, log: Log, rules: Callable[[str], RuleSet]) -> None:
        self._log, self._rules = log, rules
        self.open: dict[str, dict[str, OpenAlert]] = {}
        """By subject, then by the text of the alert's key."""
        for subject, text, found in OPEN_ALERTS.all(log):
            self.open.setdefault(subject, {})[text] = found

    def find(self, key: AlertKey) -> OpenAlert | None:
        """Return the open alert with this key, if there is one."""
        return self.open.get(key.subject, {}).get(key.text)

    def all_open(self) -> list[OpenAlert]:
        """Return every subject's open alerts."""
        return [found for own in self.open.values() for found in own.values()]

    def key_of(self, found: OpenAlert) -> AlertKey:
        """Return an open alert's key, with its rule as the config now has it."""
        return AlertKey.of(found.alert, self._rules(found.alert.subject).rules.get(found.alert.rule))

    def would_change(self, key: AlertKey, transition: Transition) -> bool:
        """Return whether `apply` would do anything with this transition."""
        return _phase_and_trigger(key, self.find(key), transition) in LIFECYCLE

    def apply(
        self, key: AlertKey, transition: Transition, now: int, events: list[Event], *, past: bool = False
    ) -> bool:
        """Open, worsen or resolve an alert to agree with a transition, and return whether that changed it.

        `past` marks the end of an episode that became urgent without anybody being notified of that.
        """
        found = self.find(key)
        phase, trigger = _phase_and_trigger(key, found, transition)
        if (step := LIFECYCLE.get((phase, trigger))) is None:
            return False
        if found and found.is_breaching:
            last = found.alert
            severity = max(transition.severity, last.severity, key=SEVERITIES.index)
            continued = replace(transition, since=from_datetime(last.since), severity=severity)
            alert = key.alert(continued, last.episode, withdrawn=last.withdrawn and not transition.firing, past=past)
            if transition.firing and severity == last.severity:
                alert = _resent(found, alert, "worse")
        else:
            alert = key.alert(transition, self._new_episode(key, transition))
        found = found or OpenAlert(alert, Phase.RESOLVED, transition.severity)
        if transition.firing:
            found.level, found.as_of = transition.severity, transition.time
        self._move(key, found, alert, (step[0], NOTIFY) if past else step, now, events)
        return True

    def report_past(self, key: AlertKey, ending: Transition, events: list[Event]) -> None:
        """Send an episode that was over before it was known, leaving the open alert as it is."""
        self._send(key.alert(ending, self._new_episode(key, ending), past=True), events)

    def restate(self, key: AlertKey, events: list[Event]) -> None:
        """Send a firing alert again after a past one, so that the last to arrive still gives the present state."""
        if (found := self.find(key)) and found.is_breaching and found.phase is not Phase.SNOOZED_AGAIN:
            found.alert = _resent(found, found.alert, "still_firing")
            self._send(found.alert, events)
            self.save(key, found)

    def on_timer(
        self, key: AlertKey, found: OpenAlert, latest: Transition | None, event_time: int, now: int, events: list[Event]
    ) -> None:
        """Act on a timer that has run out. `latest` is the rule's newest value, or None if there is no fresh one.

        The change is dated `event_time`, the subject's now, like those around it.
        """
        trigger, alert = found.timer(now), found.alert
        assert trigger is not None
        if found.is_breaching:
            rank = min(SEVERITIES.index(alert.severity) + (trigger is Trigger.ESCALATION), len(SEVERITIES) - 1)
            found.as_of = latest.time if latest else found.as_of
            latest = latest or Transition(True, event_time, event_time, "info", None, NO_RECENT_DATA)
            since = from_datetime(alert.since)
            again = replace(latest, firing=True, time=event_time, since=since, severity=SEVERITIES[rank])
            alert = _resent(found, key.alert(again, alert.episode), _CAUSES[trigger])
        self._move(key, found, alert, LIFECYCLE[found.phase, trigger], now, events)

    def acknowledge(self, found: OpenAlert, now: int) -> None:
        """Record that somebody has seen an alert, which stops its repeats and its escalation."""
        self._answer(found, Trigger.ACKNOWLEDGE, END, now)

    def snooze(self, found: OpenAlert, until: int, now: int) -> None:
        """Keep an alert quiet until a time, unless it gets worse."""
        self._answer(found, Trigger.SNOOZE, until, now)

    def save(self, key: AlertKey, found: OpenAlert) -> None:
        """Keep a changed alert in memory and in the log, or drop it if it is over."""
        own = self.open.setdefault(key.subject, {})
        own[key.text] = found
        if found.phase is Phase.RESOLVED:
            del own[key.text]
            if not own:
                del self.open[key.subject]
        OPEN_ALERTS.put(self._log, key.subject, key.text, own.get(key.text))

    def _answer(self, found: OpenAlert, trigger: Trigger, snoozed_until: int, now: int) -> None:
        if step := LIFECYCLE.get((found.phase, trigger)):
            key, found.phase, found.snoozed_until = self.key_of(found), step[0], snoozed_until
            found.repeat_at = next_repeat(key, found, now)
            self.save(key, found)

    def _move(
        self, key: AlertKey, found: OpenAlert, alert: Alert, step: tuple[Phase, bool], now: int, events: list[Event]
    ) -> None:
        (found.phase, notify), found.alert = step, alert
        if notify:
            self._send(alert, events)
            found.repeat_at = next_repeat(key, found, now)
            if alert.cause != "repeat":
                escalate = key.rule.escalate if key.rule and alert.severity != "urgent" else None
                found.escalate_at = now + escalate if escalate else END
        else:
            self._log.record_alert(alert, notified=False)
        self.save(key, found)

    def _send(self, alert: Alert, events: list[Event]) -> None:
        events.append(alert)
        self._log.record_alert(alert, notified=True)

    def _new_episode(self, key: AlertKey, transition: Transition) -> str:
        """Return an id for an episode. One that a correction reopens needs a new id, or subscribers would drop it."""
        used = {alert.episode for alert in self._log.notified_alerts(key.subject, key.name, transition.since)}
        episode = key.episode(transition)
        while episode in used:
            episode += "r"
        return episode


_CAUSES: dict[Trigger, Cause | Reason] = {
    Trigger.REPEAT: "repeat",
    Trigger.ESCALATION: "escalation",
    Trigger.SNOOZE_ENDED: "snooze_ended",
    Trigger.REMINDER: "reminder",
}


def next_repeat(key: AlertKey, found: OpenAlert, now: int) -> int:
    """Return when an alert is next repeated, or its acknowledgement runs out, counting from now."""
    if key.rule is None:
        return END
    interval = key.rule.remind_ms if found.phase is Phase.ACKNOWLEDGED else key.rule.repeat_ms
    return now + wait if (wait := interval(found.alert.severity)) else END


def _resent(found: OpenAlert, alert: Alert, why: Cause | Reason) -> Alert:
    """Give an alert that is sent again an id of its own, since subscribers drop an id that they have seen."""
    found.resends += 1
    cause, reason = (why, None) if why in get_args(Cause) else (None, why)
    return replace(alert, id=f"{alert.episode}-{why}-{found.resends}", cause=cause, reason=reason)


def _phase_and_trigger(key: AlertKey, found: OpenAlert | None, transition: Transition) -> tuple[Phase, Trigger]:
    phase = found.phase if found else Phase.RESOLVED
    if not transition.firing:
        return phase, Trigger.CLEAR
    return phase, Trigger.WORSEN if found and _is_worse(key, found, transition) else Trigger.FIRE


def _is_worse(key: AlertKey, found: OpenAlert, transition: Transition) -> bool:
    """Return whether a firing transition must be sent, whether or not the open alert was answered."""
    if SEVERITIES.index(transition.severity) > SEVERITIES.index(found.level):
        return True
    if transition.severity != "urgent":
        return False
    if not found.is_breaching or transition.relapsed_at > found.as_of:
        return True  # an answer never hides a new urgent episode, or a relapse
    if found.alert.value is None and transition.time <= found.as_of:
        return False  # it was last sent without recent data, and there is still none
    return is_markedly_worse(key.rule, transition.value, found.alert.value, transition.detail.startswith(("<", ">")))


def is_markedly_worse(rule: Rule | None, value: float | None, seen: float | None, is_censored: bool) -> bool:
    """Return whether a value is news to somebody who saw an earlier one, or who was told of no recent data."""
    if value is None or rule is None:
        return False
    return seen is None or rule.sign * (value - seen) > (0 if is_censored else MARKEDLY_WORSE * abs(seen))
