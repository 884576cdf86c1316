"""Publish a simulated feed at some multiple of real time."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import islice

import aiomqtt

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.client import IN_FLIGHT, connect
from physiostream.monitor.topics import Topics
from physiostream.simulators.cohort import Sent

_TIMEOUT_S = 300  # a first sample can wait for its kernels to compile


@asynccontextmanager
async def connected(settings: MqttSettings) -> AsyncIterator[aiomqtt.Client]:
    try:
        async with connect(settings, timeout=_TIMEOUT_S) as client:
            yield client
    except aiomqtt.MqttError as error:
        raise UserError(f"no connection to the broker at {settings.endpoint()}: {error}") from None


async def publish_feed(client: aiomqtt.Client, topics: Topics, feed: Iterable[Sent], speed: float) -> int:
    """Give how many messages the broker acknowledged. At an infinite `speed`, only the broker sets the pace."""
    loop, feed, count = asyncio.get_running_loop(), iter(feed), 0
    origin: tuple[float, int] | None = None
    while window := list(islice(feed, IN_FLIGHT)):
        sending: list[asyncio.Task[None]] = []
        for sent in window:
            origin = origin or (loop.time(), sent.at)
            if (wait := origin[0] + (sent.at - origin[1]) / 1000 / speed - loop.time()) > 0:
                await asyncio.gather(*sending)
                sending = []
                await asyncio.sleep(wait)
            sending.append(asyncio.create_task(client.publish(topics.samples(sent.subject), sent.payload, qos=1)))
        await asyncio.gather(*sending)
        count += len(window)
    return count
