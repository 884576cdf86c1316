"""The kernels of the appetite estimator. `appetite.Appetite` owns their arrays; times here are in minutes.

    scores = network(hormones, their products, their spectra, meals) + what the person's own reports have shown

A hormone enters as its excess, (level - fasting) / (level + fasting), so that assays need not agree. The second term
is a Kalman filter on the network's errors. Each scale has four hidden parts: three lasting (an offset, and the size of
a meal's early and late effects), and a passing mood, which a large meal overrides.

The paper is "Feed-forward neural network model for hunger and satiety related VAS score prediction".
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

HORMONES = ("glp1", "cck", "pyy", "ghrelin")
PAPERS = 3
"""The first three are the paper's, and can be imputed."""
SCALES = 4
FIRST_REPORT, MEAL, ASK = 4, 8, 9
"""Channels: the hormones, then the scales from hunger on, a meal, and a request for a row that teaches nothing."""
WINDOW, TAPERS, BANDS = 8, 2, 3
"""The spectra take this many points a quarter of an hour apart, and give 0, 0.5 and 1 cycles an hour."""
HIDDEN = (16, 8)
PARTS = 4
LOOK_AHEAD = 360

_FADES = (30, 90, 270)  # minutes in which a meal's three traces fall to 1/e
_TERMS = ("glp1", "cck", "pyy", "glp1_cck", "glp1_pyy", "cck_pyy", "glp1_cck_pyy")
MEAL_INPUTS = tuple(f"{what}_fading_in_{fade}_min" for what in ("meal", "energy") for fade in _FADES)
IMPUTER_INPUTS = (*MEAL_INPUTS, *HORMONES[:PAPERS], *(f"has_{name}" for name in HORMONES[:PAPERS]))
INPUTS = (*MEAL_INPUTS, "ghrelin", *_TERMS, *(f"{term}_power_{band}" for band in range(BANDS) for term in _TERMS))
_MEAL_INPUTS, _INPUTS, _HORMONES = len(MEAL_INPUTS), len(INPUTS), len(HORMONES)

QUALITIES = ("ok", "warming_up", "no_recent_meal")
SCORES, HUNGER_IN, LEVELS, IMPUTED, WIDTH = 2, 6, 7, 10, 11
"""A row's columns, after its time and quality. `IMPUTED` has a bit for each of the levels."""

_MS = 60_000.0
_STEP = 15
_SAME_DRAW = 20  # minutes within which samples of different hormones describe one moment
_LONGEST_GAP = 100
_ONSET, _EMPTYING = 4, 120  # minutes for a meal to take effect, and to leave the stomach
_STALE = 90  # minutes in which a hormone's last excess fades to 1/e
_WORK = max(*HIDDEN, PARTS * SCALES)
_TYPICAL_KCAL = 500.0


# The imputer has the same shape, padded with zeros, so that one compiled kernel serves both.
_LAYERS = {"direct": (_INPUTS, SCALES), "first": (_INPUTS, HIDDEN[0]), "second": HIDDEN, "third": (HIDDEN[1], SCALES)}
_NETWORK = np.dtype([(name, "f8", (rows + 1, columns)) for name, (rows, columns) in _LAYERS.items()])
WEIGHTS = np.dtype(
    [
        ("network", _NETWORK),
        ("imputer", _NETWORK),
        ("typical", "f8", _HORMONES),
        ("waves", "f8", (BANDS, 2 * TAPERS, WINDOW)),  # each taper times the band's cosine, and its sine
        ("errors", "f8", (SCALES, SCALES)),
        ("shares", "f8", PARTS),
        ("memories", "f8", PARTS),
        ("noise", "f8"),
        ("hungry", "f8"),
    ]
)
STATE = np.dtype(
    [
        *((name, "f8") for name in ("time", "moments", "meal_time", "draw_time", "report_time", "filter_time")),
        *((name, "f8", _HORMONES) for name in ("times", "levels", "fasting", "fasts", "excess")),
        ("energy", "f8"),
        ("before_meal", "f8", _MEAL_INPUTS),
        ("window", "f8", (PAPERS, WINDOW)),
        ("power", "f8", (BANDS, PAPERS)),
        ("parts", "f8", PARTS * SCALES),
        ("covariance", "f4", (PARTS * SCALES, PARTS * SCALES)),
    ]
)


