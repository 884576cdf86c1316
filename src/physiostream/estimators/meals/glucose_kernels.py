"""Keep running sums over a glucose stream: the area after each meal, what it teaches, and the day's distribution.

Times are in milliseconds, glucose is in mg/dL, and areas are in mg/dL·min. Where a constant's comment says only what
it does, its value was chosen by trial.
"""

import math

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel
from physiostream.estimators.meals.glycemic_index import (
    SCORE_CARB,
    SCORE_ENERGY,
    SCORE_GI,
    SCORE_LOAD,
    SCORE_MARGIN,
    SCORE_REFERENCE,
    SCORE_UNFAMILIAR,
)

_MINUTE = 60_000
WINDOW_MS = 120 * _MINUTE
"""A meal's response is measured over two hours, as in a GI test."""
GAP_MS = 32 * _MINUTE
"""A longer step is a gap. A GI test by finger prick ends with steps of 30 minutes."""
BRIDGE_MS = 90 * _MINUTE
"""No line is drawn across a longer gap."""
NEAR_MS = 15 * _MINUTE
"""Beside a gap, a sample this near to the meal gives the baseline."""
SLOT_MS = 20 * _MINUTE
"""A day's coverage is the share of its slots with a sample. The slowest sensors report every 15 minutes."""
SENSOR_FLOOR, SENSOR_CEILING = 40, 399
"""Sensors stop measuring at these values, so the true one may lie beyond."""
OPEN_MEALS = 8
"""The state has room for this many windows at once. One more meal ends the oldest early."""
UNFAMILIAR_SHARE = 0.25
"""A meal with more of its carbohydrate from unfamiliar foods has the quality `unfamiliar_food`."""
FULL_COVERAGE, LEAST_COVERAGE = 0.95, 0.25
"""A window with under the first coverage has the quality `gap`, and with under the second it has no value."""
TRACE_CARB_G = 1
"""A meal with less, such as black coffee, overlaps no other."""
LEAST_TEST_CARB_G = 10
"""With less, the area is mostly noise, and so would a personal GI be."""
INTERCEPT_VARIANCE, SLOPE_VARIANCE = 0.25, 0.02
"""These are the prior's variances for a person's response to load, in units of the noise."""
_DRIFT = 1 / 100
"""Each meal adds back this share of the prior's variance, so that the line can follow a change."""
_Z_90 = 1.645  # standard deviations to each side of a 90% interval
_VERY_LOW, _LOW, _HIGH, _VERY_HIGH = 54, 70, 180, 250  # the time-in-range consensus (Battelino 2019)
_MEMORY = 50.0
"""The noise estimate rests on about this many meals."""

SIGNALS = ("glucose", "meal", "profile")
GLUCOSE, MEAL, PROFILE = range(len(SIGNALS))
GI_QUALITIES = ("ok", "unfamiliar_food", "incomplete")
_UNFAMILIAR_FOOD, _INCOMPLETE = GI_QUALITIES.index("unfamiliar_food"), GI_QUALITIES.index("incomplete")
RESPONSE_QUALITIES = ("ok", "overlap", "sensor_limit", "gap", "provisional", "no_baseline", "no_glucose")
"""A response has the last of these that applies."""
OK, OVERLAP, SENSOR_LIMIT, GAP, PROVISIONAL, NO_BASELINE, NO_GLUCOSE = range(len(RESPONSE_QUALITIES))

# Both kinds of row start with these columns.
_TIME, _QUALITY = range(2)
# A `meal_gi` row goes on with the GI and its interval, the meal's totals, and the area that is expected.
_GI, _GI_LOW, _GI_HIGH, _LOAD, _CARB, _ENERGY, _UNFAMILIAR = range(2, 9)
_PREDICTED, _PREDICTED_LOW, _PREDICTED_HIGH, _MEALS_LEARNED = range(9, 13)
# A `meal_response` row goes on with what was measured, and then with what was expected.
_EATEN, _AREA, _BASELINE, _PEAK, _MINUTES_TO_PEAK, _COVERAGE, _EATEN_LOAD, _PERSONAL_GI = range(2, 10)
_EXPECTED, _EXPECTED_LOW, _EXPECTED_HIGH = range(10, 13)
# A belief has the fields of a `LoadResponse`, in its order.
_INTERCEPT, _SLOPE, _INTERCEPT_VAR, _COVARIANCE, _SLOPE_VAR, _NOISE, _NOISE_WEIGHT, _MEALS, _BELIEF_SIZE = range(9)


