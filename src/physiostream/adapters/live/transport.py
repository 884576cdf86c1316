"""This module defines the interface between the live service and a broker. It all runs on one asyncio loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

TEST_SUBJECT = "_test"
"""This is the subject of a test alert. No person can have this id."""


@dataclass(slots=True)
class Incoming:
    """This is one message from a device, before it is decoded."""

    topic: str
    payload: bytes
    retained: bool = False
    """The broker kept it from earlier, so it says nothing about the device now."""
    token: Any = None
    """The transport needs this to acknowledge the message."""


class Listener(Protocol):
    """A listener receives a transport's input. The live service is one."""

    def on_messages(self, messages: list[Incoming]) -> None:
        """Take everything that has arrived, in order. Batches grow with load."""

    def on_connect(self) -> None:
        """Learn that the transport is subscribed and can publish, after the start and after each reconnection."""


class StoringBroker(Protocol):
    """A broker in the engine's process takes part in each transaction, and so needs no alert to be published to it."""

    def before_commit(self, now: int) -> None:
        """Take the alerts off the outbox's `MQTT` channel, and queue them for their subscribers."""

    def after_commit(self) -> None:
        """Learn that the transaction is durable. This is not called for one that failed."""

    def owns(self, channel: str) -> bool:
        """Return whether this channel of the outbox is the broker's to tidy."""


class Transport(Protocol):
    """A transport brings devices' messages to a listener, and publishes the engine's events."""

    @property
    def can_publish(self) -> bool:
        """Return whether the transport is connected, and has room in its queue of outgoing messages."""

    async def start(self, listener: Listener) -> None:
        """Connect, and begin handing messages to `listener`."""

    def acknowledge(self, messages: Sequence[Incoming]) -> None:
        """Confirm messages that are committed or refused for good. Until then the broker or the device holds them."""

    def publish(
        self, topic: str, payload: bytes, *, retain: bool = False, on_sent: Callable[[], None] | None = None
    ) -> None:
        """Send at QoS 1. `on_sent` is called once the broker has it, which may be never.

        A message with `on_sent` is taken even without room. One from the outbox goes ahead of the others.
        """

    def pause(self) -> None:
        """Hand over no more messages until `resume`. Memory stays bounded, and publishing goes on."""

    def resume(self) -> None:
        """Hand over messages again, starting with those that waited."""

    async def stop(self) -> None:
        """Flush what is queued, mark the engine offline, and disconnect."""
