"""`physiostream recompute` makes the stored readings again."""

import logging

import typer

from physiostream.adapters.cli.options import (
    ConfigOption,
    LocationOption,
    SubjectsOption,
)

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def recompute(data: LocationOption = None, subject: SubjectsOption = None, config: ConfigOption = None) -> None:
    """Make the stored readings again. It uses the present models and settings. It notifies nobody."""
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
