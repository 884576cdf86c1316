"""Keep the embedded broker's persistent sessions, and every subscriber's alerts, in the store.

The transaction that raises an alert also copies it to the channel of each session that subscribes to its topic. The
session sends it from there, and the transaction after its PUBACK deletes it. What else changes between two commits is
noted in memory, and written by the next one.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from physiostream.adapters.config.mqtt import Account
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.mqtt.embedded.access import Accounts, Filters, Rights
from physiostream.adapters.mqtt.embedded.quiet_log import QuietLog
from physiostream.adapters.mqtt.embedded.routing import Router
from physiostream.adapters.mqtt.embedded.session import FIRST_ALERT_ID, IN_FLIGHT, Message, Session, encode
from physiostream.adapters.store.broker_queues import (
    SESSION,
    SESSIONS,
    TOPIC,
    BrokerQueues,
    StoredSession,
    session_channel,
)
from physiostream.adapters.store.delivery_status import count_dropped, save, status_of
from physiostream.adapters.store.outbox import MQTT
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.times import END

ALERT_SESSIONS = 5000
"""This many persistent sessions may receive alerts. One more is refused, so that no flood can displace a pager."""
URGENT_ALERTS, OTHER_ALERTS = 10_000, 50_000
"""A channel keeps this many of each, so that subscribers that never return do not fill the disk."""
IN_ALL = {"present": 500_000, "away": 200_000, "never confirmed": 50_000}
"""Each group of channels shares this many urgent alerts, and as many others, so abandoned sessions cost no pager."""
TRIM_EVERY, COPIES_AN_ALERT = 1000, 50
"""Counting reads the whole outbox, so channels are trimmed only after this many alerts. Many copies count as more."""
DAYS_AWAY = 30
"""A session ends after this long away. Only the engine's running time counts, so no step of the clock can end one."""
HOUR_S = 3600
AWAY, NO_ACCOUNT, NO_SUBSCRIBER = "it is not connected", "its account is not in the config", "nobody subscribes to it"
_ALERTS_A_READ = 200


@dataclass(slots=True)
class Changes:
    """The next commit must write these changes. They are kept until one succeeds."""

    confirmed: dict[int, None] = field(default_factory=dict)
    """These outbox numbers have been acknowledged, in this order."""
    forbidden: dict[int, str] = field(default_factory=dict)
    """By outbox number, this gives the channel of each alert that its session's account may no longer read."""
    ended: dict[str, str | None] = field(default_factory=dict)
    """By channel, this says why each persistent session ended. A clean one needs no reason."""
    sessions: set[Session] = field(default_factory=set)
    """These were changed, or their clients came or went."""
    new_subscribers: list[tuple[str, Session]] = field(default_factory=list)
    """These sessions have just subscribed to these subscriptions' topics."""
    woken: set[Session] = field(default_factory=set)
    """These must look at their channels after the commit."""
    holds_up_suback: bool = False


