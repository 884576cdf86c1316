"""`physiostream train taps` refits the network that scores taps."""

from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import Format, FormatOption
from physiostream.adapters.cli.train_common import deliver

app = typer.Typer()


@app.command()
def taps(
    file: Annotated[Path, typer.Argument(help="A table with a row for each tap: User, rt, x, y, xt, yt and TFC.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the model.")] = Path("tap_network.json"),
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The rating to learn. Higher is better.")] = "TFC",
    label_max: Annotated[int, typer.Option(min=1, help="The best rating, which becomes a score of 10.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="For the split and the first weights.")] = 0,
    style: FormatOption = Format.table,
) -> None:
    """Fit the network that scores each tap. Then compare it with a linear fit on held-out people."""
    from physiostream.adapters.offline.training.taps import train

    model, held_out = train(file, label, label_max, seed)
    deliver(model, output, held_out, style)
