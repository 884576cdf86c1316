"""Find the secretory pulses in a hormone's samples, by causal, sparse, non-negative deconvolution.

A pulse enters a pool, the pool empties into plasma, and plasma is cleared:

    d pool / dt = pulses - infusion · pool
    d level / dt = infusion · pool + basal - clearance · level

Each sample is explained as plain decay, a pulse since the sample before, or a spike. Every explanation is a Kalman
filter, weighed by its likelihood, so a pulse has to beat the noise. Those that agree on the age of the last pulse are
merged, which keeps their number fixed. Clearance and basal secretion are in the filters' state. Noise, pulse rate and
pulse size are running estimates. Times are in minutes.

Where a constant's comment says only what it does, its value was chosen by trial and has no published source.
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, State, kernel

CONFIRMED_BY, ONSET, SIZE, _PULSE_COLUMNS = range(4)
"""A pulse's row holds the index of the sample that confirmed it, its onset in minutes, and its size."""

_POOL, _LEVEL, _BASAL, _CLEARANCE, _LAST_SIZE, _STATES = range(6)
"""These index a Kalman filter's state vector."""
_PROBABILITY, _ONSET, _SIZE, _PARTS = range(4)
"""These index the belief in one interval's pulse. Onset and size are multiplied by the probability, so beliefs add."""
_PENDING = 7  # intervals that can await a decision: enough of the shortest steps to span the deadline
_ONSETS = 3
"""Hypotheses 0 to 2 put a pulse in a third of the newest interval. Then come a huge one, and ever older ones."""
_HUGE, _OLDER, _HYPOTHESES = _ONSETS, _ONSETS + 1, _ONSETS + 4
_BEFORE, _BRANCH, _BLANK = range(_HYPOTHESES, _HYPOTHESES + 3)  # scratch slots, after the next hypotheses

# Steps and kinetics
_DAY = 1440
_SHORTEST_STEP = 4.5  # closer samples are averaged; just under five minutes, so that each of those is a step
LONGEST_STEP = 35.0
"""A longer interval may hold several pulses, so none is sought in it."""
_DAILY_FREQUENCY = 2 * math.pi / _DAY  # in radians a minute
_SLOWEST, _FASTEST = math.log(2) / 300, math.log(2) / 12  # clearance stays within half-lives of 12 to 300 minutes
_BASAL_DRIFT, _BASAL_OWN_DRIFT = 0.1, 0.3  # basal secretion's SD in a day, relative to all secretion and to itself
_CLEARANCE_DRIFT = 0.05  # clearance's relative SD in a day
_LEVEL_DRIFT = 0.003  # the level's relative SD in a minute, for whatever the model leaves out
_SCALE_MOST_RISE, _SCALE_LONGEST_STEP = 5, 60  # these limit how far one sample can move the scale

# Noise, spikes and drop-outs
_FIRST_NOISE = 0.06**2  # the assay's squared CV, before any sample
_LEAST_NOISE, _MOST_NOISE = 0.015, 0.25  # the bounds on its CV
_NOISE_FLOOR = 0.1  # below this share of the scale, noise stops shrinking with the value
_SPIKE_PROBABILITY = 0.003  # for any one sample
_SPIKES_IN_A_ROW = 3  # more are no spikes: the sensor has a new calibration
_DROPOUT_SHARE = 0.25  # a value under this share of the lowest that clearance explains is a drop-out
_ZERO = 1e-6  # a value up to this is always one
_LONGEST_DROPOUT = 360.0  # a positive value that stays low for this many minutes is believed

# Each running estimate has a weight: the amount of evidence that it rests on. The weight starts low, so that the
# first guess soon gives way, and has a limit, so that the estimate can follow a change.
_NOISE_FIRST_WEIGHT, _NOISE_WEIGHT_GROWTH, _NOISE_MOST_WEIGHT = 10, 0.3, 100  # in samples
_RATE_FIRST_WEIGHT, _RATE_MOST_WEIGHT = 240, _DAY  # in minutes
_SIZE_FIRST_WEIGHT, _SIZE_MOST_WEIGHT = 3, 40  # in pulses

