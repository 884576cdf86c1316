"""Publish through NATS's MQTT port, since its own protocol reaches MQTT subscribers only unretained and at QoS 0."""

import asyncio
import random
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import cycle

import aiomqtt

from physiostream.adapters.cluster.retry import RETRY_S, LogOnce, cancel_all
from physiostream.adapters.cluster.streams import mqtt_nodes
from physiostream.adapters.config.load import Config
from physiostream.adapters.mqtt.client import connect

OnSent = Callable[[], None] | None
_Message = tuple[str, bytes, bool, OnSent]

_IN_FLIGHT = 16
"""NATS stores a connection's messages one at a time, so more would only put a longer queue ahead of each alert."""
_RESERVED = 4
"""This many more may be in flight from the outbox, so that no alert waits for readings to be confirmed."""
_WAITING = 10_000
_TIMEOUT_S, _BRIEFLY_S = 5, 2.0


class MqttPublisher:
    """This publisher sends outbox messages first, then other events, and then the newest of each retained topic."""

    def __init__(self, config: Config, client_id: str, will: aiomqtt.Will | None = None) -> None:
        self._nodes, self._client_id, self._will = mqtt_nodes(config), client_id, will
        self._outbox_messages: deque[_Message] = deque()
        self._events: deque[_Message] = deque()
        self._retained: OrderedDict[str, _Message] = OrderedDict()
        self._has_work, self._is_connected, self._unconfirmed = asyncio.Event(), False, 0

    @property
    def has_room(self) -> bool:
        """Return whether the publisher is connected, and its queues have room."""
        return self._is_connected and len(self._outbox_messages) + len(self._events) < _WAITING

    @property
    def _is_empty(self) -> bool:
        return not (self._outbox_messages or self._events or self._retained)

    def publish(self, topic: str, payload: bytes, retain: bool, on_sent: OnSent = None) -> None:
        """Queue a message, or drop it if there is no connection. The outbox retains only empty messages."""
        if not self._is_connected:
            return
        if retain and (payload or on_sent is None):
            self._retained[topic] = topic, payload, retain, on_sent
        else:
            self._retained.pop(topic, None)
            (self._outbox_messages if on_sent else self._events).append((topic, payload, retain, on_sent))
        self._has_work.set()

    async def flush(self) -> None:
        """Wait briefly for the broker to confirm everything that is queued."""
        await _briefly_await(lambda: not self._is_connected or (self._is_empty and not self._unconfirmed))

    async def await_connection(self) -> None:
        """Wait briefly for a connection."""
        await _briefly_await(lambda: self._is_connected)

    async def run(self, on_connect: Callable[[], None], may_publish: Callable[[], bool] = lambda: True) -> None:
        """Connect to one node after another and publish, but only while `may_publish` is true, until cancelled.

        Connecting ends any other connection with this client id, such as that of the partition's former owner.
        """
        error_log = LogOnce(f"publishing as {self._client_id}")
        for node in cycle(random.sample(self._nodes, len(self._nodes))):
            try:
                if may_publish():
                    client = connect(node, self._client_id, timeout=_TIMEOUT_S, keepalive=10, will=self._will)
                    async with client:
                        error_log.clear()
                        await self._use(client, on_connect, may_publish)
            except aiomqtt.MqttError as error:
                error_log.report(error)
            await asyncio.sleep(RETRY_S)

    async def _use(
        self, client: aiomqtt.Client, on_connect: Callable[[], None], may_publish: Callable[[], bool]
    ) -> None:
        async def await_disconnect() -> None:
            await anext(client.messages)  # none come, but it raises when the connection ends

        senders = (self._send(client, may_publish, is_reserved=at < _RESERVED) for at in range(_RESERVED + _IN_FLIGHT))
        jobs = [await_disconnect(), *senders]
        tasks, self._is_connected = [asyncio.create_task(job) for job in jobs], True
        self._unconfirmed = 0
        try:
            on_connect()
            failed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            failed.pop().result()
        finally:
            self._is_connected = False
            for queue in (self._outbox_messages, self._events, self._retained):
                queue.clear()
            await cancel_all(tasks)

    async def _send(self, client: aiomqtt.Client, may_publish: Callable[[], bool], *, is_reserved: bool) -> None:
        while self._is_connected:
            if self._is_empty or (is_reserved and not self._outbox_messages):
                self._has_work.clear()
                await self._has_work.wait()
            elif not may_publish():
                await asyncio.sleep(RETRY_S)
            else:
                topic, payload, retain, on_sent = self._next()
                self._unconfirmed += 1
                await client.publish(topic, payload, qos=1, retain=retain)
                self._unconfirmed -= 1
                if on_sent:
                    on_sent()

    def _next(self) -> _Message:
        if queue := self._outbox_messages or self._events:
            return queue.popleft()
        return self._retained.popitem(last=False)[1]


async def _briefly_await(condition: Callable[[], bool]) -> None:
    for _ in range(100):
        if not condition():
            await asyncio.sleep(_BRIEFLY_S / 100)
