"""Publish the state of the whole cluster on the status topic."""

import asyncio

import aiomqtt
import msgspec

from physiostream.adapters import clock
from physiostream.adapters.cluster.publisher import MqttPublisher
from physiostream.adapters.cluster.retry import cancel_all
from physiostream.adapters.config.load import Config
from physiostream.adapters.config.mqtt import OFFLINE
from physiostream.monitor.times import BEGINNING, SECOND, stamp

_REPEAT_MS = 5 * SECOND


class StatusTopic:
    """This class publishes the cluster's status on behalf of one worker.

    Only a worker that is alone sets a last will. If all die at once, the `time` in the last status shows it.
    """

    def __init__(self, config: Config, worker: str) -> None:
        self._config, self._worker, self._topic = config, worker, config.mqtt.topics.status
        self._publisher: MqttPublisher | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_alone = False
        self._published: dict[str, object] = {}
        self._published_at = BEGINNING

    async def publish(self, status: dict[str, object], *, is_alone: bool) -> None:
        """Publish the status if it has changed, or if it was last published a few seconds ago."""
        if self._publisher is None or is_alone != self._is_alone:  # a will is set by connecting
            await self._hang_up()
            will = aiomqtt.Will(self._topic, OFFLINE, qos=1, retain=True) if is_alone else None
            self._publisher = MqttPublisher(self._config, f"{self._worker}-{int(is_alone)}", will)
            self._is_alone = is_alone
            self._task = asyncio.create_task(self._publisher.run(lambda: self._published.clear()))
        if status != self._published or abs(clock.now() - self._published_at) >= _REPEAT_MS:
            self._published, self._published_at = dict(status), clock.now()
            self._publisher.publish(
                self._topic, msgspec.json.encode(status | {"time": stamp(self._published_at)}), retain=True
            )

    async def leave(self, *, is_last: bool) -> None:
        """Disconnect. The last worker to leave first marks the cluster as offline."""
        if self._publisher and is_last:
            self._publisher.publish(self._topic, OFFLINE, retain=True)
            await self._publisher.flush()
        await self._hang_up()

    async def _hang_up(self) -> None:
        if self._task:
            await cancel_all([self._task])
