"""Subscribe to the engine's events."""

from collections.abc import AsyncIterator, Sequence

import aiomqtt
import msgspec

from physiostream.monitor.events import Record

_TOPICS = {"reading": "out", "alert": "alerts", "reject": "rejects", "revised": "revisions", "notice": "notices"}


async def subscribe(
    client: aiomqtt.Client, prefix: str, types: Sequence[str] = (), subjects: Sequence[str] = ()
) -> AsyncIterator[Record]:
    """Once this returns, nothing is missed. No `types` or `subjects` means all of them."""
    topics = [f"{prefix}/{_TOPICS[kind]}/{subject}/#" for kind in types or _TOPICS for subject in subjects or ["+"]]
    await client.subscribe([(topic, 1) for topic in topics])
    return _events(client)


async def _events(client: aiomqtt.Client) -> AsyncIterator[Record]:
    async for message in client.messages:
        try:
            yield msgspec.json.decode(message.payload, type=dict)
        except msgspec.DecodeError:
            continue  # a cleared topic, or somebody else's message on an open broker
