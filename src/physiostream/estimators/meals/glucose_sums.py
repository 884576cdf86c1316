"""Running sums over a glucose stream: the area after each meal and what it teaches, and the day's distribution.

Times are in milliseconds, and glucose in mg/dL.
"""

import math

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
UNFAMILIAR_SHARE = 0.25
FULL_COVERAGE, LEAST_COVERAGE = 0.95, 0.25
TRACE_CARB_G = 1
"""A meal with less, such as black coffee, overlaps no other."""
LEAST_TEST_CARB_G = 10
"""With less, the area is mostly noise, and so would a personal GI be."""
INTERCEPT_VARIANCE, SLOPE_VARIANCE = 0.25, 0.02
"""Of the prior for a person's response to load."""
_DRIFT = 1 / 100
"""The share of the prior's variance that each meal gives back, so that the line can follow a change."""
_MEMORY = 50.0
"""The noise estimate rests on about this many meals."""

SIGNALS = ("glucose", "meal", "profile")
GLUCOSE, MEAL, PROFILE = range(len(SIGNALS))
GI_QUALITIES = ("ok", "unfamiliar_food", "incomplete")
_UNFAMILIAR_FOOD, _INCOMPLETE = 1, 2
RESPONSE_QUALITIES = ("ok", "overlap", "sensor_limit", "gap", "provisional", "no_baseline", "no_glucose")
"""The last that applies is given."""
OK, OVERLAP, SENSOR_LIMIT, GAP, PROVISIONAL, NO_BASELINE, NO_GLUCOSE = range(len(RESPONSE_QUALITIES))


def _floats(names: str) -> list[tuple[str, str]]:
    return [(name, "f8") for name in names.split()]


_WINDOW = np.dtype(
    _floats("time baseline area peak peak_time covered_ms fault reference carb_g load expected low high")
)
DAY = np.dtype([*_floats("start end first last_slot slots count total squares"), ("bands", "f8", 5)])
"""`bands` counts samples below 54, from 54 to below 70, up to 180, up to 250, and above."""
SUMS = np.dtype(
    [
        *_floats("last_time last_value last_meal references reference_area_per_load"),
        ("belief", "f8", 8),
        ("open", "i8"),
        ("day", DAY),
        ("meals", _WINDOW, OPEN_MEALS),
    ],
    align=True,
)
"""`belief` has the fields of a `LoadResponse`."""


@kernel
def follow_meals(
    state: State,
    times: Floats,
    channels: Ints,
    values: Floats,
    scores: Floats,
    meal_rows: Floats,
    response_rows: Floats,
    place: tuple[int, int, int],
) -> tuple[int, int, int]:
    """Go on from `place`: the numbers of samples, meals and responses so far. Give the place where it stops.

    It stops at what needs a calendar: a profile, or a sample that ends the day. `scores` has a row for each meal.
    """
    sums, (index, opened, closed) = state[0], place
    while True:
        index = add_glucose(state, times, channels, values, index)
        if index == len(times):
            break
        time, channel = times[index], channels[index]
        # Another signal ends a window only once no glucose sample could still reach back into it.
        due = time - WINDOW_MS - (0 if channel == GLUCOSE else BRIDGE_MS)
        most_open = OPEN_MEALS - (channel == MEAL)
        while sums["open"] > most_open or (sums["open"] > 0 and sums["meals"][0]["time"] <= due):
            close_meal(state, time, float(OK), response_rows[closed])
            closed += sums["last_time"] > 0  # somebody who wears no sensor gets no row
        day = sums["day"]
        if channel == PROFILE or (time >= day["end"] and (channel == GLUCOSE or day["count"] > 0)):
            break
        if channel == MEAL:
            _open_meal(sums, time, scores[opened], meal_rows[opened])
            index, opened = index + 1, opened + 1
    return index, opened, closed


@kernel
def add_glucose(state: State, times: Floats, channels: Ints, values: Floats, start: int) -> int:
    """Take samples from `start` on into `state`, which has the fields of `SUMS`.

    Give the index of the first sample that is on another channel, or ends the day or the oldest meal; else the length.
    Once the caller has closed what such a glucose sample ends, it resumes from that same sample.
    """
    sums = state[0]
    day = sums["day"]
    for index in range(start, len(times)):
        if channels[index] != GLUCOSE:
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
        meal["fault"] = SENSOR_LIMIT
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


