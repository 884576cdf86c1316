"""Messages that must leave at least once. They are committed with whatever caused them, and deleted once delivered."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from physiostream.adapters.store.schema import Database

MQTT = ""
"""The channel of the engine's own broker. Every other channel is a subscription, by its name."""
_MESSAGES_A_PAGE = 64


class OutboxMessage(NamedTuple):
    number: int
    subject: str
    topic: str
    body: bytes
    due: int
    attempts: int


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, channel: str, subject: str, topic: str, body: bytes, due: int = 0) -> None:
        sql = "INSERT INTO outbox (channel, subject, topic, body, due) VALUES (?, ?, ?, ?, ?)"
        self._database.write(sql, channel, subject, topic, body, due)

    def due(self, channel: str, now: int, count: int, after: int = 0) -> list[OutboxMessage]:
        """The oldest letters whose time has come."""
        rows = self._database.read(
            "SELECT number, subject, topic, body, due, attempts FROM outbox"
            " WHERE channel = ? AND number > ? AND due <= ? ORDER BY number LIMIT ?",
            *(channel, after, now, count),
        )
        return [OutboxMessage(*row) for row in rows]

    def delivered(self, numbers: Sequence[int]) -> None:
        self._database.write_many("DELETE FROM outbox WHERE number = ?", [(number,) for number in numbers])

    def depths(self) -> dict[str, int]:
        return dict(self._database.read("SELECT channel, count(*) FROM outbox GROUP BY channel"))

    def each_due(self, channel: str, now: int) -> Iterator[OutboxMessage]:
        after = 0
        while messages := self.due(channel, now, _MESSAGES_A_PAGE, after):
            yield from messages
            after = messages[-1].number

    def has(self, channel: str, subject: str, topic: str) -> bool:
        sql = "SELECT 1 FROM outbox WHERE channel = ? AND subject = ? AND topic = ? LIMIT 1"
        return bool(self._database.read(sql, channel, subject, topic))

    def make_due(self, channel: str, subject: str, topic: str) -> None:
        """Make these letters due at once."""
        sql = "UPDATE outbox SET due = 0 WHERE channel = ? AND subject = ? AND topic = ?"
        self._database.write(sql, channel, subject, topic)

    def failed(self, number: int, error: str) -> None:
        self._database.write("UPDATE outbox SET attempts = attempts + 1, error = ? WHERE number = ?", error, number)

    def last_error(self, channel: str) -> str | None:
        """Of the oldest letter that has failed."""
        sql = "SELECT error FROM outbox WHERE channel = ? AND attempts > 0 ORDER BY number LIMIT 1"
        return next((error for (error,) in self._database.read(sql, channel)), None)

    def trim(self, channel: str, keep: int) -> int:
        """Drop all but the newest letters, and give how many went."""
        dropped = self._database.write(
            "DELETE FROM outbox WHERE channel = ? AND number <="
            " (SELECT number FROM outbox WHERE channel = ? ORDER BY number DESC LIMIT 1 OFFSET ?) RETURNING number",
            *(channel, channel, keep),
        )
        return len(dropped)
