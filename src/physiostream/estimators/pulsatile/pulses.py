"""Causal, sparse, non-negative deconvolution of a hormone's samples into secretory pulses.

A pulse enters a pool, the pool empties into plasma, and plasma is cleared:

    d pool / dt = pulses - infusion · pool
    d level / dt = infusion · pool + basal - clearance · level

Each sample is explained as plain decay, a pulse since the sample before, or a spike. Every explanation is a Kalman
filter, weighed by its likelihood, so a pulse has to beat the noise. Those that agree on the age of the last pulse are
merged, which keeps their number fixed. Clearance and basal secretion are in the filters' state. Noise, pulse rate and
pulse size are running estimates. Times are in minutes.
"""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, State, kernel

_POOL, _LEVEL, _BASAL, _CLEARANCE, _LAST_SIZE, _STATES = range(6)
_CHANCE, _ONSET, _SIZE = range(3)
"""What is believed of a pulse in one interval. Onset and size are multiplied by the chance, so that beliefs add."""
_PENDING = 7
_ONSETS = 3
"""Hypotheses 0 to 2 put a pulse in a third of the newest interval. Then come a huge one, and ever older ones."""
_HUGE, _OLDER, _HYPOTHESES = _ONSETS, _ONSETS + 1, _ONSETS + 4
_BEFORE, _BRANCH, _BLANK = range(_HYPOTHESES, _HYPOTHESES + 3)  # working places, after the next hypotheses

_SHORTEST_STEP = 4.5
LONGEST_STEP = 35.0
"""A longer interval may hold several pulses, so none is sought in it."""
_DEADLINE = 30.0
_SPIKE_CHANCE = 0.003
_SPIKES_IN_A_ROW = 3  # more are no spikes: the sensor has a new calibration
_PULSING = 3.0  # log odds, against no pulses at all
_SURE_ENOUGH = 0.55  # the chance at which a pulse is announced
_HUGE_SHARE = 0.1
_NEGLIGIBLE = 1e-4
_LEAST_NOISE = 0.015
_LONGEST_DROPOUT = 360.0
_TURN = 2 * math.pi / 1440
_SLOWEST, _FASTEST = math.log(2) / 300, math.log(2) / 12

KINETICS = np.dtype([(name, "f8") for name in ("infusion", "clearance", "pulse_rate", "scale_minutes", "trough")])
_HYPOTHESIS = np.dtype(
    [
        ("weight", "f8"),
        ("since_pulse", "f8"),
        ("mean", "f8", _STATES),
        ("covariance", "f8", (_STATES, _STATES)),
        ("pending", "f4", (_PENDING, 3)),  # newest interval first; onsets count from the interval's start
    ],
    align=True,
)
_NUMBERS = (
    *("gathered", "gathered_value", "gathered_time", "stepped"),  # samples that wait to be averaged, and since when
    *("time", "level", "clearance", "basal"),  # the estimates at the last step
    "scale",  # the level's slow mean; 0 before the first sample
    *("noise", "noise_count"),  # the assay's squared CV, and how much evidence it rests on
    *("rate", "rate_minutes"),  # pulses a minute, likewise
    *("size", "size_square", "size_count"),  # moments of pulse size, relative to the scale
    "log_odds",  # of any pulses, against the smooth curve
    *("spikes", "dropout_since"),  # the present run of either
    *("undecided", "carry"),  # pending intervals, and the chance that decided ones passed on to them
)
DETECTOR = np.dtype(
    [
        *((name, "f8") for name in _NUMBERS),
        ("curve", [(name, "f8") for name in ("level", "slope", "variance", "covariance", "slope_variance", "noise")]),
        ("starts", "f8", _PENDING),
        ("hypotheses", _HYPOTHESIS, _HYPOTHESES),
    ]
)
_EVIDENCE = np.dtype(
    [
        ("dropout", "f8"),
        ("level", "f8"),  # its logarithm, without noise; NaN if the sample brought no news
        ("lag", "f8"),  # of plasma, behind a daily rhythm in secretion
        ("watched", "f8"),  # the minutes that were just searched for pulses
        ("count", "f8"),  # the pulses expected in them
        ("log_size", "f8"),  # summed over those pulses
    ]
)


