"""Report `tap_stage`: performance in the tapping test, and whether it shows a lasting fall. It is not a diagnosis."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.motor.decline import DECLINE, PROGRESS_COLUMNS, DeclineDetector, drift_test
from physiostream.estimators.motor.fuzzy import STAGES, RuleBase
from physiostream.estimators.motor.tapping import (
    MODES,
    REFERENCE_DPI,
    TapScorer,
    TapWindow,
    slide,
    summarise_sittings,
    window_fields,
)
from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.readings import FLAG, QUALITY, SAMPLE_TIME, ReadingKind, label, number
from physiostream.monitor.samples.details.tap import Tap
from physiostream.monitor.times import HOUR, MINUTE
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track

TAP_STAGE = ReadingKind(
    "tap_stage",
    {
        "value": number(),
        "stage": label(*STAGES),
        "score": number(),
        "means": {f"circles_{circles}": number() for circles in MODES},
        "baseline": number(),
        "decline": FLAG,
    },
    qualities=("ok", "warming_up", "missing_mode"),
)
_VALUE, _STAGE, _SCORE, _FIRST_MEAN = range(QUALITY + 1, QUALITY + 5)
_MEANS = slice(_FIRST_MEAN, _FIRST_MEAN + len(MODES))
_VERDICT = slice(_MEANS.stop, None)  # the baseline and the decline
_OK, _WARMING_UP, _MISSING_MODE = range(len(TAP_STAGE.qualities))

RULES: RuleTables = {
    "tap_stage_decline": {
        "on": "tap_stage",
        "field": "decline",
        "becomes": [True],
        "message": "Tap performance has been below this person's baseline for several sittings",
    }
}


class Settings(Options):
    """These are the options of `[tracks.taps]`."""

    window_taps: Annotated[int, Field(ge=1, le=200)] = 10
    """This counts the taps of each mode, as `fewest_taps` does."""
    window_age: Annotated[Duration, Field(gt=0)] = 12 * HOUR
    fewest_taps: Annotated[int, Field(ge=1)] = 2
    sitting_gap: Annotated[Duration, Field(gt=0, le=24 * HOUR)] = 30 * MINUTE
    least_spread: Annotated[float, Field(gt=0)] = 0.45
    """This is the least standard deviation that a baseline of sittings' scores is given.

    The paper's taps vary by about 1.1, so a mean of ten cannot be much steadier.
    """

    @model_validator(mode="after")
    def _can_warm_up(self) -> Self:
        if self.fewest_taps > self.window_taps:
            raise ValueError(f"fewest_taps is {self.fewest_taps}, which is more than window_taps")
        return self


class TapTrack(Track):
    """This track turns each tap into a `tap_stage` reading."""

    name = "taps"
    version = 1
    signals = ("tap",)
    readings = (TAP_STAGE,)

    def __init__(self, settings: Settings, scorer: TapScorer, rules: RuleBase) -> None:
        self.settings = settings.model_dump() | {"tap_network": scorer.model_dump(), "tap_rules": rules.model_dump()}
        self._scorer, self._rules = scorer, rules
        self._window = TapWindow(float(settings.window_age), float(settings.sitting_gap), settings.fewest_taps)
        self._detector = DeclineDetector(settings.least_spread)
        self._dtype = np.dtype([*window_fields(settings.window_taps), ("decline", DECLINE)])

    def start(self) -> State:
        """Return the state of a person with no samples yet."""
        return np.zeros(1, self._dtype)

    def warm_up(self) -> None:
        """Compile the kernels and import river's drift test, so that no live sample waits for them."""
        super().warm_up()
        drift_test()

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state` over the block, and return a row for each tap."""
        taps: list[Tap] = [sample.details for sample in block.samples]
        scores = self._scorer.score(np.array([(tap.rt, _miss(tap)) for tap in taps]))
        modes = np.array([MODES.index(tap.circles) for tap in taps], np.int64)
        means, counts = np.empty((len(taps), len(MODES))), np.empty((len(taps), len(MODES)), np.int64)
        sittings = np.empty((len(taps), PROGRESS_COLUMNS))
        slide(self._window, state["taps"][0], block.times, modes, scores, means, counts)
        summarise_sittings(self._window, state["sitting"][0], block.times, modes, scores, sittings)

        rows = np.empty((len(taps), TAP_STAGE.width))
        rows[:, SAMPLE_TIME] = block.times
        rows[:, QUALITY] = [self._quality(of_modes) for of_modes in counts.tolist()]
        rows[:, _VALUE], rows[:, _STAGE] = self._rules.infer(means)
        rows[:, _SCORE] = scores
        rows[:, _MEANS] = np.where(counts, means, np.nan)
        self._detector.follow(state["decline"], sittings, rows[:, _VERDICT])
        return (rows,)

    def _quality(self, counts: list[int]) -> int:
        """Return the quality of a reading that has these numbers of taps in each mode."""
        fewest, needed = min(counts), self._window.fewest_taps
        if fewest >= needed:
            return _OK
        return _MISSING_MODE if fewest == 0 and sum(counts) >= needed * len(MODES) else _WARMING_UP


def _miss(tap: Tap) -> float:
    """Return the distance from the touch to the circle's centre, in pixels at `REFERENCE_DPI`."""
    return math.hypot(tap.xt - tap.x, tap.yt - tap.y) * REFERENCE_DPI / (tap.dpi or REFERENCE_DPI)


def build(settings: Settings, models: Models) -> list[Track]:
    """Return the tap track, with the `tap_network` and `tap_rules` models."""
    scorer, rules = TapScorer.model_validate(models["tap_network"]), RuleBase.model_validate(models["tap_rules"])
    return [TapTrack(settings, scorer, rules)]
