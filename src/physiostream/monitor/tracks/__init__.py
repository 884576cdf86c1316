"""This package holds the built-in tracks, and finds those of plug-ins.

A track joins an estimator to the engine. It names the signals that it takes and the readings that it makes, and
turns each block of a subject's samples into rows of those readings. `monitor.track` defines that interface.

- `pulsatile` follows the pulses of leptin and cortisol, and the hunger-satiety index (HSI).
- `forecast` forecasts glucose, insulin and the gut hormones.
- `appetite` estimates appetite scores.
- `meals` scores meals and the glucose that follows them.
- `taps` and `gait` score tapping tests and walks.
- `nutrition` screens for malnutrition.

Each of those modules is a plug-in, as is each `physiostream.tracks` entry point, and `Plugin` says what one must have.
To add a built-in track, add a module here. A module whose name starts with `_` is a helper, and is not loaded as one.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from types import MappingProxyType
from typing import Any, Protocol

from pydantic import ConfigDict

from physiostream.monitor.track import Models, Options, RuleTables, Track


class Plugin(Protocol):
    """A plug-in is a module that builds tracks.

    `Settings` is the `Options` class for its table of the config, `[tracks.NAME]`, where NAME is the name of the module
    or entry point. `RULES` has its alert rules that are on by default.
    """

    Settings: type[Options]
    RULES: RuleTables

    def build(self, settings: Any, models: Models) -> Sequence[Track]:
        """Return the plug-in's tracks, given an instance of its `Settings`."""
        ...


class BrokenPlugin:
    """Stands for a plug-in that cannot be loaded, so that a config which names it is still valid."""

    class Settings(Options):
        """Accepts any table, since the plug-in's own settings are unknown."""

        model_config = ConfigDict(extra="allow")

    RULES: RuleTables = MappingProxyType({})

    def __init__(self, why: str) -> None:
        self._why = why

    def build(self, settings: Any, models: Models) -> Sequence[Track]:
        """Raise an `ImportError` that says why the plug-in cannot be loaded."""
        raise ImportError(self._why)


@cache
def plugins() -> dict[str, Plugin]:
    """Return the built-in and the installed plug-ins by name. An installed one replaces a built-in one of its name."""
    built_in: dict[str, Any] = {
        module.name: import_module(f"{__name__}.{module.name}")
        for module in pkgutil.iter_modules(__path__)
        if not module.name.startswith("_")
    }
    entries = entry_points(group="physiostream.tracks")
    return built_in | {name: _load(entries.select(name=name)) for name in sorted(entries.names)}


def is_built_in(plugin: Plugin) -> bool:
    """Return whether a plug-in is one of this package's modules."""
    return getattr(plugin, "__package__", None) == __name__


def describe_fault(error: BaseException) -> str:
    """Return an error's message, after its type unless that is one whose messages speak for themselves."""
    return str(error) if isinstance(error, ImportError | ValueError) else f"{type(error).__name__}: {error}"


def _load(entries: EntryPoints) -> Any:
    modules = sorted({entry.value for entry in entries})
    if len(modules) > 1:
        return BrokenPlugin(f"{' and '.join(modules)} are both installed under this name")
    try:
        plugin = next(iter(entries)).load()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return BrokenPlugin(f"importing {modules[0]} failed: {describe_fault(error)}")
    if not (
        hasattr(plugin, "Settings") and hasattr(plugin, "build") and isinstance(getattr(plugin, "RULES", None), Mapping)
    ):
        return BrokenPlugin(f"{modules[0]} needs Settings, build and a dict of RULES")
    return plugin
