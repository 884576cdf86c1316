"""These kernels advance one person's NARX forecaster by a block of samples.

`narx.Narx` owns their arrays. Times are in minutes, except in the arguments and rows of `advance` and `collect`.

For each horizon, two experts estimate the change to come, in units of the person's `scale`:

    corrected = network(inputs) + corrected weights · regressors
    plain     = plain weights · the first few regressors
    forecast  = value + scale · (mix_weight · corrected + (1 - mix_weight) · plain)

The inputs are differences in those units too, so one network serves any assay and any size of swing. Its weights
stay as shipped. Both sets of personal weights are learned by recursive least squares, from each forecast's error once
it is due, and `mix_weight` is the mix that would have done best. So someone unlike the network's people loses little.

A run is a stretch of samples with no gap longer than the model's `longest_gap`.

A constant's comment says what it is for. Its exact value was chosen by trial, unless the comment gives another reason.
The shipped network was fitted on inputs made with these values, so a change to an input needs a new fit.
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

OWN, MEAL, FIRST_OTHER = range(3)
"""A sample's channel says whether it is the forecast signal itself, a meal, or one of the other signals."""
OWN_BOUND = -1
"""This is the channel of an own sample that is only a bound, such as "<40". Repeating one is not being stuck."""
OTHERS = 4
"""There is room for this many other signals, because each of the five hormones takes the other four."""
LAGS = (5, 10, 15, 20, 25, 30, 45, 60)
"""The network sees the signal this many minutes ago. The steps are a glucose sensor's for the first half hour."""
KNOTS = (15, 30, 60, 120, 180)
"""The network is fitted for these horizons, in minutes. Others are interpolated."""
GUIDE_HORIZONS = (30, 60)
"""The network's changes at these horizons are regressors too, so that a person's weights can scale them."""
HIDDEN = 32
"""The network's one hidden layer has this many units."""

TIME, QUALITY, VALUE, FIRST_POINT = range(4)
"""These are a row's columns. From `FIRST_POINT` on, each horizon has `POINT_WIDTH` of them."""
POINT_WIDTH = 3
FORECAST, LOW, HIGH = range(POINT_WIDTH)
"""These are one horizon's columns: the forecast, and the ends of its interval."""
OK, WARMING_UP, STUCK = range(3)
"""These are the codes in the `QUALITY` column."""
AMOUNTS = ("energy_kcal", "carb_g", "glycemic_load")
"""These are the columns of a table of meals."""
ENERGY, CARB, LOAD = range(len(AMOUNTS))

# The network's inputs. Model files hold these names, in which "pace" means the absolute change over 15 minutes.
_HABIT_AHEAD = (0, 15, 30, 60)  # habits are looked up now, and at each default horizon
_FADES = (15, 45, 135)  # minutes in which a meal's traces fall to 1/e; `_fill_exogenous` needs each to triple the last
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
_INPUT_COUNT, _AMOUNT_COUNT = len(INPUTS), len(AMOUNTS)
_input = INPUTS.index
# Single inputs.
_LAST_RISE, _RISE_5_AGO, _RISE_10_AGO, _RISE_30_AGO, _RISE_45_AGO = (
    _input(f"rise_to_{lag}_min_ago") for lag in (0, 5, 10, 30, 45)
)
_ABOVE_MEAN, _ABOVE_2_H_MEAN = _input("above_mean"), _input("above_2_h_mean")
_CLOCK_HABIT_NOW, _CLOCK_HABIT_IN_60 = _input("habit_by_clock_in_0_min"), _input("habit_by_clock_in_60_min")
_RECENT_RATE, _USUAL_RATE, _ROUGHNESS = _input("recent_pace"), _input("usual_pace"), _input("roughness")
_GAP, _HISTORY, _NOVELTY, _LOGS_MEALS = _input("gap"), _input("history"), _input("novelty"), _input("logs_meals")
_PERSISTENCE = _input("persistence")
_PERSISTENT_5_MIN_RISE, _PERSISTENT_15_MIN_RISE = _input("persistent_5_min_rise"), _input("persistent_15_min_rise")
_MEAL_FADING_IN_45 = _input("meal_fading_in_45_min")
_LOAD_FADING_IN_15, _LOAD_FADING_IN_45 = _input("load_fading_in_15_min"), _input("load_fading_in_45_min")
# The starts of the groups of inputs that a loop fills.
_FIRST_RISE, _FIRST_LEVEL, _FIRST_CLOCK_HABIT = _LAST_RISE, _ABOVE_MEAN, _CLOCK_HABIT_NOW
_FIRST_MEAL_HABIT, _FIRST_CLOCK_RATE = _input("habit_by_meal_in_0_min"), _input("pace_by_clock_in_0_min")
_FIRST_SURPRISE, _FIRST_OTHER_INPUT = _input("surprise_of_rise_to_0_min_ago"), _input("other_1")
_FIRST_MEAL_TRACE, _FIRST_AMOUNT_TRACE = _input("meal_fading_in_15_min"), _input("energy_fading_in_15_min")

