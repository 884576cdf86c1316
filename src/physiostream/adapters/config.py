"""The config file, in TOML."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.settings import MqttSettings
from physiostream.estimators.models import read_model
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.formats.mapping import DeviceMapping
from physiostream.monitor.settings import Settings


class Config(Settings):
    mqtt: MqttSettings = MqttSettings()
    devices: tuple[DeviceMapping, ...] = ()


def load_config(path: Path | None, **mqtt: str | None) -> Config:
    """`mqtt` holds the command line's options, which win over the file's."""
    tables = {} if path is None else _read(path)
    if given := {key: value for key, value in mqtt.items() if value is not None}:
        if given.keys() >= {"broker", "listen"}:
            raise UserError("give --broker to use a broker, or --listen to embed one, but not both")
        tables["mqtt"] = tables.get("mqtt", {}) | {"broker": None} | given
    try:
        config = Config.model_validate(tables)
    except ValidationError as error:
        raise UserError(f"{path or 'options'}: {SettingsError.of(error)}") from None
    return config


def _read(path: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    if not isinstance(models := tables.get("models", {}), dict) or not isinstance(tables.get("mqtt", {}), dict):
        raise UserError(f"{path}: `models` and `mqtt` are tables, written as [models] and [mqtt]")
    for name, file in models.items():
        try:
            models[name] = read_model(path.parent / file)
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"{path}: models.{name}: cannot read a model from {file}: {error}") from None
    return tables
