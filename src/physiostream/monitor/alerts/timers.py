"""The timers send an open alert again: a repeat, an escalation, a reminder, or the end of a snooze."""

from collections.abc import Callable

from physiostream.monitor.alerts.evaluator import RuleEvaluator, RuleState
from physiostream.monitor.alerts.lifecycle import Trigger
from physiostream.monitor.alerts.manager import NO_RECENT_DATA, AlertManager, OpenAlert, next_repeat
from physiostream.monitor.alerts.reconciler import URGENT_FOR_MS
from physiostream.monitor.alerts.transitions import AlertKey, Transition
from physiostream.monitor.events import Event
from physiostream.monitor.times import END

StateLookup = Callable[[AlertKey, int, list[Event]], tuple[RuleEvaluator, RuleState] | None]
"""Takes a key, the time and a list for events, and returns the rule's state if it is a rule on values."""


class AlertTimers:
    """Acts on the open alerts whose timers have run out. `event_time` returns a subject's now."""

    def __init__(self, alerts: AlertManager, state_of: StateLookup, event_time: Callable[[str, int], int]) -> None:
        self._alerts, self._state_of, self._event_time = alerts, state_of, event_time
        self.rules_are_new = True
        """Set this when the open alerts may have come under other rules."""

    def sweep(self, now: int, events: list[Event]) -> None:
        """Look at every open alert."""
        if self.rules_are_new:
            self.rules_are_new = False
            for found in self._alerts.all_open():
                self._adopt_rule(found, now, events)
        for found in self._alerts.all_open():
            if found.timer(now):
                self._run_out(found, now, events)

    def end_snooze(self, found: OpenAlert, now: int, events: list[Event]) -> None:
        """End a snooze early. The alert is sent again if it still breaches."""
        found.snoozed_until = now
        self._run_out(found, now, events)

    def step_back(self, by_ms: int) -> None:
        """Move every timer back with a wall clock that has stepped back, so that none waits longer for it."""
        for found in self._alerts.all_open():
            timers = found.repeat_at, found.escalate_at, found.snoozed_until
            found.repeat_at, found.escalate_at, found.snoozed_until = (at - by_ms * (at < END) for at in timers)
            self._alerts.save(self._alerts.key_of(found), found)

    def _adopt_rule(self, found: OpenAlert, now: int, events: list[Event]) -> None:
        key = self._alerts.key_of(found)
        if found.is_breaching and (key.rule is None or key.rule.on not in ("", key.source)):
            time = self._event_time(key.subject, now)
            gone = Transition(False, time, time, found.alert.severity, None, "the config no longer has this rule")
            self._alerts.apply(key, gone, now, events)
        elif (due := next_repeat(key, found, now)) < found.repeat_at or due == END != found.repeat_at:
            found.repeat_at = due
            self._alerts.save(key, found)

    def _run_out(self, found: OpenAlert, now: int, events: list[Event]) -> None:
        key, trigger = self._alerts.key_of(found), found.timer(now)
        event_time, latest, is_warranted = self._event_time(key.subject, now), None, True
        if looked_up := self._state_of(key, now, events):
            evaluator, state = looked_up
            current = evaluator.current(state)
            if found.is_breaching and not current.firing and current.time > found.as_of:  # an import has ended it
                self._alerts.apply(key, current, now, events)
                return
            latest = current if current.time >= event_time - evaluator.fresh_ms else None
            if trigger is Trigger.REMINDER:
                lasts = evaluator.is_urgent(state) if found.level == "urgent" else evaluator.is_breaching(state)
                is_news = current.time > found.as_of if latest else NO_RECENT_DATA not in found.alert.message
                is_warranted = lasts and is_news
        if (
            trigger is Trigger.REPEAT and key.rule and key.rule.repeat is None
        ):  # or a removed sensor would page for ever
            is_warranted = event_time - (latest.time if latest else found.as_of) <= URGENT_FOR_MS
        if is_warranted:
            self._alerts.on_timer(key, found, latest, event_time, now, events)