# What is assumed at a restart
_FIRST_PULSE_SHARE, _FIRST_BASAL_SHARE = 0.6, 0.25  # of the secretion that would sustain the first value
_FIRST_SIZE_SQUARE = 1.5  # the mean square of pulse size, over its squared mean
_FIRST_CLEARANCE_SD, _LEAST_CLEARANCE_SD = 0.5, 0.1  # relative to clearance
_RESTART_SD = 0.3  # of the pool, relative to a usual pulse, and of basal secretion, relative to all secretion

# The prior on pulses. They are spaced more evenly than chance would have them, so after one their hazard climbs an
# S-curve. It is half way up at `_REFRACTORY_MIDPOINT` of the mean interval. Hazards are multiples of the mean rate.
_REFRACTORY_MIDPOINT, _REFRACTORY_STEEPNESS = 0.68, 3.5
_LEAST_HAZARD, _HAZARD_RISE = 0.03, 2.6
_HUGE_SHARE = 0.1  # of pulses; without a wide hypothesis, a very large pulse would be taken for a spike
_USUAL_VARIANCE_SHARE = 0.75  # of the variance of pulse size; huge pulses supply the rest
_LEAST_SIZE_VARIANCE = 0.1  # relative to the squared mean size
_NEGLIGIBLE = 1e-4  # a hypothesis with less of the weight is dropped, which saves time

# The smooth curve that competes with pulses. It follows the logarithm of the level.
_CURVE_LEVEL_DRIFT, _CURVE_SLOPE_DRIFT = 0.002**2, 1e-8  # variances added in a minute
_CURVE_FIRST_SLOPE_VARIANCE = 1e-6
_MOST_SQUARED_ERROR = 9.0  # an error counts for at most three standard deviations in the curve's noise
_PULSING = 3.0  # pulses are announced only above these log odds against the curve, which are 20 to 1
_ODDS_PENALTY = 0.005  # taken off at each step, so that a tie goes to the curve
_LEAST_LOG_ODDS, _MOST_LOG_ODDS = -8.0, 25.0  # bounded, so that either verdict can be overturned

# Deciding an interval
_DEADLINE = 30.0  # minutes from its start
_ANNOUNCE_PROBABILITY = 0.55  # needed of the interval and its neighbours together
_LEAST_OWN_PROBABILITY = 0.05  # needed of the interval alone
_LEAST_SHARE_OF_RIVAL = 0.6  # with less than this share of a later interval's probability, it defers to that one
_NEIGHBOUR_MINUTES = 12  # intervals that start this soon after it may share its pulse
_CARRY_MINUTES = 20  # probability that is passed on fades with this time constant
_SHORT_INTERVAL = 7  # probability that a pulse borrowed is owed beyond the next interval only if that is shorter