@kernel
def advance(state: State, weights: State, times: Floats, channels: Ints, values: Floats, seen: Floats) -> Floats:
    """A row for each sample, but none for a meal before the first hormone or report.

    `times` are in milliseconds. A meal's value is its energy, or NaN. If `seen` has a row for each sample, it is
    filled with the network's inputs.
    """
    person, model = state[0], weights[0]
    rows, row = np.empty((len(times), WIDTH)), 0
    inputs, scores, work = np.zeros(_INPUTS), np.zeros(SCALES), np.zeros((3, _WORK))
    for i in range(len(times)):
        time, channel = times[i] / _MS, channels[i]
        if channel < MEAL and time > person.time:
            person.time, person.moments = time, person.moments + 1
        if channel < FIRST_REPORT:
            _draw(person, model, time, channel, values[i], inputs, scores, work)
        elif channel == MEAL:
            _eat(person, time, values[i], inputs)
            if person.moments == 0:
                continue
        elif channel != ASK:
            _age(person, model, time)
            _score(person, model, time, inputs, scores, work)
            _report(person, model, channel - FIRST_REPORT, values[i] - scores[channel - FIRST_REPORT], inputs, work)
            person.report_time = time
        rows[row, HUNGER_IN] = _minutes_to_hunger(person, model, time, inputs, scores, work)
        _score(person, model, time, inputs, scores, work)
        _describe(person, model, times[i], scores, rows[row])
        row += 1
        if len(seen):
            for j in range(_INPUTS):
                seen[i, j] = inputs[j]
    return rows[:row]


@kernel
def _draw(
    person: Any, model: Any, time: float, hormone: int, level: float, inputs: Floats, imputed: Floats, work: Floats
) -> None:
    """Take in one hormone, impute those that this draw lacks, and slide the window."""
    if time - person.meal_time > 240 or time == person.meal_time or person.fasts[hormone] == 0:
        minutes = min(time - person.times[hormone], 15.0)
        person.fasts[hormone] = min(person.fasts[hormone] + minutes, 1440.0)
        person.fasting[hormone] += (level - person.fasting[hormone]) * minutes / person.fasts[hormone]
    person.times[hormone], person.levels[hormone] = time, level
    fasting = person.fasting[hormone]
    person.excess[hormone] = (level - fasting) / (level + fasting + 0.2 * model.typical[hormone])
    if hormone >= PAPERS:
        return
    _meal_inputs(person, time, inputs)
    for k in range(PAPERS):
        has = time - person.times[k] <= _SAME_DRAW
        inputs[_MEAL_INPUTS + k], inputs[_MEAL_INPUTS + PAPERS + k] = person.excess[k] * has, has
    _evaluate(model.imputer, inputs, imputed, work)
    for k in range(PAPERS):
        if time - person.times[k] > _SAME_DRAW:
            person.excess[k] = min(max(imputed[k], -0.9), 0.9)
        _slide(person, model, time, k)
    person.draw_time = time


@kernel
def _slide(person: Any, model: Any, time: float, hormone: int) -> None:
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
def _eat(person: Any, time: float, energy: float, inputs: Floats) -> None:
    """The trials had one meal a visit, so what is left of earlier meals joins this one, and the clock restarts."""
    _meal_inputs(person, time, inputs)
    for j in range(_MEAL_INPUTS):
        person.before_meal[j] = inputs[j]
    left = math.exp((person.meal_time - time) / _EMPTYING)
    person.meal_time, person.energy = time, person.energy * left + (_TYPICAL_KCAL if math.isnan(energy) else energy)


@kernel
def _meal_inputs(person: Any, time: float, inputs: Floats) -> None:
    waiting = math.exp((person.meal_time - time) / _ONSET)
    size = min(2 * person.energy / (person.energy + _TYPICAL_KCAL), 1.6)  # no more than the trials' largest meal
    for j in range(len(_FADES)):
        trace = math.exp((person.meal_time - time) / _FADES[j]) - waiting
        inputs[j] = trace + waiting * person.before_meal[j]
        inputs[3 + j] = size * trace + waiting * person.before_meal[3 + j]


@kernel
def _terms(glp1: float, cck: float, pyy: float, inputs: Floats, first: int) -> None:
    for j, term in enumerate((glp1, cck, pyy, glp1 * cck, glp1 * pyy, cck * pyy, glp1 * cck * pyy)):
        inputs[first + j] = term


@kernel
def _layer(matrix: Floats, inputs: Floats, least: float, sums: Floats) -> None:
    """Add a layer's output to `sums`. Inputs below `least` count as `least`."""
    for j in range(len(matrix)):
        strength = max(inputs[j], least) if j < len(matrix) - 1 else 1.0
        if strength != 0:
            for k in range(matrix.shape[1]):
                sums[k] += strength * matrix[j, k]


@kernel
def _evaluate(network: Any, inputs: Floats, outputs: Floats, work: Floats) -> None:
    for k in range(HIDDEN[0]):
        work[0, k] = work[1, k] = outputs[k % SCALES] = 0.0
    _layer(network.first, inputs, -np.inf, work[0])
    _layer(network.second, work[0], 0.0, work[1])
    _layer(network.third, work[1], 0.0, outputs)
    _layer(network.direct, inputs, -np.inf, outputs)


