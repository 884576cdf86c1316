"""`physiostream move` copies a store into a cluster's database."""

import logging
from typing import Annotated

import typer

from physiostream.adapters.store.schema import checked_url

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def move(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A store's folder, or its URL. Stop its engine first.")],
    destination: Annotated[
        str, typer.Argument(metavar="TO", help="An empty database, as postgresql://USER@HOST/NAME.")
    ],
) -> None:
    """Copy a store into PostgreSQL, for a cluster to go on from. The original stays as it is."""
    from pathlib import Path

    from physiostream.adapters.store.postgres import move as moving

    counts = moving.move(checked_url(source) if "://" in source else Path(source), checked_url(destination))
    log.info("copied %s", ", ".join(f"{count} {table}" for table, count in counts.items()))
