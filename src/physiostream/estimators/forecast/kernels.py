"""The kernels of the incremental NARX forecaster. `narx.Narx` owns their arrays; times here are in minutes.

For each horizon, two experts estimate the change to come, in units of the person's `scale`:

    corrected = network(inputs) + corrected weights · regressors
    plain     = plain weights · the first few regressors
    forecast  = value + scale · (trust · corrected + (1 - trust) · plain)

The inputs are differences in those units too, so one network serves any assay and any size of swing. Its weights
stay as shipped. Both sets of personal weights are learned by recursive least squares, from each forecast's error once
it is due, and `trust` is the mix that would have done best. So someone unlike the network's people loses little by it.
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

OWN, MEAL, FIRST_OTHER = range(3)
"""Channels: the signal itself, a meal, then each of the other signals."""
OTHERS = 4
LAGS = (5, 10, 15, 20, 25, 30, 45, 60)
KNOTS = (15, 30, 60, 120, 180)
"""The horizons that the network is fitted for. Others are interpolated."""
HIDDEN = 32

_HABIT_AHEAD = (0, 15, 30, 60)
_FADES = (15, 45, 135)  # minutes in which a meal's three traces fall to 1/e
INPUTS = (
    *(f"rise_to_{lag}_min_ago" for lag in (0, *LAGS[:-1])),
    *("above_mean", "above_2_h_mean", "above_6_h_mean", "above_floor", "above_fasting"),
    *("above_peak", "above_trough", "above_before_meal"),
    *(f"habit_by_{index}_in_{ahead}_min" for index in ("clock", "meal") for ahead in _HABIT_AHEAD),
    *("recent_pace", "usual_pace", "roughness", "gap", "history", "novelty", "logs_meals"),
    *(f"pace_by_clock_in_{ahead}_min" for ahead in _HABIT_AHEAD),
    *("persistence", "persistent_5_min_rise", "persistent_15_min_rise"),
    *(f"surprise_of_rise_to_{lag}_min_ago" for lag in (0, *LAGS[:2])),
    *(f"{what}_fading_in_{fade}_min" for what in ("meal", "energy", "carbohydrate", "load") for fade in _FADES),
    *(f"other_{number}" for number in range(1, OTHERS + 1)),
)
_INPUTS = len(INPUTS)
_LEVELS, _CONTEXT = INPUTS.index("above_mean"), INPUTS.index("recent_pace")
_CLOCK_HABIT, _MEAL_HABIT = INPUTS.index("habit_by_clock_in_0_min"), INPUTS.index("habit_by_meal_in_0_min")
_CLOCK_PACE, _TREND = INPUTS.index("pace_by_clock_in_0_min"), INPUTS.index("persistence")
_MEALS, _OTHERS = INPUTS.index("meal_fading_in_15_min"), INPUTS.index("other_1")

REGRESSORS = (
    *INPUTS[:6],
    *("above_mean", "constant"),  # the plain expert's end here
    *("rise_over_30_to_60_min_ago", "above_2_h_mean", "habit_by_clock", "meal", "early_load", "late_load"),
    *("network_in_30_min", "network_in_60_min"),
)
PLAIN = REGRESSORS.index("constant") + 1
_REGRESSORS, _GUIDES = len(REGRESSORS), 2

_NETWORK, _CORRECTED, _PLAIN, _MIXED, _SPREAD = range(5)  # what is kept of each forecast until it is due
_MS = 60_000.0
_SLOT_MINUTES = 4.0  # a faster sensor is remembered at this step
_MEMORY_MINUTES = 3 * 1440.0
_CLOCK_BINS, _MEAL_BINS = 24, 12
_LARGEST_INPUT = 8.0
_LARGEST_CHANGE = 8.0
_DRIFT = 1e-4  # the share of its first doubt that a learner regains with each sample, so that a person may change
_MISSES = 0.05  # on each side of the interval
_TYPICAL_KCAL, _CARB_G_PER_KCAL, _LOAD_PER_CARB_G = 500.0, 0.12, 0.55


def new_state(horizons: int, longest: float) -> State:
    slots = int(max(longest, LAGS[-1]) / _SLOT_MINUTES) + 2
    scalars = """time value run_start weight mean swing mean_2_h mean_6_h floor fasting fasts peak trough
        recent_pace usual_pace bend agreement power meal_time before_meal"""

    def learner(size: int) -> np.dtype[np.void]:
        shapes = {"covariance": (size, size), "gains": (slots, size), "weights": (horizons, size)}
        return np.dtype([(name, "f4", shape) for name, shape in shapes.items()])

    layout = np.dtype(
        [
            *((name, "f8") for name in scalars.split()),
            *((name, "i8") for name in ("run_samples", "issued", "run_first")),
            ("answered", "i8", horizons),
            ("other_times", "f8", OTHERS),
            ("times", "f8", slots),
            ("values", "f4", slots),
            ("scales", "f4", slots),
            ("regressors", "f4", (slots, _REGRESSORS)),
            ("forecasts", "f4", (slots, horizons, 5)),
            ("corrected", learner(_REGRESSORS)),
            ("plain", learner(PLAIN)),
            ("trust", "f4", (horizons, 2)),  # as a ratio of two sums
            ("reach", "f4", (horizons, 2)),  # the interval's two halves, in spreads
            ("meals", "f4", (3, len(_FADES))),
            ("clock_habit", "f4", (_CLOCK_BINS, 2)),  # a mean, and the days behind it
            ("clock_pace", "f4", (_CLOCK_BINS, 2)),
            ("meal_habit", "f4", (_MEAL_BINS, 2)),
            ("others", "f4", (OTHERS, 3)),  # the last value, the mean, and the count
        ],
        align=True,
    )
    state = np.zeros(1, layout)
    state["time"] = state["meal_time"] = state["other_times"] = -np.inf
    return state


def weights_type(horizons: int) -> np.dtype[np.void]:
    outputs = -(-(_GUIDES + 2 * horizons) // 8) * 8  # whole vector registers
    return np.dtype(
        [
            *((name, "f8") for name in ("longest_gap", "level_share", "least_scale", "lowest", "highest")),
            ("meals_void", "i8"),
            ("horizons", "f8", horizons),
            ("corrected_prior", "f4", _REGRESSORS),
            ("plain_prior", "f4", PLAIN),
            ("first", "f4", (_INPUTS + 1, HIDDEN + outputs)),  # the hidden layer, then the linear path
            ("second", "f4", (HIDDEN, outputs)),
        ],
        align=True,
    )


@kernel
def advance(state: State, weights: State, times: Floats, channels: Ints, values: Floats, meals: Floats) -> Floats:
    """A row for each own sample: its time, 1 while warming up, its value, then each horizon's forecast, low and high.

    `times` are in milliseconds. `meals` has each meal's energy, carbohydrate and glycemic load, NaN where unknown.
    """
    person, model = state[0], weights[0]
    rows = np.empty((_count_own(channels), 3 + 3 * len(model.horizons)))
    inputs, units = np.empty(_INPUTS, np.float32), np.empty(model.first.shape[1], np.float32)
    regressors, scratch = np.empty(_REGRESSORS, np.float32), np.empty(_REGRESSORS, np.float32)
    row = meal = 0
    for i in range(len(times)):
        time, value = times[i] / _MS, values[i]
        if channels[i] != OWN:
            _note(person, model, time, channels[i], value, meals, meal)
            meal += channels[i] == MEAL
            continue
        _learn(person, model, time, value)
        scale = _observe(person, model, time, value, inputs)
        _evaluate(model, inputs, units)
        _choose_regressors(inputs, units, regressors)
        slot = _remember(person, time, value, scale)
        if slot >= 0:
            for j in range(_REGRESSORS):
                person.regressors[slot, j] = regressors[j]
            noise = 0.3 + 0.7 * inputs[_CONTEXT] / (inputs[_CONTEXT + 1] + 0.01)  # errors are larger in restless hours
            _prepare_gain(person.corrected, model.corrected_prior, slot, regressors, noise, scratch)
            _prepare_gain(person.plain, model.plain_prior, slot, regressors, noise, scratch)
        rows[row, 0], rows[row, 1], rows[row, 2] = times[i], person.run_samples < 3, value
        _forecast(person, model, slot, value, scale, regressors, units, rows, row)
        row += 1
    return rows


@kernel
def collect(state: State, weights: State, times: Floats, channels: Ints, values: Floats, meals: Floats) -> Floats:
    """For fitting: a row for each own sample, with its scale and then the inputs that `advance` would see."""
    person, model = state[0], weights[0]
    rows, inputs = np.empty((_count_own(channels), 1 + _INPUTS)), np.empty(_INPUTS, np.float32)
    row = meal = 0
    for i in range(len(times)):
        if channels[i] != OWN:
            _note(person, model, times[i] / _MS, channels[i], values[i], meals, meal)
            meal += channels[i] == MEAL
            continue
        rows[row, 0] = _observe(person, model, times[i] / _MS, values[i], inputs)
        _remember(person, times[i] / _MS, values[i], rows[row, 0])
        for j in range(_INPUTS):
            rows[row, 1 + j] = inputs[j]
        row += 1
    return rows


@kernel
def _count_own(channels: Ints) -> int:
    count = 0
    for channel in channels:
        count += channel == OWN
    return count


@kernel
def _note(person: Any, model: Any, time: float, channel: int, value: float, meals: Floats, meal: int) -> None:
    """Take in a meal, or a sample of another signal."""
    if channel != MEAL:
        other = channel - FIRST_OTHER
        person.other_times[other], person.others[other, 0] = time, value
        person.others[other, 2] = min(person.others[other, 2] + 1, 200)
        person.others[other, 1] += (value - person.others[other, 1]) / person.others[other, 2]
        return
    energy, carb, load = meals[meal, 0], meals[meal, 1], meals[meal, 2]
    if math.isnan(energy):
        energy = _TYPICAL_KCAL if math.isnan(carb) else carb / _CARB_G_PER_KCAL
    carb = energy * _CARB_G_PER_KCAL if math.isnan(carb) else carb
    load = carb * _LOAD_PER_CARB_G if math.isnan(load) else load
    amounts = (energy, carb / _CARB_G_PER_KCAL, load / _CARB_G_PER_KCAL / _LOAD_PER_CARB_G)
    for j in range(len(_FADES)):
        left = math.exp((person.meal_time - time) / _FADES[j])
        for k in range(len(amounts)):
            person.meals[k, j] = person.meals[k, j] * left + amounts[k]
    person.meal_time = time
    person.before_meal = person.value if time - person.time <= model.longest_gap else math.nan
    if model.meals_void:
        for h in range(len(person.answered)):
            person.answered[h] = person.issued


@kernel
def _learn(person: Any, model: Any, time: float, value: float) -> None:
    """Score the forecasts that fell due since the last sample, against the line between that sample and this."""
    gap = time - person.time
    for h in range(len(model.horizons)):
        if gap > model.longest_gap:
            person.answered[h] = person.issued
        while person.answered[h] < person.issued:
            slot = person.answered[h] % len(person.times)
            overdue = time - person.times[slot] - model.horizons[h]
            if overdue < 0:
                break
            person.answered[h] += 1
            answer = value + (person.value - value) * overdue / max(gap, 1e-9)
            change, made = (answer - person.values[slot]) / person.scales[slot], person.forecasts[slot, h]
            limit = 8 * made[_SPREAD]  # a sensor's glitch teaches little
            _correct(person.corrected, h, slot, person.regressors[slot], change - made[_NETWORK], limit)
            _correct(person.plain, h, slot, person.regressors[slot], change, limit)
            apart, wanted = made[_CORRECTED] - made[_PLAIN], min(max(change - made[_PLAIN], -limit), limit)
            person.trust[h, 0] += apart * wanted - _DRIFT * person.trust[h, 0]
            person.trust[h, 1] += apart * apart - _DRIFT * person.trust[h, 1]
            miss = (change - made[_MIXED]) / made[_SPREAD]
            rate = 0.03 + 3 / (20 + person.answered[h])
            for side in range(2):
                outside = (miss if side else -miss) > person.reach[h, side]
                reach = person.reach[h, side] * (1 + rate * (outside - _MISSES))
                person.reach[h, side] = min(max(reach, 0.2), 30.0)


@kernel
def _observe(person: Any, model: Any, time: float, value: float, inputs: Any) -> float:
    """Fill `inputs`, bring the person's summaries up to this sample, and give the scale."""
    gap, since_meal = time - person.time, time - person.meal_time
    if gap > model.longest_gap:
        person.run_start, person.run_first, person.run_samples = time, person.issued, 0
        person.mean_2_h = person.mean_6_h = person.peak = person.trough = value
        person.recent_pace, gap = person.usual_pace, 15.0
    if person.weight == 0:
        person.mean, person.floor, person.swing = value, value, 0.13 * value
        person.recent_pace = person.usual_pace = 0.03 * value
        person.bend = 0.015 * value
    if since_meal < 3 or math.isnan(person.before_meal):
        person.before_meal = value
    minutes = min(gap, 30.0)
    person.weight = min(person.weight + minutes, _MEMORY_MINUTES)
    person.mean += (value - person.mean) * minutes / person.weight
    share = minutes / (person.weight + 180)  # the first guesses count as three hours
    person.swing += (abs(value - person.mean) - person.swing) * share
    person.floor += (value - person.floor) * (0.3 * share if value > person.floor else min(4 * share, 1.0))
    person.mean_2_h += (value - person.mean_2_h) * gap / (gap + 120)
    person.mean_6_h += (value - person.mean_6_h) * gap / (gap + 360)
    person.peak = max(value, person.peak + (value - person.peak) * gap / (gap + 240))
    person.trough = min(value, person.trough + (value - person.trough) * gap / (gap + 240))
    if since_meal > 240 or person.fasts == 0:
        person.fasts = min(person.fasts + minutes, _MEMORY_MINUTES)
        person.fasting += (value - person.fasting) * minutes / person.fasts
    level = (value + person.mean) / 2
    scale: float = model.least_scale + model.level_share * level + (1 - model.level_share) * person.swing
    unit = 1 / scale

    pace = _lags(person, time, value, unit, inputs)
    person.recent_pace += (pace - person.recent_pace) * gap / (gap + 60)
    person.usual_pace += (pace - person.usual_pace) * share
    person.bend += (abs(inputs[0] - inputs[1]) * scale - person.bend) * share
    _trend(person, model, gap, scale, inputs)
    means = (person.mean, person.mean_2_h, person.mean_6_h, person.floor, person.fasting)
    levels = means + (person.peak, person.trough, person.before_meal if since_meal < 360 else value)  # noqa: RUF005
    for j in range(len(levels)):
        inputs[_LEVELS + j] = (value - levels[j]) * unit
    _habits(person, time, value - person.mean, pace - person.usual_pace, minutes, unit, inputs)
    inputs[_CONTEXT], inputs[_CONTEXT + 1] = person.recent_pace * unit, person.usual_pace * unit
    inputs[_CONTEXT + 2] = person.bend / (person.usual_pace + 0.1 * model.least_scale)
    inputs[_CONTEXT + 3], inputs[_CONTEXT + 4] = minutes / 30, min(time - person.run_start, 60) / 60
    inputs[_CONTEXT + 5], inputs[_CONTEXT + 6] = 180 / (person.weight + 180), since_meal < 1440
    _exogenous(person, time, inputs)
    for j in range(_INPUTS):
        inputs[j] = min(max(inputs[j], np.float32(-_LARGEST_INPUT)), np.float32(_LARGEST_INPUT))
    person.time, person.value = time, value
    person.run_samples += 1
    return scale


