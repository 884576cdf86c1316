"""`physiostream schemas` prints the formal descriptions of the engine's messages."""

import json
from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import ConfigOption
from physiostream.adapters.errors import UserError

app = typer.Typer()


@app.command()
def schemas(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A message, such as sample, reading or alert.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write them all into this folder.")] = None,
    config: ConfigOption = None,
) -> None:
    """Print the AsyncAPI document or a JSON Schema. They cover the tracks that are installed."""
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.schemas import documents

    texts = {key: json.dumps(document, indent=1) + "\n" for key, document in documents(load_config(config)).items()}
    if name is not None and name not in texts:
        raise UserError(f"{name!r} is none of {', '.join(texts)}")
    if out is None:
        print(texts[name or "asyncapi"], end="")
        return
    out.mkdir(parents=True, exist_ok=True)
    for key in [name] if name else texts:
        (out / f"{key}.json").write_text(texts[key])
