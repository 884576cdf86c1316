"""The built-in tracks. Each module here is a plug-in, as is each `physiostream.tracks` entry point. It has

- `Settings`: an `Options` class for its table of the config, `[tracks.NAME]`, where NAME is the module's;
- `build(settings, models)`: a list of its tracks;
- `RULES`: the alert rules that are on by default.
"""

import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Protocol

from physiostream.monitor.track import Models, Options, RuleTables, Track


class Plugin(Protocol):
    Settings: type[Options]
    RULES: RuleTables

    def build(self, settings: Any, models: Models) -> Sequence[Track]: ...


@cache
def plugins() -> dict[str, Plugin]:
    built_in: dict[str, Any] = {
        module.name: import_module(f"{__name__}.{module.name}")
        for module in pkgutil.iter_modules(__path__)
        if not module.name.startswith("_")
    }
    return built_in | {entry.name: entry.load() for entry in entry_points(group="physiostream.tracks")}
