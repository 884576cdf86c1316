"""`physiostream watch` prints a live engine's events as they are published."""

import logging
from enum import StrEnum
from typing import Annotated

import typer

from physiostream.adapters.cli.options import BrokerOption, ConfigOption, Format, FormatOption
from physiostream.adapters.cli.output import live_printer
from physiostream.adapters.errors import UserError

app = typer.Typer()
log = logging.getLogger(__name__)


class EventType(StrEnum):
    """These are the types of event that `--only` accepts."""

    reading = "reading"
    alert = "alert"
    reject = "reject"
    revised = "revised"
    notice = "notice"


@app.command()
def watch(
    broker: BrokerOption = None,
    subject: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this subject. It may repeat.")] = None,
    only: Annotated[list[EventType] | None, typer.Option(help="Only this type of event. It may repeat.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many events.")] = None,
    config: ConfigOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Print live readings, alerts and rejects. It starts with each newest reading and the alerts that are firing."""
    import asyncio

    from physiostream.adapters.client.catch_up import CatchUp
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.mqtt.client import connected
    from physiostream.adapters.mqtt.subscriber import TYPES, subscribe
    from physiostream.adapters.runtime.shutdown import run_until_stopped
    from physiostream.monitor.samples.sample import SUBJECT_ID

    settings, print_event = load_config(config, broker=broker).mqtt, live_printer(style)
    for name in subject or ():
        if not SUBJECT_ID.fullmatch(name):
            raise UserError(f"subject {name!r} is not 1 to 64 letters, digits, - and _")
    types: list[str] = [*(only or TYPES)]
    if "alert" in types:
        types.insert(0, "recent")

    async def follow() -> None:
        seen, has_connected, catch_up = 0, False, CatchUp()
        while True:
            try:
                async with connected(settings) as client:
                    events = await subscribe(client, settings.topics, types, subject or ())
                    log.info("watching %s", settings.endpoint())
                    has_connected = True
                    async for received in events:
                        for event in catch_up.news(received):
                            print_event(event)
                            if (seen := seen + 1) == count:
                                return
            except UserError as error:
                if not has_connected:
                    raise
                catch_up.has_been_away = True
                log.warning("%s; trying again", error)
                await asyncio.sleep(2)

    run_until_stopped(follow())
