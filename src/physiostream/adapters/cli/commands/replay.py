"""`physiostream replay`"""

from collections.abc import Iterator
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
    SubjectOption,
    TimezoneOption,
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
) -> None:
    """Run the engine over files and print every event. Nothing is stored or sent."""
    from physiostream.adapters.cli.sorted_files import SortedFiles
    from physiostream.adapters.config import load_config
    from physiostream.monitor.events import Notice, Reject
    from physiostream.monitor.replay import replay as run

    settings, faults = load_config(config), 0

    def events() -> Iterator[list[Any]]:
        nonlocal faults
        with (
            progress(printing=True) as add_bar,
            SortedFiles(files, subject, timezone, date_order, add_bar("Reading")) as read,
        ):
            faults, done, report = read.reject_count, 0, add_bar("Replaying")
            rejects = read.rejects()
            while some := list(islice(rejects, 10_000)):
                yield some
            for outcome in run(read.samples, clock.now(), settings):
                faults += sum(isinstance(event, Reject | Notice) for event in outcome.events)
                report(done := done + len(outcome.stored) + outcome.duplicates, read.sample_count)
                yield from outcome.pages()

    show(chain.from_iterable(events()), style, EVENT_COLUMNS)
    raise typer.Exit(1 if faults else 0)