@kernel
def _lags(person: Any, time: float, value: float, unit: float, inputs: Any) -> float:
    """The rise between each lag and the next, read off the line through this run's samples. Gives the pace."""
    slots = len(person.times)
    left, slot = min(person.issued - person.run_first, slots), (person.issued - 1) % slots
    later_time, later, previous, pace = time, value, value, 0.0
    for j in range(len(LAGS)):
        wanted = time - LAGS[j]
        while left > 0 and person.times[slot] > wanted:
            later_time, later = person.times[slot], person.values[slot]
            left, slot = left - 1, slot - 1 if slot else slots - 1
        lagged = later
        if left > 0:
            lagged += (person.values[slot] - later) * (later_time - wanted) / (later_time - person.times[slot])
        inputs[j], previous = (previous - lagged) * unit, lagged
        if LAGS[j] == 15:
            pace = abs(value - lagged)
    return pace


@kernel
def _trend(person: Any, model: Any, gap: float, scale: float, inputs: Any) -> None:
    """How far to believe the latest rises. In a sensor's noisy hours one rise says little about the next."""
    rise, before, share = inputs[0] * scale, inputs[1] * scale, gap / (gap + 120)
    person.agreement += (rise * before - person.agreement) * share
    person.power += ((rise * rise + before * before) / 2 - person.power) * share
    persistence = (person.agreement - person.power / 2) / (person.power + 2 * model.least_scale**2)
    inputs[_TREND], inputs[_TREND + 1] = persistence, persistence * inputs[0]
    inputs[_TREND + 2] = persistence * (inputs[0] + inputs[1] + inputs[2])
    surprise = scale / (person.recent_pace + 0.1 * scale)
    for j in range(3):
        inputs[_TREND + 3 + j] = inputs[j] * surprise