def _floats(names: str) -> list[tuple[str, str]]:
    return [(name, "f8") for name in names.split()]


# The field names of these three dtypes are in the track's fingerprint, so they cannot be renamed.
_WINDOW = np.dtype(
    _floats("time baseline area peak peak_time covered_ms fault reference carb_g load expected low high")
)
"""A window is the two hours after one meal. `fault` is its quality so far, and `low` and `high` bound `expected`."""
DAY = np.dtype([*_floats("start end first last_slot slots count total squares"), ("bands", "f8", 5)])
"""These are the sums of one local day, which runs from `start` to `end` and has been followed since `first`.

`bands` counts samples below 54, from 54 to below 70, up to 180, up to 250, and above.
"""
SUMS = np.dtype(
    [
        *_floats("last_time last_value last_meal references reference_area_per_load"),
        ("belief", "f8", _BELIEF_SIZE),
        ("open", "i8"),
        ("day", DAY),
        ("meals", _WINDOW, OPEN_MEALS),
    ],
    align=True,
)
"""This is one person's state. The first `open` of `meals` are in use, and `belief` is a `LoadResponse`."""


@kernel
def follow_meals(
    state: State,
    times: Floats,
    channels: Ints,
    values: Floats,
    scores: Floats,
    meal_rows: Floats,
    response_rows: Floats,
    position: tuple[int, int, int],
) -> tuple[int, int, int]:
    """Take in glucose and meals from `position` on, writing their rows, and return the position where it stopped.

    A position is the numbers of samples, meals and responses so far. It stops at whatever needs a calendar: a profile,
    or a sample that ends the day. `scores` has a row of `GiModel.score_meals` for each meal.
    """
    sums, (index, opened, closed) = state[0], position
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

    Return the index of the first sample that is on another channel or ends the day or the oldest meal, or the length.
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
        day["bands"][int(value >= _VERY_LOW) + int(value >= _LOW) + int(value > _HIGH) + int(value > _VERY_HIGH)] += 1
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
    """Return the glucose at `moment`, from the samples on each side of it, or NaN if neither is near enough."""
    if time - before <= GAP_MS:
        return earlier + (value - earlier) * (moment - before) / (time - before)
    if moment - before <= NEAR_MS:
        return earlier
    return value if time - moment <= NEAR_MS else np.nan


@kernel
def _mean_above(first: float, second: float) -> float:
    """Return the mean of the positive part of a line between two heights: a trapezium, a triangle or nothing."""
    low, high = min(first, second), max(first, second)
    if low >= 0:
        return (low + high) / 2
    return high * high / (high - low) / 2 if high > 0 else 0.0


