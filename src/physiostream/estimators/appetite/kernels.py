"""These kernels advance one person's appetite estimator by a block of samples.

`estimator.Appetite` owns their arrays. Times are in minutes, except in the arguments and rows of `advance`.

    scores = network(hormones, their products, their spectra, meals) + what the person's own reports have shown

A hormone enters as its excess, (level - fasting) / (level + fasting), so that assays need not agree. The second term
is a Kalman filter on the network's errors. Each scale has four hidden parts: three lasting (an offset, and the size of
a meal's early and late effects), and a passing mood, which a large meal overrides.

A constant's comment says what it is for. Its exact value was chosen by trial, unless the comment gives another reason.
The shipped networks were fitted on inputs made with these values, so a change to an input needs a new fit.

The paper is "Feed-forward neural network model for hunger and satiety related VAS score prediction".
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

HORMONES = ("glp1", "cck", "pyy", "ghrelin")
_GLP1, _CCK, _PYY, _GHRELIN = range(len(HORMONES))
IMPUTABLE = 3
"""This many of the first hormones are the paper's, and can be imputed from each other."""
SCALES = 4
"""The scales are hunger, fullness, satiety and desire to eat, in that order."""
_HUNGER = 0
FIRST_REPORT = len(HORMONES)
MEAL = FIRST_REPORT + SCALES
QUERY = MEAL + 1
"""The channels are the hormones, the scales, a meal, and a query, which asks for a row and teaches nothing."""
WINDOW, TAPERS, BANDS = 8, 2, 3
"""The spectra take this many points a quarter of an hour apart, and give the power at 0, 0.5 and 1 cycles an hour."""
HIDDEN = (16, 8)
"""The two hidden layers of each network have this many units."""
PARTS = 4
"""The filter has this many hidden parts for each scale: the offset, the early effect, the late effect and the mood."""
LOOK_AHEAD = 360
"""The search for the return of hunger ends after this many minutes, which is already twice as long as a trial."""

TIME, QUALITY, SCORES = range(3)
HUNGER_IN = SCORES + SCALES
LEVELS = HUNGER_IN + 1
IMPUTED = LEVELS + IMPUTABLE
WIDTH = IMPUTED + 1
"""These are a row's columns, which `Appetite.update` describes, and their count."""
QUALITIES = ("ok", "warming_up", "no_recent_meal")
"""The `QUALITY` column holds a position in this tuple."""
_OK, _WARMING_UP, _NO_RECENT_MEAL = range(len(QUALITIES))

# The networks' inputs. Model files hold these names.
_FADES = (30, 90, 270)  # minutes in which a meal's three traces fall to 1/e: for its early, middle and late effects
_TERMS = ("glp1", "cck", "pyy", "glp1_cck", "glp1_pyy", "cck_pyy", "glp1_cck_pyy")
MEAL_INPUTS = tuple(f"{what}_fading_in_{fade}_min" for what in ("meal", "energy") for fade in _FADES)
IMPUTER_INPUTS = (*MEAL_INPUTS, *HORMONES[:IMPUTABLE], *(f"has_{name}" for name in HORMONES[:IMPUTABLE]))
INPUTS = (*MEAL_INPUTS, "ghrelin", *_TERMS, *(f"{term}_power_{band}" for band in range(BANDS) for term in _TERMS))
_MEAL_INPUT_COUNT, _INPUT_COUNT, _HORMONE_COUNT = len(MEAL_INPUTS), len(INPUTS), len(HORMONES)
_EARLY_MEAL, _LATE_MEAL = INPUTS.index("meal_fading_in_30_min"), INPUTS.index("meal_fading_in_270_min")
_EARLY_ENERGY, _LATE_ENERGY = INPUTS.index("energy_fading_in_30_min"), INPUTS.index("energy_fading_in_270_min")
_GHRELIN_INPUT, _FIRST_TERM, _FIRST_POWER = INPUTS.index("ghrelin"), INPUTS.index("glp1"), INPUTS.index("glp1_power_0")
_IMPUTER_FIRST_EXCESS, _IMPUTER_FIRST_HAS = IMPUTER_INPUTS.index("glp1"), IMPUTER_INPUTS.index("has_glp1")

