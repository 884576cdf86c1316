"""`physiostream backup` copies the store."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import (
    DataOption,
)

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def backup(
    destination: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder. Use it as --data to restore.")],
    data: DataOption = None,
) -> None:
    """Copy the store, whether or not the engine is running."""
    from physiostream.adapters.store.sqlite import back_up, data_folder

    back_up(data_folder(data), destination)
    log.info("backed up to %s", destination)
