"""Keep on disk what a client must not lose: samples without a receipt, unread refusals, and the alerts it has seen."""

import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct
from pydantic_core import to_json

from physiostream.monitor.events import Alert, Receipt, Record, Reject
from physiostream.monitor.ingest.decode import parse_payload
from physiostream.monitor.samples.sample import RefusedError, parse_sample

SAMPLES_A_MESSAGE, BYTES_A_MESSAGE = 1000, 2**18
_ALERTS_A_SUBJECT = 2000  # twice as many as a `recent` message reaches back

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS samples (
    number INTEGER PRIMARY KEY AUTOINCREMENT, subject TEXT, device TEXT, boot TEXT, seq INTEGER, body BLOB,
    reason TEXT, message TEXT, UNIQUE (subject, device, boot, seq));
CREATE INDEX IF NOT EXISTS waiting ON samples (subject, number) WHERE reason IS NULL;
CREATE INDEX IF NOT EXISTS refused ON samples (number) WHERE reason IS NOT NULL;
CREATE TABLE IF NOT EXISTS seen (
    number INTEGER PRIMARY KEY, filter TEXT, subject TEXT, id TEXT, withdrawn INTEGER,
    UNIQUE (filter, subject, id, withdrawn));
"""
_IN_RANGE = "subject = ? AND device = ? AND boot = ? AND seq BETWEEN ? AND ?"
_REFUSE = f"UPDATE samples SET reason = ?, message = ? WHERE {_IN_RANGE} AND reason IS NULL"
_UNEXPLAINED = "refused", "the engine refused it, and its reason did not arrive"


class Refusal(Struct, frozen=True):
    """A refusal holds a sample that the engine will not take, and the reason why."""

    subject: str
    sample: Record
    reason: str
    message: str


class Spool:
    """A spool is a client's SQLite database. A sample waits in it until the engine has stored or refused it."""

    def __init__(self, folder: Path | None) -> None:
        """Open the spool in `folder`, or in memory if that is None."""
        if folder:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not (folder / "spool.db").exists():
                (folder / "spool.db").touch(0o600)
        self._database = sqlite3.connect(folder / "spool.db" if folder else ":memory:")
        self._database.executescript(_TABLES)
        # Each run counts afresh under a new boot id, so even a spool restored from a backup reuses no number.
        self._boot, self._counts = secrets.token_hex(8), Counter[tuple[str, str]]()

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    def add(self, subject: str, samples: Iterable[Mapping[str, Any]]) -> None:
        """Check and number all of `samples`, or else raise and keep none."""
        added, rows = Counter[str](), []
        for sample in samples:
            device = sample.get("device") or ""
            added[str(device)] += 1
            seq = self._counts[subject, str(device)] + added[str(device)]
            body = _checked(subject, {**sample, "boot": self._boot, "seq": seq})
            rows.append((subject, device, self._boot, seq, body))
        with self._database:
            sql = "INSERT INTO samples (subject, device, boot, seq, body) VALUES (?, ?, ?, ?, ?)"
            self._database.executemany(sql, rows)
        self._counts.update({(subject, device): count for device, count in added.items()})

    def subjects(self) -> list[str]:
        """Return the subjects that have waiting samples."""
        return [row[0] for row in self._database.execute("SELECT DISTINCT subject FROM samples WHERE reason IS NULL")]

    def count(self) -> int:
        """Return how many samples are waiting."""
        return int(self._database.execute("SELECT count(*) FROM samples WHERE reason IS NULL").fetchone()[0])

    def oldest(self, subject: str) -> int | None:
        """Return the number of the subject's first waiting sample, or None if none waits."""
        sql = "SELECT min(number) FROM samples WHERE subject = ? AND reason IS NULL"
        number: int | None = self._database.execute(sql, (subject,)).fetchone()[0]
        return number

    def message(self, subject: str) -> tuple[bytes, int]:
        """Return the subject's first waiting samples as one payload, and the number of the last of them."""
        sql = "SELECT number, body FROM samples WHERE subject = ? AND reason IS NULL ORDER BY number LIMIT ?"
        bodies, size, last = [], 0, 0
        with closing(self._database.execute(sql, (subject, SAMPLES_A_MESSAGE))) as rows:
            for number, body in rows:
                if (size := size + len(body)) > BYTES_A_MESSAGE:
                    break
                bodies.append(body)
                last = number
        return b"[%b]" % b",".join(bodies), last

    def apply_receipt(self, receipt: Receipt) -> int:
        """Delete the samples that a receipt shows as stored, mark the refused, and return how many it newly refuses."""
        boot = receipt.subject, receipt.device, receipt.boot
        with self._database:
            self._database.executemany(f"DELETE FROM samples WHERE {_IN_RANGE}", [boot + at for at in receipt.stored])
            return self._database.executemany(_REFUSE, [_UNEXPLAINED + boot + at for at in receipt.refused]).rowcount

    def refuse(self, reject: Reject) -> int:
        """Mark the sample that a reject names as refused. Return 1 if it was waiting, and otherwise 0."""
        identity = reject.subject, reject.device, reject.boot, reject.seq, reject.seq
        with self._database:
            return self._database.execute(_REFUSE, (reject.reason, reject.message, *identity)).rowcount

    def take_refusals(self) -> list[Refusal]:
        """Remove the refused samples and return them, oldest first."""
        sql = "DELETE FROM samples WHERE reason IS NOT NULL RETURNING number, subject, body, reason, message"
        with self._database:
            rows = sorted(self._database.execute(sql))
        return [Refusal(subject, parse_payload(body), *why) for _, subject, body, *why in rows]

    def has_seen(self, topic_filter: str, alert: Alert) -> bool:
        """Return whether this change of an alert was already yielded under this filter."""
        sql = "SELECT 1 FROM seen WHERE filter = ? AND subject = ? AND id = ? AND withdrawn = ?"
        return bool(self._database.execute(sql, (topic_filter, alert.subject, alert.id, alert.withdrawn)).fetchall())

    def mark_seen(self, topic_filter: str, alert: Alert) -> None:
        """Remember that an alert was yielded, and forget the subject's oldest ones beyond the limit."""
        own, older = (topic_filter, alert.subject), "ORDER BY number DESC LIMIT -1 OFFSET ?"
        with self._database:
            self._database.execute(
                "INSERT OR IGNORE INTO seen VALUES (NULL, ?, ?, ?, ?)", (*own, alert.id, alert.withdrawn)
            )
            self._database.execute(
                f"DELETE FROM seen WHERE number IN (SELECT number FROM seen WHERE filter = ? AND subject = ? {older})",
                (*own, _ALERTS_A_SUBJECT),
            )


def _checked(subject: str, record: Record) -> bytes:
    """Encode a sample, or raise. A fault that fails a whole message gets no receipt, so it must never be spooled."""
    try:
        body = to_json(record, fallback=lambda number: number.item())  # numpy's numbers
    except (AttributeError, ValueError) as error:
        raise RefusedError("malformed", f"the sample cannot be written as JSON: {error}") from None
    if len(body) > BYTES_A_MESSAGE:
        raise RefusedError("too_large", f"the sample has {len(body)} bytes; the limit is {BYTES_A_MESSAGE}")
    parse_sample(parse_payload(b"[%b]" % body)[0], subject)
    return body
