"""`physiostream alerts` lists, acknowledges and snoozes alerts, and tests their delivery."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import ConfigOption, Format, FormatOption, LocationOption
from physiostream.adapters.cli.output import show
from physiostream.adapters.errors import UserError

app = typer.Typer()
alerts = typer.Typer(help="See and answer alerts, and test their delivery.", no_args_is_help=True)
app.add_typer(alerts, name="alerts")
log = logging.getLogger(__name__)

SubjectArgument = Annotated[str, typer.Argument(metavar="SUBJECT", help="A subject's id, or _cohort.")]
RuleArgument = Annotated[str | None, typer.Argument(metavar="[RULE]", help="By default, all that are open.")]
EpisodeOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this episode, and not a newer one.")]


@alerts.command("list")
def list_alerts(
    data: LocationOption = None,
    subject: Annotated[str | None, typer.Option(metavar="ID", help="Only this subject.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help='The history instead, from "24 h" ago or from 2027-01-31 (UTC).')
    ] = None,
    deliveries: Annotated[bool, typer.Option("--deliveries", help="Each subscription's deliveries instead.")] = False,
    style: FormatOption = Format.table,
) -> None:
    """Show the open alerts and snoozes, and any deliveries that wait or fail."""
    from physiostream.adapters.notify import status
    from physiostream.adapters.store import listings
    from physiostream.adapters.store.exports import COLUMNS
    from physiostream.adapters.store.location import location_of

    if deliveries and (since or subject):
        raise UserError("--deliveries goes with neither --since nor --subject")
    with listings.snapshot(location_of(data)) as reader:
        if subject:
            listings.require_known(reader, subject)
        if deliveries:
            show(status.deliveries(reader), style, status.COLUMNS)
            return
        if since:
            show(listings.alert_history(reader, subject, _time(since)), style, COLUMNS["alerts"])
        elif found := listings.open_alerts(reader, subject):
            show(found, style, listings.OPEN_COLUMNS)
        else:
            log.info("no alert is open")
        for problem in status.problems(reader):
            log.warning("%s", problem)


@alerts.command()
def ack(
    subject: SubjectArgument,
    rule: RuleArgument = None,
    episode: EpisodeOption = None,
    data: LocationOption = None,
    config: ConfigOption = None,
) -> None:
    """Stop an alert's repeats and escalation. It is sent again if it gets worse, or stays urgent."""
    log.info("acknowledged: %d", _respond(data, config, subject, rule, episode, None))


@alerts.command()
def snooze(
    subject: SubjectArgument,
    rule: RuleArgument = None,
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help='Such as "30 min" or 2h.')] = "1 h",
    episode: EpisodeOption = None,
    data: LocationOption = None,
    config: ConfigOption = None,
) -> None:
    """Keep an alert quiet for a while, unless it gets worse or a new urgent episode begins."""
    from physiostream.monitor.times import DAY, parse_duration

    try:
        snooze_ms = parse_duration(duration)
    except ValueError as error:
        raise UserError(f"--for: {error}") from None
    if not 0 < snooze_ms <= 366 * DAY:
        raise UserError("--for: must be longer than 0 s, and a year at most")
    log.info("snoozed for %s: %d", duration, _respond(data, config, subject, rule, episode, snooze_ms))


@alerts.command()
def unsnooze(
    subject: SubjectArgument, rule: RuleArgument = None, data: LocationOption = None, config: ConfigOption = None
) -> None:
    """End a snooze early. The alert is sent again if it still breaches."""
    from physiostream.adapters.live.requests import EndSnooze
    from physiostream.adapters.runtime.engine_access import engine_at
    from physiostream.adapters.store.location import location_of

    with engine_at(location_of(data), config) as ask:
        count = ask([EndSnooze(subject, rule)])[0].count
    if not count:
        raise UserError(f"{subject!r} has no such snooze; see `physiostream alerts list`")
    log.info("snoozes ended: %d", count)


@alerts.command()
def test(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    config: ConfigOption = None,
    data: LocationOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Send a test alert to every subscription, even in its quiet hours. The status is 1 if any fails."""
    import asyncio

    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.notify.delivery_check import try_all
    from physiostream.adapters.store.location import location_of

    settings = load_config(config)
    if not settings.subscriptions:
        raise UserError("there is no subscription to test; give --config a file with [subscriptions.NAME]")
    for name in set(names or ()) - settings.subscriptions.keys():
        raise UserError(f"{name!r} is none of {', '.join(settings.subscriptions)}")
    results = asyncio.run(try_all(settings, names or list(settings.subscriptions), location_of(data)))
    show(results, style)
    raise typer.Exit(int(any(result["error"] for result in results)))


def _respond(
    data: str | None, config: Path | None, subject: str, rule: str | None, episode: str | None, snooze_ms: int | None
) -> int:
    """Acknowledge the matching alerts, or snooze them if `snooze_ms` is given. Return how many there were."""
    from physiostream.adapters.live.requests import Respond
    from physiostream.adapters.runtime.engine_access import engine_at
    from physiostream.adapters.store.location import location_of

    with engine_at(location_of(data), config) as ask:
        count = ask([Respond(subject, rule, episode, snooze_ms)])[0].count
    if not count:
        raise UserError(f"{subject!r} has no such open alert; see `physiostream alerts list`")
    return count


def _time(text: str) -> int:
    """Parse `--since`, which is a time or a duration before now, into Unix milliseconds."""
    from contextlib import suppress
    from datetime import UTC, datetime

    from physiostream.adapters import clock
    from physiostream.monitor.times import from_datetime, parse_duration

    with suppress(ValueError):
        return clock.now() - parse_duration(text)
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    raise UserError(f'--since: {text!r} is neither a duration, such as "24 h", nor a time, such as 2027-01-31T09:00Z')