@kernel
def _habits(person: Any, time: float, excess: float, haste: float, minutes: float, unit: float, inputs: Any) -> None:
    """This person's usual level and pace at this time of day, and level this long after a meal, in any time zone."""
    clock, since_meal = (time - 1440 * math.floor(time / 1440)) / 60, time - person.meal_time
    for j in range(len(_HABIT_AHEAD)):
        inputs[_CLOCK_HABIT + j] = _recall(person.clock_habit, clock + _HABIT_AHEAD[j] / 60) * unit
        inputs[_CLOCK_PACE + j] = _recall(person.clock_pace, clock + _HABIT_AHEAD[j] / 60) * unit
    _memorise(person.clock_habit, clock, excess, minutes / 60)
    _memorise(person.clock_pace, clock, haste, minutes / 60)
    fed = since_meal < 360
    for j in range(len(_HABIT_AHEAD)):
        place = math.sqrt((since_meal + _HABIT_AHEAD[j]) * 4 / 15)  # finer early on, where responses are quick
        inputs[_MEAL_HABIT + j] = _recall(person.meal_habit, place) * unit if fed else 0.0
    if fed:
        _memorise(person.meal_habit, math.sqrt(since_meal * 4 / 15), excess, min(minutes / 15, 1.0))


@kernel
def _bins(count: int, place: float) -> tuple[int, int, float]:
    """The two bins of a circular table that lie about `place`, and the second one's share."""
    first = int(place)
    share = place - first
    first -= count * (first >= count)
    return first, first + 1 if first + 1 < count else 0, share


