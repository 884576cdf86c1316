"""This module defines the interface between the live service and a broker. It all runs on one asyncio loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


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
        """Send at QoS 1. `on_sent` is called once the broker has it, and never if the connection is lost first."""

    def pause(self) -> None:
        """Hand over no more messages until `resume`. Memory stays bounded, and publishing goes on."""

    def resume(self) -> None:
        """Hand over messages again, starting with those that waited."""

    async def stop(self) -> None:
        """Flush what is queued, mark the engine offline, and disconnect."""
