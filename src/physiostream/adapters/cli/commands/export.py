"""`physiostream export` prints what is in the store."""

from enum import StrEnum

import typer

from physiostream.adapters.cli.options import Format, FormatOption, LocationOption, SubjectsOption
from physiostream.adapters.cli.output import show

app = typer.Typer()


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
