"""The live estimator: raw samples in, pulses and an index out."""

import math
from dataclasses import dataclass

import numpy as np

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.pulsatile import drive, pulses


@dataclass(frozen=True)
class Hormone:
    """What is assumed of everybody, before their own samples say more. Times are in minutes."""

    infusion_rate: float
    half_life: float
    pulses_a_day: float
    rhythm: float
    """The typical amplitude of the daily rhythm in log secretion."""
    wander: float
    """How far log secretion typically drifts in a day, beside the rhythm."""
    scale_minutes: float
    """Pulses are expected in proportion to the mean level over this long."""
    trough: float
    """The lowest that the level plausibly falls, relative to an earlier one."""

    def kinetics(self) -> State:
        rates = (self.infusion_rate, math.log(2) / self.half_life, self.pulses_a_day / 1440)
        return np.array([(*rates, self.scale_minutes, self.trough)], pulses.KINETICS)

    def model(self, *, rhythm: bool) -> State:
        """`drive.MODEL` says what the numbers mean. They were chosen on the simulator, where the optimum is flat."""
        model = np.zeros(1, drive.MODEL)
        steps_a_day = 1440 / drive.STEP
        chance = self.pulses_a_day / steps_a_day
        prior = model["prior"]
        prior["pulse_offset"], prior["pulse_gain"] = math.log(chance / (1 - chance)), 0.5
        prior["size_gain"], prior["size_variance"] = 0.4, 0.45**2
        prior["level_gain"], prior["level_variance"] = 1, 0.2**2
        prior["process_variance"] = (self.wander**2 + (0 if rhythm else 8 * self.rhythm**2)) / steps_a_day
        model["guarded"], model["gain_precision"], model["variance_count"] = 1, 0.35**-2, 8
        model["terms"], model["bin_minutes"], model["pulse_weight"] = (5, 30, 2) if rhythm else (1, drive.STEP, 1)
        model["rhythm_variance"], model["overtone_share"] = self.rhythm**2 / 2, 0.015
        model["forgetting"] = 1 / (2 * steps_a_day)
        model["level_memory"], model["margin"] = 3, 0.1 if rhythm else 0
        return model


LEPTIN = Hormone(0.16, half_life=40, pulses_a_day=34, rhythm=0.25, wander=0.06, scale_minutes=480, trough=0.4)
CORTISOL = Hormone(0.164, half_life=50, pulses_a_day=18, rhythm=1.0, wander=0.6, scale_minutes=90, trough=0.02)

_STATE = np.dtype([("detector", pulses.DETECTOR), ("tracker", drive.TRACKER)])


class PulsatileEstimator:
    """Serves any number of people, each with a state of their own."""

    def __init__(self, hormone: Hormone = LEPTIN, *, rhythm: bool = True) -> None:
        self.kinetics, self.model = hormone.kinetics(), hormone.model(rhythm=rhythm)

    def start(self) -> State:
        return np.zeros(1, _STATE)

    def update(self, state: State, minutes: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Give the rows of `drive.track`, and the pulses of `pulses.detect`."""
        evidence, found = pulses.detect(state, self.kinetics, minutes, values)
        return drive.track(state, self.model, minutes, evidence), found
