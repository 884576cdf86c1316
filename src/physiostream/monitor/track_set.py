"""A track set gathers the plug-ins' tracks and default rules, and leaves out a plug-in that is broken or clashes."""

import json
import logging
import re
from collections.abc import Sequence

from physiostream.monitor.alerts.default_rules import MEASURED_RULES
from physiostream.monitor.alerts.rulebook import RuleBook
from physiostream.monitor.checked_track import CheckedTrack, is_name
from physiostream.monitor.errors import TrackError
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.track import RuleTables, Track

log = logging.getLogger(__name__)

_SIGNAL_TRACKS = [f"{use}_{signal}" for use in ("measured", "rate") for signal in SIGNALS]


class TrackSet:
    """Holds the tracks that the engine runs, their default rules, and what was left out."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.rules: dict[str, Record] = dict(MEASURED_RULES)
        self.faults: list[str] = []
        """Each says which plug-in or rule was left out, and why."""

    def add(self, tracks: Sequence[Track], rules: RuleTables, *, is_trusted: bool) -> None:
        """Add all of one plug-in's tracks and rules, or else raise `ValueError` and add none."""
        tracks = [*self.tracks, *(tracks if is_trusted else map(_checked, tracks))]
        _refuse_clash("track", [*_SIGNAL_TRACKS, *(track.name for track in tracks)])
        _refuse_clash("signal or reading", [*SIGNALS, *(kind.name for track in tracks for kind in track.readings)])
        _refuse_clash("rule", [*self.rules, *rules])
        if not is_trusted:
            for name, table in rules.items():
                if not is_name(name) or re.search("[ /+#]", name):  # it becomes a level of a topic
                    raise ValueError(f"a rule's name is short and printable, without a space, /, + or #, not {name!r}")
                json.dumps(dict(table), ensure_ascii=False, default=str).encode()  # a lone surrogate cannot be sent
            RuleBook(rules, {}, tracks)
        self.tracks, self.rules = tracks, {**self.rules, **rules}

    def leave_out(self, what: str, why: str) -> None:
        """Note and log that the engine runs without something."""
        self.faults.append(f"{what} is left out: {why}".encode(errors="backslashreplace").decode())
        log.error("%s", self.faults[-1])

    def usable(self, configured: RuleTables) -> RuleTables:
        """Return the config's rules, less those that may need a plug-in that was left out."""
        if not self.faults:
            return configured
        sources = ["", *SIGNALS, *(kind.name for track in self.tracks for kind in track.readings)]
        usable = {}
        for name, table in configured.items():
            whole = self.rules.get(name, {}) | table
            needs_no_source = any(whole.get(key) for key in ("silent", "stuck", "refused"))
            if whole.get("on", "" if needs_no_source else None) in sources:
                usable[name] = table
            else:
                self.leave_out(f"rule {name}", "no track that is running gives its reading")
        return usable


def _checked(track: Track) -> CheckedTrack:
    try:
        return CheckedTrack(track)
    except TrackError as error:
        raise ValueError(f"track {track.name} {error}") from None


def _refuse_clash(what: str, names: list[str]) -> None:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ValueError(f"there is already a {what} named {name}")
