"""Put one live engine together: its store, its broker, its notifier and its web server."""

import asyncio
import gc
import logging
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.rpc import answer_calls
from physiostream.adapters.live.service import Service
from physiostream.adapters.live.transport import Transport
from physiostream.adapters.notify import Notifier
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.adapters.web.launch import serving
from physiostream.monitor.engine import Clock

log = logging.getLogger(__name__)


@asynccontextmanager
async def live_engine(
    config: Config, folder: Path, clock: Clock | None, *, warm: bool = True
) -> AsyncIterator[Service]:
    """Run an engine on the store in `folder` for the length of the block. If the engine fails, the block ends.

    With `warm`, the kernels are compiled before any input is accepted.
    """
    with open_exclusive(folder) as database:
        log.info("data: %s", folder.resolve())
        processor = Processor(config, Store(database), clock)
        service, notifier = Service(processor, _transport(processor)), Notifier(processor)
        engine_end, web_end = socket.socketpair()
        with engine_end, web_end, serving(config, folder, web_end):
            if warm:
                processor.engine.warm_up()
                processor.store.warm_up()
            freeze_gc()
            async with in_background(service.run(), notifier.run()):
                await service.started.wait()
                async with in_background(answer_calls(engine_end, service.answer)):
                    yield service


@asynccontextmanager
async def in_background(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `jobs` for the length of the block, and then cancel them. The first failure ends the block and is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            yield
            for task in tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def freeze_gc() -> None:
    """Keep the garbage collector from walking the libraries that are already loaded."""
    gc.freeze()


def _transport(processor: Processor) -> Transport:
    settings, topics = processor.config.mqtt, [*processor.intake.topics, processor.config.mqtt.topics.ack("#")]
    if settings.broker:
        from physiostream.adapters.mqtt.remote.session import SessionRecord
        from physiostream.adapters.mqtt.remote.transport import RemoteBroker

        log.info("broker: %s", settings.endpoint())
        return RemoteBroker(
            settings, f"physiostream-{processor.store_id}", topics, SessionRecord(processor).on_accepted
        )
    from physiostream.adapters.mqtt.embedded.broker import EmbeddedBroker

    log.info("embedded broker: %s", settings.endpoint())
    return EmbeddedBroker(settings, topics, processor)