@kernel
def detect(state: State, kinetics: State, minutes: Floats, values: Floats) -> tuple[State, Floats]:
    """Give each sample's evidence, and a row for each pulse: the sample that confirmed it, its onset, its size."""
    detector, hormone = state[0].detector, kinetics[0]
    evidence = np.zeros(len(minutes), _EVIDENCE)
    pulses, found = np.zeros((len(minutes) + _PENDING, 3)), 0
    scratch = np.zeros(_BLANK + 1, _HYPOTHESIS)
    for sample in range(len(minutes)):
        news = evidence[sample]
        news.level, news.dropout = math.nan, _is_dropout(detector, hormone, minutes[sample], values[sample])
        if news.dropout or not _gather(detector, minutes[sample], values[sample]):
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
            _learn(detector, oldest, news)
            if _decide(detector, oldest, pulses[found]):
                pulses[found, 0] = sample
                found += 1
        if not unbroken:
            _restart(detector, hormone, now, value)
        drift = min(detector.level, 5 * detector.scale) - detector.scale
        detector.scale += drift * (1 - math.exp(-min(step, 60) / hormone.scale_minutes))
        # Only the decay of pulses reveals clearance.
        clearance = detector.clearance if detector.log_odds > _PULSING else hormone.clearance
        news.level, news.lag = math.log(detector.level), math.atan(_TURN / clearance) / _TURN + 1 / hormone.infusion
    return evidence, pulses[:found]


@kernel
def _gather(detector: Any, now: float, value: float) -> bool:
    """Average samples that come fast, and say whether a step is due."""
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
    """Far lower than clearance can explain. A level that stays there for hours is believed after all."""
    fall = max(math.exp(-detector.clearance * (now - detector.time)), hormone.trough)
    lowest = min(detector.level, detector.scale) * fall
    if value > 0.25 * lowest + 1e-6:
        detector.dropout_since = math.inf
        return False
    detector.dropout_since = min(detector.dropout_since, now)
    return bool(value <= 1e-6 or now - detector.dropout_since < _LONGEST_DROPOUT)


@kernel
def _restart(detector: Any, hormone: Any, now: float, value: float) -> None:
    """Take the level from this sample alone, and keep what is known of the person unless their scale has changed."""
    fresh = detector.hypotheses[_HYPOTHESES - 1]
    if detector.scale == 0:
        detector.noise, detector.curve.noise, detector.noise_count = 0.06**2, 0.06**2, 10
        detector.rate, detector.rate_minutes = hormone.pulse_rate, 240
        detector.size = 0.6 * hormone.clearance / hormone.pulse_rate
        detector.size_square, detector.size_count = 1.5 * detector.size**2, 3
        detector.clearance, fresh.weight = hormone.clearance, 1
        fresh.covariance[_CLEARANCE, _CLEARANCE] = (0.5 * hormone.clearance) ** 2
    if detector.scale == 0 or detector.spikes >= _SPIKES_IN_A_ROW:
        detector.scale, detector.basal = value, 0.25 * value * detector.clearance
    doubt = 0.0
    for hypothesis in detector.hypotheses:
        doubt += hypothesis.weight * hypothesis.covariance[_CLEARANCE, _CLEARANCE]
        hypothesis.weight = 0
    for i in range(_STATES):
        fresh.mean[i] = 0
        for j in range(_STATES):
            fresh.covariance[i, j] = 0
    for age in range(_PENDING):
        for part in range(3):
            fresh.pending[age, part] = 0
    fresh.mean[_LEVEL], fresh.mean[_BASAL], fresh.mean[_CLEARANCE] = value, detector.basal, detector.clearance
    fresh.covariance[_POOL, _POOL] = (0.3 * detector.size * detector.scale) ** 2
    fresh.covariance[_LEVEL, _LEVEL] = detector.noise * value**2
    fresh.covariance[_BASAL, _BASAL] = (0.3 * detector.scale * detector.clearance) ** 2
    fresh.covariance[_CLEARANCE, _CLEARANCE] = max(doubt, (0.1 * detector.clearance) ** 2)
    fresh.weight, fresh.since_pulse = 1, 0.5 / hormone.pulse_rate
    curve = detector.curve
    curve.level, curve.slope = math.log(value), 0
    curve.variance, curve.covariance, curve.slope_variance = curve.noise, 0, 1e-6
    detector.time, detector.level, detector.spikes, detector.carry = now, value, 0, 0


