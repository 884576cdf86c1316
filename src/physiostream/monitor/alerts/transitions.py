"""A change of an alert has three forms: a row of numbers, a `Transition`, and the `Alert` that people read."""

import hashlib
from math import isnan
from typing import Literal

from msgspec import Struct

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.events import SEVERITIES, Alert, Severity
from physiostream.monitor.readings import FLAG, TIME, ReadingKind, label, number
from physiostream.monitor.times import from_datetime, to_datetime

COHORT = "_cohort"
"""The subject of an alert about many subjects. No person can have this id."""
_REMARKS = ("", "<", ">", "after a long gap")
TRANSITION = ReadingKind(
    "change",
    {
        "firing": FLAG,
        "since": TIME,
        "severity": label(*SEVERITIES),
        "value": number(),
        "remark": label(*_REMARKS),
        "reopened": number(),
    },
)
"""Stores hold these rows, so the columns can change only with a migration."""


class Transition(Struct, frozen=True, gc=False):
    """Says that a rule began to fire, got worse or resolved, with the value behind that."""

    firing: bool
    time: int
    since: int
    severity: Severity
    value: float | None = None
    detail: str = ""
    """The value in words."""
    reopened: int = 0
    """How many episodes before this one began at the same time, as when five assays share it."""
    worst: "Transition | None" = None
    """An urgent episode at its worst value so far."""
    relapsed_at: int = 0
    """When the value last became urgent after it had been back on the safe side of the threshold."""
    note: str = ""
    """A further sentence for whoever gets the alert. It holds no measured value."""


class AlertKey(Struct, frozen=True, gc=False):
    """Identifies an alert: one rule, on one source of one subject."""

    subject: str
    name: str
    source: str
    rule: Rule | None
    """None once the config has dropped it."""
    onset: int | None = None
    """Tells one outage of many subjects from the next."""

    @classmethod
    def of(cls, alert: Alert, rule: Rule | None = None) -> "AlertKey":
        """Return the key of an alert that was sent."""
        onset = from_datetime(alert.since) if alert.subject == COHORT else None
        return cls(alert.subject, alert.rule, alert.source, rule, onset)

    @property
    def text(self) -> str:
        """The key among the subject's alerts, as it is stored."""
        return f"{self.name}/{self.source}" if self.onset is None else f"{self.name}/{self.source}/{self.onset}"

    def episode(self, transition: Transition) -> str:
        """Return an episode's id. It is made from what happened, so it is the same after a crash.

        The time goes first, to keep an index compact.
        """
        whose = hashlib.blake2s(f"{self.subject}/{self.text}".encode(), digest_size=6).hexdigest()
        return f"{transition.since:x}{whose}{'r' * transition.reopened}"

    def alert(
        self, transition: Transition, episode: str, *, withdrawn: bool = False, past: bool = False, message: str = ""
    ) -> Alert:
        """Return the event for a transition. `message` stands in for that of the rule."""
        state: Literal["firing", "resolved"] = "firing" if transition.firing else "resolved"
        what = message or (self.rule and self.rule.message) or self.name.replace("_", " ").capitalize()
        ending = "Past, and already over" if past else "Withdrawn" if withdrawn else "Resolved"
        summary = what if transition.firing else f"{ending}: {what}"
        note = f". {transition.note}" if transition.note else ""
        return Alert(
            id=f"{episode}-{transition.severity if transition.firing else state}",
            episode=episode,
            subject=self.subject,
            rule=self.name,
            state=state,
            severity=transition.severity,
            time=to_datetime(transition.time),
            message=(f"{summary} ({transition.detail})" if transition.detail else summary) + note,
            summary=summary + note,
            since=to_datetime(transition.since),
            source=self.source,
            value=transition.value,
            withdrawn=withdrawn,
            past=past,
        )


class AlertFormat(Struct, frozen=True, cache_hash=True):
    """Holds what it takes to put a rule's rows into words. It is stored with them, since the config may change."""

    rule: str
    source: str
    message: str
    test: Literal["level", "rate", "category"]
    unit: str
    categories: tuple[str, ...]
    """Empty where the rule's message says which it is."""

    def transition(self, row: list[float]) -> Transition:
        """Return the transition in one row."""
        time, _, firing, since, severity, value, remark, reopened, *_ = row
        shown, detail = None, _REMARKS[int(remark)]
        if not isnan(value) and self.test != "category":
            style = f"{'+' if self.test == 'rate' else ''}{'.3g' if abs(value) < 100 else '.0f'}"
            shown, detail = value, f"{detail}{value:{style}} {self.unit}".strip()
        elif not isnan(value) and self.categories:
            detail = self.categories[int(value)]
        return Transition(bool(firing), int(time), int(since), SEVERITIES[int(severity)], shown, detail, int(reopened))

    def alerts(self, subject: str, rows: Floats) -> list[Alert]:
        """Return the events for a subject's rows."""
        key = AlertKey(subject, self.rule, self.source, None)
        changes = map(self.transition, rows.tolist())
        return [key.alert(transition, key.episode(transition), message=self.message) for transition in changes]