KINETICS = np.dtype([(name, "f8") for name in ("infusion", "clearance", "pulse_rate", "scale_minutes", "trough")])
"""These are the fields of a `Hormone` that the detector needs. The first three are rates a minute."""
# The field names of `_HYPOTHESIS` and `DETECTOR` are in the track's fingerprint, so renaming one rebuilds every state.
_HYPOTHESIS = np.dtype(
    [
        ("weight", "f8"),
        ("since_pulse", "f8"),
        ("mean", "f8", _STATES),
        ("covariance", "f8", (_STATES, _STATES)),
        ("pending", "f4", (_PENDING, _PARTS)),  # newest interval first; onsets count from the interval's start
    ],
    align=True,
)
_NUMBERS = (
    *("gathered", "gathered_value", "gathered_time", "stepped"),  # samples that wait to be averaged, and since when
    *("time", "level", "clearance", "basal"),  # the estimates at the last step
    "scale",  # the level's slow mean; 0 before the first sample
    *("noise", "noise_count"),  # the assay's squared CV, and how much evidence it rests on
    *("rate", "rate_minutes"),  # pulses a minute, and the minutes that this rests on
    *("size", "size_square", "size_count"),  # moments of pulse size, relative to the scale
    "log_odds",  # of any pulses, against the smooth curve
    *("spikes", "dropout_since"),  # how many spikes came in a row, and when the present drop-out began
    *("undecided", "carry"),  # pending intervals, and the probability that decided ones passed on to them
)
DETECTOR = np.dtype(
    [
        *((name, "f8") for name in _NUMBERS),
        ("curve", [(name, "f8") for name in ("level", "slope", "variance", "covariance", "slope_variance", "noise")]),
        ("starts", "f8", _PENDING),
        ("hypotheses", _HYPOTHESIS, _HYPOTHESES),
    ]
)
"""This is the detector's state for one person."""
_EVIDENCE = np.dtype(
    [
        ("dropout", "f8"),  # 1 if the sample is a drop-out
        ("level", "f8"),  # its logarithm, without noise; NaN if the sample completed no step
        ("lag", "f8"),  # of plasma, behind a daily rhythm in secretion
        ("searched", "f8"),  # the minutes that were just searched for pulses
        ("count", "f8"),  # the pulses expected in them
        ("log_size", "f8"),  # summed over those pulses
    ]
)
"""This is what one sample passes on to `drive.track`."""


@kernel
def detect(state: State, kinetics: State, minutes: Floats, values: Floats) -> tuple[State, Floats]:
    """Advance the detector over these samples, and return each sample's `_EVIDENCE` and a row for each new pulse.

    A pulse's columns are `CONFIRMED_BY`, `ONSET` and `SIZE`. Its size is in the unit of `values`: how far it would
    raise the level if none were cleared.
    """
    detector, hormone = state[0].detector, kinetics[0]
    all_evidence = np.zeros(len(minutes), _EVIDENCE)
    pulses, found = np.zeros((len(minutes) + _PENDING, _PULSE_COLUMNS)), 0
    scratch = np.zeros(_BLANK + 1, _HYPOTHESIS)
    for sample in range(len(minutes)):
        evidence = all_evidence[sample]
        evidence.level, evidence.dropout = math.nan, _is_dropout(detector, hormone, minutes[sample], values[sample])
        if evidence.dropout or not _gather(detector, minutes[sample], values[sample]):
            continue
        now, value = detector.gathered_time, detector.gathered_value
        step = now - detector.time
        unbroken = detector.scale > 0 and step <= LONGEST_STEP and detector.spikes < _SPIKES_IN_A_ROW
        if unbroken:
            _test_against_noise(detector, step, value, _advance(detector, hormone, scratch, step, value))
            detector.time = now
        # An interval is decided at the last sample within the deadline, but never on one sample alone.
        while detector.undecided > unbroken:
            oldest = int(detector.undecided) - 1
            if unbroken and now + step - detector.starts[oldest] <= _DEADLINE and oldest < _PENDING - 1:
                break
            _learn(detector, oldest, evidence)
            if _decide(detector, oldest, pulses[found]):
                pulses[found, CONFIRMED_BY] = sample
                found += 1
        if not unbroken:
            _restart(detector, hormone, now, value)
        drift = min(detector.level, _SCALE_MOST_RISE * detector.scale) - detector.scale
        detector.scale += drift * (1 - math.exp(-min(step, _SCALE_LONGEST_STEP) / hormone.scale_minutes))
        # Only the decay of pulses reveals clearance.
        clearance = detector.clearance if detector.log_odds > _PULSING else hormone.clearance
        evidence.level = math.log(detector.level)
        evidence.lag = math.atan(_DAILY_FREQUENCY / clearance) / _DAILY_FREQUENCY + 1 / hormone.infusion
    return all_evidence, pulses[:found]