@kernel
def _open_meal(sums: np.void, time: float, score: Floats, row: Floats) -> None:
    """Start the meal's window, and fill in its `meal_gi` row."""
    energy, carb_g, gi, load, margin, unfamiliar = score[0], score[1], score[2], score[3], score[4], score[5]
    meal = sums["meals"][sums["open"]]
    meal["time"], meal["area"], meal["covered_ms"] = time, 0.0, 0.0
    meal["baseline"] = meal["peak"] = meal["peak_time"] = math.nan
    meal["fault"] = OVERLAP if time - sums["last_meal"] < WINDOW_MS else OK
    meal["reference"], meal["carb_g"], meal["load"] = score[6], carb_g, load
    meal["expected"], meal["low"], meal["high"] = row[9], row[10], row[11] = expect_area(sums["belief"], load)
    if not carb_g < TRACE_CARB_G:
        sums["last_meal"] = time
        for slot in range(sums["open"]):
            earlier = sums["meals"][slot]
            if earlier["time"] > time - WINDOW_MS and earlier["fault"] == OK:
                earlier["fault"] = OVERLAP
    sums["open"] += 1
    row[0], row[1] = (
        time,
        _INCOMPLETE if math.isnan(load) else _UNFAMILIAR_FOOD if unfamiliar > UNFAMILIAR_SHARE else OK,
    )
    row[2], row[3], row[4], row[5] = gi, 0.0 if gi < margin else gi - margin, gi + margin, load
    row[6], row[7], row[8], row[12] = carb_g, energy, unfamiliar, sums["belief"][7]


@kernel
def close_meal(state: State, time: float, best_quality: float, row: Floats) -> None:
    """End the oldest window, fill in its `meal_response` row, and learn from it if it is clean."""
    sums = state[0]
    meal, standard = sums["meals"][0], sums["reference_area_per_load"]
    area, peak, minutes = meal["area"], meal["peak"], (meal["peak_time"] - meal["time"]) / _MINUTE
    coverage, load, personal_gi = meal["covered_ms"] / WINDOW_MS, meal["load"], math.nan
    quality = max(best_quality, float(GAP) if coverage < FULL_COVERAGE else meal["fault"])
    if coverage < LEAST_COVERAGE or math.isnan(meal["baseline"]):
        quality = NO_GLUCOSE if coverage < LEAST_COVERAGE else NO_BASELINE
        area = peak = minutes = math.nan
    if quality == OK and not meal["reference"] and meal["carb_g"] >= LEAST_TEST_CARB_G and standard > 1:
        personal_gi = 100 * area / (meal["carb_g"] * standard)
    row[0], row[1], row[2], row[3], row[4], row[5] = time, quality, meal["time"], area, meal["baseline"], peak
    row[6], row[7], row[8], row[9] = minutes, coverage, load, personal_gi
    row[10], row[11], row[12] = meal["expected"], meal["low"], meal["high"]
    if quality == OK and not math.isnan(load):
        learn_area(sums["belief"], load, area)
        if meal["reference"] and load >= LEAST_TEST_CARB_G:
            sums["references"] += 1
            sums["reference_area_per_load"] += (area / load - standard) / sums["references"]
    sums["open"] -= 1
    for slot in range(sums["open"]):
        sums["meals"][slot] = sums["meals"][slot + 1]


@kernel
def expect_area(belief: Floats, load: float) -> tuple[float, float, float]:
    """`LoadResponse.expect`. An unknown load gives NaN."""
    root, variance = _forecast(belief, math.sqrt(load))
    noise, noise_weight = belief[5], belief[6]
    margin = 1.645 * (1 + 1 / noise_weight) * math.sqrt(variance * noise)  # close to Student's t
    low, high = root - margin, root + margin
    return 0.0 if root < 0 else root * root, 0.0 if low < 0 else low * low, 0.0 if high < 0 else high * high


@kernel
def learn_area(belief: Floats, load: float, area: float) -> None:
    """`LoadResponse.learn`, in place."""
    intercept_variance, covariance, slope_variance = belief[2], belief[3], belief[4]
    noise, noise_weight, dose = belief[5], belief[6], math.sqrt(load)
    root, variance = _forecast(belief, dose)
    error = math.sqrt(area) - root
    intercept_gain = (intercept_variance + covariance * dose) / variance
    slope_gain = (covariance + slope_variance * dose) / variance
    belief[0] += intercept_gain * error
    belief[1] += slope_gain * error
    belief[2] = intercept_variance - intercept_gain * intercept_gain * variance + _DRIFT * INTERCEPT_VARIANCE
    belief[3] = covariance - intercept_gain * slope_gain * variance
    belief[4] = slope_variance - slope_gain * slope_gain * variance + _DRIFT * SLOPE_VARIANCE
    belief[5] = noise + (error * error / variance - noise) / (noise_weight + 1)
    belief[6] = min(noise_weight + 1, _MEMORY)
    belief[7] += 1


@kernel
def _forecast(belief: Floats, dose: float) -> tuple[float, float]:
    """The root of the area, and its variance in units of the noise."""
    return belief[0] + belief[1] * dose, 1 + belief[2] + 2 * belief[3] * dose + belief[4] * dose * dose