@kernel
def _loading(part: int, inputs: Floats) -> float:
    """How much of a hidden part shows in a score."""
    return (1.0, inputs[0], inputs[2], 1 - 0.6 * inputs[5])[part]


@kernel
def _score(person: Any, model: Any, time: float, inputs: Floats, scores: Floats, work: Floats) -> None:
    """The scores at `time`, now or ahead, if nothing more is heard. Hormones fade towards their fasting levels."""
    _meal_inputs(person, time, inputs)
    inputs[_MEAL_INPUTS] = person.excess[PAPERS] * math.exp((person.times[PAPERS] - time) / _STALE)
    left, excess = math.exp((person.draw_time - time) / _STALE), person.excess
    _terms(excess[0] * left, excess[1] * left, excess[2] * left, inputs, _MEAL_INPUTS + 1)
    for band in range(BANDS):
        power, first = person.power[band], _MEAL_INPUTS + 1 + len(_TERMS) * (band + 1)
        _terms(power[0] * left, power[1] * left, power[2] * left, inputs, first)
    _evaluate(model.network, inputs, scores, work)
    for part in range(PARTS):
        showing = _loading(part, inputs) * math.exp((person.filter_time - time) / model.memories[part])
        for scale in range(SCALES):
            scores[scale] += showing * person.parts[part * SCALES + scale]


@kernel
def _age(person: Any, model: Any, time: float) -> None:
    """The filter's prediction step: each part decays towards its prior."""
    if time == person.filter_time:
        return
    left = np.empty(PARTS * SCALES)
    for j in range(len(left)):
        part = j // SCALES
        left[j] = math.exp((person.filter_time - time) / model.memories[part]) if person.filter_time else 0.0
        person.parts[j] *= left[j]
    for j in range(len(left)):
        for k in range(len(left)):
            person.covariance[j, k] *= left[j] * left[k]
        renewed = (1 - left[j] ** 2) * model.shares[j // SCALES]
        for scale in range(SCALES):
            person.covariance[j, j - j % SCALES + scale] += renewed * model.errors[j % SCALES, scale]
    person.filter_time = time


@kernel
def _report(person: Any, model: Any, scale: int, error: float, inputs: Floats, work: Floats) -> None:
    """The filter's update step. The scales' errors are correlated, so a report on one informs the others."""
    spread, variance = work[2], model.noise * model.errors[scale, scale]
    for j in range(PARTS * SCALES):
        spread[j] = 0.0
        for part in range(PARTS):
            spread[j] += person.covariance[j, part * SCALES + scale] * _loading(part, inputs)
    for part in range(PARTS):
        variance += spread[part * SCALES + scale] * _loading(part, inputs)
    for j in range(PARTS * SCALES):
        gain = spread[j] / variance
        person.parts[j] += gain * error
        for k in range(PARTS * SCALES):
            person.covariance[j, k] -= gain * spread[k]


@kernel
def _minutes_to_hunger(person: Any, model: Any, time: float, inputs: Floats, scores: Floats, work: Floats) -> float:
    ahead, before = max(0.0, person.meal_time + _STEP - time), np.nan  # a meal just begun gets time to work
    while ahead < LOOK_AHEAD + 30:
        _score(person, model, time + ahead, inputs, scores, work)
        if scores[0] >= model.hungry:
            early = ahead if math.isnan(before) else 30 * (scores[0] - model.hungry) / (scores[0] - before)
            return float(min(ahead - early, LOOK_AHEAD))
        ahead, before = ahead + 30, scores[0]
    return LOOK_AHEAD


@kernel
def _describe(person: Any, model: Any, time_ms: float, scores: Floats, row: Floats) -> None:
    time = time_ms / _MS
    informed = time - person.meal_time <= 1440 or time - person.report_time <= 180
    row[0], row[1], row[IMPUTED] = time_ms, 1 if person.moments < 3 else 0 if informed else 2, 0
    for scale in range(SCALES):
        row[SCORES + scale] = min(max(scores[scale], 0.0), 100.0)
    for k in range(PAPERS):
        if time - person.draw_time > _SAME_DRAW:
            row[LEVELS + k] = np.nan
        elif person.draw_time - person.times[k] <= _SAME_DRAW:
            row[LEVELS + k] = person.levels[k]
        else:
            fasting, excess = person.fasting[k] if person.fasts[k] else model.typical[k], person.excess[k]
            row[LEVELS + k] = max(fasting + excess * (2 * fasting + 0.2 * model.typical[k]) / (1 - excess), 0.0)
            row[IMPUTED] += 1 << k
