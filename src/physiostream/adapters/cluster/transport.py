"""Bring one partition's input from JetStream, and send its output through MQTT."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from physiostream.adapters.cluster.consumer import JetStreamConsumer
from physiostream.adapters.cluster.processor import partitions_for
from physiostream.adapters.cluster.publisher import MqttPublisher, OnSent
from physiostream.adapters.cluster.retry import cancel_all
from physiostream.adapters.cluster.streams import DEVICES, INPUT, PART, REQUEST_TIMEOUT_S, mqtt_topic, nats_name
from physiostream.adapters.config.load import Config
from physiostream.adapters.live.inbox import Inbox
from physiostream.adapters.live.transport import Incoming, Listener
from physiostream.adapters.store.postgres.leases import Lease
from physiostream.adapters.store.postgres.partitions import partition_of


class JetStreamTransport:
    """This transport serves one partition, for as long as its lease is current."""

    def __init__(self, config: Config, client: Client, lease: Lease) -> None:
        self._config, self._client, self._lease = config, client, lease
        self._inbox_name, queue = nats_name(config.mqtt.topics.input) + ".", f"partition-{lease.partition}"
        self._consumer = JetStreamConsumer(client, INPUT, queue, f"{PART}.{lease.partition}.>", self._may_read)
        self._publisher = MqttPublisher(config, f"physiostream-{queue}")
        self._inbox = Inbox(lambda messages: self._listener.on_messages(messages), self._give_up)
        self._committed: asyncio.Queue[Sequence[Incoming]] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def can_publish(self) -> bool:
        """Return whether the publisher has room, and input is flowing too."""
        return self._publisher.has_room and self._consumer.is_flowing

    @property
    def is_paused(self) -> bool:
        """Return whether input is paused, as it is while the partition cannot commit."""
        return self._inbox.paused

    async def start(self, listener: Listener) -> None:
        """Start reading, publishing and acknowledging. Partition 0 also routes what NATS does not divide."""
        self._listener = listener
        jobs = [self._read(), self._publisher.run(listener.on_connect, self._lease.is_current), self._ack()]
        if self._lease.partition == 0:
            jobs.append(JetStreamConsumer(self._client, DEVICES, "devices", None, self._may_read).run(self._route))
        self._tasks = [asyncio.create_task(job) for job in jobs]

    def check(self) -> None:
        """Raise whatever has ended one of the transport's tasks."""
        for task in self._tasks:
            if task.done():
                task.result()

    def acknowledge(self, messages: Sequence[Incoming]) -> None:
        """Queue these messages' acknowledgements, which remove them from the stream."""
        if messages:
            self._committed.put_nowait(messages)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, on_sent: OnSent = None) -> None:
        """Queue a message for the broker, unless it is for the status topic."""
        if topic != self._config.mqtt.topics.status:  # the worker publishes the whole cluster's status
            self._publisher.publish(topic, payload, retain, on_sent)

    def pause(self) -> None:
        """Stop handing input to the listener."""
        self._inbox.paused = True

    def resume(self) -> None:
        """Hand input to the listener again."""
        self._inbox.resume()

    async def stop(self) -> None:
        """Flush the output if the lease is still current, and end the tasks."""
        self.pause()
        if self._lease.is_current():
            await self._publisher.flush()
        await cancel_all(self._tasks)

    def _may_read(self) -> bool:
        """Return whether a consumer may be started. During a pause, a new one would resend what is waiting here."""
        return self._lease.is_current() and not self.is_paused

    def _give_up(self) -> None:
        self.pause()
        self._lease.close()

    async def _read(self) -> None:
        await self._publisher.await_connection()  # or else what has been waiting would get no receipts
        await self._consumer.run(self._take)

    async def _take(self, message: Msg) -> None:
        name = message.subject.split(".", 2)[2]
        if name.startswith(self._inbox_name):
            partition = partition_of(
                name.removeprefix(self._inbox_name).partition(".")[0], self._config.cluster.partitions
            )
            # A node may have other mappings, and two engines must never share a subject.
            if partition != self._lease.partition:
                await self._forward(message, name, {partition})
                return
        await self._inbox.room.wait()
        self._inbox.add(Incoming(mqtt_topic(name), message.data, token=message.reply))
        self._inbox.drain_soon()

    async def _route(self, message: Msg) -> None:
        """Pass an acknowledgement or a mapped device's message to the partition of each subject in it."""
        await self._forward(
            message, message.subject, partitions_for(self._config, mqtt_topic(message.subject), message.data)
        )

    async def _forward(self, message: Msg, name: str, partitions: set[int]) -> None:
        for partition in partitions:
            await self._client.jetstream().publish(f"{PART}.{partition}.{name}", message.data, REQUEST_TIMEOUT_S)
        await message.ack()

    async def _ack(self) -> None:
        while True:
            messages = await self._committed.get()
            with suppress(NatsError):  # they will come again, as duplicates
                for message in messages:
                    await self._client.publish(message.token)
