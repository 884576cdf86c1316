"""The outbox holds messages that must be delivered at least once.

Each is committed together with whatever caused it, and deleted once it is delivered.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from physiostream.adapters.store.schema import Database

MQTT = ""
"""This is the channel of the engine's own broker. Every other channel is named after a subscription."""
_MESSAGES_A_PAGE = 64
_SELECT = "SELECT number, subject, topic, body, due, attempts FROM outbox"


class OutboxMessage(NamedTuple):
    """This is one message that waits for delivery. Its `number` grows in the order of arrival."""

    number: int
    subject: str
    topic: str
    body: bytes
    due: int
    attempts: int


class Outbox:
    """An outbox has one queue for each channel. Its changes join the database's open transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, channel: str, subject: str, topic: str, body: bytes, due: int = 0) -> None:
        """Queue a message, which may be sent from the time `due` on."""
        sql = "INSERT INTO outbox (channel, subject, topic, body, due) VALUES (?, ?, ?, ?, ?)"
        self._database.write(sql, channel, subject, topic, body, due)

    def due(self, channel: str, now: int, count: int, after: int = 0) -> list[OutboxMessage]:
        """Return the oldest `count` messages that are due at `now`, among those numbered above `after`."""
        rows = self._database.read(
            f"{_SELECT} WHERE channel = ? AND number > ? AND due <= ? ORDER BY number LIMIT ?",
            *(channel, after, now, count),
        )
        return [OutboxMessage(*row) for row in rows]

    def get(self, number: int) -> OutboxMessage | None:
        """Return the message with this number, or None if it has been deleted."""
        return next((OutboxMessage(*row) for row in self._database.read(f"{_SELECT} WHERE number = ?", number)), None)

    def of_topic(self, channel: str, subject: str, topic: str) -> list[OutboxMessage]:
        """Return every message for this channel, subject and topic, oldest first."""
        sql = f"{_SELECT} WHERE channel = ? AND subject = ? AND topic = ? ORDER BY number"
        return [OutboxMessage(*row) for row in self._database.read(sql, channel, subject, topic)]

    def topics(self, channel: str) -> list[tuple[str, str, int]]:
        """Return each subject and topic that has messages on this channel, and their earliest `due`, oldest first."""
        sql = "SELECT subject, topic, min(due) FROM outbox WHERE channel = ? GROUP BY 1, 2 ORDER BY min(number)"
        return self._database.read(sql, channel)

    def delivered(self, numbers: Sequence[int]) -> None:
        """Delete the messages with these numbers."""
        self._database.write_many("DELETE FROM outbox WHERE number = ?", [(number,) for number in numbers])

    def depths(self) -> dict[str, int]:
        """Return how many messages wait on each channel."""
        return dict(self._database.read("SELECT channel, count(*) FROM outbox GROUP BY channel"))

    def each_due(self, channel: str, now: int, after: int = 0) -> Iterator[OutboxMessage]:
        """Yield every message that is due at `now` and numbered above `after`, oldest first."""
        while messages := self.due(channel, now, _MESSAGES_A_PAGE, after):
            yield from messages
            after = messages[-1].number

    def has(self, channel: str, subject: str, topic: str) -> bool:
        """Return whether any message waits for this channel, subject and topic."""
        sql = "SELECT 1 FROM outbox WHERE channel = ? AND subject = ? AND topic = ? LIMIT 1"
        return bool(self._database.read(sql, channel, subject, topic))

    def make_due(self, channel: str, subject: str, topic: str) -> None:
        """Make the messages for this channel, subject and topic due at once."""
        sql = "UPDATE outbox SET due = 0 WHERE channel = ? AND subject = ? AND topic = ?"
        self._database.write(sql, channel, subject, topic)

    def failed(self, number: int, error: str) -> None:
        """Count a failed attempt to deliver a message, and record its error."""
        self._database.write("UPDATE outbox SET attempts = attempts + 1, error = ? WHERE number = ?", error, number)

    def last_error(self, channel: str) -> str | None:
        """Return the latest error of the channel's oldest failed message, or None if none has failed."""
        sql = "SELECT error FROM outbox WHERE channel = ? AND attempts > 0 ORDER BY number LIMIT 1"
        return next((error for (error,) in self._database.read(sql, channel)), None)

    def trim(self, channel: str, keep: int) -> int:
        """Keep `keep` of the channel's messages, those due soonest and then the newest. Return how many go."""
        dropped = self._database.write(
            "DELETE FROM outbox WHERE channel = ? AND number NOT IN"
            " (SELECT number FROM outbox WHERE channel = ? ORDER BY due, number DESC LIMIT ?) RETURNING number",
            *(channel, channel, keep),
        )
        return len(dropped)
