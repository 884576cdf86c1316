"""Publish a simulated feed at some multiple of real time."""

import asyncio
from collections.abc import Iterable
from itertools import islice

import aiomqtt

from physiostream.adapters.mqtt.client import IN_FLIGHT
from physiostream.monitor.topics import Topics
from physiostream.simulators.cohort import Sent


async def publish_feed(client: aiomqtt.Client, topics: Topics, feed: Iterable[Sent], speed: float) -> int:
    """Publish the feed, and return how many messages the broker acknowledged. An infinite `speed` never pauses."""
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