@kernel
def _advance(detector: Any, hormone: Any, scratch: Any, step: float, value: float) -> float:
    """Branch each hypothesis on what happened in this step, weigh and merge the branches, and give the likelihood."""
    before, branch = scratch[_BEFORE], scratch[_BRANCH]
    noise = detector.noise * (value**2 + (0.1 * detector.scale) ** 2)
    size = (1 - _HUGE_SHARE) * detector.size * detector.scale  # huge pulses supply the rest of the mean and spread
    size_variance = 0.75 * max(detector.size_square - detector.size**2, 0.1 * detector.size**2) * detector.scale**2
    for slot in range(_HYPOTHESES):
        scratch[slot] = scratch[_BLANK]
    total, spiked, residual = 0.0, 0.0, 0.0
    for slot in range(_HYPOTHESES - 1, -1, -1):
        if detector.hypotheses[slot].weight < _NEGLIGIBLE:
            continue
        scratch[_BEFORE] = detector.hypotheses[slot]
        _predict(before, hormone.infusion, step, detector.scale)
        # Pulses are spaced more evenly than chance would have them.
        ripeness = ((before.since_pulse - step / 2) * max(detector.rate, hormone.pulse_rate) / 0.68) ** 3.5
        chance = 1 - math.exp(-detector.rate * step * (0.03 + 2.6 * ripeness / (1 + ripeness)))
        aged = scratch[min(max(slot + 1, _OLDER), _HYPOTHESES - 1)]
        for kind in range(-1, _HUGE + 1):  # no pulse, then each hypothesis of a new one
            scratch[_BRANCH] = before
            if kind < 0:
                branch.weight *= 1 - chance
            elif kind < _HUGE:
                branch.weight *= chance * (1 - _HUGE_SHARE) / _ONSETS
                onset = (kind + 0.5) / _ONSETS * step
                _add_pulse(branch, hormone.infusion, step, onset, step / _ONSETS, size, size_variance)
            else:
                branch.weight *= chance * _HUGE_SHARE
                _add_pulse(branch, hormone.infusion, step, step / 2, step, 2 * size, size**2 + detector.scale**2)
            if _observe(branch, value, noise, _NEGLIGIBLE * total):
                total += branch.weight
                residual += branch.weight * ((value - branch.mean[_LEVEL]) ** 2 + branch.covariance[_LEVEL, _LEVEL])
                age = 0 if kind >= 0 else max(slot - _HUGE, 0) + 1
                if age < _HYPOTHESES - _HUGE:
                    branch.pending[age, _SIZE] = branch.pending[age, _CHANCE] * branch.mean[_LAST_SIZE]
                _merge(aged if kind < 0 else scratch[kind], branch)
        # If the sample is a spike, the prediction stands.
        before.weight *= _spike_density(detector, value)
        total += before.weight
        spiked += before.weight
        _merge(aged, before)

    detector.spikes = detector.spikes + 1 if spiked > total / 2 else 0
    detector.noise_count = min(detector.noise_count + 0.3, 100)
    change = (residual / noise - (total - spiked)) / total / detector.noise_count
    detector.noise = min(max(detector.noise * (1 + change), _LEAST_NOISE**2), 0.25**2)
    _adopt(detector, scratch, total, value)
    return total


