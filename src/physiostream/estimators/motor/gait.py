"""Measure stride-time variability over a sliding window, as the median absolute deviation over the median."""

import math
from typing import NamedTuple

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, kernel
from physiostream.estimators.motor.decline import SESSION, SIZE, SUMMARY

VARIABILITY, MEDIAN_STRIDE, STRIDES, WINDOW_COLUMNS = range(4)
"""These are the columns that `slide` fills in."""

_FEWEST_FOR_A_VALUE = 3  # a median of fewer cannot ignore an outlier
_DAY_MS = 20 * 3_600_000  # under 24 hours, so that tomorrow's walk opens a new day even if it is a little earlier
_LEAST_VARIABILITY = 0.005  # a coarse clock can make most strides equal, and 0 has no logarithm


class StrideWindow(NamedTuple):
    """A stride window says which strides count towards the variability. `slide` moves it along a walk.

    >>> window = StrideWindow(max_age_ms=600_000.0, longest_stride=4.0, fewest_strides=30)
    >>> state = np.zeros(1, window_fields(120))[0]
    >>> strides = np.array([1.0, 1.1, 0.9, 9.0])  # in seconds; the last is a pause
    >>> out = np.empty((len(strides), WINDOW_COLUMNS))
    >>> slide(window, state["strides"], state["ring"], 1000 * strides.cumsum(), strides, out)
    >>> out[-1].round(2).tolist()  # the variability, the median stride and the number of strides
    [0.1, 1.0, 3.0]
    """

    max_age_ms: float
    longest_stride: float
    """A stride of more seconds than this is a pause, and stays out of the window."""
    fewest_strides: int
    """A window with fewer strides adds nothing to the day's summary."""


def window_fields(size: int) -> list[tuple[str, str, tuple[int, ...]]]:
    """Return the state's fields, for a window of up to `size` strides. Their names are in the track's fingerprint.

    `strides` has a ring of times, a ring of strides, and the same strides in order of length. `ring` has the oldest
    slot and the number in use. `day` has the day's start, and the total and count behind its summary.
    """
    return [("strides", "f8", (3, size)), ("ring", "i8", (2,)), ("day", "f8", (3,))]


@kernel
def slide(window: StrideWindow, held: Floats, ring: Ints, times: Floats, strides: Floats, out: Floats) -> None:
    """Add each stride to the window, and fill in its row of `out`. Times are in milliseconds, and strides in seconds.

    The columns are `VARIABILITY`, which is a ratio and NaN under three strides; `MEDIAN_STRIDE`, in seconds; and
    `STRIDES`, the number in the window. `held` and `ring` are the state's `strides` and `ring`.
    """
    held_times, held_strides, ordered = held[0], held[1], held[2]
    oldest, count, size = ring[0], ring[1], held.shape[1]
    for row in range(len(times)):
        walking = strides[row] <= window.longest_stride
        while count and (times[row] - held_times[oldest] > window.max_age_ms or (walking and count == size)):
            _remove(ordered, count, held_strides[oldest])
            oldest, count = (oldest + 1) % size, count - 1
        if walking:
            held_times[(oldest + count) % size] = times[row]
            held_strides[(oldest + count) % size] = strides[row]
            _insert(ordered, count, strides[row])
            count += 1
        middle = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else np.nan
        variability = _median_deviation(ordered, count, middle) / middle if count >= _FEWEST_FOR_A_VALUE else np.nan
        out[row, VARIABILITY], out[row, MEDIAN_STRIDE], out[row, STRIDES] = variability, middle, count
    ring[0], ring[1] = oldest, count


@kernel
def summarise_days(window: StrideWindow, day: Floats, times: Floats, readings: Floats, out: Floats) -> None:
    """Turn the rows of `slide` into the `progress` that a `DeclineDetector` takes, with each day as a session.

    A row of `out` has the day's start, its strides, and now and then its mean of -log(variability). The logarithm makes
    a doubling the same change for everybody, and its sign makes higher better.
    """
    start, total, count = day[0], day[1], day[2]
    for row in range(len(times)):
        out[row, SUMMARY] = np.nan
        if readings[row, STRIDES] >= window.fewest_strides:
            if count == 0 or times[row] - start > _DAY_MS:
                start, total, count = times[row], 0.0, 0.0
            total -= math.log(max(readings[row, VARIABILITY], _LEAST_VARIABILITY))
            count += 1
            if count % window.fewest_strides == 0:
                out[row, SUMMARY] = total / count
        out[row, SESSION], out[row, SIZE] = start, count
    day[0], day[1], day[2] = start, total, count


@kernel
def _insert(ordered: Floats, count: int, stride: float) -> None:
    while count and ordered[count - 1] > stride:
        ordered[count] = ordered[count - 1]
        count -= 1
    ordered[count] = stride


@kernel
def _remove(ordered: Floats, count: int, stride: float) -> None:
    for index in range(count - 1):
        if ordered[index] >= stride:
            ordered[index] = ordered[index + 1]


@kernel
def _median_deviation(ordered: Floats, count: int, middle: float) -> float:
    """Return the median absolute deviation. Walking outwards from the middle meets the deviations in rising order."""
    below = (count - 1) // 2
    above = below + 1
    previous = deviation = 0.0
    for _ in range(count // 2 + 1):
        previous = deviation
        if above == count or (below >= 0 and middle - ordered[below] <= ordered[above] - middle):
            deviation = middle - ordered[below]
            below -= 1
        else:
            deviation = ordered[above] - middle
            above += 1
    return deviation if count % 2 else (previous + deviation) / 2
