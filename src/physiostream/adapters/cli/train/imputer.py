"""`physiostream train imputer` refits the network that estimates missing gut hormones."""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import DateOrderOption, Format, FormatOption, TimezoneOption

app = typer.Typer()


@app.command()
def imputer(
    files: Annotated[list[Path], typer.Argument(help="Several subjects' samples of glp1, cck and pyy, and any meals.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")] = Path("imputer.json"),
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Fit the network that estimates missing gut hormones. Then compare it with the mean on held-out people."""
    from physiostream.adapters.cli.train_common import retrain
    from physiostream.adapters.offline.training.imputer import SIGNALS_READ, train

    raise typer.Exit(retrain(train, SIGNALS_READ, files, timezone, date_order, output, style))