@kernel
def _adopt(detector: Any, scratch: Any, total: float, value: float) -> None:
    """Keep the merged hypotheses, average their estimates, and open the step's interval."""
    detector.level, detector.basal, detector.clearance = 0, 0, 0
    for slot in range(_HYPOTHESES):
        kept = scratch[slot]
        kept.weight /= total
        detector.hypotheses[slot] = kept
        detector.level += kept.weight * max(kept.mean[_LEVEL], 0.01 * value)
        detector.basal += kept.weight * max(kept.mean[_BASAL], 0.0)
        detector.clearance += kept.weight * kept.mean[_CLEARANCE]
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
    curve.variance += step * (2 * curve.covariance + step * curve.slope_variance + 0.002**2)
    curve.covariance += step * curve.slope_variance
    curve.slope_variance += step * 1e-8
    error, variance = math.log(value) - curve.level, curve.variance + curve.noise
    plain = math.exp(-0.5 * error**2 / variance) / math.sqrt(2 * math.pi * variance) / value
    rival = plain + _spike_density(detector, value)
    precision = plain / rival / variance
    curve.level += curve.variance * precision * error
    curve.slope += curve.covariance * precision * error
    curve.slope_variance -= curve.covariance**2 * precision
    curve.covariance *= 1 - curve.variance * precision
    curve.variance *= 1 - curve.variance * precision
    curve.noise = max(curve.noise * (1 + (min(error**2 / variance, 9.0) - 1) / detector.noise_count), _LEAST_NOISE**2)
    detector.log_odds = min(max(detector.log_odds + math.log(likelihood / rival) - 0.005, -8.0), 25.0)


@kernel
def _spike_density(detector: Any, value: float) -> float:
    return float(_SPIKE_CHANCE / (3 * max(value, 0.3 * detector.scale)))


@kernel
def _response(infusion: float, clearance: float, age: float) -> tuple[float, float]:
    """How much of a pulse is in the pool, and how much in plasma, at this age."""
    pool = math.exp(-infusion * age)
    return pool, infusion / (infusion - clearance) * (math.exp(-clearance * age) - pool)


@kernel
def _predict(hypothesis: Any, infusion: float, step: float, scale: float) -> None:
    """The extended Kalman prediction, with no new pulse."""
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
    covariance[_BASAL, _BASAL] += ((0.1 * scale * clearance) ** 2 + (0.3 * mean[_BASAL]) ** 2) * step / 1440
    covariance[_CLEARANCE, _CLEARANCE] += (0.05 * clearance) ** 2 * step / 1440
    covariance[_LEVEL, _LEVEL] += (0.003 * level) ** 2 * step
    hypothesis.since_pulse += step
    for age in range(_PENDING - 1, -1, -1):
        for part in range(3):
            hypothesis.pending[age, part] = hypothesis.pending[age - 1, part] if age else 0


@kernel
def _add_pulse(
    hypothesis: Any, infusion: float, step: float, onset: float, width: float, size: float, variance: float
) -> None:
    """Add a pulse of uncertain size, that began within `width` around `onset`."""
    mean, covariance = hypothesis.mean, hypothesis.covariance
    pool, level = _response(infusion, mean[_CLEARANCE], step - onset)
    timing = (size * infusion * pool * width) ** 2 / 12  # an earlier onset moves hormone from the pool to plasma
    for i in range(_STATES):
        covariance[i, _LAST_SIZE] = covariance[_LAST_SIZE, i] = 0
    mean[_LAST_SIZE] = 0
    shares, moves = (pool, level, 0.0, 0.0, 1.0), (-1.0, 1.0, 0.0, 0.0, 0.0)
    for i in range(_STATES):
        mean[i] += size * shares[i]
        for j in range(_STATES):
            covariance[i, j] += variance * shares[i] * shares[j] + timing * moves[i] * moves[j]
    hypothesis.since_pulse = step - onset
    hypothesis.pending[0, _CHANCE], hypothesis.pending[0, _ONSET] = 1, onset