@kernel
def _recall(habit: Any, place: float) -> float:
    first, second, share = _bins(len(habit), place)
    return float(habit[first, 0] * (1 - share) + habit[second, 0] * share)


@kernel
def _memorise(habit: Any, place: float, excess: float, visits: float) -> None:
    first, second, share = _bins(len(habit), place)
    for index, weight in ((first, visits * (1 - share)), (second, visits * share)):
        habit[index, 1] = min(habit[index, 1] + weight, 14)
        habit[index, 0] += (excess - habit[index, 0]) * weight / (habit[index, 1] + 2)  # shrunk until often seen


@kernel
def _exogenous(person: Any, time: float, inputs: Any) -> None:
    left = math.exp((person.meal_time - time) / _FADES[-1]) if time - person.meal_time < 1440 else 0.0
    for j in range(len(_FADES) - 1, -1, -1):
        left = left if left > 1e-4 else 0.0
        inputs[_MEALS + j] = left
        for k in range(3):
            # Responses level off with the size of a meal: a typical one counts as 1, and none as more than 2.
            size = 2 * person.meals[k, j] / (person.meals[k, j] + _TYPICAL_KCAL) if left else 0.0
            inputs[_MEALS + 3 + 3 * k + j] = size * left
        left = left * left * left
    for other in range(OTHERS):
        last, mean, fresh = person.others[other, 0], person.others[other, 1], time - person.other_times[other] <= 60
        inputs[_OTHERS + other] = (last - mean) / (last + mean) if fresh and mean > 0 else 0.0