@kernel
def _gather(detector: Any, now: float, value: float) -> bool:
    """Average samples that come fast, and return whether a step is due."""
    waited = now - detector.stepped
    detector.gathered = detector.gathered + 1 if waited <= LONGEST_STEP else 1
    detector.gathered_value += (value - detector.gathered_value) / detector.gathered
    detector.gathered_time += (now - detector.gathered_time) / detector.gathered
    if detector.scale > 0 and waited < _SHORTEST_STEP:
        return False
    detector.gathered, detector.stepped = 0, now
    return True


@kernel
def _is_dropout(detector: Any, hormone: Any, now: float, value: float) -> bool:
    """Return whether the value is far lower than clearance can explain. One that lasts for hours is believed."""
    fall = max(math.exp(-detector.clearance * (now - detector.time)), hormone.trough)
    lowest = min(detector.level, detector.scale) * fall
    if value > _DROPOUT_SHARE * lowest + _ZERO:
        detector.dropout_since = math.inf
        return False
    detector.dropout_since = min(detector.dropout_since, now)
    return bool(value <= _ZERO or now - detector.dropout_since < _LONGEST_DROPOUT)


@kernel
def _restart(detector: Any, hormone: Any, now: float, value: float) -> None:
    """Take the level from this sample alone, and keep what is known of the person unless their scale has changed."""
    fresh = detector.hypotheses[_HYPOTHESES - 1]
    if detector.scale == 0:
        detector.noise, detector.curve.noise, detector.noise_count = _FIRST_NOISE, _FIRST_NOISE, _NOISE_FIRST_WEIGHT
        detector.rate, detector.rate_minutes = hormone.pulse_rate, _RATE_FIRST_WEIGHT
        detector.size = _FIRST_PULSE_SHARE * hormone.clearance / hormone.pulse_rate
        detector.size_square, detector.size_count = _FIRST_SIZE_SQUARE * detector.size**2, _SIZE_FIRST_WEIGHT
        detector.clearance, fresh.weight = hormone.clearance, 1
        fresh.covariance[_CLEARANCE, _CLEARANCE] = (_FIRST_CLEARANCE_SD * hormone.clearance) ** 2
    if detector.scale == 0 or detector.spikes >= _SPIKES_IN_A_ROW:
        detector.scale, detector.basal = value, _FIRST_BASAL_SHARE * value * detector.clearance
    clearance_variance = 0.0
    for hypothesis in detector.hypotheses:
        clearance_variance += hypothesis.weight * hypothesis.covariance[_CLEARANCE, _CLEARANCE]
        hypothesis.weight = 0
    for i in range(_STATES):
        fresh.mean[i] = 0
        for j in range(_STATES):
            fresh.covariance[i, j] = 0
    for age in range(_PENDING):
        for part in range(_PARTS):
            fresh.pending[age, part] = 0
    fresh.mean[_LEVEL], fresh.mean[_BASAL], fresh.mean[_CLEARANCE] = value, detector.basal, detector.clearance
    fresh.covariance[_POOL, _POOL] = (_RESTART_SD * detector.size * detector.scale) ** 2
    fresh.covariance[_LEVEL, _LEVEL] = detector.noise * value**2
    fresh.covariance[_BASAL, _BASAL] = (_RESTART_SD * detector.scale * detector.clearance) ** 2
    fresh.covariance[_CLEARANCE, _CLEARANCE] = max(clearance_variance, (_LEAST_CLEARANCE_SD * detector.clearance) ** 2)
    fresh.weight, fresh.since_pulse = 1, 0.5 / hormone.pulse_rate  # half of the mean interval
    curve = detector.curve
    curve.level, curve.slope = math.log(value), 0
    curve.variance, curve.covariance, curve.slope_variance = curve.noise, 0, _CURVE_FIRST_SLOPE_VARIANCE
    detector.time, detector.level, detector.spikes, detector.carry = now, value, 0, 0


