"""The rule book holds the default rules and the config's, checked against the tracks, with each subject's overrides."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from physiostream.monitor.alerts.evaluator import RuleEvaluator
from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.alerts.signal_track import SignalTrack
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import RuleTables, Track


class RuleSet:
    """Holds the rules as they apply to one subject."""

    def __init__(self) -> None:
        self.rules: dict[str, Rule] = {}
        self.silence: list[tuple[str, Rule]] = []
        self.refusals: list[tuple[str, Rule]] = []
        self.evaluators: dict[str, list[tuple[int, RuleEvaluator]]] = {}
        """By track: the index of the reading, and a rule on it."""
        self.tracks: dict[str, str] = {}
        """By the text of an alert's key, the track whose rows its rule reads."""


class RuleBook:
    """Compiles the rules for each subject and group. A wrong rule raises `SettingsError` at the start."""

    def __init__(self, defaults: RuleTables, configured: RuleTables, tracks: Sequence[Track]) -> None:
        self._sources = {kind.name: (track, index) for track in tracks for index, kind in enumerate(track.readings)}
        plain = [name for name, signal in SIGNALS.items() if signal.details is None]
        measured = [SignalTrack(name, hears_standby=True) for name in plain]
        self._rate_sources = {name: (SignalTrack(name, hears_standby=False), 0) for name in plain}
        self._sources |= {track.signals[0]: (track, 0) for track in measured}
        # A default rule on a reading goes when that reading's track is turned off.
        self._tables = {name: table for name, table in defaults.items() if table.get("on") in (None, *self._sources)}
        self._tables |= {name: self._tables.get(name, {}) | table for name, table in configured.items()}
        self._sets: dict[tuple[str | None, str | None], RuleSet] = {}
        self._sets[None, None] = self._compile(None, None)
        self._subjects = {subject for table in self._tables.values() for subject in table.get("subjects", ())}
        self._groups = {group for table in self._tables.values() for group in table.get("groups", ())}
        for subject, group in self._overridden():
            self.for_subject(subject, group)
        in_use = {track for rules in self._sets.values() for track in rules.evaluators}
        measured += [track for track, _ in self._rate_sources.values()]
        self.signal_tracks = [track for track in measured if track.name in in_use]

    def for_subject(self, subject: str | None, group: str | None) -> RuleSet:
        """Return the rules of a subject, who may be in a group."""
        key = subject if subject in self._subjects else None, group if group in self._groups else None
        if key not in self._sets:
            self._sets[key] = self._compile(*key)
        return self._sets[key]

    def _overridden(self) -> Iterator[tuple[str | None, str | None]]:
        yield from ((None, group) for group in self._groups)
        yield from ((subject, None) for subject in self._subjects)

    def _compile(self, subject: str | None, group: str | None) -> RuleSet:
        rules = RuleSet()
        for name, table in self._tables.items():
            override, place = _override(table, subject, group)
            try:
                self._add(rules, name, Rule.model_validate(table | override))
            except ValidationError as error:
                raise SettingsError.of(error, f"rules.{name}{place}") from None
            except ValueError as error:
                raise SettingsError(f"rules.{name}{place}.{error}") from None
        return rules

    def _add(self, rules: RuleSet, name: str, rule: Rule) -> None:
        streams = [signal.name for signal in SIGNALS.values() if signal.streams]
        known = ["", *streams] if rule.stuck else ["", *SIGNALS] if rule.silent or rule.refused else self._sources
        if not rule.enabled:
            return
        if rule.on not in known:
            raise ValueError(f"on: {rule.on!r} is none of {', '.join(sorted(filter(None, known)))}")
        rules.rules[name] = rule
        if rule.silent:
            rules.silence.append((name, rule))
        elif rule.refused:
            rules.refusals.append((name, rule))
        else:
            for source in [rule.on] if rule.on else streams:
                self._add_evaluator(rules, name, rule, source)

    def _add_evaluator(self, rules: RuleSet, name: str, rule: Rule, source: str) -> None:
        track, index = (rule.per and self._rate_sources.get(source)) or self._sources[source]
        if rule.stuck:
            rule = rule.model_copy(update={"field": "unchanged", "above": f"{rule.stuck / MINUTE} min"})
        kind = track.readings[index]
        fresh_ms = SIGNALS[track.fresh_as.get(kind.name, track.signals[0])].fresh_ms
        evaluator = RuleEvaluator(name, rule, kind, fresh_ms)
        rules.evaluators.setdefault(track.name, []).append((index, evaluator))
        rules.tracks[evaluator.alert_key("").text] = track.name


def _override(table: Record, subject: str | None, group: str | None) -> tuple[Record, str]:
    """Return the keys to override, and their place in the config.

    A subject's own table replaces its group's: two partial tables could combine into a rule that nobody checked.
    """
    if subject is not None and subject in table.get("subjects", ()):
        return table["subjects"][subject], f".subjects.{subject}"
    if group is not None and group in table.get("groups", ()):
        return table["groups"][group], f".groups.{group}"
    return {}, ""
