"""Read the TOML config file, and apply the command line's options to it."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from physiostream.adapters.config.cluster import ClusterSettings
from physiostream.adapters.config.http import HttpSettings
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.config.subscriptions import NotifySettings
from physiostream.adapters.errors import UserError
from physiostream.estimators.models import read_model
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.ingest.formats.mapping import DeviceMapping
from physiostream.monitor.settings import Settings


class Config(Settings, NotifySettings):
    """A config holds the engine's settings together with those of the adapters."""

    cluster: ClusterSettings = ClusterSettings()
    http: HttpSettings = HttpSettings()
    mqtt: MqttSettings = MqttSettings()
    devices: tuple[DeviceMapping, ...] = ()


def load_config(
    path: Path | None, *, broker: str | None = None, listen: str | None = None, http: str | None = None
) -> Config:
    """Return the config in `path`, or the defaults if there is no file. The command line's options override both."""
    tables = {} if path is None else _read(path)
    if broker and listen:
        raise UserError("give --broker to use a broker, or --listen to embed one, but not both")
    if broker or listen:
        tables.setdefault("mqtt", {}).update({"broker": broker} | ({"listen": listen} if listen else {}))
    if http:
        tables.setdefault("http", {})["listen"] = http
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        raise UserError(f"{path or 'options'}: {SettingsError.of(error)}") from None


def _read(path: Path) -> dict[str, Any]:
    """Return the file's tables, with each path under `[models]` replaced by the model that it names."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    for name in ("models", "mqtt", "http"):
        if not isinstance(tables.get(name, {}), dict):
            raise UserError(f"{path}: {name}: is a table, written as [{name}]")
    models = tables.get("models", {})
    for name, file in models.items():
        try:
            models[name] = read_model(path.parent / file)
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"{path}: models.{name}: cannot read a model from {file}: {error}") from None
    return tables