@kernel
def _observe(hypothesis: Any, value: float, noise: float, least_weight: float) -> bool:
    """The Kalman update. False if the hypothesis has become too unlikely, or needs a negative pulse."""
    mean, covariance = hypothesis.mean, hypothesis.covariance
    error, precision = value - mean[_LEVEL], 1 / (covariance[_LEVEL, _LEVEL] + noise)
    hypothesis.weight *= math.exp(-0.5 * error**2 * precision) * math.sqrt(precision / (2 * math.pi))
    if not hypothesis.weight > least_weight + 1e-200:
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
    return bool(hypothesis.pending[0, _CHANCE] == 0 or mean[_LAST_SIZE] > 0)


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
        for part in range(3):
            pending[age, part] = keep * pending[age, part] + share * other.pending[age, part]
    into.since_pulse = keep * into.since_pulse + share * other.since_pulse


@kernel
def _believed(detector: Any, age: int, part: int) -> float:
    total = 0.0
    for hypothesis in detector.hypotheses:
        total += hypothesis.weight * hypothesis.pending[age, part]
    return total


@kernel
def _length(detector: Any, age: int) -> float:
    return float((detector.starts[age - 1] if age else detector.time) - detector.starts[age])


@kernel
def _learn(detector: Any, age: int, news: Any) -> None:
    """Move the pulse rate and size towards what this interval held. The counts grow slowly, to forget a bad start."""
    minutes, chance, size = _length(detector, age), _believed(detector, age, _CHANCE), _believed(detector, age, _SIZE)
    detector.rate_minutes = min(detector.rate_minutes + minutes / 2, 1440)
    detector.rate = max(detector.rate + (chance - detector.rate * minutes) / detector.rate_minutes, 1 / 1440)
    pulsing = detector.log_odds > _PULSING
    news.watched += pulsing * minutes
    if chance > 0.01 and size > 0:
        relative = size / chance / detector.scale
        detector.size_count = min(detector.size_count + chance / 2, 40)
        detector.size += (relative - detector.size) * chance / detector.size_count
        detector.size = max(detector.size, 3 * math.sqrt(detector.noise))
        detector.size_square += (relative**2 + 2 * detector.noise - detector.size_square) * chance / detector.size_count
        news.count += pulsing * chance
        news.log_size += pulsing * chance * math.log(size / chance)


@kernel
def _decide(detector: Any, age: int, pulse: Floats) -> bool:
    """Close the oldest pending interval, and say whether it held a pulse.

    An onset near a sample splits its chance between intervals. The likeliest of them takes it all.
    """
    detector.undecided -= 1
    start, minutes = detector.starts[age], _length(detector, age)
    chance, size = _believed(detector, age, _CHANCE), _believed(detector, age, _SIZE)
    onset, later, rival = _believed(detector, age, _ONSET), 0.0, 0.0
    for newer in range(age - 1, -1, -1):
        offset = detector.starts[newer] - start
        if offset > 12 or (newer == 0 and age == 1 and chance > 0.5):
            break
        share = _believed(detector, newer, _CHANCE)
        used = min(max(1 - chance - detector.carry - later, 0.0) / max(share, 1e-9), 1.0)
        onset += used * (_believed(detector, newer, _ONSET) + share * offset)
        size += used * _believed(detector, newer, _SIZE)
        later += used * share
        rival = max(rival, used * share)
    own = chance + detector.carry
    if own + later < _SURE_ENOUGH or own < 0.6 * rival or chance < 0.05 or size <= 0:
        detector.carry = own * math.exp(-minutes / 20) if own > 0 or minutes < 7 else 0
        return False
    pulse[1], pulse[2] = start + onset / (chance + later), size / (chance + later)
    detector.carry = -later
    return bool(detector.log_odds > _PULSING)