@kernel
def _evaluate(model: Any, inputs: Any, units: Any) -> None:
    """Fill `units` with the hidden sums, then the outputs: the guides, the changes, and their log spreads."""
    for k in range(model.first.shape[1]):
        units[k] = model.first[-1, k]
    for j in range(_INPUTS):
        strength = inputs[j]
        if strength != 0:
            for k in range(model.first.shape[1]):
                units[k] += strength * model.first[j, k]
    for j in range(HIDDEN):
        strength = max(units[j], np.float32(0))
        for k in range(model.second.shape[1]):
            units[HIDDEN + k] += strength * model.second[j, k]


@kernel
def _remember(person: Any, time: float, value: float, scale: float) -> int:
    """The slot that now holds this sample, or -1 if it came too soon after the last one kept."""
    slots = len(person.times)
    if person.issued > person.run_first and time - person.times[(person.issued - 1) % slots] < _SLOT_MINUTES:
        return -1
    slot: int = person.issued % slots
    person.times[slot], person.values[slot], person.scales[slot] = time, value, scale
    person.issued += 1
    return slot


@kernel
def _choose_regressors(inputs: Any, units: Any, regressors: Any) -> None:
    for j in range(6):
        regressors[j] = inputs[j]
    regressors[6], regressors[7] = inputs[_LEVELS], 1
    regressors[8], regressors[9] = inputs[6] + inputs[7], inputs[_LEVELS + 1]
    regressors[10], regressors[11] = inputs[_CLOCK_HABIT + 3] - inputs[_CLOCK_HABIT], inputs[_MEALS + 1]
    regressors[12], regressors[13] = inputs[_MEALS + 9], inputs[_MEALS + 10]
    regressors[14], regressors[15] = units[HIDDEN], units[HIDDEN + 1]


