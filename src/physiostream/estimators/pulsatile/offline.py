"""The published analysis of one whole recording: three estimators, smoothed, with EM to convergence."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.pulsatile import drive, pulses
from physiostream.estimators.pulsatile.live import Hormone, PulsatileEstimator

ESTIMATORS = ("both", "pulses_only", "level_only")
MOST_UPDATES = 5000
_STRIDE, _LEAPS, _LONGEST_LEAP = 4, 30, 30
_DAY = 1440
_SPIKE = np.log(1.6)
_LEVEL_WEIGHT = 0.25  # plasma remembers a pulse for several bins; at full weight the state just copies the level


class TooLittleError(ValueError):
    """The recording cannot support an analysis."""


@dataclass(frozen=True)
class Deconvolution:
    onsets: Floats
    sizes: Floats
    minutes: Floats
    """The centre of each ten-minute bin. Gaps have none."""
    bins: Floats
    half_life: float
    """NaN if no pulse was found, because only their decay shows it."""
    noise: float


@dataclass(frozen=True)
class Smoothed:
    """Each array has a value for each bin, and uses later samples too."""

    state: Floats
    deviation: Floats
    index: Floats
    parameters: State
    updates: int

    def interval(self) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of the state's 95% interval."""
        return self.state - drive.Z_95 * self.deviation, self.state + drive.Z_95 * self.deviation

    def pulse_probability(self, state: Floats) -> Floats:
        return np.asarray(expit(self.parameters["pulse_offset"] + self.parameters["pulse_gain"] * state))

    def level(self, state: Floats) -> Floats:
        return np.asarray(np.exp(self.parameters["level_offset"] + self.parameters["level_gain"] * state))


def deconvolve(hormone: Hormone, minutes: Floats, values: Floats) -> Deconvolution:
    """Run the live detector twice: once to learn the person, and again to find pulses from the first minute on."""
    estimator = PulsatileEstimator(hormone)
    state = estimator.start()
    pulses.detect(state, estimator.kinetics, minutes - (minutes[-1] - minutes[0] + _DAY), values)
    closed = np.append(minutes, minutes[-1] + _DAY), np.append(values, values.max())  # a gap settles pending pulses
    evidence, found = pulses.detect(state, estimator.kinetics, *closed)
    measured = np.isfinite(evidence["level"][:-1])
    if measured.sum() < 6:
        raise TooLittleError("too little is left once drop-outs are removed and close samples are averaged")
    onsets, sizes = found[found[:, 1] >= minutes[0], 1:].T
    centres, bins = _bin(minutes[measured], evidence[:-1][measured], onsets, sizes)
    detector = state["detector"][0]
    half_life = np.log(2) / detector["clearance"] if len(onsets) else np.nan
    return Deconvolution(onsets, sizes, centres, bins, half_life, np.sqrt(detector["noise"]))


def _bin(times: Floats, evidence: State, onsets: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    numbers = np.rint((times - times[0]) / drive.STEP).astype(int)
    reach = np.where(np.diff(times, append=np.inf) <= drive.COVERS, np.diff(numbers, append=0), 1).clip(1)
    kept = np.unique(np.concatenate([np.arange(at, at + more) for at, more in zip(numbers, reach, strict=True)]))
    centres = times[0] + drive.STEP * kept
    homes = np.searchsorted(centres + drive.STEP / 2, onsets).clip(max=len(kept) - 1)
    bins = np.zeros((len(kept), drive.BIN_COLUMNS))
    bins[:, drive.SPAN] = np.diff(kept, prepend=-1)
    bins[:, drive.LEVEL] = np.interp(centres, times, _without_spikes(evidence["level"]))
    bins[:, drive.COUNT] = np.bincount(homes, minlength=len(kept))
    bins[:, drive.SIZE] = np.bincount(homes, np.log(sizes), len(kept)) / bins[:, drive.COUNT].clip(1)
    # A bin without a pulse is evidence only if the detector was able to search it.
    searched = np.cumsum(evidence["watched"])
    watched = np.interp(centres + pulses.LONGEST_STEP, times, searched) > np.interp(
        centres - drive.STEP, times, searched
    )
    bins[:, drive.TRIALS] = np.maximum(watched, bins[:, drive.COUNT])
    return centres, bins


def smooth(hormone: Hormone, found: Deconvolution, estimator: str) -> Smoothed:
    """One of `ESTIMATORS`. The index compares each state with the median of its own day."""
    model, bins = hormone.model(rhythm=False), found.bins.copy()
    if estimator == "level_only":
        bins[:, [drive.TRIALS, drive.COUNT]] = 0
    if estimator != "pulses_only":
        bins[:, drive.LEVEL_WEIGHT] = _LEVEL_WEIGHT
    fit = model["prior"].copy()
    fit["level_offset"] = bins[:, drive.LEVEL].mean()
    if len(found.sizes):
        fit["size_offset"] = np.log(found.sizes).mean()
        fit["pulse_offset"] = logit(len(found.sizes) / (found.bins[:, drive.TRIALS].sum() + 1))
    traces, updates = _converge(fit, model, bins)
    state, variance = traces[:, drive.BY_PULSES, drive.SMOOTHED], traces[:, drive.BY_PULSES, drive.SMOOTHED_VARIANCE]
    deviation = np.sqrt(variance)
    return Smoothed(state, deviation, ndtr((state - _daily_median(found.minutes, state)) / deviation), fit, updates)


def _converge(fit: State, model: State, bins: Floats) -> tuple[Floats, int]:
    """EM creeps along a ridge, so leap ahead on the curve through each two strides, as SQUAREM does.

    Only plain EM ever says that it has settled.
    """
    values, updates = fit.view(np.float64), 0
    for _ in range(_LEAPS):
        path = [values.copy()]
        for _ in range(2):
            traces, made = drive.converge(fit, model, bins, 0.0, _STRIDE)
            updates += made
            if made < _STRIDE:
                return traces, updates
            path.append(values.copy())
        pace, bend = path[1] - path[0], path[2] - 2 * path[1] + path[0]
        length = np.clip(np.linalg.norm(pace) / (np.linalg.norm(bend) + 1e-300), 1, _LONGEST_LEAP)
        leap = path[0] + 2 * length * pace + length**2 * bend
        if (abs(leap - values) <= abs(values) / 2).all():  # so no variance or gain changes its sign
            values[:] = leap
    traces, made = drive.converge(fit, model, bins, 0.0, MOST_UPDATES - updates)
    return traces, updates + made


def _daily_median(minutes: Floats, state: Floats) -> Floats:
    """Each day's median, joined by straight lines. A few last hours count with the day before."""
    elapsed = (minutes - minutes[0]) / _DAY
    days = np.minimum(elapsed // 1, max(round(elapsed[-1]) - 1, 0))
    middles, medians = np.array([(day + 0.5, np.median(state[days == day])) for day in np.unique(days)]).T
    return np.asarray(np.interp(elapsed, middles, medians))


def _without_spikes(levels: Floats) -> Floats:
    """A causal detector takes a spike for a pulse until the next sample. With hindsight it can go."""
    padded = np.pad(levels, 1, "reflect")
    middle = np.median([padded[:-2], levels, padded[2:]], axis=0)
    return np.where(abs(levels - middle) > _SPIKE, middle, levels)
