"""`physiostream train forecast`"""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import DateOrderOption, Format, FormatOption, TimezoneOption
from physiostream.adapters.training.results import deliver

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
    """Fit a forecaster for each signal in the files, and compare it with simpler ones on held-out people."""
    from physiostream.adapters.files import ReadOptions
    from physiostream.adapters.training.forecast import SIGNALS_READ, train
    from physiostream.adapters.training.people import Cohort

    cohort = Cohort(files, ReadOptions(timezone=timezone, date_order=date_order), SIGNALS_READ)
    model, held_out = train(cohort)
    deliver(model, output, held_out, style)
    raise typer.Exit(1 if cohort.rejected else 0)
