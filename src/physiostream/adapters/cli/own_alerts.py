"""Simulated samples count like any others, so they must never go to a person who has an alert of their own."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

import aiomqtt
import msgspec

from physiostream.adapters.client.decoding import Recent
from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.subscriber import subscribe
from physiostream.monitor.events import Alert, Record
from physiostream.monitor.topics import Topics

RETAINED_S = 1.0
"""A broker does not say that it has no retained message, so this is the wait for one."""


class AlertWatch:
    """This follows the firing alerts of some subjects through their `recent` messages, and their rejects."""

    def __init__(self) -> None:
        self.refusals: dict[str, str] = {}
        """By device, why its last sample was refused."""
        self.firing: dict[str, Sequence[Alert]] = {}
        """By subject."""
        self._heard = asyncio.Event()

    async def listen(self, events: AsyncIterator[Record]) -> None:
        """Take in events for as long as they come."""
        with suppress(aiomqtt.MqttError):  # the next publish reports it
            async for event in events:
                if event.get("type") == "recent":
                    recent = msgspec.convert(event, Recent)
                    self.firing[recent.subject] = [alert.plain() for alert in recent.firing]
                else:
                    self.refusals[str(event.get("device"))] = str(event.get("message"))
                self._heard.set()

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait at most this long for a condition on what has been heard, and return whether it holds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._heard.clear()
                    await self._heard.wait()
        return bool(condition())


@asynccontextmanager
async def watching(client: aiomqtt.Client, topics: Topics, subjects: Sequence[str]) -> AsyncIterator[AlertWatch]:
    """Give a watch that already knows what is firing for these subjects."""
    watch = AlertWatch()
    listening = asyncio.create_task(watch.listen(await subscribe(client, topics, ("recent", "reject"), subjects)))
    try:
        await watch.until(lambda: len(watch.firing) >= len(subjects), RETAINED_S)
        yield watch
    finally:
        listening.cancel()


def refuse_if_firing(alerts: Iterable[Alert]) -> None:
    """Raise `UserError` if there is an alert among these."""
    for alert in alerts:
        raise UserError(
            f"{alert.subject} has a firing {alert.rule} alert, which simulated samples could end or hide;"
            " use another id, or wait until it is over"
        )
