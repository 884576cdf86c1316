"""From taps to scores, and from scores to their means for each mode: 2, 3 or 5 circles on the screen."""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, model_validator

from physiostream.estimators.kernel import Floats, Ints, kernel
from physiostream.estimators.motor.fuzzy import TOP_SCORE
from physiostream.estimators.networks.network import ModelPart, Network

MODES = (2, 3, 5)
REFERENCE_DPI = 320.0
"""Miss distances are in pixels of this density. The paper states none; this is Android's "xhdpi"."""
INPUTS = ["log1p_rt", "log1p_miss"]


def features(taps: Floats) -> Floats:
    """The network's inputs, for rows of reaction time (rt) and miss distance (delta). Both are strongly skewed."""
    return np.log1p(taps)


class TapScorer(ModelPart):
    """The contents of a `tap_network` file."""

    model_config = ConfigDict(title="tap_network")

    model: Literal["tap_network"] = "tap_network"
    format: Literal[1] = 1
    fitted_on: str
    network: Network

    @model_validator(mode="after")
    def _takes_taps(self) -> Self:
        if self.network.inputs != INPUTS or self.network.outputs != 1:
            raise ValueError(f"the network must take {' and '.join(INPUTS)}, and give one output")
        return self

    def score(self, taps: Floats) -> Floats:
        """Tap performance from 0 to 10, for rows of reaction time in seconds and miss distance in pixels."""
        return np.minimum(np.maximum(self.network.predict(features(taps))[:, 0], 0.0), TOP_SCORE)


class TapWindow(NamedTuple):
    max_age_ms: float
    sitting_gap_ms: float
    fewest_taps: int
    """In each mode."""


def window_fields(size: int) -> list[tuple[str, str, tuple[int, ...]]]:
    """The state's fields: each mode's newest times and scores, and the sitting's times, totals and counts."""
    return [("taps", "f8", (2, len(MODES), size)), ("sitting", "f8", (3, len(MODES)))]


@kernel
def slide(
    window: TapWindow, held: Floats, times: Floats, modes: Ints, scores: Floats, means: Floats, counts: Ints
) -> None:
    """Fill a row of `means` and `counts` for each tap. A mode without taps gets the mean of the other modes."""
    held_times, held_scores = held[0], held[1]
    for row in range(len(times)):
        for slot in range(held.shape[2] - 1, 0, -1):
            held_times[modes[row], slot] = held_times[modes[row], slot - 1]
            held_scores[modes[row], slot] = held_scores[modes[row], slot - 1]
        held_times[modes[row], 0], held_scores[modes[row], 0] = times[row], scores[row]
        present, sum_of_means = 0, 0.0
        for mode in range(len(MODES)):
            count, total = 0, 0.0
            while count < held.shape[2] and held_times[mode, count] >= max(times[row] - window.max_age_ms, 1.0):
                total += held_scores[mode, count]
                count += 1
            counts[row, mode], means[row, mode] = count, total / count
            if count:
                present += 1
                sum_of_means += total / count
        for mode in range(len(MODES)):
            if not counts[row, mode]:
                means[row, mode] = sum_of_means / present


@kernel
def summarise_sittings(
    window: TapWindow, sitting: Floats, times: Floats, modes: Ints, scores: Floats, out: Floats
) -> None:
    """Fill each row of `out` with the sitting's start, its taps and its score so far: NaN until it has every mode.

    The modes weigh the same, so a sitting with more of the hard ones is no worse for it.
    """
    span, totals, counts = sitting[0], sitting[1], sitting[2]
    for row in range(len(times)):
        if times[row] - span[1] > window.sitting_gap_ms:
            sitting.fill(0.0)
            span[0] = times[row]
        span[1] = times[row]
        totals[modes[row]] += scores[row]
        counts[modes[row]] += 1
        total = 0.0
        for mode in range(len(MODES)):
            total += totals[mode] / counts[mode] if counts[mode] >= window.fewest_taps else np.nan
        out[row, 0], out[row, 1], out[row, 2] = span[0], counts[0] + counts[1] + counts[2], total / len(MODES)
