"""Subscribe to the engine's events."""

from collections.abc import AsyncIterator, Sequence

import aiomqtt
import msgspec

from physiostream.monitor.events import Record
from physiostream.monitor.topics import Topics

TYPES = ("reading", "alert", "reject", "revised", "notice")


async def subscribe(
    client: aiomqtt.Client, topics: Topics, types: Sequence[str] = (), subjects: Sequence[str] = ()
) -> AsyncIterator[Record]:
    """Subscribe, and return an iterator of every event from now on. Empty `types` or `subjects` means all of them."""
    filters = [topics.event(kind, subject, "#") for kind in types or TYPES for subject in subjects or ["+"]]
    await client.subscribe([(topic, 1) for topic in filters])
    return _events(client)


async def _events(client: aiomqtt.Client) -> AsyncIterator[Record]:
    async for message in client.messages:
        try:
            yield msgspec.json.decode(message.payload, type=dict)
        except msgspec.DecodeError:
            continue  # a cleared topic, or somebody else's message on an open broker
