"""`physiostream train forecast` refits the glucose and hormone forecasters."""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import DateOrderOption, Format, FormatOption, TimezoneOption

app = typer.Typer()


@app.command()
def forecast(
    files: Annotated[
        list[Path], typer.Argument(help="Several subjects' samples of glucose or hormones, and any meals.")
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")] = Path("forecast.json"),
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Fit a forecaster for each signal in the files. Then compare it with simpler ones on held-out people."""
    from physiostream.adapters.cli.train_common import retrain
    from physiostream.adapters.offline.training.forecast import SIGNALS_READ, train

    raise typer.Exit(retrain(train, SIGNALS_READ, files, timezone, date_order, output, style))
