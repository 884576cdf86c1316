"""How every `train` command ends."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show


def deliver(model: Mapping[str, Any], path: Path, held_out: Iterable[Mapping[str, Any]], style: Format) -> None:
    """Write `model` to `path` as JSON, print its `held_out` figures, and say how to use it."""
    path.write_text(json.dumps(model, allow_nan=False) + "\n", encoding="utf-8")
    show(held_out, style)
    entry = f"{model['model']} = {json.dumps(str(path.resolve()), ensure_ascii=False)}"
    print(f"Wrote {path}. To use it, add this to your config:\n\n[models]\n{entry}", file=sys.stderr)
