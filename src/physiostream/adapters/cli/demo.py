"""Run the demo: an engine, its embedded broker, a simulated cohort and a subscriber, all in one process."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.live import Live

from physiostream.adapters import clock
from physiostream.adapters.cli.demo_board import Board
from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import live_printer
from physiostream.adapters.config.load import Config
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.mqtt.client import connected
from physiostream.adapters.mqtt.simulated_feed import publish_feed
from physiostream.adapters.mqtt.subscriber import subscribe
from physiostream.adapters.runtime.runner import in_background, live_engine
from physiostream.monitor.events import Record
from physiostream.monitor.times import DAY, HOUR
from physiostream.simulators.cohort import cohort

log = logging.getLogger(__name__)

DAYS, SEED = 45, 1
SPEED = 4 * HOUR / 1000
_HEAD_START_MS, _HEAD_START_SPEED = 2 * DAY, 8 * SPEED


async def demonstrate(config: Config, seconds: float | None, style: Format) -> None:
    """Run the demo in a temporary store, for `seconds` after the first event or else until it is cancelled."""
    with TemporaryDirectory(prefix="physiostream-demo-") as folder:
        async with live_engine(config, Path(folder), "samples", warm=False), connected(config.mqtt) as client:
            events = await subscribe(client, config.mqtt.topics, ("reading", "alert"))
            log.info("simulating; the first run compiles the estimators, which takes some seconds")
            has_begun = asyncio.Event()
            async with in_background(_show(events, style, has_begun), _feed(config.mqtt)):
                await has_begun.wait()  # compiling does not count against `seconds`
                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.Event().wait(), seconds)


async def _feed(settings: MqttSettings) -> None:
    """Publish the cohort. The HSI needs a day to warm up, so its people's first days go out early and faster."""
    start = (clock.now() // DAY - DAYS) * DAY
    leptin = list(cohort(4, start, DAYS, SEED, ["leptin"]))
    early = [sent for sent in leptin if sent.at < start + _HEAD_START_MS]
    async with connected(settings) as client:
        await publish_feed(client, settings.topics, early[:1], SPEED)
        await publish_feed(client, settings.topics, early[1:], _HEAD_START_SPEED)
        await asyncio.sleep(0.5)
        others = cohort(6, start + _HEAD_START_MS, DAYS - 2, SEED, ["metabolism", "motor", "nutrition"])
        await publish_feed(
            client, settings.topics, sorted([*leptin[len(early) :], *others], key=lambda sent: sent.at), SPEED
        )


async def _show(events: AsyncIterator[Record], style: Format, has_begun: asyncio.Event) -> None:
    if style is not Format.table or not sys.stdout.isatty():
        print_event = live_printer(style)
        async for event in events:
            has_begun.set()
            print_event(event)
        return
    board = Board("Simulated people, at four hours a second. Ctrl-C stops.")
    with Live(board, auto_refresh=False) as live:

        async def redraw() -> None:
            while True:
                live.refresh()
                await asyncio.sleep(0.2)

        async with in_background(redraw()):
            async for event in events:
                has_begun.set()
                board.take(event)
