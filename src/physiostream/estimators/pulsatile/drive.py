"""The hidden state behind a hormone's secretion: its filter, smoother and EM, and the live index on top of them.

The state x is a random walk plus, optionally, a daily rhythm of two harmonics. Each bin sees it three ways:

    P(pulse) = 1 / (1 + exp(-(pulse_offset + pulse_gain · x)))      β0, β1
    size     = size_offset + size_gain · x + noise                  γ0, γ1, σν²
    level    = level_offset + level_gain · x + noise                δ0, δ1, σω²

Without the rhythm this is the filter of Xiang, Khazaei and Faghih (2025), doi 10.3389/fendo.2025.1638568.
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, State, kernel

MINUTE_OF_DAY, SPAN, LEVEL, LEVEL_WEIGHT, TRIALS, COUNT, SIZE, BIN_COLUMNS = range(8)
"""A bin's columns. The paper's bins have 1 for SPAN, LEVEL_WEIGHT and TRIALS; a weight of 0 turns a channel off."""
PREDICTED, PREDICTED_VARIANCE, FILTERED, FILTERED_VARIANCE, SMOOTHED, SMOOTHED_VARIANCE, _SCORE, _INFORMATION = range(8)
_TERMS = 5  # the walk, then a cosine and a sine for each harmonic
_DESIGN, _GAIN, _TRACE = 8, 8 + _TERMS, 8 + 2 * _TERMS
BY_LEVEL, BY_PULSES = range(2)
"""A bin is two updates, because plasma and pulses see the rhythm with different lags."""

STEP = 10.0
"""Minutes in one unit of SPAN or TRIALS."""
_DAY = 1440.0
_SETTLED = 1e-8
_WINDOW, _REFIT_BINS, _DAY_SLOTS = 144, 12, 48
_LONGEST_SPAN = 7 * _DAY / STEP
_PULSE_LAG = 25.0  # minutes from an onset to its confirmation
COVERS = 75.0  # minutes that one sample can speak for
Z_95 = 1.96  # standard deviations to each side of a 95% interval
QUALITIES = ("ok", "warming_up", "sparse", "dropout")
_OK, _WARMING_UP, _SPARSE, _DROPOUT = range(4)


def _numbers(names: str) -> list[tuple[str, str]]:
    return [(name, "f8") for name in names.split()]


PARAMETERS = np.dtype(
    _numbers("pulse_offset pulse_gain size_offset size_gain size_variance")
    + _numbers("level_offset level_gain level_variance process_variance")
)
MODEL = np.dtype(
    [
        ("prior", PARAMETERS),
        ("guarded", "?"),
        ("gain_precision", "f8"),  # of the prior on each gain
        ("variance_count", "f8"),  # the prior on each variance is worth this many bins
        ("terms", "i8"),  # 1 for the walk alone, 5 with the rhythm
        ("rhythm_variance", "f8"),  # of the daily cosine and sine, before any sample
        ("overtone_share", "f8"),  # the same for the 12-hour pair, relative to that
        ("forgetting", "f8"),  # of the rhythm, in each step
        ("pulse_weight", "f8"),  # above 1 because evenly spaced pulses say more than coin tosses would
        ("level_memory", "f8"),  # levels are independent this many plasma lags apart
        ("bin_minutes", "f8"),
        ("margin", "f8"),  # changes in the state that are too small or brief to see, or to matter
    ],
    align=True,
)
BELIEF = np.dtype([("mean", "f8", _TERMS), ("covariance", "f8", (_TERMS, _TERMS))])
TRACKER = np.dtype(
    [
        ("parameters", PARAMETERS),
        ("oldest", BELIEF),  # before the window's first bin
        ("newest", BELIEF),  # after its last
        ("current", BELIEF),  # after the open bin too
        *_numbers("began time waited closed lag coverage median bins levels"),
        ("open", "f8", BIN_COLUMNS),
        ("day", "f4", _DAY_SLOTS),  # the state at each half hour of the last day
        ("window", "f4", (_WINDOW, BIN_COLUMNS)),
    ]
)


def published_model() -> State:
    """For `converge`: the walk alone, and EM without guards."""
    model = np.zeros(1, MODEL)
    model["terms"] = model["pulse_weight"] = 1
    return model


@kernel
def _project(belief: Any, terms: int, minute: float, trace: Floats) -> tuple[float, float]:
    """The mean and variance of x at this time of day. Its design and covariance with each term go into `trace`."""
    trace[_DESIGN] = 1
    if terms > 1:
        cos, sin = math.cos(2 * math.pi * minute / _DAY), math.sin(2 * math.pi * minute / _DAY)
        trace[_DESIGN + 1], trace[_DESIGN + 2] = cos, sin
        trace[_DESIGN + 3], trace[_DESIGN + 4] = cos * cos - sin * sin, 2 * sin * cos
    mean, variance = 0.0, 0.0
    for i in range(terms):
        gain = 0.0
        for j in range(terms):
            gain += belief.covariance[i, j] * trace[_DESIGN + j]
        trace[_GAIN + i] = gain
        mean += belief.mean[i] * trace[_DESIGN + i]
        variance += gain * trace[_DESIGN + i]
    return mean, variance


@kernel
def _pulse_update(
    mean: float, variance: float, offset: float, gain: float, trials: float, count: float, weight: float
) -> tuple[float, float]:
    """The posterior's mode by Newton's method, and the variance that matches its curvature there."""
    mode, curvature = mean, 1 / variance
    for _ in range(50):
        chance = 1 / (1 + math.exp(-offset - gain * mode))
        curvature = 1 / variance + weight * trials * gain**2 * chance * (1 - chance)
        move = (weight * gain * (count - trials * chance) - (mode - mean) / variance) / curvature
        mode += min(max(move, -1.0), 1.0)  # full steps can leap back and forth over the mode
        if abs(move) < 1e-12:
            break
    return mode, 1 / curvature


@kernel
def _rhythm_variance(model: Any, term: int) -> float:
    return float(model.rhythm_variance * (1 if term < 3 else model.overtone_share))


@kernel
def _filter(belief: Any, fit: Any, model: Any, lag: float, row: Floats, traces: Floats) -> None:
    """Take in one bin."""
    terms = model.terms
    belief.covariance[0, 0] += fit.process_variance * row[SPAN]
    for i in range(1, terms):  # in proportion to the doubt, so that noisy people adapt as fast as any
        doubt = min(belief.covariance[i, i], _rhythm_variance(model, i) / 4)
        belief.covariance[i, i] += model.forgetting * row[SPAN] * doubt
    for update in range(2):
        trace = traces[update]
        if update == BY_LEVEL:
            delay, offset, gain = lag, fit.level_offset, fit.level_gain
            seen, precision = row[LEVEL], row[LEVEL_WEIGHT] / fit.level_variance
        else:
            delay, offset, gain = _PULSE_LAG, fit.size_offset, fit.size_gain
            seen, precision = row[SIZE], row[COUNT] / fit.size_variance
        before, doubt = _project(belief, terms, row[MINUTE_OF_DAY] - delay, trace)
        variance = 1 / (1 / doubt + gain**2 * precision)
        mean = before + variance * gain * precision * (seen - offset - gain * before)
        if update == BY_PULSES and row[TRIALS] > 0:
            mean, variance = _pulse_update(
                mean, variance, fit.pulse_offset, fit.pulse_gain, row[TRIALS], row[COUNT], model.pulse_weight
            )
        score, information = (mean - before) / doubt, (doubt - variance) / doubt**2
        for i in range(terms):
            belief.mean[i] += trace[_GAIN + i] * score
            for j in range(terms):
                belief.covariance[i, j] -= trace[_GAIN + i] * trace[_GAIN + j] * information
        trace[PREDICTED], trace[PREDICTED_VARIANCE] = before, doubt
        trace[FILTERED], trace[FILTERED_VARIANCE] = mean, variance
        trace[_SCORE], trace[_INFORMATION] = score, information


@kernel
def _smooth(belief: Any, fit: Any, model: Any, lag: float, bins: Floats) -> tuple[Floats, float]:
    """Filter `belief` through `bins`, then smooth backwards. Give the traces, and the walk's summed squared steps.
    This is the Rauch-Tung-Striebel smoother in Bryson and Frazier's form, which inverts no matrix.
    """
    terms, traces = model.terms, np.zeros((len(bins), 2, _TRACE))
    for k in range(len(bins)):
        _filter(belief, fit, model, lag, bins[k], traces[k])
    scores, informations, informed = np.zeros(_TERMS), np.zeros((_TERMS, _TERMS)), np.zeros(_TERMS)
    steps, variance = 0.0, fit.process_variance
    for k in range(len(bins) - 1, -1, -1):
        for update in range(1, -1, -1):
            trace = traces[k, update]
            pull, spread = 0.0, 0.0
            for i in range(terms):
                informed[i] = 0
                for j in range(terms):
                    informed[i] += informations[i, j] * trace[_GAIN + j]
                pull += trace[_GAIN + i] * scores[i]
                spread += trace[_GAIN + i] * informed[i]
            left, information = trace[FILTERED_VARIANCE] / trace[PREDICTED_VARIANCE], trace[_INFORMATION]
            trace[SMOOTHED] = trace[FILTERED] + left * pull
            trace[SMOOTHED_VARIANCE] = trace[FILTERED_VARIANCE] - left**2 * spread
            for i in range(terms):
                scores[i] += trace[_DESIGN + i] * (trace[_SCORE] - information * pull)
                for j in range(terms):
                    own = trace[_DESIGN + i] * trace[_DESIGN + j] * (1 + information * spread)
                    shared = trace[_DESIGN + i] * informed[j] + informed[i] * trace[_DESIGN + j]
                    informations[i, j] += information * (own - shared)
        if k > 0:
            steps += variance + variance**2 * bins[k, SPAN] * (scores[0] ** 2 - informations[0, 0])
    return traces, steps


@kernel
def _regress(
    bins: Floats, traces: Floats, update: np.int64, gain: float, precision: float, variance: float, count: float
) -> tuple[float, float, float]:
    """One Gaussian channel's offset, gain and variance, pulled towards `gain` and `variance` as hard as is asked."""
    column, weights = (LEVEL, LEVEL_WEIGHT) if update == BY_LEVEL else (SIZE, COUNT)
    total, mean_x, mean_y, xx, xy, yy = 1e-300, 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(len(bins)):
        weight = bins[k, weights]
        total += weight
        x, y, share = traces[k, update, SMOOTHED] - mean_x, bins[k, column] - mean_y, weight / total
        mean_x, mean_y = mean_x + share * x, mean_y + share * y
        xx += weight * ((1 - share) * x * x + traces[k, update, SMOOTHED_VARIANCE])
        xy += weight * (1 - share) * x * y
        yy += weight * (1 - share) * y * y
    gain = (xy + precision * gain) / (xx + precision)
    if count > 0:
        gain = max(gain, 0.0)
    return mean_y - gain * mean_x, gain, (yy - 2 * gain * xy + gain**2 * xx + count * variance) / (total + count)


