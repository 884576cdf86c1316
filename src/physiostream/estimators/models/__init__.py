"""The shipped models. Each is plain data, in a JSON or TOML file named after it."""

import json
import tomllib
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

Model = dict[str, Any]


def read_model(file: Traversable) -> Model:
    parse = tomllib.loads if file.name.endswith(".toml") else json.loads
    return dict(parse(file.read_text(encoding="utf-8-sig")))


def shipped_model(name: str) -> Model:
    return read_model(next(file for file in files(__name__).iterdir() if file.name in (f"{name}.json", f"{name}.toml")))