_SHORT_RISES = LAGS.index(30) + 1  # the five-minute rises of the last half hour
REGRESSORS = (
    *INPUTS[:_SHORT_RISES],
    *("above_mean", "constant"),  # the plain expert's regressors end here
    *("rise_over_30_to_60_min_ago", "above_2_h_mean", "habit_by_clock", "meal", "early_load", "late_load"),
    *(f"network_in_{minutes}_min" for minutes in GUIDE_HORIZONS),
)
"""A person's own weights multiply these terms. They are few, so that the weights are learned from few samples."""
PLAIN = REGRESSORS.index("constant") + 1
"""The plain expert uses this many of the first regressors."""
_REGRESSOR_COUNT, _GUIDE_COUNT = len(REGRESSORS), len(GUIDE_HORIZONS)

# The columns of the state's small tables, which `new_state` describes.
_NETWORK, _CORRECTED, _PLAIN, _MIXED, _SPREAD = range(5)
_NUMERATOR, _DENOMINATOR = range(2)
_BELOW, _ABOVE = range(2)
_LATEST, _MEAN, _COUNT = range(3)
_HABIT_MEAN, _HABIT_VISITS = range(2)

_MS_PER_MINUTE, _DAY = 60_000.0, 1440
_SLOT_MINUTES = 4.0  # a faster sensor is remembered at this step, which bounds the state; a 5-minute one loses nothing
_WARM_UP_SAMPLES = 3  # a rise and a change in it need three samples
_RATE_MINUTES = 15  # a rate is the absolute change over this lag

# The person's running summaries.
_MEMORY_MINUTES = 3 * 1440.0  # long means span several days, so that the time of day averages out
_FIRST_SWING, _FIRST_RATE, _FIRST_BEND = 0.13, 0.03, 0.015  # a new person's first guesses, as shares of the level
_FIRST_GUESS_MINUTES = 180  # those guesses count as this much data
_FIRST_STEP_MINUTES = 15.0  # the first sample of a run has no gap before it, and stands for this long
_LONGEST_STEP_MINUTES = 30.0  # no sample stands for longer, so that one after a gap does not dominate the means
_FLOOR_RISE, _FLOOR_FALL = 0.3, 4  # the floor rises slower than a mean and falls faster, so it follows the low values
_EXTREME_MINUTES = 240  # the peak and the trough relax towards the level over this time, so they describe recent hours
_RECENT_RATE_MINUTES, _TREND_MINUTES = 60, 120  # these memories are short, to follow a sensor's noisy spells
_HABIT_MEMORY, _HABIT_SHRINKAGE = 14, 2  # a bin averages about this many visits, and is shrunk until often seen
_CLOCK_BINS, _MEAL_BINS = 24, 12  # one bin an hour; and enough bins to span `_FED_MINUTES` and the look ahead
_OTHER_MEMORY_SAMPLES = 200  # another signal's mean forgets over this many samples, so that it may drift
_OTHER_FRESH_MINUTES = 60  # an older sample of another signal is ignored

# Meals.
_TYPICAL_KCAL, _CARB_G_PER_KCAL, _LOAD_PER_CARB_G = 500.0, 0.12, 0.55  # a mixed meal of GI 55 fills in what is unknown
_BEFORE_MEAL_MINUTES = 3  # a sample this soon after a meal still gives the level before it
_FASTING_MINUTES = 240  # a sample this long after a meal counts as fasting
_FED_MINUTES = 360  # the response to a meal is followed for this long
_LEAST_TRACE = 1e-4  # a fainter trace becomes 0, which the forward pass skips

# Learning, and the bounds that keep wild samples from making it diverge.
_LARGEST_INPUT, _LARGEST_CHANGE = 8.0, 8.0  # in units of the scale
_LARGEST_ERROR = 8  # in spreads, so that a sensor's glitch teaches little
_LEAST_LOG_SPREAD, _MOST_LOG_SPREAD = -4.0, 1.5
_LEAST_HALF_WIDTH, _MOST_HALF_WIDTH = 0.2, 30.0  # in spreads; a half-width moves by factors, so it could not leave 0
_DRIFT = 1e-4  # a learner regains this share of its prior variance with each sample, so that a person may change
_STEADY_NOISE, _RESTLESS_NOISE = 0.3, 0.7  # the error variance is 1 at the usual rate, and larger in restless hours
_MISS_PROBABILITY = 0.05  # on each side, which makes a 90% interval


