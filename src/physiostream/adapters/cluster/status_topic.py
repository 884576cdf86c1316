"""The status topic, which speaks for the whole cluster."""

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


class Status:
    """Only a worker that is alone leaves a last will. If all die at once, the `time` of their last word shows it."""

    def __init__(self, config: Config, worker: str) -> None:
        self._config, self._worker, self._topic = config, worker, config.mqtt.topics.status
        self._outlet: MqttPublisher | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_alone = False
        self._said: dict[str, object] = {}
        self._said_at = BEGINNING

    async def say(self, status: dict[str, object], *, is_alone: bool) -> None:
        if self._outlet is None or is_alone != self._is_alone:  # a will is set by connecting
            await self._hang_up()
            will = aiomqtt.Will(self._topic, OFFLINE, qos=1, retain=True) if is_alone else None
            self._outlet, self._is_alone = (
                MqttPublisher(self._config, f"{self._worker}-{int(is_alone)}", will),
                is_alone,
            )
            self._task = asyncio.create_task(self._outlet.run(lambda: self._said.clear()))
        if status != self._said or abs(clock.now() - self._said_at) >= _REPEAT_MS:
            self._said, self._said_at = dict(status), clock.now()
            self._outlet.publish(self._topic, msgspec.json.encode(status | {"time": stamp(self._said_at)}), retain=True)

    async def leave(self, *, is_last: bool) -> None:
        if self._outlet and is_last:
            self._outlet.publish(self._topic, OFFLINE, retain=True)
            await self._outlet.flush()
        await self._hang_up()

    async def _hang_up(self) -> None:
        if self._task:
            await cancel_all([self._task])
