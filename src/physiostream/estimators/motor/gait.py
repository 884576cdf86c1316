"""Stride-time variability over a sliding window: the median absolute deviation over the median."""

import math
from typing import NamedTuple

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, kernel

_FEWEST_FOR_A_VALUE = 3
_DAY_MS = 20 * 3_600_000  # under 24 hours, so that tomorrow's walk opens a new day even if it is a little earlier
_LEAST_VARIABILITY = 0.005  # a coarse clock can make most strides equal, and 0 has no logarithm


class StrideWindow(NamedTuple):
    max_age_ms: float
    longest_stride: float
    """Anything longer is a pause, and stays out of the window."""
    fewest_strides: int


def window_fields(size: int) -> list[tuple[str, str, tuple[int, ...]]]:
    """The state's fields: a ring of times and strides, the same strides in order of length, and the day so far."""
    return [("strides", "f8", (3, size)), ("ring", "i8", (2,)), ("day", "f8", (3,))]


@kernel
def slide(window: StrideWindow, held: Floats, ring: Ints, times: Floats, strides: Floats, out: Floats) -> None:
    """Fill each row of `out` with the variability, the median stride and the number of strides behind them."""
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
        out[row, 0] = _median_deviation(ordered, count, middle) / middle if count >= _FEWEST_FOR_A_VALUE else np.nan
        out[row, 1] = middle
        out[row, 2] = count
    ring[0], ring[1] = oldest, count


@kernel
def summarise_days(window: StrideWindow, day: Floats, times: Floats, readings: Floats, out: Floats) -> None:
    """Fill each row of `out` with the day's start, its strides, and now and then its mean of -log(variability).

    The logarithm makes a doubling the same change for everybody, and its sign makes higher better.
    """
    start, total, count = day[0], day[1], day[2]
    for row in range(len(times)):
        out[row, 2] = np.nan
        if readings[row, 2] >= window.fewest_strides:
            if count == 0 or times[row] - start > _DAY_MS:
                start, total, count = times[row], 0.0, 0.0
            total -= math.log(max(readings[row, 0], _LEAST_VARIABILITY))
            count += 1
            if count % window.fewest_strides == 0:
                out[row, 2] = total / count
        out[row, 0], out[row, 1] = start, count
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
    """Walk outwards from the middle, which meets the deviations in rising order."""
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
