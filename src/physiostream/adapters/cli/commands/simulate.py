"""`physiostream simulate` sends a simulated cohort, a recorded file, or one person's urgent low."""

import logging
import math
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from datetime import datetime
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from physiostream.adapters import clock
from physiostream.adapters.cli.options import BrokerOption, ConfigOption, DateOrderOption, SubjectOption, TimezoneOption
from physiostream.adapters.errors import UserError

if TYPE_CHECKING:
    from physiostream.adapters.cli.sorted_files import SortedFiles
    from physiostream.adapters.config.mqtt import MqttSettings

app = typer.Typer()
log = logging.getLogger(__name__)

MAX_PERSON_DAYS = 100_000
"""The feed is held in memory, at up to 60 kB a person and day."""
COHORT_SPEED = 3600
_REJECTS_SHOWN = 10
_OPTIONS = {
    "a cohort": {"output", "subjects", "kind", "days", "speed", "start", "seed", "faults"},
    "files": {"files", "subject", "timezone", "date_order", "speed", "id_prefix"},
    "--low": {"low", "recover_after", "no_recover"},
}
"""The options of each way to simulate. Any other would be ignored, and so is refused."""


class Kind(StrEnum):
    """These are the kinds of simulated person, one for each simulator."""

    leptin = "leptin"
    metabolism = "metabolism"
    motor = "motor"
    nutrition = "nutrition"


@app.command()
def simulate(
    context: typer.Context,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Play these as if now, in place of a cohort.")
    ] = None,
    broker: BrokerOption = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write JSON Lines here, or a table if it ends in .csv; - is stdout.")
    ] = None,
    subjects: Annotated[int, Option(min=1, help="How many people.")] = 8,
    kind: Annotated[list[Kind] | None, Option(help="What they send. It may be repeated.  [default: all]")] = None,
    days: Annotated[float, Option(min=0.001, max=3660)] = 7,
    speed: Annotated[
        float | None,
        Option(min=0, help=f"Times real time; 0 is as fast as it is taken.  [default: {COHORT_SPEED}, or 1 for files]"),
    ] = None,
    start: Annotated[
        datetime | None,
        Option(formats=["%Y-%m-%dT%H:%M:%S%z"], metavar="TIME", help="RFC 3339.  [default: so that it ends at now]"),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    faults: Annotated[bool, Option("--faults", help="Add outages, backfills, duplicates and bad samples.")] = False,
    low: Annotated[str | None, Option(metavar="ID", help="Give this person an urgent low now.")] = None,
    recover_after: Annotated[float, Option(min=0, metavar="SECONDS", help="How long that low lasts.")] = 30,
    no_recover: Annotated[bool, Option("--no-recover", help="Leave that low firing.")] = False,
    subject: SubjectOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    id_prefix: Annotated[str, Option(metavar="TEXT", help="Put this before the files' ids, such as test-.")] = "",
    config: ConfigOption = None,
) -> None:
    """Publish a simulated cohort or write it to a file, play recorded files live, or give somebody an urgent low."""
    from physiostream.adapters.cli.sorted_files import SortedFiles
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.mqtt.client import connected
    from physiostream.adapters.mqtt.simulated_feed import publish_feed
    from physiostream.adapters.runtime.shutdown import run_until_stopped
    from physiostream.monitor.times import DAY, MINUTE, from_datetime
    from physiostream.simulators.cohort import cohort

    _check_options(context, "--low" if low is not None else "files" if files else "a cohort")
    if math.isnan(recover_after + (speed or 0)):
        raise UserError("--speed and --recover-after must be numbers")
    speed = math.inf if output or speed == 0 else speed or (1 if files else COHORT_SPEED)
    if low is not None:
        _give_low(load_config(config, broker=broker).mqtt, low, None if no_recover else recover_after)
        return
    if files:
        settings = load_config(config, broker=broker).mqtt
        with SortedFiles(files, subject, timezone, date_order, lambda *_: None) as read:
            _play(settings, read, speed, id_prefix)
        return
    if subjects * days > MAX_PERSON_DAYS:
        raise UserError(f"subjects times days is {subjects * days:.0f}; the limit is {MAX_PERSON_DAYS}")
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


def _check_options(context: typer.Context, way: str) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if source and source.name == "COMMANDLINE" and option.name not in {*_OPTIONS[way], "broker", "config"}:
            name = "a file" if option.name == "files" else option.opts[0]
            owners = " or ".join(other for other, names in _OPTIONS.items() if option.name in names)
            raise UserError(
                f"{name} does not go with {way}" + ("" if option.name == "files" else f"; it is for {owners}")
            )


def _give_low(settings: "MqttSettings", subject: str, recover_after_s: float | None) -> None:
    from physiostream.adapters.cli.simulated_low import simulate_low
    from physiostream.adapters.runtime.shutdown import run_until_stopped
    from physiostream.monitor.samples.sample import SUBJECT_ID

    if not SUBJECT_ID.fullmatch(subject):
        raise UserError(f"subject {subject!r} is not 1 to 64 letters, digits, - and _")

    async def give() -> None:
        if not await simulate_low(settings, subject, recover_after_s):
            raise typer.Exit(1)

    run_until_stopped(give())


def _play(settings: "MqttSettings", read: "SortedFiles", speed: float, id_prefix: str) -> None:
    from physiostream.adapters.cli.playback import play
    from physiostream.adapters.runtime.shutdown import run_until_stopped

    for reject in islice(read.rejects(), _REJECTS_SHOWN):
        log.warning("%s: %s", reject.where, reject.message)

    async def publish() -> None:
        log.info("playing %d samples to %s at %g times real time", read.sample_count, settings.endpoint(), speed)
        refusals = await play(settings, read, speed, id_prefix)
        for refusal in refusals[:_REJECTS_SHOWN]:
            log.warning("%s: %s", refusal.subject, refusal.message)
        log.info("played %d samples; %d refused", read.sample_count - len(refusals), read.reject_count + len(refusals))
        if refusals or read.reject_count:
            raise typer.Exit(1)

    run_until_stopped(publish())


def _write(payloads: Iterable[bytes], output: Path) -> None:
    import json

    from physiostream.adapters.csv_text import write_csv

    with nullcontext(sys.stdout) if str(output) == "-" else output.open("w", encoding="utf-8", newline="") as file:
        if output.suffix.lower() == ".csv":
            write_csv(map(json.loads, payloads), ("subject", "time", "signal", "value", "unit", "device"), file)
        else:
            file.writelines(f"{payload.decode()}\n" for payload in payloads)
