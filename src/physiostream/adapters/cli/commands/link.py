"""`physiostream link` makes the web links through which participants reach their forms."""

from typing import Annotated

import typer

from physiostream.adapters.cli.options import ConfigOption, Format, FormatOption
from physiostream.adapters.cli.output import show

app = typer.Typer()


@app.command()
def link(
    subjects: Annotated[list[str], typer.Argument(metavar="SUBJECT...")],
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where phones reach the dashboard.  [default: http.url]")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long the links work.")] = 180,
    config: ConfigOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Make a link for each participant. It reaches their tap test and diary forms, and nothing else."""
    from physiostream.adapters import clock
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.web.participant_keys import participant_links
    from physiostream.monitor.times import DAY

    show(participant_links(load_config(config).http, url, subjects, clock.now() + days * DAY), style)
