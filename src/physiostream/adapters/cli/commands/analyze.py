"""`physiostream analyze` runs the offline analysis of a hormone, and writes its report."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import (
    ConfigOption,
    DateOrderOption,
    Format,
    FormatOption,
    LocationOption,
    SchedulerOption,
    SubjectOption,
    TimezoneOption,
    WorkersOption,
)
from physiostream.adapters.cli.output import show
from physiostream.adapters.errors import UserError

app = typer.Typer()
log = logging.getLogger(__name__)


class Hormone(StrEnum):
    """These are the hormones that `--signal` accepts."""

    leptin = "leptin"
    cortisol = "cortisol"


@app.command()
def analyze(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Without any, the store.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the report and its tables go.")] = Path("analysis"),
    sleep: Annotated[str | None, typer.Option(metavar="FROM-TO", help="Such as 23:00-07:30.")] = None,
    meal: Annotated[
        list[str] | None,
        typer.Option(metavar="FROM-TO", help="Such as 13:00-13:30; repeat it. By default, the logged meals."),
    ] = None,
    visits: Annotated[bool, typer.Option("--visits", help="Each file is a visit of the same people.")] = False,
    signal: Annotated[Hormone | None, typer.Option(help="By default leptin, if there is any.")] = None,
    data: LocationOption = None,
    subject: SubjectOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    config: ConfigOption = None,
    style: FormatOption = Format.table,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Analyse leptin or cortisol with hindsight. It writes an HTML report with CSV tables."""
    if files and data:
        raise UserError("give files or --data, but not both")
    if visits and len(set(files or ())) < 2:
        raise UserError("--visits needs two files or more, one for each visit")

    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.files import ReadOptions
    from physiostream.adapters.offline.analysis import Plan, analyze_samples
    from physiostream.adapters.offline.analysis.sources import from_files, from_store
    from physiostream.adapters.offline.dask.dispatch import mapping

    plan = Plan.of(load_config(config), sleep, meal or (), timezone)
    if files:
        samples, rejected = from_files(files, ReadOptions(subject, timezone, date_order), visits=visits)
    else:
        samples, rejected = from_store(data, subject), 0
    with mapping(workers, scheduler) as each:
        analysis = analyze_samples(samples, plan, signal and signal.value, each)
    log.info("wrote %s", analysis.save(out))
    table = analysis.tests if len(analysis.tests) else analysis.fits.iloc[:, :8]
    show(table.astype(object).where(table.notna(), None).to_dict("records"), style)
    raise typer.Exit(1 if rejected or len(analysis.skipped) or any(one.conflicts for one in analysis.people) else 0)
