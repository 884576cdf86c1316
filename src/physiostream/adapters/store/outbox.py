"""Messages that must leave at least once. They are committed with whatever caused them, and deleted once delivered."""

from collections.abc import Sequence
from typing import NamedTuple

from physiostream.adapters.store.schema import Database

MQTT = ""
"""The channel of the engine's own broker. Every other channel is a subscription, by its name."""


class Letter(NamedTuple):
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

    def due(self, channel: str, now: int, count: int, after: int = 0) -> list[Letter]:
        """The oldest letters whose time has come."""
        rows = self._database.read(
            "SELECT number, subject, topic, body, due, attempts FROM outbox"
            " WHERE channel = ? AND number > ? AND due <= ? ORDER BY number LIMIT ?",
            *(channel, after, now, count),
        )
        return [Letter(*row) for row in rows]

    def delivered(self, numbers: Sequence[int]) -> None:
        if numbers:
            self._database.write_many("DELETE FROM outbox WHERE number = ?", [(number,) for number in numbers])

    def depths(self) -> dict[str, int]:
        return dict(self._database.read("SELECT channel, count(*) FROM outbox GROUP BY channel"))
