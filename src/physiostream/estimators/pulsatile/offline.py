"""Analyse one whole recording with hindsight: find its pulses, then smooth its state with EM run to convergence.

This is the analysis of Xiang, Khazaei and Faghih (2025), doi 10.3389/fendo.2025.1638568, with our own deconvolution.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.pulsatile import drive, pulses
from physiostream.estimators.pulsatile.live import Hormone, PulsatileEstimator

ESTIMATORS = ("both", "pulses_only", "level_only")
"""The paper's three estimators differ in what they observe: the pulses, the level, or both."""
MOST_UPDATES = 5000
"""EM stops after this many updates, and the fit then counts as not converged."""
# These three were chosen by trial: the EM updates in a stride, the most leaps, and a leap's greatest length in strides.
_STRIDE, _LEAPS, _LONGEST_LEAP = 4, 30, 30
_FEWEST_LEVELS = 6  # an hour of the paper's sampling; chosen by trial
_DAY = 1440
_SPIKE = np.log(1.6)  # a level this far from the median of it and its neighbours is a spike; chosen by trial
_LEVEL_WEIGHT = 0.25  # plasma remembers a pulse for several bins; at full weight the state just copies the level


class TooLittleError(ValueError):
    """The recording cannot support an analysis."""


@dataclass(frozen=True)
class Deconvolution:
    """A deconvolution holds a recording's pulses, and its evidence in ten-minute bins for `smooth`."""

    onsets: Floats
    """Each pulse began at this time, in minutes."""
    sizes: Floats
    """Each pulse would raise the level this far if none were cleared, in the samples' unit."""
    minutes: Floats
    """These are the centres of the bins. A gap has no bins."""
    bins: Floats
    """Each bin has a row, with the columns that `drive` names, such as `LEVEL` and `COUNT`."""
    half_life: float
    """The half-life is in minutes. It is NaN if no pulse was found, because only their decay shows it."""
    noise: float
    """This is the assay's estimated coefficient of variation."""


@dataclass(frozen=True)
class Smoothed:
    """A smoothed fit holds a recording's state. Each array has a value for each bin, and uses later samples too."""

    state: Floats
    """The state is the drive on a log scale, relative to this recording."""
    deviation: Floats
    """This is the state's standard deviation."""
    index: Floats
    """The index is the probability that the state is above the median of its own day."""
    parameters: State
    """EM fitted this `drive.PARAMETERS` record, in `updates` iterations."""
    updates: int

    def interval(self) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of the state's 95% interval."""
        return self.state - drive.Z_95 * self.deviation, self.state + drive.Z_95 * self.deviation

    def pulse_probability(self, state: Floats) -> Floats:
        """Return the probability of a pulse in ten minutes, at each of these states."""
        return np.asarray(expit(self.parameters["pulse_offset"] + self.parameters["pulse_gain"] * state))

    def level(self, state: Floats) -> Floats:
        """Return the level that each of these states would sustain, in the samples' unit."""
        return np.asarray(np.exp(self.parameters["level_offset"] + self.parameters["level_gain"] * state))


def deconvolve(hormone: Hormone, minutes: Floats, values: Floats) -> Deconvolution:
    """Find the pulses in a whole recording of `values` at rising `minutes`. Raise `TooLittleError` if it is too short.

    The live detector runs twice: once to learn the person, and again to find pulses from the first minute on.

    >>> from physiostream.estimators import LEPTIN
    >>> minutes = np.arange(0.0, 2880, 10)
    >>> since = (minutes[:, None] - np.arange(95, 2800, 180)).clip(0)  # 16 pulses, three hours apart
    >>> leptin = 20 + 12 * (np.exp(-since / 58) - np.exp(-since / 6)).sum(axis=1)
    >>> found = deconvolve(LEPTIN, minutes, leptin)
    >>> len(found.onsets), len(found.minutes)
    (16, 288)
    """
    estimator = PulsatileEstimator(hormone)
    state = estimator.start()
    pulses.detect(state, estimator.kinetics, minutes - (minutes[-1] - minutes[0] + _DAY), values)
    closed = np.append(minutes, minutes[-1] + _DAY), np.append(values, values.max())  # a gap settles pending pulses
    evidence, found = pulses.detect(state, estimator.kinetics, *closed)
    measured = np.isfinite(evidence["level"][:-1])
    if measured.sum() < _FEWEST_LEVELS:
        raise TooLittleError("too little is left once drop-outs are removed and close samples are averaged")
    onsets, sizes = found[found[:, pulses.ONSET] >= minutes[0], pulses.ONSET :].T
    centres, bins = _bin(minutes[measured], evidence[:-1][measured], onsets, sizes)
    detector = state["detector"][0]
    half_life = np.log(2) / detector["clearance"] if len(onsets) else np.nan
    return Deconvolution(onsets, sizes, centres, bins, half_life, np.sqrt(detector["noise"]))