@kernel
def _open_meal(sums: np.void, time: float, score: Floats, row: Floats) -> None:
    """Start the meal's window, and fill in its `meal_gi` row."""
    energy, carb_g, gi, load = score[SCORE_ENERGY], score[SCORE_CARB], score[SCORE_GI], score[SCORE_LOAD]
    margin, unfamiliar = score[SCORE_MARGIN], score[SCORE_UNFAMILIAR]
    meal = sums["meals"][sums["open"]]
    meal["time"], meal["area"], meal["covered_ms"] = time, 0.0, 0.0
    meal["baseline"] = meal["peak"] = meal["peak_time"] = math.nan
    meal["fault"] = OVERLAP if time - sums["last_meal"] < WINDOW_MS else OK
    meal["reference"], meal["carb_g"], meal["load"] = score[SCORE_REFERENCE], carb_g, load
    meal["expected"], meal["low"], meal["high"] = expect_area(sums["belief"], load)
    if not carb_g < TRACE_CARB_G:
        sums["last_meal"] = time
        for slot in range(sums["open"]):
            earlier = sums["meals"][slot]
            if earlier["time"] > time - WINDOW_MS and earlier["fault"] == OK:
                earlier["fault"] = OVERLAP
    sums["open"] += 1
    row[_TIME] = time
    row[_QUALITY] = _INCOMPLETE if math.isnan(load) else _UNFAMILIAR_FOOD if unfamiliar > UNFAMILIAR_SHARE else OK
    row[_GI], row[_GI_LOW], row[_GI_HIGH] = gi, 0.0 if gi < margin else gi - margin, gi + margin
    row[_LOAD], row[_CARB], row[_ENERGY], row[_UNFAMILIAR] = load, carb_g, energy, unfamiliar
    row[_PREDICTED], row[_PREDICTED_LOW], row[_PREDICTED_HIGH] = meal["expected"], meal["low"], meal["high"]
    row[_MEALS_LEARNED] = sums["belief"][_MEALS]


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
    if (
        quality == OK and not meal["reference"] and meal["carb_g"] >= LEAST_TEST_CARB_G and standard > 1
    ):  # else no usable reference
        personal_gi = 100 * area / (meal["carb_g"] * standard)
    row[_TIME], row[_QUALITY], row[_EATEN] = time, quality, meal["time"]
    row[_AREA], row[_BASELINE], row[_PEAK], row[_MINUTES_TO_PEAK] = area, meal["baseline"], peak, minutes
    row[_COVERAGE], row[_EATEN_LOAD], row[_PERSONAL_GI] = coverage, load, personal_gi
    row[_EXPECTED], row[_EXPECTED_LOW], row[_EXPECTED_HIGH] = meal["expected"], meal["low"], meal["high"]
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
    """Return the median area for this load and its 90% interval, as `LoadResponse.expect` does. NaN is unknown."""
    root, variance = _forecast(belief, math.sqrt(load))
    noise, noise_weight = belief[_NOISE], belief[_NOISE_WEIGHT]
    margin = _Z_90 * (1 + 1 / noise_weight) * math.sqrt(variance * noise)  # close to Student's t
    low, high = root - margin, root + margin
    return 0.0 if root < 0 else root * root, 0.0 if low < 0 else low * low, 0.0 if high < 0 else high * high


@kernel
def learn_area(belief: Floats, load: float, area: float) -> None:
    """Update `belief` in place with one meal, as `LoadResponse.learn` does."""
    intercept_variance, covariance, slope_variance = belief[_INTERCEPT_VAR], belief[_COVARIANCE], belief[_SLOPE_VAR]
    noise, noise_weight, dose = belief[_NOISE], belief[_NOISE_WEIGHT], math.sqrt(load)
    root, variance = _forecast(belief, dose)
    error = math.sqrt(area) - root
    intercept_gain = (intercept_variance + covariance * dose) / variance
    slope_gain = (covariance + slope_variance * dose) / variance
    belief[_INTERCEPT] += intercept_gain * error
    belief[_SLOPE] += slope_gain * error
    intercept_variance -= intercept_gain * intercept_gain * variance
    belief[_INTERCEPT_VAR] = intercept_variance + _DRIFT * INTERCEPT_VARIANCE
    belief[_COVARIANCE] = covariance - intercept_gain * slope_gain * variance
    belief[_SLOPE_VAR] = slope_variance - slope_gain * slope_gain * variance + _DRIFT * SLOPE_VARIANCE
    belief[_NOISE] = noise + (error * error / variance - noise) / (noise_weight + 1)
    belief[_NOISE_WEIGHT] = min(noise_weight + 1, _MEMORY)
    belief[_MEALS] += 1


@kernel
def _forecast(belief: Floats, dose: float) -> tuple[float, float]:
    """Return the expected root of the area, and its variance in units of the noise. `dose` is the root of the load."""
    variance = 1 + belief[_INTERCEPT_VAR] + 2 * belief[_COVARIANCE] * dose + belief[_SLOPE_VAR] * dose * dose
    return belief[_INTERCEPT] + belief[_SLOPE] * dose, variance
