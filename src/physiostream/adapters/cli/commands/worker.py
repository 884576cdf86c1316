"""`physiostream worker` runs a cluster's worker."""

from typing import Annotated

import typer

from physiostream.adapters.cli.commands.run import ClockName
from physiostream.adapters.cli.options import ConfigOption, HttpOption
from physiostream.adapters.store.schema import checked_url

app = typer.Typer()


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

    run_until_stopped(work(load_config(config, http=http), checked_url(data), clock.value))