class AlertQueue:
    """An alert queue sends one session's channel of the outbox, in order."""

    def __init__(self, router: "DurableRouter", session: Session) -> None:
        self._router, self._session, self._rights = router, session, session.rights
        self.channel = session_channel(*session.key)
        self.has_more = False
        self.in_flight: dict[int, int] = {}
        """By packet id, this gives the outbox number of each alert that was sent and is not confirmed."""
        self._position = self._highest_sent = 0

    def rewind(self) -> None:
        """Start again from the oldest alert, for a new connection."""
        self.has_more, self._position = True, 0
        self.in_flight.clear()

    def next_packets(self) -> bytes:
        """Return some PUBLISH packets, or nothing if no alert waits or too many are unconfirmed."""
        changes, packets = self._router.changes, bytearray()
        while self.has_more and not packets and (room := min(IN_FLIGHT - len(self.in_flight), _ALERTS_A_READ)):
            try:
                alerts = self._router.queues.due(self.channel, END, room, self._position)
            except StoreError:  # the service logs it
                alerts = []
                changes.woken.add(self._session)
            self.has_more = len(alerts) == room
            for alert in alerts:
                packet_id = FIRST_ALERT_ID + alert.number % FIRST_ALERT_ID  # so it is the same after a restart
                if packet_id in self.in_flight:
                    self.has_more = True
                    return bytes(packets)
                self._position = alert.number
                if not (self._rights.may_read(alert.topic) and self._rights.covers(alert.subject)):
                    changes.forbidden[alert.number] = self.channel
                elif alert.number not in changes.confirmed:
                    packets += self._session.history_packet(self._router.scheme.event("recent", alert.subject))
                    packets += self._packet(alert.topic, alert.body, packet_id)
        return bytes(packets)

    def confirm(self, packet_id: int) -> None:
        """Have the next commit delete an alert that the client has acknowledged."""
        if number := self.in_flight.pop(packet_id, None):
            self._router.changes.confirmed[number] = None

    def _packet(self, topic: str, body: bytes, packet_id: int) -> bytes:
        again, self._highest_sent = self._position <= self._highest_sent, max(self._highest_sent, self._position)
        self.in_flight[packet_id] = self._position
        if self._qos(topic):
            return encode(Message(topic, body, 1), packet_id, again=again)
        self.confirm(packet_id)  # at QoS 0, the client has asked not to confirm
        return encode(Message(topic, body, 0), None)

    def _qos(self, topic: str) -> int:
        """Return the highest QoS among the filters that match. Matching is needed only if some filter has QoS 0."""
        return 1 if all(self._session.filters.values()) else self._router.subscribers(topic).get(self._session, 1)


