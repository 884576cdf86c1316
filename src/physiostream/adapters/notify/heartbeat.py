"""Ping a watchdog while the engine is healthy. No engine can report its own death, so silence is the alarm."""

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
    """This sender requests the watchdog's URL at intervals, for as long as the engine commits and is connected."""

    def __init__(self, processor: Processor, settings: Heartbeat) -> None:
        self._processor, self._every_ms = processor, settings.every
        try:
            self._watchdog = Endpoint(settings, "url")
        except SettingsError as error:
            raise SettingsError(f"heartbeat.{error}") from None

    async def run(self) -> None:
        """Send heartbeats, and record how each went, until the task is cancelled."""
        try:
            while True:
                while not self._is_healthy():
                    await asyncio.sleep(delivery.POLL_S)
                error = await failure_of(self._watchdog.request("GET"), TIMEOUT_MS)
                await delivery.commit(self._processor, partial(delivery.record, self._processor, HEARTBEAT, error))
                await asyncio.sleep((min(self._every_ms, RETRY_MS) if error else self._every_ms) / SECOND)
        finally:
            await self._watchdog.close()

    def _is_healthy(self) -> bool:
        """Return whether the service has lately stored its health note. An empty commit would work on a full disk."""
        with suppress(StoreError):
            engines = engine_health(self._processor.store).values()  # in a cluster, every partition's
            return any(one.started == self._processor.health.started for one in engines) and all(
                one.connected and clock.now() - one.committed < 2 * HEALTH_EVERY_MS for one in engines
            )
        return False
