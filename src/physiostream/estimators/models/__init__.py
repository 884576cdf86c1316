"""This package holds the shipped models, and reads model files.

Each model is plain data, in a JSON or TOML file that is named after it. An estimator's model class, such as
`ForecastModel`, checks that data. `physiostream train` writes files of the same form.
"""

import json
import tomllib
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

Model = dict[str, Any]


def read_model(file: Traversable) -> Model:
    """Return the data in a model file, which is TOML if its name ends in `.toml` and otherwise JSON."""
    parse = tomllib.loads if file.name.endswith(".toml") else json.loads
    return dict(parse(file.read_text(encoding="utf-8-sig")))


def shipped_model(name: str) -> Model:
    """Return the data of a shipped model, ready for its model class's `model_validate`.

    The names are `appetite`, `forecast`, `gi`, `imputer`, `tap_network` and `tap_rules`.

    >>> sorted(shipped_model("forecast")["signals"])
    ['cck', 'ghrelin', 'glp1', 'glucose', 'insulin', 'pyy']
    """
    return read_model(next(file for file in files(__name__).iterdir() if file.name in (f"{name}.json", f"{name}.toml")))