def new_state(horizons: int, longest: float) -> State:
    """Return an empty state for this many horizons, of which the longest is `longest` minutes.

    The field names are in the track's fingerprint, so renaming one would discard every stored checkpoint.
    """
    slots = int(max(longest, LAGS[-1]) / _SLOT_MINUTES) + 2
    scalars = (
        *("time", "value"),  # of the last own sample
        "unchanged_since",  # in milliseconds, the time of the first of the samples that have had this value
        "run_start",  # the time of the run's first sample
        *("weight", "mean", "swing"),  # the minutes of data in the long mean, that mean, and the mean deviation from it
        *("mean_2_h", "mean_6_h", "floor"),
        *("fasting", "fasts"),  # the mean fasting level, and the minutes of data in it
        *("peak", "trough"),
        *("recent_pace", "usual_pace"),  # the short and the long mean of the rate
        "bend",  # the mean absolute difference between successive rises
        *("agreement", "power"),  # the mean product of successive rises, and their mean square
        *("meal_time", "before_meal"),  # the last meal's time, and the level then
    )

    def learner(size: int) -> np.dtype[np.void]:
        shapes = {"covariance": (size, size), "gains": (slots, size), "weights": (horizons, size)}
        return np.dtype([(name, "f4", shape) for name, shape in shapes.items()])

    layout = np.dtype(
        [
            *((name, "f8") for name in scalars),
            ("run_samples", "i8"),
            ("issued", "i8"),  # the count of forecasts kept so far
            ("run_first", "i8"),  # that count when the run began
            ("answered", "i8", horizons),  # the count of those scored or voided, for each horizon
            ("other_times", "f8", OTHERS),
            # These five are a ring buffer, which keeps each forecast until it is due.
            ("times", "f8", slots),
            ("values", "f4", slots),
            ("scales", "f4", slots),
            ("regressors", "f4", (slots, _REGRESSOR_COUNT)),
            ("forecasts", "f4", (slots, horizons, 5)),  # _NETWORK, _CORRECTED, _PLAIN, _MIXED and _SPREAD
            ("corrected", learner(_REGRESSOR_COUNT)),
            ("plain", learner(PLAIN)),
            ("trust", "f4", (horizons, 2)),  # the mix weight, as a _NUMERATOR and a _DENOMINATOR
            ("reach", "f4", (horizons, 2)),  # the interval's half-widths _BELOW and _ABOVE, in spreads
            ("meals", "f4", (_AMOUNT_COUNT, len(_FADES))),  # each amount's traces at `meal_time`, in equivalent kcal
            # Each bin of these three has a _HABIT_MEAN, and the _HABIT_VISITS behind it.
            ("clock_habit", "f4", (_CLOCK_BINS, 2)),  # the excess level, by the time of day
            ("clock_pace", "f4", (_CLOCK_BINS, 2)),  # the excess rate, by the time of day
            ("meal_habit", "f4", (_MEAL_BINS, 2)),  # the excess level, by the time since a meal
            ("others", "f4", (OTHERS, 3)),  # each other signal's _LATEST value, _MEAN and _COUNT
        ],
        align=True,
    )
    state = np.zeros(1, layout)
    state["time"] = state["meal_time"] = state["other_times"] = -np.inf
    return state


