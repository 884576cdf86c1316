"""`physiostream train nutrition` fits the PG-SGA networks."""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import Format, FormatOption
from physiostream.adapters.cli.train_common import deliver

app = typer.Typer()


@app.command()
def nutrition(
    file: Annotated[
        Path,
        typer.Argument(
            help="A table of assessments: subject, sex, pg_sga, weight_loss_1m_pct,"
            " and some of albumin, hemoglobin, plr, ffmi, bmi and age."
        ),
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")] = Path("nutrition.json"),
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the split and the first weights.")] = 0,
    style: FormatOption = Format.table,
) -> None:
    """Fit a PG-SGA network for each sex. Then compare it with weight loss alone on held-out people."""
    from physiostream.adapters.offline.training.nutrition import train

    model, held_out = train(file, seed)
    deliver(model, output, held_out, style)
