"""These are the tables of the config file that the engine itself reads."""

from typing import Annotated, Any

from pydantic import Field, PositiveInt, StringConstraints, ValidationError

from physiostream.estimators.models import Model
from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import SUBJECT_ID
from physiostream.monitor.times import HOUR, MINUTE
from physiostream.monitor.track import Models, Options, Track
from physiostream.monitor.track_set import TrackSet
from physiostream.monitor.tracks import Plugin, describe_fault, is_built_in, plugins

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

    def build_tracks(self) -> TrackSet:
        """Return the tracks that are enabled, with the default alert rules.

        A wrong setting raises `SettingsError`. A plug-in's own fault only leaves it out, so that the rest still alert.
        """
        for name in self.tracks.keys() - plugins().keys():
            raise SettingsError(f"tracks.{name}: is none of {', '.join(plugins())}")
        models, track_set = Models(self.models), TrackSet()
        # The built-in ones come first, so that a clash of names leaves out the installed one.
        for name, plugin in sorted(plugins().items(), key=lambda item: not is_built_in(item[1])):
            table = dict(self.tracks.get(name, {}))
            if not isinstance(enabled := table.pop("enabled", True), bool):
                raise SettingsError(f"tracks.{name}.enabled: is true or false, without quotes")
            if not enabled:
                continue
            try:
                tracks = _build(name, plugin, table, models)
            except (SettingsError, KeyboardInterrupt):
                raise
            except BaseException as error:
                track_set.leave_out(f"plug-in {name}", describe_fault(error))
                continue
            try:
                track_set.add(tracks, plugin.RULES, is_trusted=is_built_in(plugin))
            except Exception as error:
                track_set.leave_out(f"plug-in {name}", describe_fault(error))
        for name in () if track_set.faults else models.unused:
            raise SettingsError(f"models.{name}: no track that is enabled has a model of this name")
        return track_set


def _build(name: str, plugin: Plugin, table: dict[str, Any], models: Models) -> list[Track]:
    """Return a plug-in's tracks. A `ValueError` is the config's fault if that gave the plug-in options or a model."""
    try:
        options = plugin.Settings.model_validate(table)
    except ValidationError as error:
        raise SettingsError.of(error, f"tracks.{name}") from None
    unused = set(models.unused)
    try:
        return list(plugin.build(options, models))
    except ValueError as error:
        if not table and models.unused == unused:
            raise
        why = f"in its model file, {SettingsError.of(error)}" if isinstance(error, ValidationError) else error
        raise SettingsError(f"tracks.{name}: {why}") from None
