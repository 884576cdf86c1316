"""Hold one client's subscriptions and its messages: first its alerts, then retained messages, and then the rest."""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from amqtt.mqtt.packet import PUBLISH

from physiostream.adapters.mqtt.embedded.access import Rights
from physiostream.adapters.mqtt.embedded.quiet_log import QuietLog

IN_FLIGHT = 1000
"""A subscriber may leave this many alerts unconfirmed, and as many other messages."""
QUEUED_BYTES = 32 * 2**20
"""Apart from alerts, each subscriber may have this much queued. Past it, it loses its oldest messages."""
FIRST_ALERT_ID = 2**15
"""Alerts have the upper half of the packet ids, and other messages the lower."""


class Message(NamedTuple):
    """This is one message on its way to subscribers."""

    topic: str
    payload: bytes
    qos: int
    retained: bool = False
    is_recent: bool = False
    """It holds a subject's recent alerts, so it must never follow a newer alert of that subject."""

    @property
    def size(self) -> int:
        """Return roughly how many bytes of memory the message takes."""
        return len(self.topic) + len(self.payload) + 200  # with Python's objects around them


@dataclass(slots=True)
class PendingAck:
    """This is a PUBACK or PUBREC that waits to be sent. They leave in order, each once it is `ready`."""

    packet: bytes
    wake: Callable[[], None]
    ready: bool


class AlertSource(Protocol):
    """An alert source gives a session the alerts that the store holds for it."""

    channel: str
    has_more: bool
    in_flight: dict[int, int]

    def next_packets(self) -> bytes:
        """Return some PUBLISH packets, or nothing if no alert waits or too many are unconfirmed."""

    def confirm(self, packet_id: int) -> None:
        """Have the next commit delete an alert that the client has acknowledged."""


class Session:
    """A session holds one client's subscriptions and undelivered messages. It may outlast a connection."""

    def __init__(self, rights: Rights, client_id: str, persistent: bool, quiet_log: QuietLog) -> None:
        self.rights = rights
        self.key = (rights.name, client_id)  # so no account can take over another's session
        self.persistent = persistent
        self.filters: dict[str, int] = {}
        """This gives the QoS of each subscription."""
        self.wake: Callable[[], None] | None = None
        """Calling this signals the connection that there is something to send. It is None while the client is away."""
        self.alerts: AlertSource | None = None
        """This is None until the client subscribes to a topic that carries alerts."""
        self.unreleased: dict[bytes, PendingAck] = {}
        """By packet id, these are the client's QoS 2 messages that have been taken, and whose PUBREL has not come."""
        self._log = quiet_log
        self._snapshot: OrderedDict[str, Message] = OrderedDict()
        self._replaced: dict[str, Message] = {}
        """By topic, this is the first `recent` that a newer one replaced before it could be sent."""
        self._queue: deque[Message] = deque()
        self._in_flight: dict[int, Message] = {}
        self._bytes = 0
        self._last_id = 0
        self._warned = False

    def put(self, message: Message) -> None:
        """Queue a message, dropping the oldest if there is no room. An absent client gets no QoS 0 messages."""
        if message.is_recent:
            self.put_retained(message)
            if self.wake:
                self.wake()
            return
        if not self.wake and not message.qos:
            return
        self._queue.append(message)
        self._bytes += message.size
        while self._bytes > QUEUED_BYTES and self._queue:
            self._bytes -= self._queue.popleft().size
            if not self._warned:
                self._warned = True
                self._log.warning(
                    "%.64r is too far behind, and is losing its oldest messages, but no alert", self.key[1]
                )
        if self.wake:
            self.wake()

    def put_retained(self, message: Message) -> None:
        """Queue a retained message. These wait apart, one for each topic, so that all of a large cohort's arrive."""
        if not message.payload:
            self._replaced.pop(message.topic, None)
        elif message.is_recent and (older := self._snapshot.get(message.topic)):
            self._replaced.setdefault(message.topic, older)
        self._snapshot[message.topic] = message

    def history_packet(self, topic: str) -> bytes:
        """Return the replaced `recent` of this topic, if any, to go just ahead of its subject's alert.

        A client that first saw that history after the alert would take it for news. It goes at QoS 0, since it must
        neither wait for room nor be sent again.
        """
        older = self._replaced.pop(topic, None)
        return encode(older._replace(qos=0), None) if older else b""

    def next_packet(self) -> bytes | None:
        """Return what to send next, or None if there is nothing or too much is unconfirmed."""
        if (alerts := self.alerts) and alerts.has_more and ((packets := alerts.next_packets()) or alerts.has_more):
            return packets or None
        if len(self._in_flight) >= IN_FLIGHT or not (self._snapshot or self._queue):
            return None
        if self._snapshot:
            topic, message = self._snapshot.popitem(last=False)
            self._replaced.pop(topic, None)
        else:
            message = self._queue.popleft()
            self._bytes -= message.size
        if not message.qos:
            return encode(message, None)
        while (packet_id := self._last_id % (FIRST_ALERT_ID - 1) + 1) in self._in_flight:
            self._last_id = packet_id
        self._last_id = packet_id
        self._in_flight[packet_id] = message
        self._bytes += message.size
        return encode(message, packet_id)

    def unconfirmed(self) -> list[bytes]:
        """Return what a new connection is sent first: the waiting alerts, and then what the last did not confirm."""
        newer = set(self._snapshot)
        for packet_id, message in reversed(list(self._in_flight.items())):
            if message.is_recent and message.topic in newer:
                self.confirm(packet_id)
            newer.add(message.topic)
        alerts = iter(self.alerts.next_packets, b"") if self.alerts else ()
        return [*alerts, *(encode(message, packet_id, again=True) for packet_id, message in self._in_flight.items())]

    def confirm(self, packet_id: int) -> None:
        """Forget a message that the client has acknowledged."""
        if message := self._in_flight.pop(packet_id, None):
            self._bytes -= message.size
        elif self.alerts:
            self.alerts.confirm(packet_id)

    def clear(self) -> None:
        """Drop every message but the alerts."""
        for messages in (self._queue, self._snapshot, self._replaced, self._in_flight):
            messages.clear()
        self._bytes = 0

    @property
    def is_idle(self) -> bool:
        """Return whether no message is waiting or unconfirmed."""
        has_alerts = self.alerts and (self.alerts.has_more or self.alerts.in_flight)
        return not (has_alerts or self._queue or self._snapshot or self._in_flight)


def encode(message: Message, packet_id: int | None, *, again: bool = False) -> bytes:
    """Return a PUBLISH packet. amqtt's `PublishPacket` would cost more than all else that a delivery does."""
    topic = message.topic.encode()
    body = len(topic).to_bytes(2) + topic + (packet_id.to_bytes(2) if packet_id else b"") + message.payload
    header, size = [PUBLISH << 4 | again << 3 | message.qos << 1 | message.retained], len(body)
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size]) + body
