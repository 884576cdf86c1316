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


class _SentAlert(Alert, frozen=True, tag="alert"):
    """This is an alert as it is sent. A newer engine may know more reasons, and those must not cost the alert."""

    reason: str | None = None  # type: ignore[assignment]
    phase: str = ""

    def plain(self) -> Alert:
        """Return it as the public type."""
        return Alert(**{name: getattr(self, name) for name in Alert.__struct_fields__})


class Recent(Struct):
    """This is the retained message with a subject's firing alerts and their last changes."""

    subject: str
    firing: list[_SentAlert]
    changes: list[_SentAlert]
    earlier_urgent: list[_SentAlert] = []

    def alerts(self) -> list[Alert]:
        """Return all that a subscriber may have missed, oldest first."""
        episodes = {alert.episode for alert in self.changes}
        older = [alert for alert in self.firing if alert.episode not in episodes]
        return [alert.plain() for alert in (*self.earlier_urgent, *older, *self.changes)]

    def shows_answered(self, alert: Alert) -> bool:
        """Return whether the alert's episode is answered or over, in a message that is no older than the alert."""
        own = [one for one in self.alerts() if one.episode == alert.episode]
        is_current = any(one.id == alert.id or one.time > alert.time for one in own)
        return is_current and not any(one.episode == alert.episode and one.phase == "firing" for one in self.firing)


def decode_reading(payload: bytes) -> list[Reading]:
    """Decode the payload of a reading topic, as a list of one."""
    record = msgspec.json.decode(payload, type=Record)
    return [msgspec.convert(record | {"fields": record}, Reading)]


def decode_alert(payload: bytes) -> list[Alert]:
    """Decode the payload of an alert topic, as a list of one."""
    return [msgspec.json.decode(payload, type=_SentAlert).plain()]


def decode_recent(payload: bytes) -> Recent:
    """Decode the payload of a `recent` topic."""
    return msgspec.json.decode(payload, type=Recent)


def decode_recent_alerts(payload: bytes) -> list[Alert]:
    """Decode the payload of a `recent` topic, as its alerts."""
    return decode_recent(payload).alerts()
