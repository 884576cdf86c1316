"""Route messages to the embedded broker's subscribers. Sessions and retained messages are in memory, and bounded."""

import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from amqtt.mqtt.packet import PUBLISH

from physiostream.adapters.mqtt.embedded.access import Filters, Rights, filter_tree

log = logging.getLogger(__name__)

IN_FLIGHT = 1000
QUEUED_BYTES = 32 * 2**20
"""Each subscriber may have this much queued. Past it, it loses its oldest messages and holds up nobody else."""
CLIENT_RETAINED_BYTES = 32 * 2**20
"""All clients together may retain this much. The engine's own retained messages are bounded by its subjects."""
ABSENT_SESSIONS = 1000
SUBSCRIPTIONS = 1000
"""Each session may have this many topic filters."""
_REMEMBERED_TOPICS = 50_000


class Message(NamedTuple):
    """This is one message on its way to subscribers."""

    topic: str
    payload: bytes
    qos: int
    retained: bool = False

    @property
    def size(self) -> int:
        """Return roughly how many bytes of memory the message takes."""
        return len(self.topic) + len(self.payload) + 200  # with Python's objects around them


class Session:
    """A session holds one client's subscriptions and undelivered messages. It may outlast a connection."""

    def __init__(self, rights: Rights, client_id: str, persistent: bool) -> None:
        self.rights = rights
        self.key = (rights.name, client_id)  # so no account can take over another's session
        self.persistent = persistent
        self.filters: set[str] = set()
        self.wake: Callable[[], None] | None = None
        """Calling this signals the connection that there is something to send. It is None while the client is away."""
        self._snapshot: dict[str, Message] = {}
        self._snapshot_order: deque[str] = deque()
        self._queue: deque[Message] = deque()
        self._in_flight: dict[int, Message] = {}
        self._bytes = 0
        self._last_id = 0
        self._warned = False

    def put(self, message: Message) -> None:
        """Queue a message, dropping the oldest if there is no room. An absent client gets no QoS 0 messages."""
        if not self.wake and not message.qos:
            return
        self._queue.append(message)
        self._bytes += message.size
        while self._bytes > QUEUED_BYTES and self._queue:
            self._bytes -= self._queue.popleft().size
            if not self._warned:
                self._warned = True
                log.warning("subscriber %.64r is too far behind, and is losing its oldest messages", self.key[1])
        if self.wake:
            self.wake()

    def put_retained(self, message: Message) -> None:
        """Queue a retained message. These wait apart, one for each topic, so that all of a large cohort's arrive."""
        if message.topic not in self._snapshot:
            self._snapshot_order.append(message.topic)
        self._snapshot[message.topic] = message

    def next_packet(self) -> bytes | None:
        """Return the next PUBLISH to send, or None if there is none or too many are unconfirmed."""
        if len(self._in_flight) >= IN_FLIGHT or not (self._snapshot or self._queue):
            return None
        if self._snapshot:
            message = self._snapshot.pop(self._snapshot_order.popleft())
        else:
            message = self._queue.popleft()
            self._bytes -= message.size
        if not message.qos:
            return _encode(message, None)
        while (packet_id := self._last_id % 65535 + 1) in self._in_flight:
            self._last_id = packet_id
        self._last_id = packet_id
        self._in_flight[packet_id] = message
        self._bytes += message.size
        return _encode(message, packet_id)

    def unconfirmed(self) -> list[bytes]:
        """Return the packets that were sent but not confirmed, marked as duplicates, to send on a new connection."""
        return [_encode(message, packet_id, again=True) for packet_id, message in self._in_flight.items()]

    def confirm(self, packet_id: int) -> None:
        """Forget a message that the client has acknowledged."""
        if message := self._in_flight.pop(packet_id, None):
            self._bytes -= message.size

    @property
    def is_idle(self) -> bool:
        """Return whether no message is waiting or unconfirmed."""
        return not (self._queue or self._snapshot or self._in_flight)


Subscribers = tuple[tuple[Session, int], ...]
"""These sessions get a topic's messages, each at its own QoS."""