@kernel
def _advance(detector: Any, hormone: Any, scratch: Any, step: float, value: float) -> float:
    """Branch each hypothesis on what happened in this step, weigh and merge the branches, and return the likelihood."""
    before, branch = scratch[_BEFORE], scratch[_BRANCH]
    noise = detector.noise * (value**2 + (_NOISE_FLOOR * detector.scale) ** 2)
    size = (1 - _HUGE_SHARE) * detector.size * detector.scale  # huge pulses supply the rest of the mean and spread
    relative_variance = max(detector.size_square - detector.size**2, _LEAST_SIZE_VARIANCE * detector.size**2)
    size_variance = _USUAL_VARIANCE_SHARE * relative_variance * detector.scale**2
    for slot in range(_HYPOTHESES):
        scratch[slot] = scratch[_BLANK]
    total, spiked, residual = 0.0, 0.0, 0.0
    for slot in range(_HYPOTHESES - 1, -1, -1):
        if detector.hypotheses[slot].weight < _NEGLIGIBLE:
            continue
        scratch[_BEFORE] = detector.hypotheses[slot]
        _predict(before, hormone.infusion, step, detector.scale)
        mean_intervals = (before.since_pulse - step / 2) * max(detector.rate, hormone.pulse_rate)
        refractory_factor = (mean_intervals / _REFRACTORY_MIDPOINT) ** _REFRACTORY_STEEPNESS
        hazard = _LEAST_HAZARD + _HAZARD_RISE * refractory_factor / (1 + refractory_factor)
        probability = 1 - math.exp(-detector.rate * step * hazard)
        aged = scratch[min(max(slot + 1, _OLDER), _HYPOTHESES - 1)]
        for kind in range(-1, _HUGE + 1):  # no pulse, then each hypothesis of a new one
            scratch[_BRANCH] = before
            if kind < 0:
                branch.weight *= 1 - probability
            elif kind < _HUGE:
                branch.weight *= probability * (1 - _HUGE_SHARE) / _ONSETS
                onset = (kind + 0.5) / _ONSETS * step
                _add_pulse(branch, hormone.infusion, step, onset, step / _ONSETS, size, size_variance)
            else:
                branch.weight *= probability * _HUGE_SHARE
                _add_pulse(branch, hormone.infusion, step, step / 2, step, 2 * size, size**2 + detector.scale**2)
            if _observe(branch, value, noise, _NEGLIGIBLE * total):
                total += branch.weight
                residual += branch.weight * ((value - branch.mean[_LEVEL]) ** 2 + branch.covariance[_LEVEL, _LEVEL])
                age = 0 if kind >= 0 else max(slot - _HUGE, 0) + 1
                if age < _HYPOTHESES - _HUGE:
                    branch.pending[age, _SIZE] = branch.pending[age, _PROBABILITY] * branch.mean[_LAST_SIZE]
                _merge(aged if kind < 0 else scratch[kind], branch)
        # If the sample is a spike, the prediction stands.
        before.weight *= _spike_density(detector, value)
        total += before.weight
        spiked += before.weight
        _merge(aged, before)

    detector.spikes = detector.spikes + 1 if spiked > total / 2 else 0
    detector.noise_count = min(detector.noise_count + _NOISE_WEIGHT_GROWTH, _NOISE_MOST_WEIGHT)
    change = (residual / noise - (total - spiked)) / total / detector.noise_count
    detector.noise = min(max(detector.noise * (1 + change), _LEAST_NOISE**2), _MOST_NOISE**2)
    _adopt(detector, scratch, total, value)
    return total