@kernel
def _prepare_gain(learner: Any, prior: Any, slot: int, regressors: Any, noise: float, spread: Any) -> None:
    """A least-squares gain does not depend on the answer, so one made now serves every horizon when it is due."""
    size = len(learner.covariance)
    for k in range(size):
        spread[k] = 0
        learner.covariance[k, k] += _DRIFT * max(prior[k] - learner.covariance[k, k], 0)
    for j in range(size):
        strength = regressors[j]
        for k in range(size):
            spread[k] += strength * learner.covariance[j, k]
    variance = 0.0
    for k in range(size):
        variance += regressors[k] * spread[k]
    shrink = np.float32(1 / math.sqrt(noise + abs(variance)))
    for k in range(size):
        spread[k] *= shrink
        learner.gains[slot, k] = spread[k] * shrink
    for j in range(size):
        strength = spread[j]
        for k in range(size):
            learner.covariance[j, k] -= strength * spread[k]


@kernel
def _estimate(learner: Any, horizon: int, regressors: Any) -> float:
    total = 0.0
    for j in range(len(learner.covariance)):
        total += learner.weights[horizon, j] * regressors[j]
    return total


@kernel
def _correct(learner: Any, horizon: int, slot: int, regressors: Any, answer: float, limit: float) -> None:
    step = np.float32(min(max(answer - _estimate(learner, horizon, regressors), -limit), limit))
    for j in range(len(learner.covariance)):
        learner.weights[horizon, j] += step * learner.gains[slot, j]


@kernel
def _forecast(
    person: Any,
    model: Any,
    slot: int,
    value: float,
    scale: float,
    regressors: Any,
    units: Any,
    rows: Floats,
    row: int,
) -> None:
    horizons = len(model.horizons)
    for h in range(horizons):
        network = np.float64(units[HIDDEN + _GUIDES + h])
        corrected, plain = network + _estimate(person.corrected, h, regressors), _estimate(person.plain, h, regressors)
        trust = min(max(person.trust[h, 0] / (person.trust[h, 1] + 1e-6), 0.0), 1.0)
        change = min(max(plain + trust * (corrected - plain), -_LARGEST_CHANGE), _LARGEST_CHANGE)
        spread = math.exp(min(max(units[HIDDEN + _GUIDES + horizons + h], -4.0), 1.5))
        if slot >= 0:
            for k, part in enumerate((network, corrected, plain, change, spread)):
                person.forecasts[slot, h, k] = part
        points = (change, change - spread * person.reach[h, 0], change + spread * person.reach[h, 1])
        for k in range(3):
            rows[row, 3 + 3 * h + k] = min(max(value + scale * points[k], model.lowest), model.highest)
