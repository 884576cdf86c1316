"""Running sums over a glucose stream: the area after each meal, and the day's distribution.

Times are in milliseconds, and glucose in mg/dL.
"""

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

_MINUTE = 60_000
WINDOW_MS = 120 * _MINUTE
GAP_MS = 32 * _MINUTE
"""A longer step is a gap. A GI test by finger prick ends with steps of 30 minutes."""
BRIDGE_MS = 90 * _MINUTE
"""No line is drawn across a longer gap."""
NEAR_MS = 15 * _MINUTE
"""Beside a gap, a sample this near to the meal gives the baseline."""
SLOT_MS = 20 * _MINUTE
"""A day's coverage is the share of its slots with a sample. The slowest sensors report every 15 minutes."""
SENSOR_FLOOR, SENSOR_CEILING = 40, 399
OPEN_MEALS = 8


def _floats(names: str) -> list[tuple[str, str]]:
    return [(name, "f8") for name in names.split()]


MEAL = np.dtype(_floats("time baseline area peak peak_time covered_ms at_limit"))
DAY = np.dtype([*_floats("start end first last_slot slots count total squares"), ("bands", "f8", 5)])
"""`bands` counts samples below 54, from 54 to below 70, up to 180, up to 250, and above."""
SUMS = np.dtype(
    [("last_time", "f8"), ("last_value", "f8"), ("open", "i8"), ("day", DAY), ("meals", MEAL, OPEN_MEALS)], align=True
)


@kernel
def add_glucose(state: State, times: Floats, channels: Ints, values: Floats, start: int) -> int:
    """Take samples from `start` on into `state`, which has the fields of `SUMS`. Glucose is channel 0.

    Give the index of the first sample that is on another channel, or ends the day or the oldest meal; else the length.
    Once the caller has closed what such a glucose sample ends, it resumes from that same sample.
    """
    sums = state[0]
    day = sums["day"]
    for index in range(start, len(times)):
        if channels[index] != 0:
            return index
        time, value = times[index], values[index]
        for slot in range(sums["open"]):
            _extend(sums["meals"][slot], sums["last_time"], sums["last_value"], time, value)
        sums["last_time"], sums["last_value"] = time, value
        if time >= day["end"] or (sums["open"] > 0 and time >= sums["meals"][0]["time"] + WINDOW_MS):
            return index
        slot_start = time - (time - day["start"]) % SLOT_MS
        if slot_start > day["last_slot"]:
            day["last_slot"] = slot_start
            day["slots"] += 1
        day["count"] += 1
        day["total"] += value
        day["squares"] += value * value
        day["bands"][int(value >= 54) + int(value >= 70) + int(value > 180) + int(value > 250)] += 1
    return len(times)


@kernel
def _extend(meal: np.void, before: float, earlier: float, time: float, value: float) -> None:
    """Add the step from the sample before to this one, as far as it lies in the meal's window."""
    eaten, end = meal["time"], meal["time"] + WINDOW_MS
    if time <= max(before, eaten) or before >= end:
        return
    if before <= eaten:
        earlier = _level_at(eaten, before, earlier, time, value)
        before = meal["peak_time"] = eaten
        meal["baseline"] = meal["peak"] = earlier
    step = time - before
    if time > end:
        if step > BRIDGE_MS:
            return
        time, value = end, earlier + (value - earlier) * (end - before) / step
    if value > meal["peak"]:
        meal["peak"], meal["peak_time"] = value, time
    if min(earlier, value) <= SENSOR_FLOOR or max(earlier, value) >= SENSOR_CEILING:
        meal["at_limit"] = 1
    if step <= GAP_MS:
        meal["covered_ms"] += time - before
    if step <= BRIDGE_MS:
        meal["area"] += _mean_above(earlier - meal["baseline"], value - meal["baseline"]) * (time - before) / _MINUTE


@kernel
def _level_at(moment: float, before: float, earlier: float, time: float, value: float) -> float:
    if time - before <= GAP_MS:
        return earlier + (value - earlier) * (moment - before) / (time - before)
    if moment - before <= NEAR_MS:
        return earlier
    return value if time - moment <= NEAR_MS else np.nan


@kernel
def _mean_above(first: float, second: float) -> float:
    """The mean of the positive part of a straight line between two heights: a trapezium, a triangle or nothing."""
    low, high = min(first, second), max(first, second)
    if low >= 0:
        return (low + high) / 2
    return high * high / (high - low) / 2 if high > 0 else 0.0
