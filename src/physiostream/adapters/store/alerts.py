"""Read and write the history of alerts.

A row holds either one transition as JSON, or a packed block of transitions of which nobody was notified.
"""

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

_TRANSITIONS_A_ROW = 256
"""A transition's number is its row's number times this, plus its index in the row."""
_PUT = (
    "INSERT INTO alerts (id, subject, rule, time, notified, body, wording) VALUES (?, ?, ?, ?, ?, ?, ?)"
    " ON CONFLICT (id) DO NOTHING"
)
_PUT_FORMAT = "INSERT INTO wordings (subject, text, id) VALUES (?, ?, ?) ON CONFLICT (subject, id) DO NOTHING"

decode_alert = msgspec.json.Decoder(Alert).decode
_decode_format = msgspec.json.Decoder(AlertFormat).decode


class StoredAlert(NamedTuple):
    """This is one transition from the history, with whether anybody was notified of it."""

    number: int
    """It grows with each transition that is stored, so a reader can go on from where it stopped."""
    alert: Alert
    notified: bool


def stored_alerts(
    database: Database, subject: str | None, after: int, before: int, *, newest: bool
) -> Iterator[StoredAlert]:
    """Yield the transitions numbered strictly between `after` and `before`, in reverse order if `newest` is set."""
    whose, subjects = ("", ()) if subject is None else ("AND subject = ?", (subject,))
    sql = (
        "SELECT number, subject, notified, body,"
        " (SELECT text FROM wordings WHERE wordings.subject = alerts.subject AND wordings.id = wording) FROM alerts"
        f" WHERE number BETWEEN ? AND ? {whose} ORDER BY number {'DESC' if newest else 'ASC'} LIMIT 500"
    )
    first, last = (after + 1) // _TRANSITIONS_A_ROW, (before - 1) // _TRANSITIONS_A_ROW
    while rows := database.read(sql, first, last, *subjects):
        for row in rows:
            own = [stored for stored in _transitions(database, *row) if after < stored.number < before]
            yield from reversed(own) if newest else own
        first, last = (first, rows[-1][0] - 1) if newest else (rows[-1][0] + 1, last)


def last_number(database: Database) -> int:
    """Return a number that no stored transition exceeds, and that all later ones will."""
    return (int(database.read("SELECT coalesce(max(number), 0) FROM alerts")[0][0]) + 1) * _TRANSITIONS_A_ROW - 1


def _transitions(
    database: Database, number: int, subject: str, notified: int, body: bytes, alert_format: bytes | None
) -> list[StoredAlert]:
    """Return the transitions in one row, except packed ones that have since been stored singly."""
    if alert_format is None:
        return [StoredAlert(number * _TRANSITIONS_A_ROW, decode_alert(body), bool(notified))]
    alerts = _decode_format(alert_format).alerts(subject, unpack_rows(body, TRANSITION))
    sql = f"SELECT id FROM alerts WHERE id IN ({', '.join('?' * len(alerts))})"
    live = {name for (name,) in database.read(sql, *(alert.id for alert in alerts))}  # these supersede packed ones
    numbered = enumerate(alerts, number * _TRANSITIONS_A_ROW)
    return [StoredAlert(its_number, alert, False) for its_number, alert in numbered if alert.id not in live]


class AlertWriter:
    """This writer collects new rows of the history in memory, and inserts them together."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[Row] = []
        self._formats: set[tuple[str, bytes, int]] = set()

    def record(self, alert: Alert, *, notified: bool) -> None:
        """Add one transition. A notified one replaces any with its id, and an unnotified one never does."""
        if notified:  # not an update, so that it gets a new number
            self.flush()
            self._database.write("DELETE FROM alerts WHERE id = ?", alert.id)
        time, body = from_datetime(alert.time), msgspec.json.encode(alert)
        self._waiting.append((alert.id, alert.subject, alert.rule, time, int(notified), body, None))

    def record_history(self, subject: str, alert_format: AlertFormat, transitions: Floats) -> None:
        """Add a block of transitions of which nobody was notified."""
        text, format_id = _encode_format(alert_format)
        self._formats.add((subject, text, format_id))
        for start in range(0, len(transitions), _TRANSITIONS_A_ROW):
            time, body = _packed(transitions[start : start + _TRANSITIONS_A_ROW])
            # The id is short and starts with the time, since a row may hold one transition and the index must be small.
            name = b64encode(time.to_bytes(6) + _digest(subject.encode() + text + body)).decode()
            self._waiting.append((name, subject, alert_format.rule, time, 0, body, format_id))

    def drop_unnotified(self, subject: str, rule: str, since: int) -> None:
        """Delete a rule's unnotified transitions from `since` on.

        A block that begins earlier is cut short in its own row, so that the remaining transitions keep their numbers.
        """
        self.flush()
        which = "FROM alerts WHERE subject = ? AND rule = ? AND time >= ? AND notified = 0"
        for number, body in self._database.read(
            f"SELECT number, body {which} AND wording IS NOT NULL", subject, rule, since
        ):
            transitions = unpack_rows(body, TRANSITION)
            if len(kept := transitions[transitions[:, SAMPLE_TIME] < since]):
                self._database.write("UPDATE alerts SET time = ?, body = ? WHERE number = ?", *_packed(kept), number)
        self._database.write(f"DELETE {which}", subject, rule, since)

    def flush(self) -> None:
        """Insert the waiting rows into the open transaction."""
        if self._waiting:
            self._database.write_many(_PUT_FORMAT, list(self._formats))
            self._database.write_many(_PUT, self._waiting)
            self.forget()

    def forget(self) -> None:
        """Drop the waiting rows without writing them."""
        self._waiting.clear()
        self._formats.clear()


def _packed(transitions: Floats) -> tuple[int, bytes]:
    return int(transitions.item(-1, SAMPLE_TIME)), pack_rows(transitions, TRANSITION)


@lru_cache(maxsize=1024)
def _encode_format(alert_format: AlertFormat) -> tuple[bytes, int]:
    """Return the JSON and the id under which an alert format is stored."""
    text = msgspec.json.encode(alert_format)
    return text, int.from_bytes(_digest(text), signed=True)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2s(data, digest_size=6).digest()
