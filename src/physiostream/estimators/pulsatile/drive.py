"""Estimate the hidden state behind a hormone's secretion with a filter, a smoother and EM, and compute the live index.

The state x is a random walk plus, optionally, a daily rhythm of two harmonics. Each bin sees it three ways:

    P(pulse) = 1 / (1 + exp(-(pulse_offset + pulse_gain · x)))      β0, β1
    size     = size_offset + size_gain · x + noise                  γ0, γ1, σν²
    level    = level_offset + level_gain · x + noise                δ0, δ1, σω²

Without the rhythm this is the filter of Xiang, Khazaei and Faghih (2025), doi 10.3389/fendo.2025.1638568.
Levels and sizes are natural logarithms, and times are in minutes. Where a constant's comment says only what it does,
its value was chosen by trial.
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, State, kernel

MINUTE_OF_DAY, SPAN, LEVEL, LEVEL_WEIGHT, TRIALS, COUNT, SIZE, BIN_COLUMNS = range(8)
"""These are a bin's columns. The paper's bins have 1 for SPAN, LEVEL_WEIGHT and TRIALS; 0 turns a channel off.

SPAN is the time since the bin before, and TRIALS the time that was searched for pulses, both in steps. COUNT is the
number of pulses and SIZE their mean log size. LEVEL is the mean log level, worth LEVEL_WEIGHT independent samples.
"""
PREDICTED, PREDICTED_VARIANCE, FILTERED, FILTERED_VARIANCE, SMOOTHED, SMOOTHED_VARIANCE, _SCORE, _INFORMATION = range(8)
"""These are the first columns of a trace, which records one update of the filter for the smoother to use."""
_WALK, _DAILY_COS, _DAILY_SIN, _OVERTONE_COS, _OVERTONE_SIN, TERMS = range(6)
"""The state is a sum of these terms: the walk, and a cosine and a sine each for 24 hours and for 12."""
_DESIGN = _INFORMATION + 1  # a trace goes on with each term's factor in x
_GAIN = _DESIGN + TERMS  # and then with each term's covariance with x
_TRACE = _GAIN + TERMS
BY_LEVEL, BY_PULSES, _UPDATES = range(3)
"""A bin is two updates, because plasma and pulses see the rhythm with different lags."""
_TIME, QUALITY, INDEX, STATE, LOW, HIGH, MEDIAN, _COLUMNS = range(8)
"""These are the columns that `track` returns."""
QUALITIES = ("ok", "warming_up", "sparse", "dropout")
OK, _WARMING_UP, _SPARSE, _DROPOUT = range(len(QUALITIES))

STEP = 10.0
"""One unit of SPAN or TRIALS is this many minutes, which is the paper's sampling interval."""
COVERS = 75.0
"""One sample stands for at most this many minutes, so that hourly samples leave no gap even when one is late."""
Z_95 = 1.96  # standard deviations to each side of a 95% interval
_DAY = 1440.0
_SETTLED = 1e-8  # EM has converged once an update moves the parameters by less than this, on average
_WINDOW, _REFIT_BINS = 144, 12  # EM sees this many bins, and runs this often: three days and six hours, with the rhythm
_EARLY_ITERATIONS = 3  # of EM in each refit until the window is half full; after that, one keeps up
_DAY_SLOTS = 48  # the median is taken over the state at each half hour of the last day
_LONGEST_SPAN = 7 * _DAY / STEP  # a longer gap adds no more variance than a week does
_PULSE_LAG = 25.0  # minutes from an onset to its confirmation
_ENOUGH_COVERAGE = 0.5  # the share of recent time that samples must cover for the index to be `ok`
_MOST_DEVIATIONS = 4  # a level is clipped this many standard deviations from its prediction, so a spike pulls no harder
_NEWTON_STEPS, _NEWTON_TOLERANCE = 50, 1e-12  # the limit on steps only guards against a loop without end
_PINNED = 1e12  # a prior of this precision holds a gain fixed
FEWEST_PULSES = 2
"""With fewer pulses, no line can be fitted to their sizes."""


