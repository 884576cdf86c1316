"""`physiostream export`, `backup` and `recompute` print, copy and refresh what is in the store."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import ConfigOption, DataOption, Format, FormatOption, LocationOption
from physiostream.adapters.cli.output import show

app = typer.Typer()
log = logging.getLogger(__name__)

SubjectsOption = Annotated[
    list[str] | None, typer.Option("--subject", metavar="ID", help="Only this subject. It may be given more than once.")
]


class What(StrEnum):
    """These are the kinds of record that `export` can print."""

    samples = "samples"
    readings = "readings"
    alerts = "alerts"
    models = "models"


@app.command()
def export(
    what: What, data: LocationOption = None, subject: SubjectsOption = None, style: FormatOption = Format.table
) -> None:
    """Print what is stored, whether or not the engine is running. Exported samples replay."""
    from physiostream.adapters.store import listings
    from physiostream.adapters.store.exports import COLUMNS, exported
    from physiostream.adapters.store.location import location_of

    with listings.snapshot(location_of(data)) as reader:
        show(exported(reader, what, subject), style, COLUMNS[what])


@app.command()
def backup(
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder. Use it as --data to restore.")],
    data: DataOption = None,
) -> None:
    """Copy the store, whether or not the engine is running."""
    from physiostream.adapters.store.sqlite import back_up, data_folder

    back_up(data_folder(data), destination)
    log.info("backed up to %s", destination)


@app.command()
def recompute(data: LocationOption = None, subject: SubjectsOption = None, config: ConfigOption = None) -> None:
    """Replace stored readings with those of the present models and settings. It notifies nobody."""
    from contextlib import closing

    from physiostream.adapters.live.requests import Recompute
    from physiostream.adapters.runtime.engine_access import engine_at
    from physiostream.adapters.store.exports import chosen
    from physiostream.adapters.store.location import location_of, open_shared
    from physiostream.adapters.store.reader import Reader

    with closing(open_shared(location_of(data))) as database:
        subjects = chosen(Reader(database), subject)
    with engine_at(location_of(data), config) as ask:
        count = sum(ask([Recompute(name)])[0].count for name in subjects)
    log.info("recomputed %d readings of %d subjects", count, len(subjects))