_MS_PER_MINUTE = 60_000.0

# Hormones.
_STEP = 15  # minutes between the window's points, so that it spans two hours
_SAME_DRAW = 20  # minutes within which samples of different hormones describe one moment
_LONGEST_GAP = 100  # minutes across which the window is interpolated; a longer gap counts as fasting
_STALE = 90  # minutes in which a hormone's last excess fades to 1/e
_FASTING_MINUTES = 240  # a sample this long after a meal, or at its very start, counts as fasting
_DRAW_MINUTES, _FASTING_MEMORY = 15.0, 1440.0  # a draw stands for at most this long, in a mean over this many minutes
_LEVEL_PADDING = 0.2  # this share of the typical level joins the excess's denominator, to tame levels near 0
_LARGEST_EXCESS = 0.9  # an imputed excess stays clear of 1, where the level would be infinite

# Meals.
_ONSET, _EMPTYING = 4, 120  # minutes for a meal to take effect, and to leave the stomach
_TYPICAL_KCAL = 500.0  # a meal of unknown energy counts as this, and has a size of 1
_LARGEST_SIZE = 1.6  # no meal counts as more than the trials' largest
_MOOD_OVERRIDE = 0.6  # a typical meal hides this share of the mood, and the largest nearly all of it

# Readings.
_SEARCH_STEP = 30  # minutes between the scores that the search for hunger tries; each costs a pass of the network
_MEAL_DELAY = 15  # a meal that has just begun gets this many minutes to work before the search starts
_WARM_UP_MOMENTS = 3  # readings are warming up until samples have come at this many different times
_RECENT_MEAL, _RECENT_REPORT = 1440, 180  # with neither in this many minutes, the scores only suppose a fast

_FIRST_HIDDEN, _SECOND_HIDDEN, _CROSS_COVARIANCE = range(3)  # the rows of the scratch array
_SCRATCH_SHAPE = (3, max(*HIDDEN, PARTS * SCALES))

# The imputer has the same shape, padded with zeros, so that one compiled kernel serves both networks.
_LAYERS = {
    "direct": (_INPUT_COUNT, SCALES),
    "first": (_INPUT_COUNT, HIDDEN[0]),
    "second": HIDDEN,
    "third": (HIDDEN[1], SCALES),
}
_NETWORK = np.dtype([(name, "f8", (rows + 1, columns)) for name, (rows, columns) in _LAYERS.items()])
WEIGHTS = np.dtype(
    [
        ("network", _NETWORK),
        ("imputer", _NETWORK),
        ("typical", "f8", _HORMONE_COUNT),
        ("waves", "f8", (BANDS, 2 * TAPERS, WINDOW)),  # each taper times the band's cosine, and its sine
        ("errors", "f8", (SCALES, SCALES)),
        ("shares", "f8", PARTS),
        ("memories", "f8", PARTS),
        ("noise", "f8"),
        ("hungry", "f8"),
    ]
)
"""A record of this type holds both models for the kernels. Everyone shares it."""
STATE = np.dtype(
    [
        *((name, "f8") for name in ("time", "moments")),  # the last time of a hormone or report, and the count of such
        *((name, "f8") for name in ("meal_time", "draw_time", "report_time", "filter_time")),
        *((name, "f8", _HORMONE_COUNT) for name in ("times", "levels")),  # of each hormone's last sample
        *((name, "f8", _HORMONE_COUNT) for name in ("fasting", "fasts")),  # the fasting mean, and the minutes in it
        ("excess", "f8", _HORMONE_COUNT),  # measured or imputed
        ("energy", "f8"),  # kcal in the stomach at `meal_time`
        ("before_meal", "f8", _MEAL_INPUT_COUNT),  # the meal inputs just before `meal_time`
        ("window", "f8", (IMPUTABLE, WINDOW)),  # the recent excesses, oldest first
        ("power", "f8", (BANDS, IMPUTABLE)),
        ("parts", "f8", PARTS * SCALES),  # the filter's mean in mm, at `part * SCALES + scale`
        ("covariance", "f4", (PARTS * SCALES, PARTS * SCALES)),
    ]
)
"""A record of this type is one person's state. Its field names are in the track's fingerprint, so they must stay."""


