"""Estimate a hormone's pulses and its index as the samples arrive, without looking ahead."""

import math
from dataclasses import dataclass

import numpy as np

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.pulsatile import drive, pulses


@dataclass(frozen=True)
class Hormone:
    """A hormone's kinetics and rhythm are assumed of everybody, until their own samples say more.

    Use `LEPTIN` or `CORTISOL`, or change a copy:

    >>> from dataclasses import replace
    >>> slow = replace(LEPTIN, half_life=100)
    >>> LEPTIN.half_life, slow.half_life, CORTISOL.pulses_a_day
    (40, 100, 18)
    """

    infusion_rate: float
    """A pulse passes from its pool into plasma at this rate a minute."""
    half_life: float
    """Plasma is cleared with this half-life, in minutes. Each person's own estimate starts here."""
    pulses_a_day: float
    rhythm: float
    """This is the typical amplitude of the daily rhythm in log secretion."""
    wander: float
    """Log secretion typically drifts this far in a day, beside the rhythm."""
    scale_minutes: float
    """Pulses are expected in proportion to the mean level over this many minutes."""
    trough: float
    """The level plausibly falls no lower than this share of an earlier one."""

    def kinetics(self) -> State:
        """Return the pulse detector's settings, as one `pulses.KINETICS` record."""
        rates = (self.infusion_rate, math.log(2) / self.half_life, self.pulses_a_day / 1440)
        return np.array([(*rates, self.scale_minutes, self.trough)], pulses.KINETICS)

    def model(self, *, rhythm: bool) -> State:
        """Return the filter's settings, as one `drive.MODEL` record, whose comments say what each means.

        The numbers were chosen on the simulator, where the optimum is flat.
        """
        model = np.zeros(1, drive.MODEL)
        steps_a_day = 1440 / drive.STEP
        probability = self.pulses_a_day / steps_a_day
        prior = model["prior"]
        prior["pulse_offset"], prior["pulse_gain"] = math.log(probability / (1 - probability)), 0.5
        prior["size_gain"], prior["size_variance"] = 0.4, 0.45**2
        prior["level_gain"], prior["level_variance"] = 1, 0.2**2
        # Without the rhythm, the walk has to follow the daily swing too.
        prior["process_variance"] = (self.wander**2 + (0 if rhythm else 8 * self.rhythm**2)) / steps_a_day
        model["guarded"] = True
        model["gain_precision"], model["variance_count"] = 0.35**-2, 8
        model["terms"] = drive.TERMS if rhythm else 1
        model["bin_minutes"] = 30 if rhythm else drive.STEP
        model["pulse_weight"] = 2 if rhythm else 1
        model["rhythm_variance"], model["overtone_share"] = self.rhythm**2 / 2, 0.015
        model["forgetting"] = 1 / (2 * steps_a_day)  # the rhythm fades over about two days
        model["level_memory"], model["margin"] = 3, 0.1 if rhythm else 0
        return model


LEPTIN = Hormone(0.16, half_life=40, pulses_a_day=34, rhythm=0.25, wander=0.06, scale_minutes=480, trough=0.4)
"""Leptin pulses often, under a mild daily rhythm."""
CORTISOL = Hormone(0.164, half_life=50, pulses_a_day=18, rhythm=1.0, wander=0.6, scale_minutes=90, trough=0.02)
"""Cortisol pulses less often, under a strong daily rhythm, and can fall almost to zero."""

_STATE = np.dtype([("detector", pulses.DETECTOR), ("tracker", drive.TRACKER)])


class PulsatileEstimator:
    """Find a hormone's pulses, and the probability that its drive is above the person's median of the last day.

    One estimator serves any number of people, each with a state of their own. It follows Xiang, Khazaei and Faghih
    (2025), doi 10.3389/fendo.2025.1638568, and adds a learned daily rhythm unless `rhythm` is False.

    This is two days of leptin, sampled every ten minutes, with a pulse every three hours:

    >>> minutes = np.arange(0.0, 2880, 10)
    >>> since = (minutes[:, None] - np.arange(95, 2800, 180)).clip(0)
    >>> leptin = 20 + 12 * (np.exp(-since / 58) - np.exp(-since / 6)).sum(axis=1)
    >>> estimator = PulsatileEstimator(LEPTIN)
    >>> rows, found = estimator.update(estimator.start(), minutes, leptin)
    >>> rows.shape, drive.QUALITIES[int(rows[-1, drive.QUALITY])]
    ((288, 7), 'ok')
    >>> bool(abs(found[-1, pulses.ONSET] - 2795) < 5)  # the last pulse began at minute 2795
    True
    """

    def __init__(self, hormone: Hormone = LEPTIN, *, rhythm: bool = True) -> None:
        self.kinetics, self.model = hormone.kinetics(), hormone.model(rhythm=rhythm)

    def start(self) -> State:
        """Return the state of a person with no samples yet."""
        return np.zeros(1, _STATE)

    def update(self, state: State, minutes: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Advance `state` over these samples, and return a row for each sample and a row for each new pulse.

        `minutes` must rise. `values` are levels, in any one unit. A sample's row has these columns, named in `drive`:

        0. Zero, which the caller may replace with the time.
        1. `QUALITY`: an index into `drive.QUALITIES`. The later columns are NaN if it is `sparse` or `dropout`.
        2. `INDEX`: the probability that the drive is above its median. For leptin, this is the HSI.
        3. `STATE`: the drive, as the natural logarithm of the level that it would sustain.
        4. `LOW`: the lower end of the state's 95% interval.
        5. `HIGH`: the upper end.
        6. `MEDIAN`: the state's median over the last day.

        A pulse's row has these, named in `pulses`:

        0. `CONFIRMED_BY`: the index in `minutes` of the sample that confirmed it.
        1. `ONSET`: when it began, in minutes.
        2. `SIZE`: how far it would raise the level if none were cleared, in the unit of `values`.
        """
        evidence, found = pulses.detect(state, self.kinetics, minutes, values)
        return drive.track(state, self.model, minutes, evidence), found
