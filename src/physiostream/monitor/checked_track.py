"""The engine does not trust a plug-in's track, since one bad row must not stop everybody's alerts."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from physiostream.estimators.kernel import Floats, State
from physiostream.monitor.errors import TrackError
from physiostream.monitor.readings import QUALITY, SAMPLE_TIME, TIME, ReadingKind
from physiostream.monitor.samples.sample import EARLIEST
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import END
from physiostream.monitor.track import Block, Track

_COMMON_FIELDS = frozenset(["type", "subject", "name", "quality"])
_LARGEST = 1e300
"""Rounding a larger number would overflow."""


class CheckedTrack(Track):
    """Stands between the engine and a plug-in's track. It checks what the track declares, and then each of its rows.

    The track gets its own copy of the columns, and its rows are copied too, so it can alter nothing that others read.
    The built-in tracks are spared this cost, because the tests put them through the same checks.
    """

    def __init__(self, track: Track) -> None:
        """Raise `TrackError` if the engine could not run `track`."""
        self.name, self.version, self.settings = track.name, track.version, track.settings
        self.signals, self.readings = tuple(track.signals), tuple(track.readings)
        self.fresh_as, self.waits_for, self.hears_standby = track.fresh_as, track.waits_for, track.hears_standby
        self._track, self._fault = track, ""
        self._blank = np.array(_called(track.start))
        self._check_declaration()

    def start(self) -> State:
        """Return a copy of the state that was checked."""
        return self._blank.copy()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Return the track's rows, or raise `TrackError`."""
        if self._fault:
            raise TrackError(self._fault)
        own = Block(block.times.copy(), block.channels.copy(), block.values.copy(), list(block.samples))
        return self._checked(_called(self._track.update, state, own), block.times[-1] if len(block.times) else END)

    def warm_up(self) -> None:
        """Warm the track up. If that fails, every update fails too, which quarantines the track with a notice."""
        try:
            _called(self._track.warm_up)
        except TrackError as error:
            self._fault = str(error)

    def provisional(self, state: State, now: int) -> Sequence[Floats]:
        """Return the track's provisional rows, or raise `TrackError`."""
        blocks = _called(self._track.provisional, state.copy(), now)
        return () if blocks is None or (isinstance(blocks, Sequence) and not blocks) else self._checked(blocks, END)

    def _check_declaration(self) -> None:
        if not (
            isinstance(self.name, str) and self.name and isinstance(self.version, int) and 0 <= self.version < 2**31
        ):
            raise TrackError("needs a name that is text, and a version that is a small whole number")
        for signal in (*(self.signals or [None]), *self.waits_for, *self.fresh_as.values()):
            if signal not in SIGNALS:
                raise TrackError(f"takes {signal!r}, which is none of {', '.join(SIGNALS)}")
        if self._blank.dtype.hasobject:
            raise TrackError("has a Python object in its state, which a checkpoint cannot hold; use a numpy record")
        try:
            json.dumps([dict(self.settings), *(kind.describe() for kind in self.readings)], sort_keys=True)
            for kind in self.readings:
                msgspec.json.encode(kind.structs("", np.full((1, kind.width), np.nan)))
        except (AttributeError, TypeError, ValueError) as error:
            raise TrackError(f"has settings or readings that cannot be written as JSON: {error}") from None
        for kind in self.readings:
            if not _COMMON_FIELDS.isdisjoint(kind.fields) or kind.fields.get("time", TIME) != TIME:
                raise TrackError(f"gives {kind.name} a field that every reading has; only `time` may be, as a TIME")

    def _checked(self, blocks: Any, latest: float) -> list[Floats]:
        if not isinstance(blocks, list | tuple) or len(blocks) != len(self.readings):
            raise TrackError(f"did not return a list of {len(self.readings)} arrays, one for each of its readings")
        return [_checked_rows(kind, rows, latest) for kind, rows in zip(self.readings, blocks, strict=True)]


def _called(method: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return method(*arguments)
    except (Exception, SystemExit) as error:  # without its message, which may quote a measured value
        raise TrackError(f"raised {type(error).__name__} in {getattr(method, '__name__', 'a call')}") from error


def _checked_rows(kind: ReadingKind, given: Any, latest: float) -> Floats:
    """Return a copy of one reading's rows, in which an infinite number is null. No sample is later than `latest`."""
    if given.shape[:1] == (0,) if isinstance(given, np.ndarray) else given in ([], ()):
        return np.empty((0, kind.width))
    if not isinstance(given, np.ndarray) or given.dtype not in (np.float64, np.int64):
        raise TrackError(f"gave {kind.name} as {getattr(given, 'dtype', type(given).__name__)}, not a float64 array")
    if given.shape[1:] != (kind.width,):
        raise TrackError(f"gave {kind.name} in the shape {given.shape}, not as rows of {kind.width} columns")
    rows = np.array(given, np.float64, order="C")
    wrong, times = kind.out_of_range(rows), rows[:, SAMPLE_TIME]
    for column in (QUALITY, kind.time_column):
        wrong[:, column] |= np.isnan(rows[:, column])
    wrong[:, SAMPLE_TIME] |= ~((times >= EARLIEST) & (times <= latest))
    if wrong.any():
        field = ("sample time", "quality", *kind.columns)[wrong.any(axis=0).argmax()]
        raise TrackError(f"gave {kind.name} a row whose {field} is out of range")
    if (times[1:] < times[:-1]).any():
        raise TrackError(f"gave {kind.name} rows that are not in time order")
    rows[np.abs(rows) > _LARGEST] = np.nan
    return rows
