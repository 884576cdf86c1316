"""Route messages to the embedded broker's subscribers, and keep the retained ones. All of it is bounded."""

from physiostream.adapters.mqtt.embedded.access import Filters, filter_tree
from physiostream.adapters.mqtt.embedded.quiet_log import QuietLog
from physiostream.adapters.mqtt.embedded.session import Message, Session

CLIENT_RETAINED_BYTES = 32 * 2**20
"""All clients together may retain this much. The engine's own retained messages are bounded by its subjects."""
ABSENT_SESSIONS = 10_000
"""This many absent sessions are kept, apart from those that can receive alerts. A whole cohort may be away at once."""
ABSENT_QUEUES = 1000
"""Messages other than alerts are queued for this many absent subscribers, since each adds to a message's cost."""
SUBSCRIPTIONS = 1000
"""Each session may have this many topic filters."""
_REMEMBERED_TOPICS = 50_000


class Router:
    """The router matches topics to sessions, and keeps the retained messages."""

    def __init__(self, quiet_log: QuietLog) -> None:
        self._log = quiet_log
        self.sessions: dict[tuple[str, str], Session] = {}
        self._absent: dict[Session, None] = {}
        """These sessions may be forgotten, the first of them first."""
        self._absent_queues: dict[Session, None] = {}
        self._alerts_only: set[Session] = set()
        """These subscribers have been away too long to keep a queue in memory."""
        self._subscribers: dict[str, dict[Session, int]] = {}
        self._matcher = filter_tree()
        self._by_topic: dict[str, tuple[tuple[Session, int], ...]] = {}
        self._retained: dict[str, Message] = {}
        self._client_retained: dict[str, int] = {}
        self._client_retained_bytes = 0

    def join(self, new: Session) -> Session:
        """Return the session that this client left behind if both are persistent, and otherwise register `new`."""
        if old := self.sessions.get(new.key):
            if old.persistent and new.persistent:
                self._end_absence(old)
                return old
            self._forget(old, "it connected with a clean session")
        self.sessions[new.key] = new
        return new

    def leave(self, session: Session) -> None:
        """Detach a session from its connection. A persistent one is kept, within the limits on absent ones."""
        session.wake = None
        if not session.persistent:
            self._forget(session, "it has left")
            return
        if session.filters:
            self._absent_queues[session] = None
        if len(self._absent_queues) > ABSENT_QUEUES:
            del self._absent_queues[oldest := next(iter(self._absent_queues))]
            self._log.warning("over %d subscribers are away, so %.64r keeps only alerts", ABSENT_QUEUES, oldest.key[1])
            oldest.clear()
            self._alerts_only.add(oldest)
            self._by_topic.clear()
        if not session.alerts:
            self._absent[session] = None
        if len(self._absent) > ABSENT_SESSIONS:
            oldest = next(iter(self._absent))
            self._log.warning("over %d sessions are away, so that of %.64r has ended", ABSENT_SESSIONS, oldest.key[1])
            self._forget(oldest, "too many sessions are away")

    def subscribe(self, session: Session, topic_filter: str, qos: int) -> bool:
        """Add a subscription, and queue its retained messages. Return False if the session has too many."""
        if topic_filter not in session.filters and len(session.filters) >= SUBSCRIPTIONS:
            return False
        session.filters[topic_filter] = qos
        self._matcher[topic_filter] = subscribers = self._subscribers.setdefault(topic_filter, {})
        subscribers[session] = qos
        self._by_topic.clear()
        for topic in self._retained_topics(topic_filter):
            if session.rights.may_read(topic):
                message = self._retained[topic]
                session.put_retained(message._replace(qos=min(qos, message.qos), retained=True))
        return True

    async def save_subscriptions(self) -> None:
        """Make new subscriptions durable before their SUBACK. This router has no store, so it does nothing."""

    def unsubscribe(self, session: Session, topic_filter: str) -> None:
        """Remove a subscription, if the session has it."""
        if topic_filter in session.filters:
            del session.filters[topic_filter]
            self._by_topic.clear()
            del self._subscribers[topic_filter][session]
            if not self._subscribers[topic_filter]:
                del self._subscribers[topic_filter], self._matcher[topic_filter]

    def route(self, message: Message) -> None:
        """Queue a message for each session that subscribes to its topic and may read it."""
        if (subscribers := self._by_topic.get(message.topic)) is None:
            subscribers = self._find_subscribers(message.topic)
        for session, qos in subscribers:
            session.put(message if qos >= message.qos else message._replace(qos=qos))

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

    def subscribers(self, topic: str) -> dict[Session, int]:
        """Return the sessions that subscribe to a topic and may read it, each with its QoS."""
        granted: dict[Session, int] = {}
        for subscribers in self._matcher.iter_match(topic):
            for session, qos in subscribers.items():
                granted[session] = qos or granted.get(session, 0)
        return {session: qos for session, qos in granted.items() if session.rights.may_read(topic)}

    def _find_subscribers(self, topic: str) -> tuple[tuple[Session, int], ...]:
        if len(self._by_topic) >= _REMEMBERED_TOPICS:
            self._by_topic.clear()
        self._by_topic[topic] = tuple(one for one in self.subscribers(topic).items() if one[0] not in self._alerts_only)
        return self._by_topic[topic]

    def _retained_topics(self, topic_filter: str) -> list[str]:
        stem = topic_filter.partition("+")[0].partition("#")[0]
        if stem == topic_filter:
            return [stem] if stem in self._retained else []
        wanted, stem = Filters([topic_filter]), stem.removesuffix("/")
        return [topic for topic in self._retained if topic.startswith(stem) and topic in wanted]

    def _end_absence(self, session: Session) -> None:
        self._absent.pop(session, None)
        self._absent_queues.pop(session, None)
        if session in self._alerts_only:
            self._alerts_only.remove(session)
            self._by_topic.clear()

    def _forget(self, session: Session, cause: str) -> None:
        """End a session. `cause` says why, for a subclass that must account for the session's alerts."""
        del self.sessions[session.key]
        self._end_absence(session)
        for topic_filter in list(session.filters):
            self.unsubscribe(session, topic_filter)
