"""The engine does not trust a plug-in's track, since one bad row must not stop everybody's alerts."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from physiostream.estimators.kernel import Floats, State, kernel
from physiostream.monitor.errors import TrackError
from physiostream.monitor.readings import QUALITY, SAMPLE_TIME, TIME, ReadingKind
from physiostream.monitor.samples.sample import EARLIEST
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import END
from physiostream.monitor.track import Block, Track

_COMMON_FIELDS = frozenset(["type", "subject", "name", "quality"])
_LARGEST = 1e300
"""Rounding a larger number would overflow."""
_ALL_WELL, _OUT_OF_ORDER = -1, -2
_LONGEST_NAME = 200
"""It must fit in a topic, and in a database's index."""


class CheckedTrack(Track):
    """Stands between the engine and a plug-in's track. It checks what the track declares, and then each of its rows.

    The track gets its own copy of the columns, and its rows are copied too, so it can alter nothing that others read.
    The built-in tracks are spared this cost, because the tests put them through the same checks.
    """

    def __init__(self, track: Track) -> None:
        """Raise `TrackError` if the engine could not run `track`."""
        self.name, self.version, self.settings = track.name, _plain(track.version), track.settings
        self.signals, self.readings = tuple(track.signals), tuple(track.readings)
        self.fresh_as, self.hears_standby = track.fresh_as, track.hears_standby
        self.waits_for = tuple(track.waits_for or ())
        self._track, self._fault = track, ""
        self._blank: State = np.array(_called(track.start), subok=True)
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
        _first_fault(np.empty((0, 2)), np.empty((2, 2)), SAMPLE_TIME, 0.0, 0.0)
        try:
            _called(self._track.warm_up)
        except TrackError as error:
            self._fault = str(error)

    def provisional(self, state: State, now: int) -> Sequence[Floats]:
        """Return the track's provisional rows, or raise `TrackError`."""
        blocks = _called(self._track.provisional, state.copy(), now)
        return () if blocks is None or (isinstance(blocks, Sequence) and not blocks) else self._checked(blocks, END)

    def _check_declaration(self) -> None:
        for name in (self.name, *(kind.name for kind in self.readings)):
            if not is_name(name):
                raise TrackError(f"has a name that is not 1 to {_LONGEST_NAME} printable characters")
        for signal in (*(self.signals or [None]), *self.waits_for, *self.fresh_as.values()):
            if signal not in SIGNALS:
                raise TrackError(f"takes {signal!r}, which is none of {', '.join(SIGNALS)}")
        if self._blank.dtype.hasobject:
            raise TrackError("has a Python object in its state, which a checkpoint cannot hold; use a numpy record")
        try:
            json.dumps([dict(self.settings), *(kind.describe() for kind in self.readings)], sort_keys=True)
            for kind in self.readings:
                json.dumps(kind.describe(), ensure_ascii=False).encode()
                msgspec.json.encode(kind.structs("", np.full((1, kind.width), np.nan)))
        except (AttributeError, TypeError, ValueError) as error:
            raise TrackError(f"has settings or readings that cannot be written as JSON: {error}") from None
        for kind in self.readings:
            if not _COMMON_FIELDS.isdisjoint(kind.fields) or kind.fields.get("time", TIME) != TIME:
                raise TrackError(f"gives {kind.name} a field that every reading has; only `time` may be, as a TIME")

    def _checked(self, blocks: Any, latest: float) -> list[Floats]:
        is_list = isinstance(blocks, list | tuple) or (isinstance(blocks, np.ndarray) and blocks.ndim in (1, 3))
        if not is_list or len(blocks) != len(self.readings):
            raise TrackError(f"did not return a list of {len(self.readings)} arrays, one for each of its readings")
        return [_checked_rows(kind, rows, latest) for kind, rows in zip(self.readings, blocks, strict=True)]


def is_name(name: object) -> bool:
    """Return whether a plug-in's name for something can be stored and published."""
    return isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()


def _plain(version: Any) -> Any:
    """Return a version as a number or as text, which a store can hold."""
    version = version.item() if isinstance(version, np.generic) else version
    return (
        version if is_name(version) or (isinstance(version, int | float) and abs(version) < 2**63) else ascii(version)
    )


def _called(method: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return method(*arguments)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # without its message, which may quote a measured value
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
    fault = _first_fault(rows, kind.limits, kind.time_column, float(EARLIEST), float(latest))
    if fault == _OUT_OF_ORDER:
        raise TrackError(f"gave {kind.name} rows that are not in time order")
    if fault != _ALL_WELL:
        field = ("sample time", "quality", *kind.columns)[fault]
        raise TrackError(f"gave {kind.name} a row whose {field} is out of range")
    return rows


@kernel
def _first_fault(rows: Floats, limits: Floats, time_column: int, earliest: float, latest: float) -> int:
    """Return the column of the first bad cell, `_OUT_OF_ORDER` or `_ALL_WELL`. Huge numbers become null in place."""
    for row in range(len(rows)):
        if not earliest <= rows[row, SAMPLE_TIME] <= latest:
            return SAMPLE_TIME
        if row and rows[row, SAMPLE_TIME] < rows[row - 1, SAMPLE_TIME]:
            return _OUT_OF_ORDER
        for column in range(QUALITY, rows.shape[1]):
            cell = np.rint(rows[row, column])
            if cell < limits[0, column] or cell > limits[1, column]:
                return column
            if np.isnan(cell) and column in (QUALITY, time_column):
                return column
            if abs(cell) > _LARGEST:
                rows[row, column] = np.nan
    return _ALL_WELL