class Router:
    """The router matches topics to sessions, and keeps the retained messages."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[str, str], Session] = {}
        self._absent: dict[tuple[str, str], Session] = {}
        self._subscribers: dict[str, dict[Session, int]] = {}
        self._matcher = filter_tree()
        self._by_topic: dict[str, Subscribers] = {}
        self._retained: dict[str, Message] = {}
        self._client_retained: dict[str, int] = {}
        self._client_retained_bytes = 0

    def join(self, new: Session) -> Session:
        """Return the session that this client left behind if both are persistent, and otherwise register `new`."""
        self._absent.pop(new.key, None)
        if old := self._sessions.get(new.key):
            if old.persistent and new.persistent:
                return old
            self._forget(old)
        self._sessions[new.key] = new
        return new

    def leave(self, session: Session) -> None:
        """Detach a session from its connection. A persistent one is kept, until too many others are absent."""
        session.wake = None
        if not session.persistent or (not session.filters and session.is_idle):
            self._forget(session)
            return
        self._absent[session.key] = session
        if len(self._absent) > ABSENT_SESSIONS:
            self._forget(self._absent.pop(next(iter(self._absent))))

    def subscribe(self, session: Session, topic_filter: str, qos: int) -> bool:
        """Add a subscription, and queue its retained messages. Return False if the session has too many."""
        if topic_filter not in session.filters and len(session.filters) >= SUBSCRIPTIONS:
            return False
        session.filters.add(topic_filter)
        self._matcher[topic_filter] = subscribers = self._subscribers.setdefault(topic_filter, {})
        subscribers[session] = qos
        self._by_topic.clear()
        for topic in self._retained_topics(topic_filter):
            if session.rights.may_read(topic):
                message = self._retained[topic]
                session.put_retained(Message(topic, message.payload, min(qos, message.qos), retained=True))
        return True

    def unsubscribe(self, session: Session, topic_filter: str) -> None:
        """Remove a subscription, if the session has it."""
        if topic_filter in session.filters:
            session.filters.remove(topic_filter)
            self._by_topic.clear()
            del self._subscribers[topic_filter][session]
            if not self._subscribers[topic_filter]:
                del self._subscribers[topic_filter], self._matcher[topic_filter]

    def route(self, message: Message) -> None:
        """Queue a message for each session that subscribes to its topic and may read it."""
        if (subscribers := self._by_topic.get(message.topic)) is None:
            subscribers = self._find_subscribers(message.topic)
        for session, qos in subscribers:
            session.put(message if qos >= message.qos else Message(message.topic, message.payload, qos))

    def retain(self, message: Message, *, from_client: bool = False) -> None:
        """Retain a message. An empty payload clears the topic, as does a client's message that does not fit."""
        self._client_retained_bytes -= self._client_retained.pop(message.topic, 0)
        if not message.payload or (from_client and self._client_retained_bytes + message.size > CLIENT_RETAINED_BYTES):
            self._retained.pop(message.topic, None)
            return
        self._retained[message.topic] = message
        if from_client:
            self._client_retained[message.topic] = message.size
            self._client_retained_bytes += message.size

    def _find_subscribers(self, topic: str) -> Subscribers:
        granted: dict[Session, int] = {}
        for subscribers in self._matcher.iter_match(topic):
            for session, qos in subscribers.items():
                granted[session] = qos or granted.get(session, 0)
        if len(self._by_topic) >= _REMEMBERED_TOPICS:
            self._by_topic.clear()
        subscribers = self._by_topic[topic] = tuple(one for one in granted.items() if one[0].rights.may_read(topic))
        return subscribers

    def _retained_topics(self, topic_filter: str) -> list[str]:
        stem = topic_filter.partition("+")[0].partition("#")[0]
        if stem == topic_filter:
            return [stem] if stem in self._retained else []
        wanted, stem = Filters([topic_filter]), stem.removesuffix("/")
        return [topic for topic in self._retained if topic.startswith(stem) and topic in wanted]

    def _forget(self, session: Session) -> None:
        del self._sessions[session.key]
        for topic_filter in list(session.filters):
            self.unsubscribe(session, topic_filter)


def _encode(message: Message, packet_id: int | None, *, again: bool = False) -> bytes:
    """Return a PUBLISH packet. amqtt's `PublishPacket` would cost more than all else that a delivery does."""
    topic = message.topic.encode()
    body = len(topic).to_bytes(2) + topic + (packet_id.to_bytes(2) if packet_id else b"") + message.payload
    header, size = [PUBLISH << 4 | again << 3 | message.qos << 1 | message.retained], len(body)
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size]) + body