def weights_type(horizons: int) -> np.dtype[np.void]:
    """Return the dtype of the record that holds a model for the kernels. Everyone shares that record."""
    outputs = -(-(_GUIDE_COUNT + 2 * horizons) // 8) * 8  # rounded up to whole vector registers
    return np.dtype(
        [
            *((name, "f8") for name in ("longest_gap", "level_share", "least_scale", "lowest", "highest")),
            *((name, "f8") for name in ("stuck_ms", "fresh_ms", "sensor_floor", "sensor_ceiling")),
            ("meals_void", "i8"),
            ("horizons", "f8", horizons),
            ("corrected_prior", "f4", _REGRESSOR_COUNT),
            ("plain_prior", "f4", PLAIN),
            ("first", "f4", (_INPUT_COUNT + 1, HIDDEN + outputs)),  # the hidden layer, then the linear path
            ("second", "f4", (HIDDEN, outputs)),
        ],
        align=True,
    )


@kernel
def advance(state: State, weights: State, times: Floats, channels: Ints, values: Floats, meals: Floats) -> Floats:
    """Advance `state` by the samples, and return a row for each own one. `Narx.update` describes the arrays."""
    person, model = state[0], weights[0]
    rows = np.empty((_count_own(channels), FIRST_POINT + POINT_WIDTH * len(model.horizons)))
    inputs, units = np.empty(_INPUT_COUNT, np.float32), np.empty(model.first.shape[1], np.float32)
    regressors, scratch = np.empty(_REGRESSOR_COUNT, np.float32), np.empty(_REGRESSOR_COUNT, np.float32)
    row = meal = 0
    for i in range(len(times)):
        time, value = times[i] / _MS_PER_MINUTE, values[i]
        if channels[i] > OWN:
            _observe_exogenous(person, model, time, channels[i], value, meals, meal)
            meal += channels[i] == MEAL
            continue
        is_stuck = _is_stuck(person, model, times[i], value, channels[i])
        _score_due_forecasts(person, model, time, value)
        scale = _observe(person, model, time, value, inputs)
        _forward(model, inputs, units)
        _fill_regressors(inputs, units, regressors)
        slot = _remember(person, time, value, scale)
        if slot >= 0:
            for j in range(_REGRESSOR_COUNT):
                person.regressors[slot, j] = regressors[j]
            noise = _STEADY_NOISE + _RESTLESS_NOISE * inputs[_RECENT_RATE] / (inputs[_USUAL_RATE] + 0.01)
            _prepare_gain(person.corrected, model.corrected_prior, slot, regressors, noise, scratch)
            _prepare_gain(person.plain, model.plain_prior, slot, regressors, noise, scratch)
        rows[row, TIME], rows[row, VALUE] = times[i], value
        rows[row, QUALITY] = STUCK if is_stuck else WARMING_UP if person.run_samples < _WARM_UP_SAMPLES else OK
        _forecast(person, model, slot, value, scale, regressors, units, rows, row)
        row += 1
    return rows


@kernel
def collect(state: State, weights: State, times: Floats, channels: Ints, values: Floats, meals: Floats) -> Floats:
    """Return a row to fit on for each own sample: its scale, and then the `INPUTS` that `advance` would see."""
    person, model = state[0], weights[0]
    rows, inputs = np.empty((_count_own(channels), 1 + _INPUT_COUNT)), np.empty(_INPUT_COUNT, np.float32)
    row = meal = 0
    for i in range(len(times)):
        time = times[i] / _MS_PER_MINUTE
        if channels[i] > OWN:
            _observe_exogenous(person, model, time, channels[i], values[i], meals, meal)
            meal += channels[i] == MEAL
            continue
        rows[row, 0] = scale = _observe(person, model, time, values[i], inputs)
        _remember(person, time, values[i], scale)
        for j in range(_INPUT_COUNT):
            rows[row, 1 + j] = inputs[j]
        row += 1
    return rows


@kernel
def _count_own(channels: Ints) -> int:
    count = 0
    for channel in channels:
        count += channel <= OWN
    return count


@kernel
def _is_stuck(person: Any, model: Any, time_ms: float, value: float, channel: int) -> bool:
    """Note since when the signal has had this value, and return whether that is too long. Call it before `_observe`."""
    is_repeat = value == person.value and np.rint(time_ms - person.time * _MS_PER_MINUTE) <= model.fresh_ms
    if channel == OWN_BOUND:
        person.unchanged_since = np.nan  # so the next sample starts again, even with the same number
    elif not (is_repeat and model.sensor_floor < value < model.sensor_ceiling) or math.isnan(person.unchanged_since):
        person.unchanged_since = time_ms
    return bool(time_ms - person.unchanged_since > model.stuck_ms)


@kernel
def _observe_exogenous(
    person: Any, model: Any, time: float, channel: int, value: float, meals: Floats, meal: int
) -> None:
    """Take in a sample of another signal, or the meal in row `meal` of `meals`."""
    if channel != MEAL:
        other = channel - FIRST_OTHER
        person.other_times[other], person.others[other, _LATEST] = time, value
        person.others[other, _COUNT] = min(person.others[other, _COUNT] + 1, _OTHER_MEMORY_SAMPLES)
        person.others[other, _MEAN] += (value - person.others[other, _MEAN]) / person.others[other, _COUNT]
        return
    energy, carb, load = meals[meal, ENERGY], meals[meal, CARB], meals[meal, LOAD]
    if math.isnan(energy):
        energy = _TYPICAL_KCAL if math.isnan(carb) else carb / _CARB_G_PER_KCAL
    carb = energy * _CARB_G_PER_KCAL if math.isnan(carb) else carb
    load = carb * _LOAD_PER_CARB_G if math.isnan(load) else load
    equivalent_kcal = (energy, carb / _CARB_G_PER_KCAL, load / _CARB_G_PER_KCAL / _LOAD_PER_CARB_G)
    for j in range(len(_FADES)):
        decay = math.exp((person.meal_time - time) / _FADES[j])
        for k in range(_AMOUNT_COUNT):
            person.meals[k, j] = person.meals[k, j] * decay + equivalent_kcal[k]
    person.meal_time = time
    person.before_meal = person.value if time - person.time <= model.longest_gap else math.nan
    if model.meals_void:
        for h in range(len(person.answered)):
            person.answered[h] = person.issued


@kernel
def _score_due_forecasts(person: Any, model: Any, time: float, value: float) -> None:
    """Learn from the forecasts that fell due since the last sample. The truth is the line from that sample to this."""
    gap, forecast_count = time - person.time, person.issued
    for h in range(len(model.horizons)):
        scored_count = forecast_count if gap > model.longest_gap else person.answered[h]
        while scored_count < forecast_count:
            slot = scored_count % len(person.times)
            overdue = time - person.times[slot] - model.horizons[h]
            if overdue < 0:
                break
            scored_count += 1
            target = value + (person.value - value) * overdue / max(gap, 1e-9)
            change, made = (target - person.values[slot]) / person.scales[slot], person.forecasts[slot, h]
            limit = _LARGEST_ERROR * made[_SPREAD]
            _update_weights(person.corrected, h, slot, person.regressors[slot], change - made[_NETWORK], limit)
            _update_weights(person.plain, h, slot, person.regressors[slot], change, limit)

            # The mix weight regresses the plain expert's error on the difference between the experts.
            difference, plain_error = made[_CORRECTED] - made[_PLAIN], min(max(change - made[_PLAIN], -limit), limit)
            person.trust[h, _NUMERATOR] += difference * plain_error - _DRIFT * person.trust[h, _NUMERATOR]
            person.trust[h, _DENOMINATOR] += difference * difference - _DRIFT * person.trust[h, _DENOMINATOR]

            # Each half-width grows at a miss and shrinks otherwise, so it settles where misses are as rare as promised.
            error = (change - made[_MIXED]) / made[_SPREAD]
            learning_rate = 0.03 + 3 / (20 + scored_count)  # quick for a new person, and never down to 0
            for side in range(2):
                missed = (error if side == _ABOVE else -error) > person.reach[h, side]
                half_width = person.reach[h, side] * (1 + learning_rate * (missed - _MISS_PROBABILITY))
                person.reach[h, side] = min(max(half_width, _LEAST_HALF_WIDTH), _MOST_HALF_WIDTH)
        person.answered[h] = scored_count


@kernel
def _observe(person: Any, model: Any, time: float, value: float, inputs: Any) -> float:
    """Bring the person's summaries up to this own sample, fill `inputs`, and return the scale."""
    gap, since_meal = time - person.time, time - person.meal_time
    if gap > model.longest_gap:
        person.run_start, person.run_first, person.run_samples = time, person.issued, 0
        person.mean_2_h = person.mean_6_h = person.peak = person.trough = value
        person.recent_pace, gap = person.usual_pace, _FIRST_STEP_MINUTES
    if person.weight == 0:
        person.mean, person.floor, person.swing = value, value, _FIRST_SWING * value
        person.recent_pace = person.usual_pace = _FIRST_RATE * value
        person.bend = _FIRST_BEND * value
    if since_meal < _BEFORE_MEAL_MINUTES or math.isnan(person.before_meal):
        person.before_meal = value
    minutes = min(gap, _LONGEST_STEP_MINUTES)
    person.weight = min(person.weight + minutes, _MEMORY_MINUTES)
    person.mean += (value - person.mean) * minutes / person.weight
    share = minutes / (person.weight + _FIRST_GUESS_MINUTES)
    person.swing += (abs(value - person.mean) - person.swing) * share
    floor_share = _FLOOR_RISE * share if value > person.floor else min(_FLOOR_FALL * share, 1.0)
    person.floor += (value - person.floor) * floor_share
    person.mean_2_h += (value - person.mean_2_h) * gap / (gap + 2 * 60)
    person.mean_6_h += (value - person.mean_6_h) * gap / (gap + 6 * 60)
    person.peak = max(value, person.peak + (value - person.peak) * gap / (gap + _EXTREME_MINUTES))
    person.trough = min(value, person.trough + (value - person.trough) * gap / (gap + _EXTREME_MINUTES))
    if since_meal > _FASTING_MINUTES or person.fasts == 0:
        person.fasts = min(person.fasts + minutes, _MEMORY_MINUTES)
        person.fasting += (value - person.fasting) * minutes / person.fasts
    level = (value + person.mean) / 2
    scale: float = model.least_scale + model.level_share * level + (1 - model.level_share) * person.swing
    per_scale = 1 / scale

    rate = _fill_rises(person, time, value, per_scale, inputs)
    person.recent_pace += (rate - person.recent_pace) * gap / (gap + _RECENT_RATE_MINUTES)
    person.usual_pace += (rate - person.usual_pace) * share
    person.bend += (abs(inputs[_LAST_RISE] - inputs[_RISE_5_AGO]) * scale - person.bend) * share
    _fill_trend(person, model, gap, scale, inputs)
    means = (person.mean, person.mean_2_h, person.mean_6_h, person.floor, person.fasting)
    before_meal = person.before_meal if since_meal < _FED_MINUTES else value
    levels = means + (person.peak, person.trough, before_meal)  # noqa: RUF005
    for j in range(len(levels)):
        inputs[_FIRST_LEVEL + j] = (value - levels[j]) * per_scale
    _fill_habits(person, time, value - person.mean, rate - person.usual_pace, minutes, per_scale, inputs)
    inputs[_RECENT_RATE], inputs[_USUAL_RATE] = person.recent_pace * per_scale, person.usual_pace * per_scale
    inputs[_ROUGHNESS] = person.bend / (person.usual_pace + 0.1 * model.least_scale)  # finite for a flat signal too
    inputs[_GAP] = minutes / _LONGEST_STEP_MINUTES
    inputs[_HISTORY] = min(time - person.run_start, LAGS[-1]) / LAGS[-1]  # the share of the lags that the run covers
    inputs[_NOVELTY] = _FIRST_GUESS_MINUTES / (person.weight + _FIRST_GUESS_MINUTES)
    inputs[_LOGS_MEALS] = since_meal < _DAY
    _fill_exogenous(person, time, inputs)
    for j in range(_INPUT_COUNT):
        inputs[j] = min(max(inputs[j], np.float32(-_LARGEST_INPUT)), np.float32(_LARGEST_INPUT))
    person.time, person.value = time, value
    person.run_samples += 1
    return scale


@kernel
def _fill_rises(person: Any, time: float, value: float, per_scale: float, inputs: Any) -> float:
    """Fill in the rise between each lag and the next, read off the line through this run's samples. Return the rate."""
    slots = len(person.times)
    remaining, slot = min(person.issued - person.run_first, slots), (person.issued - 1) % slots
    later_time, later, previous, rate = time, value, value, 0.0
    for j in range(len(LAGS)):
        wanted = time - LAGS[j]
        while remaining > 0 and person.times[slot] > wanted:
            later_time, later = person.times[slot], person.values[slot]
            remaining, slot = remaining - 1, slot - 1 if slot else slots - 1
        lagged = later
        if remaining > 0:
            lagged += (person.values[slot] - later) * (later_time - wanted) / (later_time - person.times[slot])
        inputs[_FIRST_RISE + j], previous = (previous - lagged) * per_scale, lagged
        if LAGS[j] == _RATE_MINUTES:
            rate = abs(value - lagged)
    return rate


@kernel
def _fill_trend(person: Any, model: Any, gap: float, scale: float, inputs: Any) -> None:
    """Fill in how far to believe the latest rises. In a sensor's noisy hours one rise says little about the next."""
    rise, before, share = inputs[_LAST_RISE] * scale, inputs[_RISE_5_AGO] * scale, gap / (gap + _TREND_MINUTES)
    person.agreement += (rise * before - person.agreement) * share
    person.power += ((rise * rise + before * before) / 2 - person.power) * share
    # This is the autocorrelation of the rises less a half, shrunk towards 0 when they are too small to measure.
    persistence = (person.agreement - person.power / 2) / (person.power + 2 * model.least_scale**2)
    inputs[_PERSISTENCE], inputs[_PERSISTENT_5_MIN_RISE] = persistence, persistence * inputs[_LAST_RISE]
    inputs[_PERSISTENT_15_MIN_RISE] = persistence * (inputs[_LAST_RISE] + inputs[_RISE_5_AGO] + inputs[_RISE_10_AGO])
    surprise = scale / (person.recent_pace + 0.1 * scale)  # at most 10, however still the signal has been
    for j in range(_RISE_10_AGO - _FIRST_RISE + 1):
        inputs[_FIRST_SURPRISE + j] = inputs[_FIRST_RISE + j] * surprise


@kernel
def _fill_habits(
    person: Any, time: float, excess_level: float, excess_rate: float, minutes: float, per_scale: float, inputs: Any
) -> None:
    """Fill in and update the person's usual level and rate at this time of day, and level this long after a meal.

    The bins are each person's own, so the hour in UTC serves in any time zone.
    """
    hour, since_meal = (time - _DAY * math.floor(time / _DAY)) / 60, time - person.meal_time
    for j in range(len(_HABIT_AHEAD)):
        inputs[_FIRST_CLOCK_HABIT + j] = _read_habit(person.clock_habit, hour + _HABIT_AHEAD[j] / 60) * per_scale
        inputs[_FIRST_CLOCK_RATE + j] = _read_habit(person.clock_pace, hour + _HABIT_AHEAD[j] / 60) * per_scale
    _update_habit(person.clock_habit, hour, excess_level, minutes / 60)
    _update_habit(person.clock_pace, hour, excess_rate, minutes / 60)
    fed = since_meal < _FED_MINUTES
    for j in range(len(_HABIT_AHEAD)):
        position = _meal_position(since_meal + _HABIT_AHEAD[j])
        inputs[_FIRST_MEAL_HABIT + j] = _read_habit(person.meal_habit, position) * per_scale if fed else 0.0
    if fed:
        visits = min(minutes / 15, 1.0)  # a quarter of an hour of data counts as a whole visit to a bin
        _update_habit(person.meal_habit, _meal_position(since_meal), excess_level, visits)


@kernel
def _meal_position(since_meal: float) -> float:
    """Return the position in the meal habit: 2 at 15 minutes, and 4 at 60. It is finer early, when change is quick."""
    return math.sqrt(since_meal * 4 / 15)


@kernel
def _bins(count: int, position: float) -> tuple[int, int, float]:
    """Return the two bins of a circular table that lie about `position`, and the second one's share."""
    first = int(position)
    share = position - first
    first -= count * (first >= count)
    return first, first + 1 if first + 1 < count else 0, share


@kernel
def _read_habit(habit: Any, position: float) -> float:
    first, second, share = _bins(len(habit), position)
    return float(habit[first, _HABIT_MEAN] * (1 - share) + habit[second, _HABIT_MEAN] * share)


@kernel
def _update_habit(habit: Any, position: float, excess: float, visits: float) -> None:
    first, second, share = _bins(len(habit), position)
    for index, weight in ((first, visits * (1 - share)), (second, visits * share)):
        habit[index, _HABIT_VISITS] = min(habit[index, _HABIT_VISITS] + weight, _HABIT_MEMORY)
        total_weight = habit[index, _HABIT_VISITS] + _HABIT_SHRINKAGE
        habit[index, _HABIT_MEAN] += (excess - habit[index, _HABIT_MEAN]) * weight / total_weight


@kernel
def _fill_exogenous(person: Any, time: float, inputs: Any) -> None:
    """Fill in the fading traces of meals, and each other signal's excess over its mean."""
    decay = math.exp((person.meal_time - time) / _FADES[-1]) if time - person.meal_time < _DAY else 0.0
    for j in range(len(_FADES) - 1, -1, -1):
        decay = decay if decay > _LEAST_TRACE else 0.0
        inputs[_FIRST_MEAL_TRACE + j] = decay
        for k in range(_AMOUNT_COUNT):
            # Responses level off with the size of a meal: a typical one counts as 1, and none as more than 2.
            size = 2 * person.meals[k, j] / (person.meals[k, j] + _TYPICAL_KCAL) if decay else 0.0
            inputs[_FIRST_AMOUNT_TRACE + len(_FADES) * k + j] = size * decay
        decay = decay * decay * decay  # the next trace fades three times as fast, and this saves an `exp`
    for other in range(OTHERS):
        latest, mean = person.others[other, _LATEST], person.others[other, _MEAN]
        fresh = time - person.other_times[other] <= _OTHER_FRESH_MINUTES
        inputs[_FIRST_OTHER_INPUT + other] = (latest - mean) / (latest + mean) if fresh and mean > 0 else 0.0


@kernel
def _forward(model: Any, inputs: Any, units: Any) -> None:
    """Fill `units` with the hidden sums, and then the outputs: the guides, the changes, and their log spreads.

    This stays apart from `Network.forward`. It computes the layer and the linear path together in float32, which is
    faster and rounds differently, so sharing that one would change stored forecasts.
    """
    for k in range(model.first.shape[1]):
        units[k] = model.first[-1, k]
    for j in range(_INPUT_COUNT):
        activation = inputs[j]
        if activation != 0:
            for k in range(model.first.shape[1]):
                units[k] += activation * model.first[j, k]
    for j in range(HIDDEN):
        activation = max(units[j], np.float32(0))
        for k in range(model.second.shape[1]):
            units[HIDDEN + k] += activation * model.second[j, k]


@kernel
def _remember(person: Any, time: float, value: float, scale: float) -> int:
    """Keep this sample in the ring buffer and return its slot, or return -1 if it came too soon after the last kept."""
    slots = len(person.times)
    if person.issued > person.run_first and time - person.times[(person.issued - 1) % slots] < _SLOT_MINUTES:
        return -1
    slot: int = person.issued % slots
    person.times[slot], person.values[slot], person.scales[slot] = time, value, scale
    person.issued += 1
    return slot


@kernel
def _fill_regressors(inputs: Any, units: Any, regressors: Any) -> None:
    """Fill in the `REGRESSORS`: the short rises, the terms that are listed here in order, and the guides."""
    for j in range(_SHORT_RISES):
        regressors[j] = inputs[_FIRST_RISE + j]
    terms = (
        inputs[_ABOVE_MEAN],
        np.float32(1),
        inputs[_RISE_30_AGO] + inputs[_RISE_45_AGO],
        inputs[_ABOVE_2_H_MEAN],
        inputs[_CLOCK_HABIT_IN_60] - inputs[_CLOCK_HABIT_NOW],
        inputs[_MEAL_FADING_IN_45],
        inputs[_LOAD_FADING_IN_15],
        inputs[_LOAD_FADING_IN_45],
    )
    for j in range(len(terms)):
        regressors[_SHORT_RISES + j] = terms[j]
    for j in range(_GUIDE_COUNT):
        regressors[_SHORT_RISES + len(terms) + j] = units[HIDDEN + j]


@kernel
def _prepare_gain(learner: Any, prior: Any, slot: int, regressors: Any, noise: float, scratch: Any) -> None:
    """Store the least-squares gain for this slot, and update the covariance.

    A gain does not depend on the target, so one that is made now serves every horizon when it falls due.
    """
    size, cross_covariance = len(learner.covariance), scratch
    for k in range(size):
        cross_covariance[k] = 0
        learner.covariance[k, k] += _DRIFT * max(prior[k] - learner.covariance[k, k], 0)
    for j in range(size):
        factor = regressors[j]
        for k in range(size):
            cross_covariance[k] += factor * learner.covariance[j, k]
    variance = 0.0
    for k in range(size):
        variance += regressors[k] * cross_covariance[k]
    # Scaling both factors by the square root keeps the covariance exactly symmetric.
    shrink = np.float32(1 / math.sqrt(noise + abs(variance)))
    for k in range(size):
        cross_covariance[k] *= shrink
        learner.gains[slot, k] = cross_covariance[k] * shrink
    for j in range(size):
        factor = cross_covariance[j]
        for k in range(size):
            learner.covariance[j, k] -= factor * cross_covariance[k]


@kernel
def _estimate(learner: Any, horizon: int, regressors: Any) -> float:
    total = 0.0
    for j in range(len(learner.covariance)):
        total += learner.weights[horizon, j] * regressors[j]
    return total


@kernel
def _update_weights(learner: Any, horizon: int, slot: int, regressors: Any, target: float, limit: float) -> None:
    """Move one horizon's weights along the slot's gain, by the error clipped to `limit`."""
    error = np.float32(min(max(target - _estimate(learner, horizon, regressors), -limit), limit))
    for j in range(len(learner.covariance)):
        learner.weights[horizon, j] += error * learner.gains[slot, j]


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
    """Write each horizon's forecast and interval in the row, and keep its parts in the slot until it is due."""
    horizons = len(model.horizons)
    first_change, first_log_spread = HIDDEN + _GUIDE_COUNT, HIDDEN + _GUIDE_COUNT + horizons
    lowest, highest = min(model.lowest, value), max(model.highest, value)  # a limit must not forecast a recovery
    for h in range(horizons):
        network = np.float64(units[first_change + h])
        corrected, plain = network + _estimate(person.corrected, h, regressors), _estimate(person.plain, h, regressors)
        mix_weight = min(max(person.trust[h, _NUMERATOR] / (person.trust[h, _DENOMINATOR] + 1e-6), 0.0), 1.0)
        change = min(max(plain + mix_weight * (corrected - plain), -_LARGEST_CHANGE), _LARGEST_CHANGE)
        spread = math.exp(min(max(units[first_log_spread + h], _LEAST_LOG_SPREAD), _MOST_LOG_SPREAD))
        if slot >= 0:
            for k, part in enumerate((network, corrected, plain, change, spread)):
                person.forecasts[slot, h, k] = part
        point = (change, change - spread * person.reach[h, _BELOW], change + spread * person.reach[h, _ABOVE])
        for k in range(POINT_WIDTH):
            level = min(max(value + scale * point[k], lowest), highest)
            rows[row, FIRST_POINT + POINT_WIDTH * h + k] = level