@kernel
def _maximize(fit: Any, model: Any, bins: Floats, traces: Floats, steps: float) -> None:
    """The M-step. Unguarded it is the paper's, with β fixed.

    Guarded, the level's offset and gain stay put, which pins the state's sign and scale; without a level, β does.
    The other gains cannot go negative, and priors keep every variance from collapsing.
    """
    prior, count = model.prior, model.variance_count
    pulses, levels = 0.0, 0.0
    for k in range(len(bins)):
        pulses, levels = pulses + bins[k, COUNT], levels + bins[k, LEVEL_WEIGHT]
    fit.process_variance = (steps + count * prior.process_variance) / (len(bins) + count)
    if pulses >= 2:
        precision = model.gain_precision * prior.size_variance
        fit.size_offset, fit.size_gain, fit.size_variance = _regress(
            bins, traces, np.int64(BY_PULSES), prior.size_gain, precision, prior.size_variance, count
        )
    if levels > 0:
        offset, gain, fit.level_variance = _regress(
            bins, traces, np.int64(BY_LEVEL), prior.level_gain, 1e12 * model.guarded, prior.level_variance, count
        )
        if not model.guarded:
            fit.level_offset, fit.level_gain = offset, gain
    if model.guarded and pulses < 2:
        fit.pulse_gain, fit.size_gain = 0, 0
    elif model.guarded and levels > 0:
        _regress_pulses(fit, model, bins, traces)


