"""Return a stretch of one person's history as columns, thinned to what a chart can show."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from physiostream.adapters.store.reader import Reader
from physiostream.adapters.web.samples_and_readings import is_backdated
from physiostream.estimators.kernel import Floats, Ints
from physiostream.monitor.readings import DECIMALS, QUALITY, ReadingKind
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import END, MINUTE

_MATCH_MS = 2.5 * MINUTE
"""A sample this near the moment that was forecast is its outcome."""


class Horizon(Struct):
    """This says how the forecasts this far ahead turned out, over all of quality ok whose target is in the stretch."""

    minutes: int
    judged: int
    mean_error: float | None = None
    mean_error_if_unchanged: float | None = None
    """This is the error of simply repeating the last sample."""
    within_interval: float | None = None


class Series(Struct, omit_defaults=True):
    """A series holds one signal's samples, or one kind of reading, as columns."""

    time: list[int]
    """Times are Unix milliseconds."""
    columns: dict[str, list[float]]
    """Each key is a path such as `points.0.low`. A value is null where there is no estimate."""
    count: int
    """The series had this many rows before it was thinned."""
    unit: str = ""
    quality: list[str] = []
    options: dict[str, tuple[str, ...]] = {}
    """These are the labels of the columns that hold an index."""
    horizons: list[Horizon] = []


class Charts(Struct):
    """This holds all of one person's series, by name."""

    samples: dict[str, Series]
    readings: dict[str, Series]


class Window(NamedTuple):
    """A window is the stretch of time to chart, and about how many points each series may have."""

    start: int
    end: int
    points: int
    margin_ms: int

    def with_margin(self) -> tuple[int, int]:
        """Return the start and the end, each moved out by the margin."""
        return self.start - self.margin_ms, self.end + self.margin_ms


def charts(reader: Reader, subject: str, window: Window) -> Charts:
    """Return the subject's numeric samples and their readings within the window."""
    signals = [name for name in reader.series(subject, "samples") if SIGNALS[name].details is None]
    readings = {name: _readings(reader, subject, name, window) for name in reader.series(subject, "readings")}
    return Charts(
        {name: _samples(reader, subject, name, window) for name in signals},
        {name: series for name, series in readings.items() if series},
    )


def thinned(times: Floats, values: Floats, points: int) -> Ints:
    """Return the indexes of the first value, and of the lowest, highest and last in each slice of time.

    No extreme is lost.

    >>> thinned(np.arange(8.0), np.array([5, 9, 5, 1, 5, 2, 7, 5.0]), 3).tolist()
    [0, 1, 3, 7]
    """
    if len(times) <= points:
        return np.arange(len(times))
    slices = (times - times[0]) * (points // 3) // (times[-1] - times[0] + 1)
    firsts = np.flatnonzero(np.diff(slices, prepend=-1))
    extremes = [np.lexsort((signed, slices))[firsts] for signed in (values, -values)]  # NaN sorts last in both
    return np.unique(np.concatenate([*extremes, firsts[1:] - 1, [0, len(times) - 1]]))


def _samples(reader: Reader, subject: str, signal: str, window: Window) -> Series:
    start, end = window.with_margin()
    found = [(one.time, one.value) for one in reader.samples(subject, signal, start, end) if one.action != "retract"]
    times, values = np.array(found, np.float64).reshape(-1, 2).T
    kept = thinned(times, values, window.points)
    return Series(times[kept].astype(int).tolist(), {"value": values[kept].tolist()}, len(times), SIGNALS[signal].unit)


def _readings(reader: Reader, subject: str, name: str, window: Window) -> Series | None:
    if (latest := reader.latest(subject, name)) is None:
        return None
    start, end = window.with_margin()
    kind, until = latest.kind, END if is_backdated(reader, subject, name) else end
    blocks = [_converted(kind, block.kind, block.rows) for block, _ in reader.readings(subject, name, start, until)]
    rows = np.concatenate([np.empty((0, kind.width)), *blocks])[::-1]
    times, latest_of_each = np.unique(rows[:, kind.time_column], return_index=True)
    rows = rows[latest_of_each[(times >= start) & (times <= end)]]
    main, meaning = kind.columns.get("value") or next(iter(kind.columns.values()))
    kept = rows[thinned(rows[:, kind.time_column], rows[:, main], window.points)].round(DECIMALS)
    return Series(
        kept[:, kind.time_column].astype(int).tolist(),
        {path: kept[:, index].tolist() for path, (index, _) in kind.columns.items() if path != "time"},
        len(rows),
        meaning.unit,
        [kind.qualities[int(index)] for index in kept[:, QUALITY].tolist()],
        {path: column.options for path, (_, column) in kind.columns.items() if column.options},
        [_score_horizon(kind, rows, index, window) for index in range(len(kind.fields["points"]))]
        if _is_forecast(kind)
        else [],
    )


def _converted(kind: ReadingKind, old: ReadingKind, rows: Floats) -> Floats:
    """Convert rows that an earlier version or config made to the columns of `kind`."""
    rows = rows[~old.out_of_range(rows).any(axis=1)]  # earlier releases stored a plug-in's rows without a check
    if old.fields == kind.fields and old.qualities == kind.qualities:
        return rows
    moved = np.full((len(rows), kind.width), np.nan)
    qualities = [kind.qualities.index(name) if name in kind.qualities else -1 for name in old.qualities]
    moved[:, 0], moved[:, QUALITY] = rows[:, 0], np.take(qualities, rows[:, QUALITY].astype(int))
    for path in kind.columns.keys() & old.columns.keys():
        field = path.partition(".")[0]
        if old.fields[field] == kind.fields[field]:  # `points.1` means another horizon once those change
            moved[:, kind.columns[path][0]] = rows[:, old.columns[path][0]]
    return moved


def _is_forecast(kind: ReadingKind) -> bool:
    return kind.name.endswith("_forecast") and {"value", "points.0.low"} <= kind.columns.keys()


def _score_horizon(kind: ReadingKind, rows: Floats, index: int, window: Window) -> Horizon:
    """Compare the forecasts at one horizon with the samples that followed them."""
    minutes, times, measured = kind.fields["points"][index]["minutes"], rows[:, 0], rows[:, kind.columns["value"][0]]
    value, low, high = (rows[:, kind.columns[f"points.{index}.{part}"][0]] for part in ("value", "low", "high"))
    targets = times + minutes * MINUTE
    nearest = ((times[1:] + times[:-1]) / 2).searchsorted(targets)
    judged = (abs(times[nearest] - targets) <= _MATCH_MS) & (times[nearest] > times) & (rows[:, QUALITY] == 0)
    judged &= np.isfinite(value) & (targets >= window.start) & (targets <= window.end)
    if not judged.any():
        return Horizon(minutes, 0)
    outcome = measured[nearest]
    figures = abs(value - outcome), abs(measured - outcome), (low <= outcome) & (outcome <= high)
    return Horizon(minutes, int(judged.sum()), *(round(float(one[judged].mean()), DECIMALS) for one in figures))
