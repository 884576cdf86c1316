"""`physiostream run` starts the live engine."""

from enum import StrEnum
from typing import Annotated

import typer

from physiostream.adapters.cli.options import BrokerOption, ConfigOption, DataOption, HttpOption, ListenOption

app = typer.Typer()


class ClockName(StrEnum):
    """The engine takes the present either from the wall clock or from each subject's newest sample."""

    wall = "wall"
    samples = "samples"


@app.command()
def run(
    broker: BrokerOption = None,
    listen: ListenOption = None,
    data: DataOption = None,
    http: HttpOption = None,
    clock: Annotated[
        ClockName, typer.Option(help="For accelerated feeds, samples: each subject's newest sample is its now.")
    ] = ClockName.wall,
    config: ConfigOption = None,
) -> None:
    """Run the live engine. Without --broker, it embeds one."""
    import asyncio

    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.runtime.runner import live_engine
    from physiostream.adapters.runtime.shutdown import run_until_stopped
    from physiostream.adapters.store.sqlite import data_folder

    settings = load_config(config, broker=broker, listen=listen, http=http)

    async def forever() -> None:
        async with live_engine(settings, data_folder(data), "wall" if clock is ClockName.wall else "samples"):
            await asyncio.Event().wait()

    run_until_stopped(forever())
