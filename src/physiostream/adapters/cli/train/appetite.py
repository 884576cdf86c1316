"""`physiostream train appetite` refits the appetite network."""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import DateOrderOption, Format, FormatOption, TimezoneOption

app = typer.Typer()


@app.command()
def appetite(
    files: Annotated[
        list[Path], typer.Argument(help="Several subjects' samples of appetite reports, meals and gut hormones.")
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")] = Path("appetite.json"),
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Fit the appetite network. Then show what hormones and earlier reports add on held-out people."""
    from physiostream.adapters.cli.train_common import retrain
    from physiostream.adapters.offline.training.appetite import SIGNALS_READ, train

    raise typer.Exit(retrain(train, SIGNALS_READ, files, timezone, date_order, output, style))