class DurableRouter(Router):
    """This router also routes the outbox's alerts. It takes part in each of the processor's transactions."""

    def __init__(self, processor: Processor, accounts: Accounts, quiet_log: QuietLog) -> None:
        super().__init__(quiet_log)
        self._processor, self._store, self._accounts = processor, processor.store, accounts
        self.queues, self.changes = BrokerQueues(processor.store.database), Changes()
        self.scheme = processor.config.mqtt.topics
        self._topics = {one.topic for one in processor.config.subscriptions.values() if one.topic}
        self._alert_queues: dict[Session, AlertQueue] = {}
        self._hours_away: dict[Session, int] = {}
        """This has an entry for each persistent session that can receive alerts."""
        self._hour_ends, self._until_trim = time.monotonic() + HOUR_S, 0
        self._restore()
        processor.broker = self

    def join(self, new: Session) -> Session:
        """Start or resume a session. One that is resumed gets every alert that it has not confirmed."""
        session = super().join(new)
        if session in self._hours_away:
            self._hours_away[session] = 0
            self._alert_queues[session].rewind()
        if session is new or session.alerts:
            self._note_change(session)
        return session

    def leave(self, session: Session) -> None:
        """Detach a session from its connection."""
        if session.alerts:
            self._note_change(session)
        super().leave(session)

    def subscribe(self, session: Session, topic_filter: str, qos: int) -> bool:
        """Add a subscription, or return False. A new subscriber to a subscription's topic gets what waits there."""
        takes_alerts, is_new = self._brings_alerts(session, topic_filter), session.filters.get(topic_filter) != qos
        if takes_alerts and session.persistent and not session.alerts and len(self._hours_away) >= ALERT_SESSIONS:
            self._log.warning(
                "refused %.64r its subscription to alerts: %d persistent sessions have one already",
                *(session.key[1], ALERT_SESSIONS),
            )
            return False
        unheard = [topic for topic in self._topics if takes_alerts and session not in self.subscribers(topic)]
        if not super().subscribe(session, topic_filter, qos):
            return False
        if is_new:
            self._note_change(session)
        if is_new and takes_alerts:
            self._queue_of(session)
            self.changes.new_subscribers += [(one, session) for one in unheard if session in self.subscribers(one)]
            self.changes.holds_up_suback |= session.persistent or bool(self.changes.new_subscribers)
        return True

    async def save_subscriptions(self) -> None:
        """Commit any new subscription that brings alerts. Those that come in one turn of the loop share the commit."""
        if self.changes.holds_up_suback:
            await asyncio.sleep(0)
        if self.changes.holds_up_suback:
            self.changes.holds_up_suback = False
            with suppress(StoreError):  # the service logs it, and its first commit that works writes this too
                self._processor.transact(lambda now: Outcome())

    def unsubscribe(self, session: Session, topic_filter: str) -> None:
        """Remove a subscription. The alerts that it has already queued are still sent."""
        super().unsubscribe(session, topic_filter)
        self._note_change(session)

    def owns(self, channel: str) -> bool:
        """Return whether this channel of the outbox is the broker's to tidy."""
        return channel.startswith(SESSION) or (channel.startswith(TOPIC) and channel[len(TOPIC) :] in self._topics)

    def before_commit(self, now: int) -> None:
        """Write the changes, and then copy the new alerts to their subscribers' channels."""
        if time.monotonic() >= self._hour_ends:
            self._count_hour()
        self._write_changes(now)
        self._distribute(now)
        if self._until_trim <= 0:
            self._trim()

    def after_commit(self) -> None:
        """Forget the changes, and have the sessions send their new alerts."""
        woken, self.changes = self.changes.woken, Changes()
        for session in woken:
            if session.alerts and session.wake:
                session.alerts.has_more = True
                session.wake()

    def _restore(self) -> None:
        """Load the stored sessions, with the rights that their accounts have now."""
        settings, stored_channels = self._processor.config.mqtt, set()
        for _, channel, stored in SESSIONS.all(self._store):
            # Nobody can sign in to a missing account. Its alerts still queue, in case the config was wrong.
            known = self._accounts.rights_of(stored.account)
            rights = known or Rights(stored.account, Account(role="reader"), settings.topics, ())
            session = super().join(Session(rights, stored.client_id, True, self._log))
            for topic_filter, qos in stored.filters.items():
                super().subscribe(session, topic_filter, qos)
            if stored.takes_alerts or (known and any(self._brings_alerts(session, one) for one in stored.filters)):
                self._queue_of(session)
                self._hours_away[session] = stored.hours_away
                self._note_change(session)
            stored_channels.add(channel)
            super().leave(session)
        for channel in self.queues.depths().keys() - stored_channels:
            if channel.startswith(SESSION):  # a clean session, whose engine was killed
                self.changes.ended[channel] = None

    def _brings_alerts(self, session: Session, topic_filter: str) -> bool:
        """Return whether the filter matches a subscription's topic or some alert's, which the session may read."""
        topics, wanted = self.scheme, Filters([topic_filter])
        levels = [*topic_filter.split("/")[topics.root.count("/") + 1 :], "+", "+"]
        anybody = next(iter(session.rights.subjects), "any")
        subject, rule = (anybody if level in "+#" else level for level in levels[:2])
        examples = topics.event("alert", subject, rule), *self._topics
        return any(topic in wanted and session.rights.may_read(topic) for topic in examples)

    def _queue_of(self, session: Session) -> AlertQueue:
        if session not in self._alert_queues:
            session.alerts = self._alert_queues[session] = AlertQueue(self, session)
            if session.persistent:
                self._hours_away[session] = 0
                self._absent.pop(session, None)
        return self._alert_queues[session]

    def _note_change(self, session: Session) -> None:
        if session.persistent:
            self.changes.sessions.add(session)

    def _forget(self, session: Session, cause: str) -> None:
        super()._forget(session, cause)
        self._hours_away.pop(session, None)
        self.changes.sessions.discard(session)
        self.changes.woken.discard(session)
        self.changes.new_subscribers = [one for one in self.changes.new_subscribers if one[1] is not session]
        if self._alert_queues.pop(session, None) or session.persistent:
            self.changes.ended.setdefault(session_channel(*session.key), cause if session.persistent else None)

    def _count_hour(self) -> None:
        self._hour_ends, self._until_trim = time.monotonic() + HOUR_S, 0
        for session in [one for one in self._hours_away if not one.wake]:
            self._hours_away[session] += 1
            self._note_change(session)
            if self._hours_away[session] > 24 * DAYS_AWAY:
                self._log.warning("the session of %.64r has ended after %d days away", session.key[1], DAYS_AWAY)
                self._forget(session, f"it has been away for {DAYS_AWAY} days")

    def _write_changes(self, now: int) -> None:
        changes = self.changes
        for channel in self.queues.confirm(list(changes.confirmed)):
            if channel.startswith(TOPIC) or SESSIONS.get(self._store, "", channel):
                save(self._store, channel, status_of(self._store, channel).after(None, now))
        for number, channel in changes.forbidden.items():
            self.queues.delivered([number])
            self._count_dropped(channel, 1, "its account may no longer read them")
        for channel, cause in changes.ended.items():
            dropped = self.queues.trim(channel, 0)
            if cause:
                SESSIONS.put(self._store, "", channel, None)
                save(self._store, channel, None)
                self._count_dropped(channel, dropped, cause, counted_under=MQTT)
        for topic, session in changes.new_subscribers:
            self.queues.copy_unconfirmed(topic, self._queue_of(session).channel, session.rights.subjects)
            self._set_error(TOPIC + topic, None, now)
            changes.woken.add(session)
        for session in changes.sessions:
            channel, hours_away = session_channel(*session.key), self._hours_away.get(session, 0)
            stored = StoredSession(*session.key, session.filters, session in self._hours_away, hours_away)
            SESSIONS.put(self._store, "", channel, stored)
            if session.alerts:
                self._set_error(channel, self._obstacle(session) if self.queues.due(channel, END, 1) else None, now)

    def _distribute(self, now: int) -> None:
        errors: dict[str, str | None] = {}
        for alert in self.queues.take_new():
            sessions = [one for one in self.subscribers(alert.topic) if one.rights.covers(alert.subject)]
            channels = [self._queue_of(session).channel for session in sessions]
            if alert.topic in self._topics:
                channels.append(TOPIC + alert.topic)
                errors[TOPIC + alert.topic] = None if sessions else NO_SUBSCRIBER
            if channels:
                self.queues.add_copies(channels, alert)
                self.changes.woken.update(sessions)
                self._until_trim -= 1 + len(channels) // COPIES_AN_ALERT
                if self._until_trim <= 0:  # at once, since the file keeps the size of its fullest moment
                    self._trim()
        errors |= {one.alerts.channel: self._obstacle(one) for one in self.changes.woken if one.alerts and not one.wake}
        for channel, error in errors.items():
            self._set_error(channel, error, now)

    def _obstacle(self, session: Session) -> str | None:
        """Return why the session's alerts cannot be sent now, or None if they can."""
        return None if session.wake else AWAY if self._accounts.rights_of(session.key[0]) else NO_ACCOUNT

    def _set_error(self, channel: str, error: str | None, now: int) -> None:
        if (status := status_of(self._store, channel)).error != error:
            since = (status.failing_since or now) if error else None
            save(self._store, channel, replace(status, error=error, failing_since=since))
            if error:
                self._log.warning(f"alerts wait for %.100s: {error}", channel)

    def _trim(self) -> None:
        self._until_trim = TRIM_EVERY
        away = {queue.channel for session, queue in self._alert_queues.items() if not session.wake}
        groups = {one: "away" if status_of(self._store, one).delivered_at else "never confirmed" for one in away}
        for urgent, most in ((True, URGENT_ALERTS), (False, OTHER_ALERTS)):
            depths = {one: depth for one, depth in self.queues.depths_of(urgent=urgent).items() if self.owns(one)}
            for group, room in IN_ALL.items():
                own = {one: depth for one, depth in depths.items() if groups.get(one, "present") == group}
                keep = _fair_share(own.values(), room, most)
                for channel in (one for one, depth in own.items() if depth > keep):
                    dropped = self.queues.trim_by_urgency(channel, keep, urgent=urgent)
                    self._count_dropped(channel, dropped, "too many wait, so the oldest make way")

    def _count_dropped(self, channel: str, count: int, cause: str, counted_under: str | None = None) -> None:
        if count:
            count_dropped(self._store, channel if counted_under is None else counted_under, count)
            self._log.warning(f"dropped %d alerts for %.100s: {cause}", count, channel)


def _fair_share(depths: Collection[int], room: int, most: int) -> int:
    """Return how many alerts, up to `most`, each queue may keep. What the short ones do not use goes to the rest.

    >>> _fair_share([1, 50, 90], 61, 80), _fair_share([1, 90], 100, 80)
    (30, 80)
    """
    for done, depth in enumerate(sorted(depths)):
        if depth > (share := room // (len(depths) - done)):
            return min(max(share, 1), most)
        room -= depth
    return most