@kernel
def _regress_pulses(fit: Any, model: Any, bins: Floats, traces: Floats) -> None:
    """One Newton step of a logistic regression on the smoothed state."""
    prior, precision = model.prior, model.gain_precision / model.pulse_weight
    by_offset, by_gain, oo, og, gg = 0.0, precision * (prior.pulse_gain - fit.pulse_gain), 1.0, 0.0, precision
    for k in range(len(bins)):
        x, variance = traces[k, BY_PULSES, SMOOTHED], traces[k, BY_PULSES, SMOOTHED_VARIANCE]
        chance = 1 / (1 + math.exp(-fit.pulse_offset - fit.pulse_gain * x))
        error, weight = bins[k, COUNT] - bins[k, TRIALS] * chance, bins[k, TRIALS] * chance * (1 - chance)
        by_offset, by_gain = by_offset + error, by_gain + error * x - weight * fit.pulse_gain * variance
        oo, og, gg = oo + weight, og + weight * x, gg + weight * (x * x + variance)
    move = min(max((oo * by_gain - og * by_offset) / (oo * gg - og**2), -min(fit.pulse_gain, 1.0)), 1.0)
    fit.pulse_gain += move
    fit.pulse_offset += min(max((by_offset - og * move) / oo, -1.0), 1.0)