@kernel
def _adopt(detector: Any, scratch: Any, total: float, value: float) -> None:
    """Keep the merged hypotheses, average their estimates, and open the step's interval."""
    detector.level, detector.basal, detector.clearance = 0, 0, 0
    for slot in range(_HYPOTHESES):
        merged = scratch[slot]
        merged.weight /= total
        detector.hypotheses[slot] = merged
        detector.level += merged.weight * max(merged.mean[_LEVEL], 0.01 * value)  # positive, so that it has a logarithm
        detector.basal += merged.weight * max(merged.mean[_BASAL], 0.0)
        detector.clearance += merged.weight * merged.mean[_CLEARANCE]
    for age in range(_PENDING - 1, 0, -1):
        detector.starts[age] = detector.starts[age - 1]
    detector.starts[0] = detector.time
    detector.undecided += 1


@kernel
def _test_against_noise(detector: Any, step: float, value: float, likelihood: float) -> None:
    """Keep the log odds that this person pulses at all, against a rival: a smooth curve seen through noise.

    Many tiny pulses can mimic noise, and would otherwise teach the detector to expect more of them.
    """
    curve = detector.curve
    curve.level += curve.slope * step
    curve.variance += step * (2 * curve.covariance + step * curve.slope_variance + _CURVE_LEVEL_DRIFT)
    curve.covariance += step * curve.slope_variance
    curve.slope_variance += step * _CURVE_SLOPE_DRIFT
    error, variance = math.log(value) - curve.level, curve.variance + curve.noise
    plain = math.exp(-0.5 * error**2 / variance) / math.sqrt(2 * math.pi * variance) / value
    rival = plain + _spike_density(detector, value)
    precision = plain / rival / variance
    curve.level += curve.variance * precision * error
    curve.slope += curve.covariance * precision * error
    curve.slope_variance -= curve.covariance**2 * precision
    curve.covariance *= 1 - curve.variance * precision
    curve.variance *= 1 - curve.variance * precision
    squared_error = min(error**2 / variance, _MOST_SQUARED_ERROR)
    curve.noise = max(curve.noise * (1 + (squared_error - 1) / detector.noise_count), _LEAST_NOISE**2)
    log_odds = detector.log_odds + math.log(likelihood / rival) - _ODDS_PENALTY
    detector.log_odds = min(max(log_odds, _LEAST_LOG_ODDS), _MOST_LOG_ODDS)


@kernel
def _spike_density(detector: Any, value: float) -> float:
    """Return the probability density of this value as a spike, which is spread evenly over a wide range."""
    width = 3 * max(value, 0.3 * detector.scale)  # chosen by trial; the floor keeps the density finite near zero
    return float(_SPIKE_PROBABILITY / width)


@kernel
def _response(infusion: float, clearance: float, age: float) -> tuple[float, float]:
    """Return the shares of a pulse that are in the pool and in plasma, `age` minutes after its onset."""
    pool = math.exp(-infusion * age)
    return pool, infusion / (infusion - clearance) * (math.exp(-clearance * age) - pool)


@kernel
def _predict(hypothesis: Any, infusion: float, step: float, scale: float) -> None:
    """Make the extended Kalman prediction over one step with no new pulse."""
    mean, covariance = hypothesis.mean, hypothesis.covariance
    clearance = mean[_CLEARANCE]
    stays, arrives = _response(infusion, clearance, step)
    survives = math.exp(-clearance * step)
    fills = (1 - survives) / clearance
    level = survives * mean[_LEVEL] + arrives * mean[_POOL] + fills * mean[_BASAL]
    slope = -fills * (mean[_LEVEL] + level) / 2
    mean[_POOL], mean[_LEVEL] = stays * mean[_POOL], level
    for _ in range(2):  # multiply by the Jacobian and transpose, twice
        for j in range(_STATES):
            covariance[_LEVEL, j] = (
                survives * covariance[_LEVEL, j]
                + arrives * covariance[_POOL, j]
                + fills * covariance[_BASAL, j]
                + slope * covariance[_CLEARANCE, j]
            )
            covariance[_POOL, j] *= stays
        for i in range(_STATES):
            for j in range(i):
                covariance[i, j], covariance[j, i] = covariance[j, i], covariance[i, j]
    basal_drift = (_BASAL_DRIFT * scale * clearance) ** 2 + (_BASAL_OWN_DRIFT * mean[_BASAL]) ** 2
    covariance[_BASAL, _BASAL] += basal_drift * step / _DAY
    covariance[_CLEARANCE, _CLEARANCE] += (_CLEARANCE_DRIFT * clearance) ** 2 * step / _DAY
    covariance[_LEVEL, _LEVEL] += (_LEVEL_DRIFT * level) ** 2 * step
    hypothesis.since_pulse += step
    for age in range(_PENDING - 1, -1, -1):
        for part in range(_PARTS):
            hypothesis.pending[age, part] = hypothesis.pending[age - 1, part] if age else 0


