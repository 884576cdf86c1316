"""Publish the retained topics that must not stay out of date, until the broker confirms each one's newest message."""

import time
from dataclasses import dataclass
from functools import partial
from itertools import islice

from physiostream.adapters.live.transport import Transport

RESEND_S = 1.0
"""Messages are sent again this often, once they have waited twice as long."""
_FEWEST_A_ROUND = 5
"""A round resends this many, and one more for each confirmation since the last, so it keeps near a broker's quota."""


@dataclass(slots=True)
class _Unconfirmed:
    payload: bytes
    sent_at: float = 0.0


class ConfirmedTopics:
    """This keeps each topic's newest message until the broker confirms it. A broker over its quota discards some."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._waiting: dict[str, _Unconfirmed] = {}
        """These are in the order in which they were last sent."""
        self._next_round, self._confirmations = 0.0, 0

    def publish(self, topic: str, payload: bytes) -> None:
        """Publish a retained message, in place of any earlier one of this topic."""
        self._send(topic, _Unconfirmed(payload))

    def forget(self, topic: str) -> None:
        """Send nothing more on this topic."""
        self._waiting.pop(topic, None)

    def resend(self) -> None:
        """Send again the messages that have waited longest, if a round is due."""
        if (now := time.monotonic()) < self._next_round:
            return
        count, self._confirmations, self._next_round = _FEWEST_A_ROUND + self._confirmations, 0, now + RESEND_S
        for topic, message in list(islice(self._waiting.items(), count)):
            if now - message.sent_at >= 2 * RESEND_S and self._transport.can_publish:
                self._send(topic, message)

    def _send(self, topic: str, message: _Unconfirmed) -> None:
        self.forget(topic)
        self._waiting[topic], message.sent_at = message, time.monotonic()
        self._transport.publish(topic, message.payload, retain=True, on_sent=partial(self._confirm, topic, message))

    def _confirm(self, topic: str, message: _Unconfirmed) -> None:
        self._confirmations += 1
        if self._waiting.get(topic) is message:
            del self._waiting[topic]
