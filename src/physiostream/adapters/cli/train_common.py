"""Run the steps that the `train` commands share: read the samples, save the model and print its figures."""

import json
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show
from physiostream.adapters.errors import UserError

if TYPE_CHECKING:
    from physiostream.adapters.offline.training.people import Cohort


def deliver(model: Mapping[str, Any], path: Path, held_out: Iterable[Mapping[str, Any]], style: Format) -> None:
    """Write `model` to `path` as JSON, print its `held_out` figures, and say how to use it."""
    path.write_text(json.dumps(model, allow_nan=False) + "\n", encoding="utf-8")
    show(held_out, style)
    entry = f"{model['model']} = {json.dumps(str(path.resolve()), ensure_ascii=False)}"
    print(f"Wrote {path}. To use it, add this to your config:\n\n[models]\n{entry}", file=sys.stderr)


def retrain(
    train: Callable[["Cohort"], tuple[dict[str, Any], list[dict[str, Any]]]],
    signals: Collection[str],
    paths: Sequence[Path],
    timezone: str | None,
    date_order: str | None,
    output: Path,
    style: Format,
) -> int:
    """Run the whole of a `train` command that reads samples, and return its exit status."""
    from physiostream.adapters.files import ReadOptions
    from physiostream.adapters.offline.training.people import Cohort

    if not output.parent.is_dir():  # found now, and not after a minute's fitting
        raise UserError(f"cannot write {output}: there is no folder {output.parent}")
    cohort = Cohort(paths, ReadOptions(timezone=timezone, date_order=date_order), signals)
    model, held_out = train(cohort)
    deliver(model, output, held_out, style)
    return 1 if cohort.rejected else 0
