"""Publish the broker's channel of the outbox, and send again whatever the broker does not confirm.

A thread is one subject's rule on one topic. Its next message leaves once the one before is confirmed, so a resend never
follows a newer state. If the first stays unconfirmed, the whole thread is sent in order. Should the broker then confirm
only a later message, the earlier ones are given up.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec

from physiostream.adapters.live.transport import Transport
from physiostream.adapters.store.delivery_status import count_dropped
from physiostream.adapters.store.outbox import MQTT, Outbox, OutboxMessage
from physiostream.adapters.store.store import Store
from physiostream.monitor.events import Alert
from physiostream.monitor.times import END

log = logging.getLogger(__name__)

RESEND_S, LONGEST_RESEND_S = 2.0, 10.0
"""A working broker confirms well within the first wait, and a quota of messages a second is renewed by then."""
_SENT_ALONE, _SENT_ALONE_BEFORE_URGENT = 5, 2
"""A thread's first message is sent this often before the later ones stop waiting for it."""
_AT_ONCE = 200
"""One pass takes this many threads, so that a backlog does not hold up the input."""
_decode = msgspec.json.Decoder(Alert).decode
_Key = tuple[str, ...]


@dataclass(slots=True)
class _Thread:
    numbers: list[int] = field(default_factory=list)
    """Only numbers are kept, so that a message which has been erased is not sent."""
    last_urgent: int = 0
    sends: int = 0
    sent_at: float = 0.0

    @property
    def is_urgent(self) -> bool:
        return self.last_urgent >= self.numbers[0]

    def is_due(self, now: float) -> bool:
        return not self.sends or now - self.sent_at >= min(RESEND_S * max(self.sends - 1, 1), LONGEST_RESEND_S)

    def to_send(self) -> list[int]:
        alone = _SENT_ALONE_BEFORE_URGENT if self.last_urgent > self.numbers[0] else _SENT_ALONE
        return self.numbers[: 1 if self.sends < alone else None]


class OutboxPublisher:
    """This publisher sends each message of the broker's channel until it is confirmed. `root` starts every topic."""

    def __init__(self, store: Store, transport: Transport, root: str) -> None:
        self._store, self._outbox, self._transport, self._root = store, Outbox(store.database), transport, root
        self._threads: dict[_Key, _Thread] = {}
        self._last_read, self._has_unsent, self._has_warned = 0, False, False
        self.has_unread = True
        """Set this when the outbox may have new messages."""
        self.is_behind = False
        """This says that messages are being resent, so the broker's quota should be left to them for a while."""
        self._done: dict[int, bool] = {}
        """The messages with these numbers need no more sending. True means confirmed, and False given up."""
        self._deleted: list[int] = []

    def delete_done(self) -> None:
        """Delete the messages that need no more sending, in the open transaction, and count any that were given up."""
        self._deleted = list(self._done)
        self._outbox.delivered(self._deleted)
        if given_up := len(self._done) - sum(self._done.values()):
            count_dropped(self._store, MQTT, given_up)

    def forget_deleted(self) -> None:
        """Learn that `delete_done` was committed. After a failed commit, the next call deletes the same messages."""
        while self._deleted:
            del self._done[self._deleted.pop()]

    def restart(self) -> None:
        """Start again from the oldest message, as a new connection must."""
        self._threads.clear()
        self._last_read, self.has_unread = 0, True

    def flush(self) -> None:
        """Send the messages that have not been sent, and need not wait for an earlier one."""
        if self.has_unread:
            self._read()
        while self._has_unsent:  # a transport may confirm at once, which frees a thread's next message
            self._has_unsent = False
            unsent = [key for key, thread in self._threads.items() if not thread.sends]
            self._send(unsent)
            if len(unsent) > _AT_ONCE:
                self._has_unsent = True
                return

    def resend(self) -> None:
        """Send again what has gone unconfirmed for too long."""
        now = time.monotonic()
        overdue = [key for key, thread in self._threads.items() if thread.sends and thread.is_due(now)]
        if overdue and not self._has_warned and self._transport.can_publish:
            log.warning("the broker has not confirmed some alerts, so they are sent again; check its quotas")
            self._has_warned = True
        self._send(overdue)
        self._has_warned = self._has_warned and bool(self._threads)
        self.is_behind = any(1 < thread.sends < _SENT_ALONE for thread in self._threads.values())

    def _read(self) -> None:
        for message in self._outbox.each_due(MQTT, END, self._last_read):
            self._last_read = message.number
            if message.number not in self._done:
                self._add(message)
        self.has_unread = False

    def _add(self, message: OutboxMessage) -> None:
        alert = None
        with suppress(msgspec.DecodeError):  # an empty message, which clears a retained topic, is no alert
            alert = _decode(message.body)
        key = message.subject, message.topic, *((alert.rule, alert.source) if alert else ())
        thread = self._threads.setdefault(key, _Thread())
        thread.numbers.append(message.number)
        if alert and alert.is_urgent_news:
            thread.last_urgent, thread.sends = message.number, min(thread.sends, _SENT_ALONE_BEFORE_URGENT)
        self._has_unsent = True

    def _send(self, keys: list[_Key]) -> None:
        for key in sorted(keys, key=lambda key: not self._threads[key].is_urgent)[:_AT_ONCE]:
            thread = self._threads[key]
            numbers = thread.to_send()
            thread.sends, thread.sent_at = thread.sends + 1, time.monotonic()
            for message in self._stored(key, numbers):
                topic = message.topic if message.body else self._root + message.topic
                on_sent = partial(self._finish, key, message.number)
                self._transport.publish(topic, message.body, retain=not message.body, on_sent=on_sent)

    def _stored(self, key: _Key, numbers: list[int]) -> Iterator[OutboxMessage]:
        for number in numbers:
            if message := self._outbox.get(number):
                yield message
            else:
                self._finish(key, number)

    def _finish(self, key: _Key, number: int) -> None:
        """Stop sending a message, and those before it in its thread."""
        if not (thread := self._threads.get(key)) or number not in thread.numbers:
            return
        if passed := thread.numbers.index(number):
            log.warning("the broker confirmed a newer alert on %s, so %d before it are given up", key[1], passed)
        self._done |= {one: one == number for one in thread.numbers[: passed + 1]}
        del thread.numbers[: passed + 1]
        if thread.numbers:
            thread.sends, self._has_unsent = 0, True
        else:
            del self._threads[key]