@kernel
def advance(state: State, weights: State, times: Floats, channels: Ints, values: Floats, seen: Floats) -> Floats:
    """Advance `state` by the samples, and return their rows. `Appetite.update` describes the arrays.

    If `seen` has a row for each sample, it is filled with the network's inputs.
    """
    person, model = state[0], weights[0]
    rows, row = np.empty((len(times), WIDTH)), 0
    inputs, scores, scratch = np.zeros(_INPUT_COUNT), np.zeros(SCALES), np.zeros(_SCRATCH_SHAPE)
    for i in range(len(times)):
        time, channel = times[i] / _MS_PER_MINUTE, channels[i]
        if channel < MEAL and time > person.time:
            person.time, person.moments = time, person.moments + 1
        if channel < FIRST_REPORT:
            _observe_hormone(person, model, time, channel, values[i], inputs, scores, scratch)
        elif channel == MEAL:
            _observe_meal(person, time, values[i], inputs)
            if person.moments == 0:
                continue
        elif channel != QUERY:
            scale = channel - FIRST_REPORT
            _predict(person, model, time)
            _score(person, model, time, inputs, scores, scratch)
            _update(person, model, scale, values[i] - scores[scale], inputs, scratch)
            person.report_time = time
        rows[row, HUNGER_IN] = _minutes_to_hunger(person, model, time, inputs, scores, scratch)
        _score(person, model, time, inputs, scores, scratch)
        _fill_row(person, model, times[i], scores, rows[row])
        row += 1
        if len(seen):
            for j in range(_INPUT_COUNT):
                seen[i, j] = inputs[j]
    return rows[:row]


@kernel
def _observe_hormone(
    person: Any, model: Any, time: float, hormone: int, level: float, inputs: Floats, imputed: Floats, scratch: Floats
) -> None:
    """Take in one hormone, impute those that this draw lacks, and slide the window."""
    if time - person.meal_time > _FASTING_MINUTES or time == person.meal_time or person.fasts[hormone] == 0:
        minutes = min(time - person.times[hormone], _DRAW_MINUTES)
        person.fasts[hormone] = min(person.fasts[hormone] + minutes, _FASTING_MEMORY)
        person.fasting[hormone] += (level - person.fasting[hormone]) * minutes / person.fasts[hormone]
    person.times[hormone], person.levels[hormone] = time, level
    fasting = person.fasting[hormone]
    person.excess[hormone] = (level - fasting) / (level + fasting + _LEVEL_PADDING * model.typical[hormone])
    if hormone >= IMPUTABLE:
        return
    _fill_meal_inputs(person, time, inputs)
    for k in range(IMPUTABLE):
        has = time - person.times[k] <= _SAME_DRAW
        inputs[_IMPUTER_FIRST_EXCESS + k], inputs[_IMPUTER_FIRST_HAS + k] = person.excess[k] * has, has
    _forward(model.imputer, inputs, imputed, scratch)
    for k in range(IMPUTABLE):
        if time - person.times[k] > _SAME_DRAW:
            person.excess[k] = min(max(imputed[k], -_LARGEST_EXCESS), _LARGEST_EXCESS)
        _slide_window(person, model, time, k)
    person.draw_time = time


@kernel
def _slide_window(person: Any, model: Any, time: float, hormone: int) -> None:
    """Bring one hormone's window up to `time`, and take Thomson's multitaper estimate of its power."""
    window, excess = person.window[hormone], person.excess[hormone]
    steps = math.floor(time / _STEP) - math.floor(person.draw_time / _STEP)
    last, unbroken = window[-1], time - person.draw_time <= _LONGEST_GAP
    for j in range(WINDOW - 1):
        if j + steps < WINDOW:
            window[j] = window[j + steps]
        else:
            window[j] = excess + (last - excess) * (WINDOW - 1 - j) / steps if unbroken else 0.0
    window[-1] = excess
    for band in range(BANDS):
        power = 0.0
        for wave in range(2 * TAPERS):
            amplitude = 0.0
            for j in range(WINDOW):
                amplitude += model.waves[band, wave, j] * window[j]
            power += amplitude * amplitude
        person.power[band, hormone] = power / (power + TAPERS)  # the tapers' mean, squeezed to below 1


