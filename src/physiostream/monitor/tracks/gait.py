"""Report `gait_variability`: how much a person's stride time varies, and whether that shows a lasting rise."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.motor.decline import DECLINE, PROGRESS_COLUMNS, DeclineDetector, drift_test
from physiostream.estimators.motor.gait import (
    STRIDES,
    WINDOW_COLUMNS,
    StrideWindow,
    slide,
    summarise_days,
    window_fields,
)
from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.readings import FLAG, QUALITY, SAMPLE_TIME, ReadingKind, number
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track

GAIT_VARIABILITY = ReadingKind(
    "gait_variability",
    {"value": number(), "median_stride": number("s"), "strides": number(), "baseline": number(), "decline": FLAG},
)
# After its quality, a row has the columns of `slide`, and then the verdict: the baseline and the decline.
_BASELINE = QUALITY + 1 + WINDOW_COLUMNS
_WINDOW = slice(QUALITY + 1, _BASELINE)

RULES: RuleTables = {
    "gait_variability_decline": {
        "on": "gait_variability",
        "field": "decline",
        "becomes": [True],
        "message": "Walking has been less regular than this person's baseline for several days",
    }
}


class Settings(Options):
    """These are the options of `[tracks.gait]`."""

    window_strides: Annotated[int, Field(ge=10, le=400)] = 120
    window_age: Annotated[Duration, Field(gt=0)] = 10 * MINUTE
    """The window is short, because two walks at different speeds would look like one irregular walk."""
    fewest_strides: Annotated[int, Field(ge=5)] = 30
    longest_stride_s: Annotated[float, Field(gt=0)] = 4.0
    least_spread: Annotated[float, Field(gt=0)] = 0.18
    """This is the least standard deviation that a baseline is given, in the logarithm of the daily variability."""

    @model_validator(mode="after")
    def _can_warm_up(self) -> Self:
        if self.fewest_strides > self.window_strides:
            raise ValueError(f"fewest_strides is {self.fewest_strides}, which is more than window_strides")
        return self


class GaitTrack(Track):
    """This track turns each stride into a `gait_variability` reading."""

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
        """Return the state of a person with no samples yet."""
        return np.zeros(1, self._dtype)

    def warm_up(self) -> None:
        """Compile the kernels and import river's drift test, so that no live sample waits for them."""
        super().warm_up()
        drift_test()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state` over the block, and return a row for each stride."""
        count = len(block.times)
        rows = np.empty((count, GAIT_VARIABILITY.width))
        windows, days = np.empty((count, WINDOW_COLUMNS)), np.empty((count, PROGRESS_COLUMNS))
        slide(self._window, state["strides"][0], state["ring"][0], block.times, block.values, windows)
        summarise_days(self._window, state["day"][0], block.times, windows, days)
        self._detector.follow(state["decline"], days, rows[:, _BASELINE:])
        rows[:, SAMPLE_TIME] = block.times
        rows[:, _WINDOW] = windows
        rows[:, QUALITY] = windows[:, STRIDES] < self._window.fewest_strides  # 1 is `warming_up`
        rows[:, _BASELINE] = np.exp(-rows[:, _BASELINE])  # the detector works on -log(variability)
        return (rows,)


def build(settings: Settings, models: Models) -> list[Track]:
    """Return the gait track."""
    return [GaitTrack(settings)]
