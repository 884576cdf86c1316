"""These are the tables of the config file that the engine itself reads."""

from typing import Annotated, Any

from pydantic import Field, PositiveInt, StringConstraints, ValidationError

from physiostream.estimators.models import Model
from physiostream.monitor.alerts.default_rules import MEASURED_RULES
from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import SUBJECT_ID
from physiostream.monitor.times import HOUR, MINUTE
from physiostream.monitor.track import Models, Options, RuleTables, Track
from physiostream.monitor.tracks import plugins

Name = Annotated[str, StringConstraints(pattern=f"^{SUBJECT_ID.pattern}$")]
"""Safe as one level of a topic."""


class Limits(Options):
    """Holds the config's `[limits]` table."""

    subjects: PositiveInt = 250_000
    """Ids beyond this many are refused, unless they are on the roster."""
    subjects_in_memory: PositiveInt = 100_000
    idle: Duration = 6 * HOUR
    """A subject that has sent nothing for this long leaves memory."""
    silence_grace: Duration = 15 * MINUTE
    """After a start or a lost broker, devices get this long to catch up before they count as silent."""


class Settings(Options):
    """Holds the config's `tracks`, `rules`, `models` and `limits` tables."""

    tracks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    rules: dict[Name, Record] = Field(default_factory=dict)
    models: dict[str, Model] = Field(default_factory=dict)
    limits: Limits = Limits()

    def build_tracks(self) -> tuple[list[Track], RuleTables]:
        """Return the tracks that are enabled, and the default alert rules."""
        for name in self.tracks.keys() - plugins().keys():
            raise SettingsError(f"tracks.{name}: is none of {', '.join(plugins())}")
        models, tracks = Models(self.models), list[Track]()
        rules = dict(MEASURED_RULES)
        for name, plugin in plugins().items():
            table = dict(self.tracks.get(name, {}))
            if not isinstance(enabled := table.pop("enabled", True), bool):
                raise SettingsError(f"tracks.{name}.enabled: is true or false, without quotes")
            if not enabled:
                continue
            try:
                options = plugin.Settings.model_validate(table)
            except ValidationError as error:
                raise SettingsError.of(error, f"tracks.{name}") from None
            try:
                tracks += plugin.build(options, models)
            except ValidationError as error:
                raise SettingsError(f"tracks.{name}: in its model file, {SettingsError.of(error)}") from None
            except ValueError as error:
                raise SettingsError(f"tracks.{name}: {error}") from None
            rules |= plugin.RULES
        for name in models.unused:
            raise SettingsError(f"models.{name}: no track that is enabled has a model of this name")
        return tracks, rules
