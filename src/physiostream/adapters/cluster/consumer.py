"""Read one queue of a stream, in order and without gaps.

JetStream would hand a new reader the new messages first, and those that the last reader left unacknowledged later.
An alert could be missed that way. So each reader replaces the queue's consumer with its own, which starts at the oldest
message, and does so again whenever a message goes astray. What comes twice is a duplicate, which the engine ignores.
"""

import asyncio
import json
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import APIError, NotFoundError

from physiostream.adapters.cluster.retry import RETRY_S, LogOnce
from physiostream.adapters.cluster.streams import REQUEST_TIMEOUT_S

UNACKNOWLEDGED = 1000
_QUEUE_IS_TAKEN = 10099, 10100
"""With these codes, NATS says that another consumer already takes these messages of a work queue."""
_NAMES_KEPT = 16
_HEARTBEAT_S, _MISSED_HEARTBEATS, _ACK_WAIT_S = 1.0, 3, 60


class JetStreamConsumer:
    """A consumer delivers one queue's messages in order, and starts over whenever it detects a gap."""

    def __init__(self, client: Client, stream: str, queue: str, only: str | None, may_read: Callable[[], bool]) -> None:
        """`queue` names the consumer, and `only` is its filter."""
        self.is_flowing = False
        self._client, self._stream, self._queue, self._only, self._may_read = client, stream, queue, only, may_read
        self._error_log = LogOnce(f"reading {queue}")
        self._names: deque[str | None] = deque(maxlen=_NAMES_KEPT)
        """These are the last consumers that this reader has made, or may have made without getting an answer."""

    async def run(self, handle: Callable[[Msg], Awaitable[None]]) -> None:
        """Pass each message to `handle` until cancelled. If that raises a NATS error, the message comes again."""
        while True:
            try:
                if self._may_read():
                    await self._read(handle)
            except (NatsError, TimeoutError, ConnectionError) as error:
                self._error_log.report(error)
            await asyncio.sleep(RETRY_S)

    async def _read(self, handle: Callable[[Msg], Awaitable[None]]) -> None:
        arrived: asyncio.Queue[Msg] = asyncio.Queue()
        subscription = await self._client.subscribe(self._client.new_inbox(), cb=arrived.put)
        try:
            await self._replace_consumer(subscription.subject)
            self.is_flowing, count = True, 0
            while True:
                message = await _next(arrived)
                if last := not message.data and (message.headers or {}).get("Nats-Last-Consumer"):
                    if int(last) != count:
                        raise ConnectionError("a message went astray")
                    self._error_log.clear()
                    continue
                count, metadata = count + 1, message.metadata
                if metadata.sequence.consumer != count or metadata.num_delivered > 1:
                    raise ConnectionError("a message went astray")
                await handle(message)
        finally:
            self.is_flowing = False
            with suppress(NatsError):
                await subscription.unsubscribe()

    async def _replace_consumer(self, inbox: str) -> None:
        streams = self._client.jsm(timeout=REQUEST_TIMEOUT_S)
        # Names alone: asking for the consumers themselves would wait for any that has lost its leader.
        reply = await self._client.request(f"$JS.API.CONSUMER.NAMES.{self._stream}", timeout=REQUEST_TIMEOUT_S)
        if "error" in (answer := json.loads(reply.data)):
            raise APIError.from_error(answer["error"])
        for name in answer["consumers"] or ():
            if name.rpartition("-")[0] == self._queue and self._may_read():
                with suppress(NotFoundError):
                    await streams.delete_consumer(self._stream, name)
        config = ConsumerConfig(
            durable_name=f"{self._queue}-{secrets.token_hex(4)}",
            deliver_subject=inbox,
            filter_subject=self._only,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=_ACK_WAIT_S,
            max_ack_pending=UNACKNOWLEDGED,
            idle_heartbeat=_HEARTBEAT_S,
        )
        self._names.append(config.durable_name)
        try:
            await streams.add_consumer(self._stream, config)
        except APIError as error:
            self._names.pop()
            # After a node fails, the stream can keep a consumer that the cluster no longer lists and so cannot delete.
            # Creating it again under its name gets it listed, and the next attempt then deletes it.
            for name in self._names if error.err_code in _QUEUE_IS_TAKEN else ():
                with suppress(APIError):
                    await streams.add_consumer(self._stream, config, durable_name=name)
            raise


async def _next(arrived: asyncio.Queue[Msg]) -> Msg:
    if not arrived.empty():
        return arrived.get_nowait()
    for _ in range(_MISSED_HEARTBEATS):  # several short waits, so that one long commit does not look like silence
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEARTBEAT_S):
                return await arrived.get()
    raise ConnectionError("the stream has gone quiet")
