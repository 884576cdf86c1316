"""`physiostream worker` runs a cluster's worker, and `physiostream move` copies a store into its database."""

import logging
from typing import Annotated

import typer

from physiostream.adapters.cli.commands.run import ClockName
from physiostream.adapters.cli.options import ConfigOption, HttpOption
from physiostream.adapters.errors import UserError
from physiostream.adapters.store.schema import URL_SCHEMES

app = typer.Typer()
log = logging.getLogger(__name__)


def _url(text: str) -> str:
    if not text.startswith(URL_SCHEMES):
        raise UserError("a cluster's store is a URL such as postgresql://user@host:5432/physiostream")
    return text


@app.command()
def worker(
    data: Annotated[
        str, typer.Option(metavar="URL", envvar="PHYSIOSTREAM_DATA", help="The store, as postgresql://USER@HOST/NAME.")
    ],
    http: HttpOption = None,
    clock: Annotated[ClockName, typer.Option(help="As for run. All workers have the same.")] = ClockName.wall,
    config: ConfigOption = None,
) -> None:
    """Run one worker of a cluster on NATS JetStream and PostgreSQL."""
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.errors import needing
    from physiostream.adapters.runtime.shutdown import run_until_stopped

    with needing("cluster"):
        from physiostream.adapters.cluster.worker import work

    run_until_stopped(work(load_config(config, http=http), _url(data), clock.value))


@app.command()
def move(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A store's folder, or its URL. Stop its engine first.")],
    destination: Annotated[
        str, typer.Argument(metavar="TO", help="An empty database, as postgresql://USER@HOST/NAME.")
    ],
) -> None:
    """Copy a store into PostgreSQL, for a cluster to go on from. The original stays as it is."""
    from pathlib import Path

    from physiostream.adapters.store.postgres import move

    counts = move.move(_url(source) if "://" in source else Path(source), _url(destination))
    log.info("copied %s", ", ".join(f"{count} {table}" for table, count in counts.items()))
