"""Alerts: those that are open now, and the history of their changes."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec import Struct

from physiostream.adapters.store.reader import Reader
from physiostream.adapters.web.people import as_log, zone
from physiostream.monitor.desk import OpenAlert, open_alerts
from physiostream.monitor.events import Alert
from physiostream.monitor.lifecycle import Phase
from physiostream.monitor.times import END, to_datetime

_URGENCY = {"urgent": (5, 3), "warning": (4, 2), "info": (1, 0)}


class InboxAlert(Struct):
    alert: Alert
    """Its newest change."""
    phase: Phase
    snoozed_until: datetime | None
    timezone: str | None


class Change(Struct):
    number: int
    """Grows with each change that is stored."""
    alert: Alert
    notified: bool
    """False for one that was found in old data, and told to nobody."""
    timezone: str | None


def urgency(found: OpenAlert) -> int:
    """Unanswered warnings come before everything that somebody has answered, and notes come last."""
    unanswered, answered = _URGENCY[found.alert.severity]
    return unanswered if found.phase is Phase.FIRING else answered


def needs_attention(found: OpenAlert) -> bool:
    return found.phase is Phase.FIRING and found.alert.severity != "info"


def breaching(reader: Reader, subject: str | None = None) -> list[OpenAlert]:
    """The most urgent first, and of those the newest."""
    alerts = [one for whose, _, one in open_alerts(as_log(reader)) if one.is_breaching and subject in (None, whose)]
    return sorted(alerts, key=lambda found: (urgency(found), found.alert.time), reverse=True)


def presented(reader: Reader, alerts: Iterable[OpenAlert]) -> list[InboxAlert]:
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
    where, whose = ("AND subject = ?", (subject,)) if subject else ("", ())
    rows = reader.database.read(
        f"SELECT number, subject, body, notified FROM alerts WHERE number > ? AND number < ? {where}"
        f" ORDER BY number {'DESC' if newest else 'ASC'} LIMIT ?",
        *(after, before, *whose, limit),
    )
    zones = {name: zone(reader, name) for name in {row[1] for row in rows}}
    return [Change(number, _decode(body), bool(notified), zones[name]) for number, name, body, notified in rows]


def last_number(reader: Reader) -> int:
    return int(reader.database.read("SELECT coalesce(max(number), 0) FROM alerts")[0][0])


_decode = msgspec.json.Decoder(Alert).decode
