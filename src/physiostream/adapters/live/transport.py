"""The boundary between the live service and a broker. Everything here runs on one asyncio loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(slots=True)
class Incoming:
    topic: str
    payload: bytes
    retained: bool = False
    """The broker kept it from earlier, so it says nothing about the device now."""
    token: Any = None
    """What the transport needs to acknowledge it."""


class Listener(Protocol):
    def on_messages(self, messages: list[Incoming]) -> None:
        """Everything that has arrived, in order. Batches grow with load."""

    def on_connect(self) -> None:
        """The transport is subscribed and can publish: after the start, and after each reconnection."""


class Transport(Protocol):
    @property
    def can_publish(self) -> bool:
        """It is connected, and its queue of outgoing messages has room."""

    async def start(self, listener: Listener) -> None: ...

    def acknowledge(self, messages: Sequence[Incoming]) -> None:
        """These are committed, or refused for good. Until then the broker or the device still holds them."""

    def publish(
        self, topic: str, payload: bytes, *, retain: bool = False, on_sent: Callable[[], None] | None = None
    ) -> None:
        """Send at QoS 1. `on_sent` is called once the broker has it, and never if the connection is lost first."""

    def pause(self) -> None:
        """Hand over no more messages until `resume`. Memory stays bounded, and publishing goes on."""

    def resume(self) -> None: ...

    async def stop(self) -> None:
        """Flush what is queued, mark the engine offline, and disconnect."""