@kernel
def converge(fits: State, models: State, bins: Floats, start: float, most: int) -> tuple[Floats, int]:
    """Smooth a whole recording, and refit `fits` by EM until they settle or `most` updates are made.

    Give the last pass's traces, and the number of updates.
    """
    fit, model, values, updates = fits[0], models[0], fits.view(np.float64), 0
    change = math.inf
    while True:
        belief = np.zeros(1, BELIEF)[0]
        belief.mean[0], belief.covariance[0, 0] = start, 1 if model.guarded else fit.process_variance
        traces, steps = _smooth(belief, fit, model, 0.0, bins)
        if updates == most or change < _SETTLED:
            return traces, updates
        before = values.copy()
        _maximize(fit, model, bins, traces, steps)
        change, updates = 0.0, updates + 1
        for i in range(len(values)):
            change += abs(values[i] - before[i]) / len(values)
        if not model.guarded:
            start = traces[0, BY_PULSES, SMOOTHED]


@kernel
def _copy(belief: Any, source: Any) -> None:
    for i in range(_TERMS):
        belief.mean[i] = source.mean[i]
        for j in range(_TERMS):
            belief.covariance[i, j] = source.covariance[i, j]


@kernel
def _refit(tracker: Any, model: Any, traces: Floats) -> None:
    """EM over the window, which also renews the belief and the last day's states. Then slide the window."""
    bins = np.zeros((int(tracker.bins), BIN_COLUMNS))
    for k in range(len(bins)):
        for column in range(BIN_COLUMNS):
            bins[k, column] = tracker.window[k, column]
    for _ in range(3 if len(bins) < _WINDOW // 2 else 1):  # once the parameters are near, one iteration keeps up
        _copy(tracker.newest, tracker.oldest)
        smoothed, steps = _smooth(tracker.newest, tracker.parameters, model, tracker.lag, bins)
        _maximize(tracker.parameters, model, bins, smoothed, steps)
    time = tracker.closed
    for k in range(len(bins) - 1, -1, -1):
        since = max(time - bins[k, SPAN] * STEP, tracker.closed - _DAY)
        _remember(tracker, since, time, smoothed[k, BY_PULSES, SMOOTHED])
        time = since
    if len(bins) == _WINDOW:
        tracker.bins -= _REFIT_BINS
        for k in range(_WINDOW):
            if k < _REFIT_BINS:
                _filter(tracker.oldest, tracker.parameters, model, tracker.lag, bins[k], traces)
            else:
                for column in range(BIN_COLUMNS):
                    tracker.window[k - _REFIT_BINS, column] = bins[k, column]


@kernel
def _remember(tracker: Any, since: float, until: float, state: float) -> None:
    """Note the state for the half hours in this span. A gap keeps those of the day before."""
    width = _DAY / _DAY_SLOTS
    for slot in range(int(max(since, until - COVERS) // width) + 1, int(until // width) + 1):
        tracker.day[slot % _DAY_SLOTS] = state


@kernel
def _median(day: Any) -> float:
    ordered, count = np.zeros(_DAY_SLOTS), 0
    for slot in range(_DAY_SLOTS):
        if not math.isnan(day[slot]):
            place = count
            while place > 0 and ordered[place - 1] > day[slot]:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = day[slot]
            count += 1
    return float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else math.nan


@kernel
def _begin(tracker: Any, model: Any, now: float, level: float) -> None:
    fit, prior = tracker.parameters, model.prior
    fit.level_offset, fit.level_gain, fit.level_variance = level, prior.level_gain, prior.level_variance
    fit.pulse_offset, fit.size_variance, fit.process_variance = prior.pulse_offset, 1, prior.process_variance
    tracker.oldest.covariance[0, 0] = 1
    for i in range(1, model.terms):
        tracker.oldest.covariance[i, i] = _rhythm_variance(model, i)
    _copy(tracker.newest, tracker.oldest)
    tracker.began, tracker.time, tracker.closed = now, now, now - STEP


@kernel
def _gather(tracker: Any, model: Any, now: float, news: Any, trace: Floats) -> None:
    """Add a sample's evidence to the open bin."""
    waited, row = now - tracker.time, tracker.open
    if waited > _DAY or tracker.bins + tracker.levels == 0:
        tracker.median = math.nan
        for slot in range(_DAY_SLOTS):
            tracker.day[slot] = math.nan
    if waited > COVERS or tracker.levels == 0:
        tracker.levels = 0
        for column in range(BIN_COLUMNS):
            row[column] = 0
    tracker.time, tracker.lag, tracker.levels = now, news.lag, tracker.levels + 1
    tracker.coverage = tracker.coverage * math.exp(-waited / _DAY) + min(waited, COVERS) / _DAY
    level, fit = news.level, tracker.parameters
    if model.terms > 1:  # no spike may pull harder than four standard deviations
        mean, variance = _project(tracker.newest, model.terms, (now - news.lag) % _DAY, trace)
        reach = 4 * math.sqrt(variance + fit.level_variance + fit.process_variance * waited / STEP)
        level = min(max(level, fit.level_offset + mean - reach), fit.level_offset + mean + reach)
    row[MINUTE_OF_DAY], row[SPAN] = now % _DAY, min((now - tracker.closed) / STEP, _LONGEST_SPAN)
    row[LEVEL] += (level - row[LEVEL]) / tracker.levels
    # Plasma remembers a pulse for hours, so close samples are not independent evidence.
    row[LEVEL_WEIGHT] = min(row[SPAN] * STEP, COVERS) / max(model.level_memory * news.lag, COVERS)
    row[TRIALS] += news.watched / STEP
    if news.count > 0:
        row[COUNT] += news.count
        row[SIZE] += (news.log_size - news.count * row[SIZE]) / row[COUNT]


@kernel
def _close(tracker: Any, model: Any, traces: Floats) -> None:
    """Move the open bin into the window."""
    _remember(tracker, tracker.closed, tracker.time, traces[BY_PULSES, FILTERED])
    _copy(tracker.newest, tracker.current)
    for column in range(BIN_COLUMNS):
        tracker.window[int(tracker.bins), column] = tracker.open[column]
    tracker.bins, tracker.levels, tracker.closed = tracker.bins + 1, 0, tracker.time
    if tracker.bins % _REFIT_BINS == 0:
        _refit(tracker, model, traces)
        _copy(tracker.current, tracker.newest)
    tracker.median = _median(tracker.day)


@kernel
def track(state: State, models: State, minutes: Floats, evidence: State) -> Floats:
    """A row for each sample: a free column, quality, the index, the state, its 95% interval, and its median.

    States are given with the level's offset, so each is the logarithm of the level that it would sustain.
    """
    tracker, model = state[0].tracker, models[0]
    fit = tracker.parameters
    rows, traces, row = np.zeros((len(minutes), 7)), np.zeros((2, _TRACE)), np.zeros(BIN_COLUMNS)
    for sample in range(len(minutes)):
        now, news = minutes[sample], evidence[sample]
        if not math.isnan(news.level):
            if fit.level_variance == 0:
                _begin(tracker, model, now, news.level)
            tracker.waited = now - tracker.time
            _gather(tracker, model, now, news, traces[0])
            for column in range(BIN_COLUMNS):
                row[column] = tracker.open[column]
            _copy(tracker.current, tracker.newest)
            _filter(tracker.current, fit, model, tracker.lag, row, traces)
            if now - tracker.closed > model.bin_minutes - 1:
                _close(tracker, model, traces)
        mean, variance = _project(tracker.current, model.terms, now % _DAY, traces[0])
        median = mean if math.isnan(tracker.median) else tracker.median
        index = math.erfc((median - mean) / math.sqrt(2 * (variance + model.margin**2))) / 2
        if news.dropout:
            quality = _DROPOUT
        elif tracker.coverage < 0.5 and tracker.waited > COVERS:
            quality = _SPARSE
        else:
            quality = _WARMING_UP if tracker.coverage < 0.5 or now - tracker.began < _DAY else _OK
        rows[sample, 1] = quality
        state_now, reach = fit.level_offset + mean, Z_95 * math.sqrt(variance)
        for column, cell in enumerate(
            (index, state_now, state_now - reach, state_now + reach, fit.level_offset + median)
        ):
            rows[sample, 2 + column] = cell if quality <= _WARMING_UP else math.nan
    return rows