@kernel
def _observe_meal(person: Any, time: float, energy: float, inputs: Floats) -> None:
    """Add what is left of earlier meals to this one and restart the clock, because the trials had one meal a visit."""
    _fill_meal_inputs(person, time, inputs)
    for j in range(_MEAL_INPUT_COUNT):
        person.before_meal[j] = inputs[j]
    decay = math.exp((person.meal_time - time) / _EMPTYING)
    person.meal_time, person.energy = time, person.energy * decay + (_TYPICAL_KCAL if math.isnan(energy) else energy)


@kernel
def _fill_meal_inputs(person: Any, time: float, inputs: Floats) -> None:
    """Fill in the last meal's fading traces, alone and times its size. They start from their values before it."""
    pending = math.exp((person.meal_time - time) / _ONSET)  # the share of the meal that has yet to take effect
    size = min(2 * person.energy / (person.energy + _TYPICAL_KCAL), _LARGEST_SIZE)
    for j in range(len(_FADES)):
        trace = math.exp((person.meal_time - time) / _FADES[j]) - pending
        inputs[_EARLY_MEAL + j] = trace + pending * person.before_meal[_EARLY_MEAL + j]
        inputs[_EARLY_ENERGY + j] = size * trace + pending * person.before_meal[_EARLY_ENERGY + j]


@kernel
def _fill_terms(by_hormone: Floats, decay: float, inputs: Floats, first: int) -> None:
    """Fill in the `_TERMS` from position `first` on: the three hormones' decayed values, and their products."""
    glp1, cck, pyy = by_hormone[_GLP1] * decay, by_hormone[_CCK] * decay, by_hormone[_PYY] * decay
    for j, term in enumerate((glp1, cck, pyy, glp1 * cck, glp1 * pyy, cck * pyy, glp1 * cck * pyy)):
        inputs[first + j] = term


@kernel
def _add_layer(matrix: Floats, inputs: Floats, least: float, sums: Floats) -> None:
    """Add a layer's output to `sums`. Inputs below `least` count as `least`, so 0 applies a ReLU to them."""
    for j in range(len(matrix)):
        activation = max(inputs[j], least) if j < len(matrix) - 1 else 1.0
        if activation != 0:
            for k in range(matrix.shape[1]):
                sums[k] += activation * matrix[j, k]


@kernel
def _forward(network: Any, inputs: Floats, outputs: Floats, scratch: Floats) -> None:
    """Fill `outputs` from either network.

    This stays apart from `Network.forward`, which has no linear path and sums in another order, so that sharing it
    would change the last bits of stored readings. A kernel cannot safely call one in another file, either.
    """
    for k in range(HIDDEN[0]):
        scratch[_FIRST_HIDDEN, k] = scratch[_SECOND_HIDDEN, k] = outputs[k % SCALES] = 0.0
    _add_layer(network.first, inputs, -np.inf, scratch[_FIRST_HIDDEN])
    _add_layer(network.second, scratch[_FIRST_HIDDEN], 0.0, scratch[_SECOND_HIDDEN])
    _add_layer(network.third, scratch[_SECOND_HIDDEN], 0.0, outputs)
    _add_layer(network.direct, inputs, -np.inf, outputs)


@kernel
def _loading(part: int, inputs: Floats) -> float:
    """Return how much of a hidden part shows in a score."""
    return (1.0, inputs[_EARLY_MEAL], inputs[_LATE_MEAL], 1 - _MOOD_OVERRIDE * inputs[_LATE_ENERGY])[part]


@kernel
def _score(person: Any, model: Any, time: float, inputs: Floats, scores: Floats, scratch: Floats) -> None:
    """Fill `scores` for `time`, now or ahead, supposing no further sample. Hormones fade to their fasting levels."""
    _fill_meal_inputs(person, time, inputs)
    inputs[_GHRELIN_INPUT] = person.excess[_GHRELIN] * math.exp((person.times[_GHRELIN] - time) / _STALE)
    decay = math.exp((person.draw_time - time) / _STALE)
    _fill_terms(person.excess, decay, inputs, _FIRST_TERM)
    for band in range(BANDS):
        _fill_terms(person.power[band], decay, inputs, _FIRST_POWER + len(_TERMS) * band)
    _forward(model.network, inputs, scores, scratch)
    for part in range(PARTS):
        loading = _loading(part, inputs) * math.exp((person.filter_time - time) / model.memories[part])
        for scale in range(SCALES):
            scores[scale] += loading * person.parts[part * SCALES + scale]


