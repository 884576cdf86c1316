"""`physiostream train imputer`"""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import DateOrderOption, Format, FormatOption, TimezoneOption
from physiostream.adapters.training.results import deliver

app = typer.Typer()


@app.command()
def imputer(
    files: Annotated[list[Path], typer.Argument(help="Several subjects' samples of glp1, cck and pyy, and any meals.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")] = Path("imputer.json"),
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Fit the network that estimates missing gut hormones, and compare it with the mean on held-out people."""
    from physiostream.adapters.files import ReadOptions
    from physiostream.adapters.training.appetite import SIGNALS_READ
    from physiostream.adapters.training.imputer import train
    from physiostream.adapters.training.people import Cohort

    cohort = Cohort(files, ReadOptions(timezone=timezone, date_order=date_order), SIGNALS_READ)
    model, held_out = train(cohort)
    deliver(model, output, held_out, style)
    raise typer.Exit(1 if cohort.rejected else 0)