@kernel
def _add_pulse(
    hypothesis: Any, infusion: float, step: float, onset: float, width: float, size: float, variance: float
) -> None:
    """Add a pulse of uncertain size, which began within `width` minutes around `onset`."""
    mean, covariance = hypothesis.mean, hypothesis.covariance
    pool, level = _response(infusion, mean[_CLEARANCE], step - onset)
    # An earlier onset moves hormone from the pool to plasma. A uniform onset has the variance width² / 12.
    timing = (size * infusion * pool * width) ** 2 / 12
    for i in range(_STATES):
        covariance[i, _LAST_SIZE] = covariance[_LAST_SIZE, i] = 0
    mean[_LAST_SIZE] = 0
    shares, moves = (pool, level, 0.0, 0.0, 1.0), (-1.0, 1.0, 0.0, 0.0, 0.0)  # in the state vector's order
    for i in range(_STATES):
        mean[i] += size * shares[i]
        for j in range(_STATES):
            covariance[i, j] += variance * shares[i] * shares[j] + timing * moves[i] * moves[j]
    hypothesis.since_pulse = step - onset
    hypothesis.pending[0, _PROBABILITY], hypothesis.pending[0, _ONSET] = 1, onset


@kernel
def _observe(hypothesis: Any, value: float, noise: float, least_weight: float) -> bool:
    """Make the Kalman update. Return False if the hypothesis has become too unlikely, or needs a negative pulse."""
    mean, covariance = hypothesis.mean, hypothesis.covariance
    error, precision = value - mean[_LEVEL], 1 / (covariance[_LEVEL, _LEVEL] + noise)
    hypothesis.weight *= math.exp(-0.5 * error**2 * precision) * math.sqrt(precision / (2 * math.pi))
    if not hypothesis.weight > least_weight + 1e-200:  # a weight that has all but underflowed cannot be merged
        return False
    for i in range(_STATES):
        mean[i] += covariance[i, _LEVEL] * precision * error
    for i in range(_STATES):
        for j in range(_STATES):
            if _LEVEL not in (i, j):
                covariance[i, j] -= covariance[i, _LEVEL] * covariance[j, _LEVEL] * precision
    for i in range(_STATES):
        covariance[i, _LEVEL] = covariance[_LEVEL, i] = covariance[i, _LEVEL] * noise * precision
    mean[_CLEARANCE] = min(max(mean[_CLEARANCE], _SLOWEST), _FASTEST)
    return bool(hypothesis.pending[0, _PROBABILITY] == 0 or mean[_LAST_SIZE] > 0)


@kernel
def _merge(into: Any, other: Any) -> None:
    """Replace `into` by the Gaussian with the moments of both."""
    into.weight += other.weight
    share = other.weight / into.weight
    keep = 1 - share
    mean, covariance, pending = into.mean, into.covariance, into.pending
    for i in range(_STATES):
        for j in range(_STATES):
            apart = (other.mean[i] - mean[i]) * (other.mean[j] - mean[j])
            covariance[i, j] = keep * covariance[i, j] + share * (other.covariance[i, j] + keep * apart)
    for i in range(_STATES):
        mean[i] = keep * mean[i] + share * other.mean[i]
    for age in range(_PENDING):
        for part in range(_PARTS):
            pending[age, part] = keep * pending[age, part] + share * other.pending[age, part]
    into.since_pulse = keep * into.since_pulse + share * other.since_pulse