@kernel
def _predict(person: Any, model: Any, time: float) -> None:
    """Take the filter's prediction step, in which each part decays towards its prior."""
    if time == person.filter_time:
        return
    decay = np.empty(PARTS * SCALES)
    for j in range(len(decay)):
        part = j // SCALES
        decay[j] = math.exp((person.filter_time - time) / model.memories[part]) if person.filter_time else 0.0
        person.parts[j] *= decay[j]
    for j in range(len(decay)):
        for k in range(len(decay)):
            person.covariance[j, k] *= decay[j] * decay[k]
        renewed = (1 - decay[j] ** 2) * model.shares[j // SCALES]
        for scale in range(SCALES):
            person.covariance[j, j - j % SCALES + scale] += renewed * model.errors[j % SCALES, scale]
    person.filter_time = time


@kernel
def _update(person: Any, model: Any, scale: int, error: float, inputs: Floats, scratch: Floats) -> None:
    """Take the filter's update step. The scales' errors are correlated, so a report on one informs the others."""
    cross_covariance, variance = scratch[_CROSS_COVARIANCE], model.noise * model.errors[scale, scale]
    for j in range(PARTS * SCALES):
        cross_covariance[j] = 0.0
        for part in range(PARTS):
            cross_covariance[j] += person.covariance[j, part * SCALES + scale] * _loading(part, inputs)
    for part in range(PARTS):
        variance += cross_covariance[part * SCALES + scale] * _loading(part, inputs)
    for j in range(PARTS * SCALES):
        gain = cross_covariance[j] / variance
        person.parts[j] += gain * error
        for k in range(PARTS * SCALES):
            person.covariance[j, k] -= gain * cross_covariance[k]


@kernel
def _minutes_to_hunger(person: Any, model: Any, time: float, inputs: Floats, scores: Floats, scratch: Floats) -> float:
    """Step ahead until hunger reaches the threshold, and return the minutes until then, interpolated in that step."""
    ahead, before = max(0.0, person.meal_time + _MEAL_DELAY - time), np.nan
    while ahead < LOOK_AHEAD + _SEARCH_STEP:
        _score(person, model, time + ahead, inputs, scores, scratch)
        hunger = scores[_HUNGER]
        if hunger >= model.hungry:
            overshoot = ahead if math.isnan(before) else _SEARCH_STEP * (hunger - model.hungry) / (hunger - before)
            return float(min(ahead - overshoot, LOOK_AHEAD))
        ahead, before = ahead + _SEARCH_STEP, hunger
    return LOOK_AHEAD


@kernel
def _fill_row(person: Any, model: Any, time_ms: float, scores: Floats, row: Floats) -> None:
    """Fill in every column but `HUNGER_IN`."""
    time = time_ms / _MS_PER_MINUTE
    informed = time - person.meal_time <= _RECENT_MEAL or time - person.report_time <= _RECENT_REPORT
    row[TIME], row[IMPUTED] = time_ms, 0
    row[QUALITY] = _WARMING_UP if person.moments < _WARM_UP_MOMENTS else _OK if informed else _NO_RECENT_MEAL
    for scale in range(SCALES):
        row[SCORES + scale] = min(max(scores[scale], 0.0), 100.0)
    for k in range(IMPUTABLE):
        if time - person.draw_time > _SAME_DRAW:
            row[LEVELS + k] = np.nan
        elif person.draw_time - person.times[k] <= _SAME_DRAW:
            row[LEVELS + k] = person.levels[k]
        else:  # solve the definition of the excess for the level
            fasting, excess = person.fasting[k] if person.fasts[k] else model.typical[k], person.excess[k]
            above_fasting = excess * (2 * fasting + _LEVEL_PADDING * model.typical[k]) / (1 - excess)
            row[LEVELS + k] = max(fasting + above_fasting, 0.0)
            row[IMPUTED] += 1 << k
