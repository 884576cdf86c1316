"""`physiostream simulate` sends a simulated cohort's samples to a broker or a file."""

import logging
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from physiostream.adapters import clock
from physiostream.adapters.cli.options import BrokerOption, ConfigOption
from physiostream.adapters.errors import UserError

app = typer.Typer()
log = logging.getLogger(__name__)

MAX_PERSON_DAYS = 100_000
"""The feed is held in memory, at up to 60 kB a person and day."""


class Kind(StrEnum):
    """These are the kinds of simulated person, one for each simulator."""

    leptin = "leptin"
    metabolism = "metabolism"
    motor = "motor"
    nutrition = "nutrition"


@app.command()
def simulate(
    broker: BrokerOption = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write JSON Lines here, or a table if it ends in .csv; - is stdout.")
    ] = None,
    subjects: Annotated[int, Option(min=1, help="How many people.")] = 8,
    kind: Annotated[list[Kind] | None, Option(help="What they send. It may be repeated.  [default: all]")] = None,
    days: Annotated[float, Option(min=0.001, max=3660)] = 7,
    speed: Annotated[float, Option(min=0, help="Times real time; 0 is as fast as the broker takes it.")] = 3600,
    start: Annotated[
        datetime | None,
        Option(formats=["%Y-%m-%dT%H:%M:%S%z"], metavar="TIME", help="RFC 3339.  [default: so that it ends at now]"),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    faults: Annotated[bool, Option("--faults", help="Add outages, backfills, duplicates and bad samples.")] = False,
    config: ConfigOption = None,
) -> None:
    """Publish a simulated cohort to a broker, or write it to a file."""
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.mqtt.client import connected
    from physiostream.adapters.mqtt.simulated_feed import publish_feed
    from physiostream.adapters.runtime.shutdown import run_until_stopped
    from physiostream.monitor.times import DAY, MINUTE, from_datetime
    from physiostream.simulators.cohort import cohort

    if subjects * days > MAX_PERSON_DAYS:
        raise UserError(f"subjects times days is {subjects * days:.0f}; the limit is {MAX_PERSON_DAYS}")
    speed = float("inf") if output or speed == 0 else speed
    # A feed that ends at the moment it is done is never in the future, so any engine takes it.
    first = (
        from_datetime(start) if start else round(clock.now() - days * DAY * max(0, 1 - 1 / speed)) // MINUTE * MINUTE
    )
    feed = cohort(subjects, first, days, seed, kind or list(Kind), faults=faults)
    if output:
        _write((sent.payload for sent in feed), output)
        return
    settings = load_config(config, broker=broker).mqtt

    async def publish() -> None:
        async with connected(settings) as client:
            log.info("publishing %d simulated people to %s at %g times real time", subjects, settings.endpoint(), speed)
            log.info("published %d samples", await publish_feed(client, settings.topics, feed, speed))

    run_until_stopped(publish())


def _write(payloads: Iterable[bytes], output: Path) -> None:
    import json

    from physiostream.adapters.csv_text import write_csv

    with nullcontext(sys.stdout) if str(output) == "-" else output.open("w", encoding="utf-8", newline="") as file:
        if output.suffix.lower() == ".csv":
            write_csv(map(json.loads, payloads), ("subject", "time", "signal", "value", "unit", "device"), file)
        else:
            file.writelines(f"{payload.decode()}\n" for payload in payloads)
