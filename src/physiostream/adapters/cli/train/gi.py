"""`physiostream train gi` refits the network that estimates glycemic index."""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import Format, FormatOption
from physiostream.adapters.cli.train_common import deliver

app = typer.Typer()


@app.command()
def gi(
    file: Annotated[
        Path, typer.Argument(help="A table of foods: gi, and carb_g, fibre_g, protein_g and fat_g per 100 g.")
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")] = Path("gi.json"),
    hidden: Annotated[int | None, typer.Option(min=1, max=15, help="Hidden units. By default, search 1 to 15.")] = None,
    only: Annotated[str | None, typer.Option(metavar="COLUMN=VALUE", help="Use only these rows.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the splits.")] = 0,
    style: FormatOption = Format.table,
) -> None:
    """Fit the network that estimates glycemic index. Then compare it with ridge regression on held-out foods."""
    from physiostream.adapters.offline.training.gi import train

    model, held_out = train(file, only, hidden, seed)
    deliver(model, output, held_out, style)