def _numbers(names: str) -> list[tuple[str, str]]:
    return [(name, "f8") for name in names.split()]


PARAMETERS = np.dtype(
    _numbers("pulse_offset pulse_gain size_offset size_gain size_variance")
    + _numbers("level_offset level_gain level_variance process_variance")
)
"""EM fits these parameters. `process_variance` is the walk's variance in one step."""
MODEL = np.dtype(
    [
        ("prior", PARAMETERS),
        ("guarded", "?"),  # whether EM has the guards that `_maximize` describes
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
"""These settings are the same for everybody, and EM leaves them alone."""
# The field names of `PARAMETERS`, `BELIEF` and `TRACKER` are in the track's fingerprint, so they cannot be renamed.
BELIEF = np.dtype([("mean", "f8", TERMS), ("covariance", "f8", (TERMS, TERMS))])
"""A belief is a Gaussian over the terms of the state."""
TRACKER = np.dtype(
    [
        ("parameters", PARAMETERS),
        ("oldest", BELIEF),  # before the window's first bin
        ("newest", BELIEF),  # after its last
        ("current", BELIEF),  # after the open bin too
        *_numbers("began time waited closed"),  # the first sample, the last, the step between, and the last bin's end
        *_numbers("lag coverage median"),  # plasma's lag, the share of recent time with samples, and the day's median
        *_numbers("bins levels"),  # how many bins the window holds, and how many levels the open bin holds
        ("open", "f8", BIN_COLUMNS),  # the bin that is being filled
        ("day", "f4", _DAY_SLOTS),  # the state at each half hour of the last day
        ("window", "f4", (_WINDOW, BIN_COLUMNS)),
    ]
)
"""This is the live filter's state for one person."""


def published_model() -> State:
    """Return the paper's model, for `converge`: the walk alone, and EM without guards."""
    model = np.zeros(1, MODEL)
    model["terms"] = model["pulse_weight"] = 1
    return model


@kernel
def _project(belief: Any, terms: int, minute: float, trace: Floats) -> tuple[float, float]:
    """Return the mean and variance of x at this time of day, and write the design and gain columns of `trace`."""
    trace[_DESIGN + _WALK] = 1
    if terms > 1:
        cos, sin = math.cos(2 * math.pi * minute / _DAY), math.sin(2 * math.pi * minute / _DAY)
        trace[_DESIGN + _DAILY_COS], trace[_DESIGN + _DAILY_SIN] = cos, sin
        trace[_DESIGN + _OVERTONE_COS], trace[_DESIGN + _OVERTONE_SIN] = cos * cos - sin * sin, 2 * sin * cos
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
    """Return the posterior's mode, found by Newton's method, and the variance that matches its curvature there."""
    mode, curvature = mean, 1 / variance
    for _ in range(_NEWTON_STEPS):
        probability = 1 / (1 + math.exp(-offset - gain * mode))
        curvature = 1 / variance + weight * trials * gain**2 * probability * (1 - probability)
        move = (weight * gain * (count - trials * probability) - (mode - mean) / variance) / curvature
        mode += min(max(move, -1.0), 1.0)  # full steps can leap back and forth over the mode
        if abs(move) < _NEWTON_TOLERANCE:
            break
    return mode, 1 / curvature


@kernel
def _rhythm_variance(model: Any, term: int) -> float:
    """Return the prior variance of one term of the rhythm."""
    return float(model.rhythm_variance * (1 if term < _OVERTONE_COS else model.overtone_share))


@kernel
def _filter(belief: Any, fit: Any, model: Any, lag: float, row: Floats, traces: Floats) -> None:
    """Update `belief` with one bin, and record both updates in `traces`."""
    terms = model.terms
    belief.covariance[_WALK, _WALK] += fit.process_variance * row[SPAN]
    # The rhythm forgets in proportion to its own variance, so that noisy people adapt as fast as any. The cap, chosen
    # by trial, keeps that variance from growing exponentially.
    for i in range(_DAILY_COS, terms):
        term_variance = min(belief.covariance[i, i], _rhythm_variance(model, i) / 4)
        belief.covariance[i, i] += model.forgetting * row[SPAN] * term_variance
    for update in range(_UPDATES):
        trace = traces[update]
        if update == BY_LEVEL:
            delay, offset, gain = lag, fit.level_offset, fit.level_gain
            observed, precision = row[LEVEL], row[LEVEL_WEIGHT] / fit.level_variance
        else:
            delay, offset, gain = _PULSE_LAG, fit.size_offset, fit.size_gain
            observed, precision = row[SIZE], row[COUNT] / fit.size_variance
        prior_mean, prior_variance = _project(belief, terms, row[MINUTE_OF_DAY] - delay, trace)
        variance = 1 / (1 / prior_variance + gain**2 * precision)
        mean = prior_mean + variance * gain * precision * (observed - offset - gain * prior_mean)
        if update == BY_PULSES and row[TRIALS] > 0:
            mean, variance = _pulse_update(
                mean, variance, fit.pulse_offset, fit.pulse_gain, row[TRIALS], row[COUNT], model.pulse_weight
            )
        score, information = (mean - prior_mean) / prior_variance, (prior_variance - variance) / prior_variance**2
        for i in range(terms):
            belief.mean[i] += trace[_GAIN + i] * score
            for j in range(terms):
                belief.covariance[i, j] -= trace[_GAIN + i] * trace[_GAIN + j] * information
        trace[PREDICTED], trace[PREDICTED_VARIANCE] = prior_mean, prior_variance
        trace[FILTERED], trace[FILTERED_VARIANCE] = mean, variance
        trace[_SCORE], trace[_INFORMATION] = score, information


@kernel
def _smooth(belief: Any, fit: Any, model: Any, lag: float, bins: Floats) -> tuple[Floats, float]:
    """Filter `belief` through `bins`, then smooth backwards. Return the traces, and the walk's summed squared steps.

    This is the Rauch-Tung-Striebel smoother in Bryson and Frazier's form, which inverts no matrix.
    """
    terms, traces = model.terms, np.zeros((len(bins), _UPDATES, _TRACE))
    for k in range(len(bins)):
        _filter(belief, fit, model, lag, bins[k], traces[k])
    scores, informations, informed = np.zeros(TERMS), np.zeros((TERMS, TERMS)), np.zeros(TERMS)
    steps, variance = 0.0, fit.process_variance
    for k in range(len(bins) - 1, -1, -1):
        for update in range(_UPDATES - 1, -1, -1):
            trace = traces[k, update]
            pull, spread = 0.0, 0.0
            for i in range(terms):
                informed[i] = 0
                for j in range(terms):
                    informed[i] += informations[i, j] * trace[_GAIN + j]
                pull += trace[_GAIN + i] * scores[i]
                spread += trace[_GAIN + i] * informed[i]
            decay, information = trace[FILTERED_VARIANCE] / trace[PREDICTED_VARIANCE], trace[_INFORMATION]
            trace[SMOOTHED] = trace[FILTERED] + decay * pull
            trace[SMOOTHED_VARIANCE] = trace[FILTERED_VARIANCE] - decay**2 * spread
            for i in range(terms):
                scores[i] += trace[_DESIGN + i] * (trace[_SCORE] - information * pull)
                for j in range(terms):
                    own = trace[_DESIGN + i] * trace[_DESIGN + j] * (1 + information * spread)
                    shared = trace[_DESIGN + i] * informed[j] + informed[i] * trace[_DESIGN + j]
                    informations[i, j] += information * (own - shared)
        if k > 0:
            steps += variance + variance**2 * bins[k, SPAN] * (scores[_WALK] ** 2 - informations[_WALK, _WALK])
    return traces, steps


@kernel
def _regress(
    bins: Floats, traces: Floats, update: np.int64, gain: float, precision: float, variance: float, count: float
) -> tuple[float, float, float]:
    """Fit the level or the size channel on the smoothed state, and return its offset, gain and variance.

    `precision` says how hard the fit is pulled towards `gain`, and `count` how hard towards `variance`.
    """
    column, weights = (LEVEL, LEVEL_WEIGHT) if update == BY_LEVEL else (SIZE, COUNT)
    total, mean_x, mean_y, xx, xy, yy = 1e-300, 0.0, 0.0, 0.0, 0.0, 0.0  # a total of 0 could not divide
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
    """Refit the parameters to the smoothed state: the M-step of EM. Unguarded it is the paper's, with β fixed.

    Guarded, the level's offset and gain stay put, which pins the state's sign and scale; without a level, β does.
    The other gains cannot go negative, and priors keep every variance from collapsing.
    """
    prior, count = model.prior, model.variance_count
    pulses, levels = 0.0, 0.0
    for k in range(len(bins)):
        pulses, levels = pulses + bins[k, COUNT], levels + bins[k, LEVEL_WEIGHT]
    fit.process_variance = (steps + count * prior.process_variance) / (len(bins) + count)
    if pulses >= FEWEST_PULSES:
        precision = model.gain_precision * prior.size_variance
        fit.size_offset, fit.size_gain, fit.size_variance = _regress(
            bins, traces, np.int64(BY_PULSES), prior.size_gain, precision, prior.size_variance, count
        )
    if levels > 0:
        offset, gain, fit.level_variance = _regress(
            bins, traces, np.int64(BY_LEVEL), prior.level_gain, _PINNED * model.guarded, prior.level_variance, count
        )
        if not model.guarded:
            fit.level_offset, fit.level_gain = offset, gain
    if model.guarded and pulses < FEWEST_PULSES:
        fit.pulse_gain, fit.size_gain = 0, 0
    elif model.guarded and levels > 0:
        _regress_pulses(fit, model, bins, traces)


@kernel
def _regress_pulses(fit: Any, model: Any, bins: Floats, traces: Floats) -> None:
    """Take one Newton step of a logistic regression of the pulses on the smoothed state."""
    prior, precision = model.prior, model.gain_precision / model.pulse_weight
    # `by_offset` and `by_gain` are the gradient. `oo`, `og` and `gg` are the curvature in the offset and the gain.
    by_offset, by_gain, oo, og, gg = 0.0, precision * (prior.pulse_gain - fit.pulse_gain), 1.0, 0.0, precision
    for k in range(len(bins)):
        x, variance = traces[k, BY_PULSES, SMOOTHED], traces[k, BY_PULSES, SMOOTHED_VARIANCE]
        probability = 1 / (1 + math.exp(-fit.pulse_offset - fit.pulse_gain * x))
        error, weight = (
            bins[k, COUNT] - bins[k, TRIALS] * probability,
            bins[k, TRIALS] * probability * (1 - probability),
        )
        by_offset, by_gain = by_offset + error, by_gain + error * x - weight * fit.pulse_gain * variance
        oo, og, gg = oo + weight, og + weight * x, gg + weight * (x * x + variance)
    move = min(max((oo * by_gain - og * by_offset) / (oo * gg - og**2), -min(fit.pulse_gain, 1.0)), 1.0)
    fit.pulse_gain += move
    fit.pulse_offset += min(max((by_offset - og * move) / oo, -1.0), 1.0)


@kernel
def converge(fits: State, models: State, bins: Floats, start: float, most: int) -> tuple[Floats, int]:
    """Smooth a whole recording, and refit `fits` in place by EM until they settle or `most` updates are made.

    `start` is the walk's mean before the first bin. Return the last pass's traces, and the number of updates.
    The traces are indexed by bin, then by `BY_LEVEL` or `BY_PULSES`, then by a column such as `SMOOTHED`.
    """
    fit, model, values, updates = fits[0], models[0], fits.view(np.float64), 0
    change = math.inf
    while True:
        belief = np.zeros(1, BELIEF)[0]
        belief.mean[_WALK], belief.covariance[_WALK, _WALK] = start, 1 if model.guarded else fit.process_variance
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
    for i in range(TERMS):
        belief.mean[i] = source.mean[i]
        for j in range(TERMS):
            belief.covariance[i, j] = source.covariance[i, j]


@kernel
def _refit(tracker: Any, model: Any, traces: Floats) -> None:
    """Run EM over the window, which also renews the belief and the last day's states. Then slide the window."""
    bins = np.zeros((int(tracker.bins), BIN_COLUMNS))
    for k in range(len(bins)):
        for column in range(BIN_COLUMNS):
            bins[k, column] = tracker.window[k, column]
    for _ in range(_EARLY_ITERATIONS if len(bins) < _WINDOW // 2 else 1):
        _copy(tracker.newest, tracker.oldest)
        smoothed, steps = _smooth(tracker.newest, tracker.parameters, model, tracker.lag, bins)
        _maximize(tracker.parameters, model, bins, smoothed, steps)
    time = tracker.closed
    for k in range(len(bins) - 1, -1, -1):
        since = max(time - bins[k, SPAN] * STEP, tracker.closed - _DAY)
        _record_day(tracker, since, time, smoothed[k, BY_PULSES, SMOOTHED])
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
def _record_day(tracker: Any, since: float, until: float, state: float) -> None:
    """Record the state for the half hours in this span. A gap keeps those of the day before."""
    width = _DAY / _DAY_SLOTS
    for slot in range(int(max(since, until - COVERS) // width) + 1, int(until // width) + 1):
        tracker.day[slot % _DAY_SLOTS] = state


@kernel
def _median(day: Any) -> float:
    """Return the median of the day's known states, or NaN if there is none."""
    ordered, count = np.zeros(_DAY_SLOTS), 0
    for slot in range(_DAY_SLOTS):
        if not math.isnan(day[slot]):
            position = count
            while position > 0 and ordered[position - 1] > day[slot]:
                ordered[position] = ordered[position - 1]
                position -= 1
            ordered[position] = day[slot]
            count += 1
    return float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else math.nan


@kernel
def _begin(tracker: Any, model: Any, now: float, level: float) -> None:
    """Start a person's tracker from the prior and their first log level."""
    fit, prior = tracker.parameters, model.prior
    fit.level_offset, fit.level_gain, fit.level_variance = level, prior.level_gain, prior.level_variance
    fit.pulse_offset, fit.size_variance, fit.process_variance = prior.pulse_offset, 1, prior.process_variance
    tracker.oldest.covariance[_WALK, _WALK] = 1
    for i in range(_DAILY_COS, model.terms):
        tracker.oldest.covariance[i, i] = _rhythm_variance(model, i)
    _copy(tracker.newest, tracker.oldest)
    tracker.began, tracker.time, tracker.closed = now, now, now - STEP


@kernel
def _gather(tracker: Any, model: Any, now: float, evidence: Any, trace: Floats) -> None:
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
    tracker.time, tracker.lag, tracker.levels = now, evidence.lag, tracker.levels + 1
    tracker.coverage = tracker.coverage * math.exp(-waited / _DAY) + min(waited, COVERS) / _DAY
    level, fit = evidence.level, tracker.parameters
    if model.terms > 1:
        mean, variance = _project(tracker.newest, model.terms, (now - evidence.lag) % _DAY, trace)
        half_width = _MOST_DEVIATIONS * math.sqrt(variance + fit.level_variance + fit.process_variance * waited / STEP)
        level = min(max(level, fit.level_offset + mean - half_width), fit.level_offset + mean + half_width)
    row[MINUTE_OF_DAY], row[SPAN] = now % _DAY, min((now - tracker.closed) / STEP, _LONGEST_SPAN)
    row[LEVEL] += (level - row[LEVEL]) / tracker.levels
    # Plasma remembers a pulse for hours, so close samples are not independent evidence.
    row[LEVEL_WEIGHT] = min(row[SPAN] * STEP, COVERS) / max(model.level_memory * evidence.lag, COVERS)
    row[TRIALS] += evidence.searched / STEP
    if evidence.count > 0:
        row[COUNT] += evidence.count
        row[SIZE] += (evidence.log_size - evidence.count * row[SIZE]) / row[COUNT]


@kernel
def _close(tracker: Any, model: Any, traces: Floats) -> None:
    """Move the open bin into the window."""
    _record_day(tracker, tracker.closed, tracker.time, traces[BY_PULSES, FILTERED])
    _copy(tracker.newest, tracker.current)
    for column in range(BIN_COLUMNS):
        tracker.window[int(tracker.bins), column] = tracker.open[column]
    tracker.bins, tracker.levels, tracker.closed = tracker.bins + 1, 0, tracker.time
    if tracker.bins % _REFIT_BINS == 0:
        _refit(tracker, model, traces)
        _copy(tracker.current, tracker.newest)
    tracker.median = _median(tracker.day)


@kernel
def track(state: State, models: State, minutes: Floats, all_evidence: State) -> Floats:
    """Advance the tracker over the evidence of `pulses.detect`, and return a row for each sample.

    `PulsatileEstimator.update` describes the columns. The states in them include the level's offset, so each is the
    logarithm of the level that it would sustain.
    """
    tracker, model = state[0].tracker, models[0]
    fit = tracker.parameters
    rows, traces, row = np.zeros((len(minutes), _COLUMNS)), np.zeros((_UPDATES, _TRACE)), np.zeros(BIN_COLUMNS)
    for sample in range(len(minutes)):
        now, evidence = minutes[sample], all_evidence[sample]
        if not math.isnan(evidence.level):
            if fit.level_variance == 0:
                _begin(tracker, model, now, evidence.level)
            tracker.waited = now - tracker.time
            _gather(tracker, model, now, evidence, traces[BY_LEVEL])
            for column in range(BIN_COLUMNS):
                row[column] = tracker.open[column]
            _copy(tracker.current, tracker.newest)
            _filter(tracker.current, fit, model, tracker.lag, row, traces)
            if now - tracker.closed > model.bin_minutes - 1:  # a minute's slack, for a sample that is early
                _close(tracker, model, traces)
        mean, variance = _project(tracker.current, model.terms, now % _DAY, traces[BY_LEVEL])
        median = mean if math.isnan(tracker.median) else tracker.median
        index = math.erfc((median - mean) / math.sqrt(2 * (variance + model.margin**2))) / 2
        if evidence.dropout:
            quality = _DROPOUT
        elif tracker.coverage < _ENOUGH_COVERAGE and tracker.waited > COVERS:
            quality = _SPARSE
        else:
            quality = _WARMING_UP if tracker.coverage < _ENOUGH_COVERAGE or now - tracker.began < _DAY else OK
        rows[sample, QUALITY] = quality
        state_now, half_width = fit.level_offset + mean, Z_95 * math.sqrt(variance)
        out = rows[sample]
        if quality > _WARMING_UP:
            out[INDEX] = out[STATE] = out[LOW] = out[HIGH] = out[MEDIAN] = math.nan
        else:
            out[INDEX], out[STATE], out[MEDIAN] = index, state_now, fit.level_offset + median
            out[LOW], out[HIGH] = state_now - half_width, state_now + half_width
    return rows
