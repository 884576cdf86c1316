"""The embedded broker keeps its persistent sessions as notes, and its undelivered alerts in channels of the outbox.

Each session that can receive alerts has a channel. So has each subscription's topic, whose alerts stay there until
some subscriber confirms its own copy. A message's `due` is 0 if the alert is urgent, and otherwise 1.
"""

from collections.abc import Collection, Sequence
from urllib.parse import quote

from msgspec import Struct

from physiostream.adapters.store.outbox import MQTT, Outbox, OutboxMessage
from physiostream.monitor.state.notes import NoteKind

SESSION, TOPIC = "_client:", "_topic:"
"""The channels' names begin with these, which no subscription's name can."""
_URGENT = b'"severity":"urgent"'
_INSERT = "INSERT INTO outbox (channel, subject, topic, body, due)"


class StoredSession(Struct, frozen=True):
    """This is what a restart keeps of a persistent session. Its note's key is its channel."""

    account: str
    client_id: str
    filters: dict[str, int]
    takes_alerts: bool
    hours_away: int


SESSIONS = NoteKind("broker_session", StoredSession)


def session_channel(account: str, client_id: str) -> str:
    """Return a session's channel, such as `_client:pager` or `_client:pager@ward` for the account `ward`."""
    return SESSION + quote(client_id) + (f"@{quote(account)}" if account else "")


class BrokerQueues(Outbox):
    """This outbox also copies alerts between the embedded broker's channels."""

    def take_new(self) -> list[OutboxMessage]:
        """Remove the alerts from the `MQTT` channel, and return them. Messages that clear a topic stay there."""
        sql = "SELECT number, subject, topic, body, due, attempts FROM outbox WHERE channel = ? AND length(body) > 0"
        messages = [OutboxMessage(*row) for row in self._database.read(f"{sql} ORDER BY number", MQTT)]
        if messages:
            self.delivered([message.number for message in messages])
        return messages

    def add_copies(self, channels: Collection[str], alert: OutboxMessage) -> None:
        """Queue an alert on each of the channels."""
        row = alert.subject, alert.topic, alert.body, int(_URGENT not in alert.body)
        self._database.write_many(f"{_INSERT} VALUES (?, ?, ?, ?, ?)", [(channel, *row) for channel in channels])

    def copy_unconfirmed(self, topic: str, channel: str, subjects: Sequence[str] = ()) -> None:
        """Queue on a session's channel a subscription's alerts that nobody has confirmed, of `subjects` or of all."""
        whose = f"AND subject IN ({', '.join('?' * len(subjects))})" if subjects else ""
        sql = f"{_INSERT} SELECT ?, subject, topic, body, due FROM outbox WHERE channel = ? {whose} ORDER BY number"
        self._database.write(sql, channel, TOPIC + topic, *subjects)

    def depths_of(self, *, urgent: bool) -> dict[str, int]:
        """Return how many urgent alerts, or how many others, wait on each of the broker's channels."""
        sql = "SELECT channel, count(*) FROM outbox WHERE due = ? GROUP BY channel"
        return dict(self._database.read(sql, int(not urgent)))

    def confirm(self, numbers: Sequence[int]) -> set[str]:
        """Delete sessions' copies, and their originals on topics' channels. Return the channels that this shortened."""
        channels = set()
        for number in numbers:
            sql = "DELETE FROM outbox WHERE number = ? RETURNING channel, subject, topic, body"
            for channel, subject, topic, body in self._database.write(sql, number):
                originals = self._database.write(
                    "DELETE FROM outbox WHERE number = (SELECT number FROM outbox WHERE subject = ? AND channel = ?"
                    " AND topic = ? AND body = ? ORDER BY number LIMIT 1) RETURNING channel",
                    *(subject, TOPIC + topic, topic, body),
                )
                channels |= {channel, *(original for (original,) in originals)}
        return channels

    def trim_by_urgency(self, channel: str, keep: int, *, urgent: bool) -> int:
        """Delete all but the newest `keep` of a channel's urgent alerts, or of its others. Return how many went."""
        where = "FROM outbox WHERE channel = ? AND due = ?"
        newest_dropped = f"SELECT number {where} ORDER BY number DESC LIMIT 1 OFFSET ?"
        sql, which = f"DELETE {where} AND number <= ({newest_dropped}) RETURNING number", (channel, int(not urgent))
        return len(self._database.write(sql, *which, *which, keep))