@kernel
def _expected(detector: Any, age: int, part: int) -> float:
    """Return one part of the belief in an interval's pulse, averaged over the hypotheses. Age 0 is the newest."""
    total = 0.0
    for hypothesis in detector.hypotheses:
        total += hypothesis.weight * hypothesis.pending[age, part]
    return total


@kernel
def _length(detector: Any, age: int) -> float:
    """Return the length of a pending interval, in minutes."""
    return float((detector.starts[age - 1] if age else detector.time) - detector.starts[age])


@kernel
def _learn(detector: Any, age: int, evidence: Any) -> None:
    """Move the pulse rate and size towards what this interval held. The weights grow slowly, to forget a bad start."""
    minutes = _length(detector, age)
    probability, size = _expected(detector, age, _PROBABILITY), _expected(detector, age, _SIZE)
    detector.rate_minutes = min(detector.rate_minutes + minutes / 2, _RATE_MOST_WEIGHT)
    detector.rate = max(detector.rate + (probability - detector.rate * minutes) / detector.rate_minutes, 1 / _DAY)
    pulsing = detector.log_odds > _PULSING
    evidence.searched += pulsing * minutes
    if probability > 0.01 and size > 0:  # dividing by a smaller probability would give a wild size
        relative = size / probability / detector.scale
        detector.size_count = min(detector.size_count + probability / 2, _SIZE_MOST_WEIGHT)
        detector.size += (relative - detector.size) * probability / detector.size_count
        detector.size = max(detector.size, 3 * math.sqrt(detector.noise))  # smaller pulses would mimic noise
        square = relative**2 + 2 * detector.noise
        detector.size_square += (square - detector.size_square) * probability / detector.size_count
        evidence.count += pulsing * probability
        evidence.log_size += pulsing * probability * math.log(size / probability)


@kernel
def _decide(detector: Any, age: int, pulse: Floats) -> bool:
    """Close the oldest pending interval, and return whether it held a pulse. If so, `pulse` has its onset and size.

    An onset near a sample splits its probability between intervals. The likeliest of them takes it all.
    """
    detector.undecided -= 1
    start, minutes = detector.starts[age], _length(detector, age)
    probability, size = _expected(detector, age, _PROBABILITY), _expected(detector, age, _SIZE)
    onset, later, rival = _expected(detector, age, _ONSET), 0.0, 0.0
    for newer in range(age - 1, -1, -1):
        offset = detector.starts[newer] - start
        if offset > _NEIGHBOUR_MINUTES or (newer == 0 and age == 1 and probability > 0.5):
            break
        share = _expected(detector, newer, _PROBABILITY)
        used = min(max(1 - probability - detector.carry - later, 0.0) / max(share, 1e-9), 1.0)
        onset += used * (_expected(detector, newer, _ONSET) + share * offset)
        size += used * _expected(detector, newer, _SIZE)
        later += used * share
        rival = max(rival, used * share)
    own = probability + detector.carry
    too_unlikely = own + later < _ANNOUNCE_PROBABILITY or probability < _LEAST_OWN_PROBABILITY
    if too_unlikely or own < _LEAST_SHARE_OF_RIVAL * rival or size <= 0:
        detector.carry = own * math.exp(-minutes / _CARRY_MINUTES) if own > 0 or minutes < _SHORT_INTERVAL else 0
        return False
    pulse[ONSET], pulse[SIZE] = start + onset / (probability + later), size / (probability + later)
    detector.carry = -later
    return bool(detector.log_odds > _PULSING)
