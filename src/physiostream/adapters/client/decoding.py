"""Decode the engine's payloads into typed readings and alerts."""

from datetime import datetime

import msgspec
from msgspec import Struct

from physiostream.monitor.events import Alert, Record


class Reading(Struct, frozen=True):
    """A reading is one estimate that the engine published for a subject."""

    subject: str
    name: str
    time: datetime
    quality: str
    value: float | None = None
    fields: Record = {}
    """This is the whole event, including what is particular to its name, such as a forecast's `points`."""


class _Recent(Struct):
    firing: list[Alert]
    changes: list[Alert]


def decode_reading(payload: bytes) -> list[Reading]:
    """Decode the payload of a reading topic, as a list of one."""
    record = msgspec.json.decode(payload, type=Record)
    return [msgspec.convert(record | {"fields": record}, Reading)]


def decode_alert(payload: bytes) -> list[Alert]:
    """Decode the payload of an alert topic, as a list of one."""
    return [msgspec.json.decode(payload, type=Alert)]


def decode_recent_alerts(payload: bytes) -> list[Alert]:
    """Decode a `recent` payload, oldest first. Alerts that fired before all the listed changes are included."""
    recent = msgspec.json.decode(payload, type=_Recent)
    episodes = {alert.episode for alert in recent.changes}
    return [alert for alert in recent.firing if alert.episode not in episodes] + recent.changes
