"""`physiostream replay` runs the engine over files, and prints its events."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from physiostream.adapters import clock
from physiostream.adapters.cli.options import (
    ConfigOption,
    DateOrderOption,
    Format,
    FormatOption,
    SchedulerOption,
    SubjectOption,
    TimezoneOption,
    WorkersOption,
)
from physiostream.adapters.cli.output import EVENT_COLUMNS, show
from physiostream.adapters.cli.progress import progress

app = typer.Typer()


@app.command()
def replay(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tables, device exports or JSON; - is stdin.")],
    subject: SubjectOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    config: ConfigOption = None,
    style: FormatOption = Format.table,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Run the engine over files and print every event. Nothing is stored or sent."""
    from physiostream.adapters.cli.sorted_files import SortedFiles
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.offline.dask.dispatch import replaying

    settings, faults = load_config(config), 0

    def events() -> Iterator[Iterable[Any]]:
        nonlocal faults
        with (
            replaying(settings, clock.now(), workers, scheduler, as_json=style is Format.jsonl) as run,
            progress(printing=True) as add_bar,
            SortedFiles(files, subject, timezone, date_order, add_bar("Reading")) as read,
        ):
            faults, done, report = read.reject_count, 0, add_bar("Replaying")
            rejects = read.rejects()
            while some := list(islice(rejects, 10_000)):
                yield some
            for step in run(read.samples):
                faults += step.faults
                report(done := done + step.samples, read.sample_count)
                yield from step.pages

    show(chain.from_iterable(events()), style, EVENT_COLUMNS)
    raise typer.Exit(1 if faults else 0)
