"""List the alerts that are open now, and the history of their changes."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from msgspec import Struct

from physiostream.adapters.store.reader import Reader
from physiostream.adapters.web.people import zone
from physiostream.monitor.alerts.lifecycle import Phase
from physiostream.monitor.alerts.manager import OPEN_ALERTS, OpenAlert
from physiostream.monitor.events import Alert
from physiostream.monitor.times import END, to_datetime

_URGENCY = {"urgent": (5, 3), "warning": (4, 2), "info": (1, 0)}


class InboxAlert(Struct):
    """This is an open alert, with how it was answered and its subject's time zone."""

    alert: Alert
    """This is the alert's newest change."""
    phase: Phase
    snoozed_until: datetime | None
    timezone: str | None


class Change(Struct):
    """This is one stored change of an alert."""

    number: int
    """The number grows with each change that is stored."""
    alert: Alert
    notified: bool
    """This is false for a change that was found in old data, of which nobody was notified."""
    timezone: str | None


def urgency(found: OpenAlert) -> int:
    """Rank an alert, highest first: unanswered warnings and urgent alerts, then answered ones, then `info` alerts."""
    unanswered, answered = _URGENCY[found.alert.severity]
    return unanswered if found.phase is Phase.FIRING else answered


def needs_attention(found: OpenAlert) -> bool:
    """Return whether this is a warning or an urgent alert that nobody has answered."""
    return found.phase is Phase.FIRING and found.alert.severity != "info"


def breaching(reader: Reader, subject: str | None = None) -> list[OpenAlert]:
    """Return the open alerts whose rule is still breached: the most urgent first, and of those the newest."""
    alerts = [one for whose, _, one in OPEN_ALERTS.all(reader) if one.is_breaching and subject in (None, whose)]
    return sorted(alerts, key=lambda found: (urgency(found), found.alert.time), reverse=True)


def presented(reader: Reader, alerts: Iterable[OpenAlert]) -> list[InboxAlert]:
    """Convert open alerts to the form in which the API returns them."""
    return [
        InboxAlert(
            found.alert,
            found.phase,
            to_datetime(found.snoozed_until) if found.snoozed_until < END and found.phase is not Phase.FIRING else None,
            zone(reader, found.alert.subject),
        )
        for found in alerts
    ]


def history(reader: Reader, subject: str | None, after: int, before: int, limit: int, *, newest: bool) -> list[Change]:
    """Return up to `limit` changes whose numbers lie between `after` and `before`."""
    page = list(islice(reader.alerts(subject or None, after, before, newest=newest), limit))
    zones = {name: zone(reader, name) for name in {stored.alert.subject for stored in page}}
    return [Change(*stored, zones[stored.alert.subject]) for stored in page]
