"""The history of alerts. A row is one live change as it was sent, or a block of changes that nobody was told."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from physiostream.adapters.store.packing import pack_rows, unpack_rows
from physiostream.adapters.store.schema import Database, Row
from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.transitions import TRANSITION, AlertFormat
from physiostream.monitor.events import Alert
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.times import from_datetime

_CHANGES_A_ROW = 256
"""A change's number is its row's times this, plus its place in the row."""
_PUT = (
    "INSERT INTO alerts (id, subject, rule, time, notified, body, wording) VALUES (?, ?, ?, ?, ?, ?, ?)"
    " ON CONFLICT (id) DO NOTHING"
)
_PUT_FORMAT = "INSERT INTO wordings (subject, text, id) VALUES (?, ?, ?) ON CONFLICT (subject, id) DO NOTHING"

decode_alert = msgspec.json.Decoder(Alert).decode
_decode_format = msgspec.json.Decoder(AlertFormat).decode


class StoredAlert(NamedTuple):
    number: int
    """Grows with each change that is stored, so a reader can go on from where it stopped."""
    alert: Alert
    notified: bool


def stored_alerts(
    database: Database, subject: str | None, after: int, before: int, *, newest: bool
) -> Iterator[StoredAlert]:
    whose, subjects = ("", ()) if subject is None else ("AND subject = ?", (subject,))
    sql = (
        "SELECT number, subject, notified, body,"
        " (SELECT text FROM wordings WHERE wordings.subject = alerts.subject AND wordings.id = wording) FROM alerts"
        f" WHERE number BETWEEN ? AND ? {whose} ORDER BY number {'DESC' if newest else 'ASC'} LIMIT 500"
    )
    first, last = (after + 1) // _CHANGES_A_ROW, (before - 1) // _CHANGES_A_ROW
    while rows := database.read(sql, first, last, *subjects):
        for row in rows:
            own = [stored for stored in _changes(database, *row) if after < stored.number < before]
            yield from reversed(own) if newest else own
        first, last = (first, rows[-1][0] - 1) if newest else (rows[-1][0] + 1, last)


def last_number(database: Database) -> int:
    """No stored change has a higher number, and all that follow will."""
    return (int(database.read("SELECT coalesce(max(number), 0) FROM alerts")[0][0]) + 1) * _CHANGES_A_ROW - 1


def _changes(
    database: Database, number: int, subject: str, notified: int, body: bytes, alert_format: bytes | None
) -> list[StoredAlert]:
    if alert_format is None:
        return [StoredAlert(number * _CHANGES_A_ROW, decode_alert(body), bool(notified))]
    alerts = _decode_format(alert_format).alerts(subject, unpack_rows(body, TRANSITION))
    sql = f"SELECT id FROM alerts WHERE id IN ({', '.join('?' * len(alerts))})"
    live = {name for (name,) in database.read(sql, *(alert.id for alert in alerts))}  # which stand in their place
    numbered = enumerate(alerts, number * _CHANGES_A_ROW)
    return [StoredAlert(its_number, alert, False) for its_number, alert in numbered if alert.id not in live]


class AlertWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[Row] = []
        self._formats: set[tuple[str, bytes, int]] = set()

    def record(self, alert: Alert, *, notified: bool) -> None:
        if notified:  # not an update, so that it gets a new number
            self.flush()
            self._database.write("DELETE FROM alerts WHERE id = ?", alert.id)
        time, body = from_datetime(alert.time), msgspec.json.encode(alert)
        self._waiting.append((alert.id, alert.subject, alert.rule, time, int(notified), body, None))

    def file(self, subject: str, alert_format: AlertFormat, changes: Floats) -> None:
        text, format_id = _stored(alert_format)
        self._formats.add((subject, text, format_id))
        for start in range(0, len(changes), _CHANGES_A_ROW):
            time, body = _packed(changes[start : start + _CHANGES_A_ROW])
            # Short, and with the time first, since a row may hold one change and the index must stay compact.
            name = b64encode(time.to_bytes(6) + _digest(subject.encode() + text + body)).decode()
            self._waiting.append((name, subject, alert_format.rule, time, 0, body, format_id))

    def drop_unnotified(self, subject: str, rule: str, since: int) -> None:
        """A block that begins earlier is cut short in place, so that the changes left keep their numbers."""
        self.flush()
        which = "FROM alerts WHERE subject = ? AND rule = ? AND time >= ? AND notified = 0"
        for number, body in self._database.read(
            f"SELECT number, body {which} AND wording IS NOT NULL", subject, rule, since
        ):
            changes = unpack_rows(body, TRANSITION)
            if len(kept := changes[changes[:, SAMPLE_TIME] < since]):
                self._database.write("UPDATE alerts SET time = ?, body = ? WHERE number = ?", *_packed(kept), number)
        self._database.write(f"DELETE {which}", subject, rule, since)

    def flush(self) -> None:
        if self._waiting:
            self._database.write_many(_PUT_FORMAT, list(self._formats))
            self._database.write_many(_PUT, self._waiting)
            self.forget()

    def forget(self) -> None:
        self._waiting.clear()
        self._formats.clear()


def _packed(changes: Floats) -> tuple[int, bytes]:
    return int(changes.item(-1, SAMPLE_TIME)), pack_rows(changes, TRANSITION)


@lru_cache(maxsize=1024)
def _stored(alert_format: AlertFormat) -> tuple[bytes, int]:
    """Its text and its id."""
    text = msgspec.json.encode(alert_format)
    return text, int.from_bytes(_digest(text), signed=True)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2s(data, digest_size=6).digest()
