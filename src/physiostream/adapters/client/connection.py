"""Keep one connection to a broker, and reconnect whenever it ends."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

import aiomqtt
from aiomqtt.exceptions import MqttConnectError

from physiostream.adapters.errors import UserError

if TYPE_CHECKING:
    from physiostream.adapters.config.mqtt import MqttSettings

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S, FIRST_RETRY_S, LONGEST_RETRY_S = 10, 0.1, 5.0
_NOT_AUTHORISED = (134, 135)

Handler = Callable[[bytes], None]


class Connection:
    """A connection carries a client's messages, and renews its subscriptions each time that it reconnects."""

    def __init__(self, settings: "MqttSettings") -> None:
        self._settings, self._endpoint = settings, settings.endpoint()
        self._handlers: dict[str, list[Handler]] = {}
        self._jobs: asyncio.Queue[tuple[str, bytes | None]] | None = None
        """While connected, this holds messages to publish and, with no payload, filters whose handlers changed."""

    @contextmanager
    def listening(self, handlers: Mapping[str, Handler]) -> Iterator[None]:
        """Pass each message to the handler of its topic filter, for as long as the `with` block lasts.

        The filters are subscribed to in order, and before anything that is published later.
        """
        for topic_filter, handler in handlers.items():
            self._handlers.setdefault(topic_filter, []).append(handler)
            self._queue(topic_filter, None)
        try:
            yield
        finally:
            for topic_filter, handler in handlers.items():
                self._handlers[topic_filter].remove(handler)
                if not self._handlers[topic_filter]:
                    del self._handlers[topic_filter]
                    self._queue(topic_filter, None)

    def publish(self, topic: str, payload: bytes) -> None:
        """Queue a message. It is dropped if the connection ends first, so only a receipt shows that it arrived."""
        self._queue(topic, payload)

    async def run(self) -> None:
        """Stay connected until this task is cancelled, or the broker refuses the credentials."""
        delay = FIRST_RETRY_S
        while True:
            try:
                async with self._connected() as mqtt, asyncio.TaskGroup() as group:
                    delay = FIRST_RETRY_S
                    group.create_task(self._write(mqtt))
                    async for message in mqtt.messages:
                        self._dispatch(message)
            except* (aiomqtt.MqttError, TimeoutError) as errors:
                error = errors.exceptions[0]
                if isinstance(error, MqttConnectError) and error.rc in _NOT_AUTHORISED:
                    raise UserError(f"{self._endpoint} refused the username or password") from None
                if delay == FIRST_RETRY_S:
                    log.warning("no connection to %s (%s); trying again", self._endpoint, str(error) or "no answer")
            self._jobs = None
            await asyncio.sleep(delay)
            delay = min(2 * delay, LONGEST_RETRY_S)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[aiomqtt.Client]:
        from physiostream.adapters.mqtt.client import connect

        async with AsyncExitStack() as stack:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                # On Python 3.11, aiomqtt's own timeouts can swallow a cancellation. Keep-alives find a dead socket.
                mqtt = await stack.enter_async_context(connect(self._settings, timeout=math.inf))
            yield mqtt

    async def _write(self, mqtt: aiomqtt.Client) -> None:
        self._jobs = asyncio.Queue()
        for topic_filter in self._handlers:
            self._queue(topic_filter, None)
        while True:
            topic, payload = await self._jobs.get()
            if payload is not None:
                await mqtt.publish(topic, payload, qos=1)
            elif topic not in self._handlers:
                await mqtt.unsubscribe(topic)
            elif any(getattr(code, "is_failure", False) for code in await mqtt.subscribe(topic, qos=1)):
                raise UserError(f"{self._endpoint} refused the subscription to {topic}")

    def _queue(self, topic: str, payload: bytes | None) -> None:
        if self._jobs is not None:
            self._jobs.put_nowait((topic, payload))

    def _dispatch(self, message: aiomqtt.Message) -> None:
        for topic_filter, handlers in self._handlers.items():
            if message.payload and message.topic.matches(topic_filter):
                for handler in handlers:
                    try:
                        handler(message.payload)
                    except ValueError:
                        log.warning("ignored a message on %s that is no event of the engine's", message.topic)
