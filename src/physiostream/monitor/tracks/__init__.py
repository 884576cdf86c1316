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
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Protocol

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


@cache
def plugins() -> dict[str, Plugin]:
    """Return the built-in and the installed plug-ins by name. An installed one replaces a built-in one of its name."""
    built_in: dict[str, Any] = {
        module.name: import_module(f"{__name__}.{module.name}")
        for module in pkgutil.iter_modules(__path__)
        if not module.name.startswith("_")
    }
    return built_in | {entry.name: entry.load() for entry in entry_points(group="physiostream.tracks")}
