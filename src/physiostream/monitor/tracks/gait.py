"""`gait_variability`: how much a person's stride time varies, and whether that has risen for good."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.motor.decline import DECLINE, DeclineDetector, drift_test
from physiostream.estimators.motor.gait import StrideWindow, slide, summarise_days, window_fields
from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.readings import FLAG, QUALITY, SAMPLE_TIME, ReadingKind, number
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track

GAIT_VARIABILITY = ReadingKind(
    "gait_variability",
    {"value": number(), "median_stride": number("s"), "strides": number(), "baseline": number(), "decline": FLAG},
)
_WINDOW, _STRIDES, _BASELINE = slice(2, 5), 4, 5

RULES: RuleTables = {
    "gait_variability_decline": {
        "on": "gait_variability",
        "field": "decline",
        "becomes": [True],
        "message": "Walking has been less regular than this person's baseline for several days",
    }
}


class Settings(Options):
    window_strides: Annotated[int, Field(ge=10, le=400)] = 120
    window_age: Annotated[Duration, Field(gt=0)] = 10 * MINUTE
    """Short, because two walks at different speeds would look like one irregular walk."""
    fewest_strides: Annotated[int, Field(ge=5)] = 30
    longest_stride_s: Annotated[float, Field(gt=0)] = 4.0
    least_spread: Annotated[float, Field(gt=0)] = 0.18
    """Of the logarithm of the variability, from day to day."""

    @model_validator(mode="after")
    def _can_warm_up(self) -> Self:
        if self.fewest_strides > self.window_strides:
            raise ValueError(f"fewest_strides is {self.fewest_strides}, which is more than window_strides")
        return self


class GaitTrack(Track):
    name = "gait"
    version = 1
    signals = ("stride",)
    readings = (GAIT_VARIABILITY,)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings.model_dump()
        self._window = StrideWindow(float(settings.window_age), settings.longest_stride_s, settings.fewest_strides)
        self._detector = DeclineDetector(settings.least_spread)
        self._dtype = np.dtype([*window_fields(settings.window_strides), ("decline", DECLINE)])

    def start(self) -> State:
        return np.zeros(1, self._dtype)

    def warm_up(self) -> None:
        super().warm_up()
        drift_test()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        count = len(block.times)
        rows, windows, days = np.empty((count, GAIT_VARIABILITY.width)), np.empty((count, 3)), np.empty((count, 3))
        slide(self._window, state["strides"][0], state["ring"][0], block.times, block.values, windows)
        summarise_days(self._window, state["day"][0], block.times, windows, days)
        self._detector.follow(state["decline"], days, rows[:, _BASELINE:])
        rows[:, SAMPLE_TIME] = block.times
        rows[:, _WINDOW] = windows
        rows[:, QUALITY] = rows[:, _STRIDES] < self._window.fewest_strides
        rows[:, _BASELINE] = np.exp(-rows[:, _BASELINE])
        return (rows,)


def build(settings: Settings, models: Models) -> list[Track]:
    return [GaitTrack(settings)]