def _bin(times: Floats, evidence: State, onsets: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Sort the evidence and the pulses into ten-minute bins, and return the bins' centres and rows."""
    numbers = np.rint((times - times[0]) / drive.STEP).astype(int)
    spans = np.where(np.diff(times, append=np.inf) <= drive.COVERS, np.diff(numbers, append=0), 1).clip(1)
    kept = np.unique(np.concatenate([np.arange(at, at + more) for at, more in zip(numbers, spans, strict=True)]))
    centres = times[0] + drive.STEP * kept
    pulse_bins = np.searchsorted(centres + drive.STEP / 2, onsets).clip(max=len(kept) - 1)
    bins = np.zeros((len(kept), drive.BIN_COLUMNS))
    bins[:, drive.SPAN] = np.diff(kept, prepend=-1)
    bins[:, drive.LEVEL] = np.interp(centres, times, _without_spikes(evidence["level"]))
    bins[:, drive.COUNT] = np.bincount(pulse_bins, minlength=len(kept))
    bins[:, drive.SIZE] = np.bincount(pulse_bins, np.log(sizes), len(kept)) / bins[:, drive.COUNT].clip(1)
    # A bin without a pulse is evidence only if the detector was able to search it.
    searched = np.cumsum(evidence["searched"])
    before, after = (np.interp(centres + offset, times, searched) for offset in (-drive.STEP, pulses.LONGEST_STEP))
    bins[:, drive.TRIALS] = np.maximum(after > before, bins[:, drive.COUNT])
    return centres, bins


def smooth(hormone: Hormone, found: Deconvolution, estimator: str) -> Smoothed:
    """Fit one of `ESTIMATORS` to a deconvolved recording, and return the smoothed state and index of each bin.

    >>> from physiostream.estimators import LEPTIN
    >>> minutes = np.arange(0.0, 2880, 10)
    >>> since = (minutes[:, None] - np.arange(95, 2800, 180)).clip(0)  # 16 pulses, three hours apart
    >>> leptin = 20 + 12 * (np.exp(-since / 58) - np.exp(-since / 6)).sum(axis=1)
    >>> rising = leptin * np.linspace(1, 2, len(minutes))
    >>> fit = smooth(LEPTIN, deconvolve(LEPTIN, minutes, rising), "both")
    >>> len(fit.index), bool(fit.state[-1] > fit.state[0])
    (288, True)
    """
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
    """Run EM on `fit` until it settles, and return the traces and the number of updates.

    EM creeps along a ridge, so this leaps ahead on the curve through each two strides, as SQUAREM does. Only plain EM
    ever says that it has settled.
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
        velocity, acceleration = path[1] - path[0], path[2] - 2 * path[1] + path[0]
        length = np.clip(np.linalg.norm(velocity) / (np.linalg.norm(acceleration) + 1e-300), 1, _LONGEST_LEAP)
        leap = path[0] + 2 * length * velocity + length**2 * acceleration
        if (abs(leap - values) <= abs(values) / 2).all():  # so no variance or gain changes its sign
            values[:] = leap
    traces, made = drive.converge(fit, model, bins, 0.0, MOST_UPDATES - updates)
    return traces, updates + made


def _daily_median(minutes: Floats, state: Floats) -> Floats:
    """Return each day's median, joined by straight lines. A few last hours count with the day before."""
    elapsed = (minutes - minutes[0]) / _DAY
    days = np.minimum(elapsed // 1, max(round(elapsed[-1]) - 1, 0))
    middles, medians = np.array([(day + 0.5, np.median(state[days == day])) for day in np.unique(days)]).T
    return np.asarray(np.interp(elapsed, middles, medians))


def _without_spikes(levels: Floats) -> Floats:
    """Return the log levels without spikes. The causal detector takes one for a pulse until the next sample."""
    padded = np.pad(levels, 1, "reflect")
    middle = np.median([padded[:-2], levels, padded[2:]], axis=0)
    return np.where(abs(levels - middle) > _SPIKE, middle, levels)
