"""Publish what has been committed. Memory stays bounded however slow the broker is."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

import msgspec
import numpy as np

from physiostream.adapters.live.confirmed_topics import ConfirmedTopics
from physiostream.adapters.live.outbox_publisher import OutboxPublisher
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Transport
from physiostream.monitor.events import Alert, Notice, Receipt, Record, Reject, Revised
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.readings import Readings

RECENT_ALERTS, EARLIER_ALERTS = 50, 950
"""Repeats fill the first number in hours, so the ends of urgent episodes are kept for this many changes more."""
REJECTS_A_SUBJECT = 100
"""Each commit publishes at most this many rejects for a subject. One more reject then counts the rest."""
NO_SUBJECT = "_unknown"
_READINGS_AT_ONCE, _REFRESHED_AT_ONCE = 1000, 50
_encode = msgspec.json.Encoder().encode


class Publisher:
    """A publisher sends committed events to the broker, and keeps the retained topics up to date."""

    def __init__(self, processor: Processor, transport: Transport) -> None:
        self._processor, self._transport, self._topics = processor, transport, processor.config.mqtt.topics
        self._readings: dict[tuple[str, str], Readings | None] = {}
        """These retained topics are out of date, by subject and name. None means that the store has the reading."""
        self._recent: set[str] = set()
        self._unrefreshed: Iterator[str] = iter(())
        self._status, self._recent_topics = ConfirmedTopics(transport), ConfirmedTopics(transport)
        self.outbox = OutboxPublisher(processor.store, transport, self._topics.root)

    def on_connect(self) -> None:
        """Start sending the outbox and every retained topic again, since the broker may have lost anything."""
        self.outbox.restart()
        self._unrefreshed = iter([*self._processor.store.subjects(), *self._processor.engine.alerts.open])

    def status(self, state: str, **more: str) -> None:
        """Publish the engine's state on the retained status topic."""
        self._status.publish(self._topics.status, _encode({"state": state, **more}))

    def announce(self, outcome: Outcome) -> None:
        """Publish a committed outcome. Its alerts are sent from the outbox, and only its newest readings are sent."""
        rejects: Counter[str | None] = Counter()
        for event in outcome.events:
            if isinstance(event, Alert):
                self.outbox.has_unread = True
                self._recent.add(event.subject)
                continue
            if isinstance(event, Revised):
                self._readings[event.subject, event.name] = None
            if isinstance(event, Reject):
                rejects[event.subject] += 1
            if not isinstance(event, Reject) or rejects[event.subject] <= REJECTS_A_SUBJECT:
                self._send(event)
        for subject, count in rejects.items():
            if count > REJECTS_A_SUBJECT:
                self._send(Reject(subject, "too_many_rejects", f"{count - REJECTS_A_SUBJECT} more were refused"))
        for readings in outcome.readings:
            self._readings[readings.subject, readings.kind.name] = readings
        self.flush()

    def touch(self, subject: str) -> None:
        """Mark a subject's topics as out of date, after a request that may have changed their alerts or erased them."""
        self.outbox.has_unread = True
        self._recent.add(subject)
        if not self._processor.store.newest(subject):
            self._readings = {key: readings for key, readings in self._readings.items() if key[0] != subject}

    def refresh(self) -> None:
        """Look at the outbox again at the next flush, and queue a few more retained topics after a reconnection."""
        store, self.outbox.has_unread = self._processor.store, True  # quiet hours may have ended
        if self._transport.can_publish:
            for subject in islice(self._unrefreshed, _REFRESHED_AT_ONCE):
                self._recent.add(subject)
                for name in store.series(subject, "readings"):
                    self._readings.setdefault((subject, name), None)

    def resend(self) -> None:
        """Send unconfirmed alerts again, and then the status and the recent alerts."""
        self.outbox.resend()
        self._status.resend()
        if not (self._recent or self.outbox.is_behind):  # or else what waits may be out of date, or take alerts' quota
            self._recent_topics.resend()

    def flush(self) -> None:
        """Publish the alerts, and then the retained topics for as long as the transport has room."""
        transport = self._transport
        self.outbox.flush()
        if self.outbox.is_behind:
            return
        while self._recent and transport.can_publish:
            self._publish_recent(self._recent.pop())
        while self._readings and transport.can_publish:
            self._publish_readings(list(islice(self._readings, _READINGS_AT_ONCE)))

    def _send(self, event: Reject | Receipt | Revised | Notice) -> None:
        self._transport.publish(
            self._topics.event(str(event.__struct_config__.tag), event.subject or NO_SUBJECT), _encode(event)
        )

    def _publish_readings(self, keys: list[tuple[str, str]]) -> None:
        """Publish retained readings one kind at a time, since making each event alone costs several times as much."""
        payloads, kinds = dict.fromkeys(keys, b""), defaultdict(list)
        for key in keys:
            if newest := self._readings[key] or self._processor.store.latest(*key):
                kinds[newest.kind].append(newest)
        for kind, own in kinds.items():
            subjects, rows = [one.subject for one in own], np.concatenate([one.rows[-1:] for one in own])
            for subject, event in zip(subjects, kind.structs(subjects, rows), strict=True):
                payloads[subject, kind.name] = _encode(event)
        for (subject, name), payload in payloads.items():
            self._transport.publish(self._topics.event("reading", subject, name), payload, retain=True)
            del self._readings[subject, name]

    def _publish_recent(self, subject: str) -> None:
        """Publish what a subscriber that was away needs: the alerts that are firing now, and the last changes."""
        store, topic = self._processor.store, self._topics.event("recent", subject)
        self._recent_topics.forget(topic)  # the subject may have been erased
        if changes := store.recent_alerts(subject, RECENT_ALERTS):
            firing = [
                msgspec.to_builtins(found.alert) | {"phase": found.phase}
                for found in self._processor.engine.alerts.open.get(subject, {}).values()
                if found.is_breaching
            ]
            body: Record = {"type": "recent", "subject": subject, "firing": firing, "changes": changes}
            if len(changes) == RECENT_ALERTS:
                body["earlier_urgent"] = store.urgent_endings(subject, RECENT_ALERTS, EARLIER_ALERTS)
            self._recent_topics.publish(topic, _encode(body))
