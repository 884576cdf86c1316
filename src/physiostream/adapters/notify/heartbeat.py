"""Tell a watchdog that the engine is at work. No engine can report its own death, so silence is the alarm."""

import asyncio
from contextlib import suppress
from functools import partial

from physiostream.adapters import clock
from physiostream.adapters.config.subscriptions import Heartbeat
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.service import HEALTH_EVERY_MS
from physiostream.adapters.notify import delivery
from physiostream.adapters.notify.senders import failure_of
from physiostream.adapters.notify.status import HEARTBEAT
from physiostream.adapters.notify.webhooks import Endpoint
from physiostream.adapters.store.health import engine_health
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.times import SECOND

TIMEOUT_MS = RETRY_MS = 10 * SECOND


class HeartbeatSender:
    def __init__(self, processor: Processor, settings: Heartbeat) -> None:
        self._processor, self._every_ms = processor, settings.every
        try:
            self._watchdog = Endpoint(settings, "url")
        except SettingsError as error:
            raise SettingsError(f"heartbeat.{error}") from None

    async def run(self) -> None:
        try:
            while True:
                while not self._is_at_work():
                    await asyncio.sleep(delivery.POLL_S)
                error = await failure_of(self._watchdog.request("GET"), TIMEOUT_MS)
                await delivery.commit(self._processor, partial(delivery.record, self._processor, HEARTBEAT, error))
                await asyncio.sleep((min(self._every_ms, RETRY_MS) if error else self._every_ms) / SECOND)
        finally:
            await self._watchdog.close()

    def _is_at_work(self) -> bool:
        """The proof is the service's own note in the store: a commit that writes nothing works on a full disk."""
        with suppress(StoreError):
            engines = engine_health(self._processor.store).values()  # in a cluster, every partition's
            return any(one.started == self._processor.health.started for one in engines) and all(
                one.connected and clock.now() - one.committed < 2 * HEALTH_EVERY_MS for one in engines
            )
        return False
