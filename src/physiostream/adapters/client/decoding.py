"""From the engine's payloads to typed readings and alerts."""

from datetime import datetime

import msgspec
from msgspec import Struct

from physiostream.monitor.events import Alert, Record


class Reading(Struct, frozen=True):
    subject: str
    name: str
    time: datetime
    quality: str
    value: float | None = None
    fields: Record = {}
    """The whole event, with what is particular to its name, such as a forecast's `points`."""


class _Recent(Struct):
    firing: list[Alert]
    changes: list[Alert]


def reading_in(payload: bytes) -> list[Reading]:
    record = msgspec.json.decode(payload, type=Record)
    return [msgspec.convert(record | {"fields": record}, Reading)]


def alert_in(payload: bytes) -> list[Alert]:
    return [msgspec.json.decode(payload, type=Alert)]


def recent_alerts_in(payload: bytes) -> list[Alert]:
    """Oldest first. An alert may have been firing since before the changes that are repeated."""
    recent = msgspec.json.decode(payload, type=_Recent)
    episodes = {alert.episode for alert in recent.changes}
    return [alert for alert in recent.firing if alert.episode not in episodes] + recent.changes
