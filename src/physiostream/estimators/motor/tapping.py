"""Score taps, and average the scores for each mode of the test: 2, 3 or 5 circles on the screen."""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, model_validator

from physiostream.estimators.kernel import Floats, Ints, kernel
from physiostream.estimators.motor.decline import SESSION, SIZE, SUMMARY
from physiostream.estimators.motor.fuzzy import TOP_SCORE
from physiostream.estimators.networks.network import ModelPart, Network

MODES = (2, 3, 5)
REFERENCE_DPI = 320.0
"""Miss distances are in pixels of this density. The paper states none; this is Android's "xhdpi"."""
INPUTS = ["log1p_rt", "log1p_miss"]


def features(taps: Floats) -> Floats:
    """Return the logarithms of reaction time and miss distance, which the network takes because both are skewed."""
    return np.log1p(taps)


class TapScorer(ModelPart):
    """Score each tap from 0 to 10, where higher is better. This is a `tap_network` model file.

    The method is that of Lauraitis et al. (2018), doi 10.1155/2018/4581272, who call the reaction time rt and the miss
    distance delta.

    >>> from physiostream.estimators import shipped_model
    >>> scorer = TapScorer.model_validate(shipped_model("tap_network"))
    >>> quick, slow = scorer.score(np.array([[0.6, 5.0], [3.0, 20.0]]))
    >>> bool(10 >= quick > slow >= 0)
    True
    """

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
        """Return a score for each row of reaction time, in seconds, and miss distance, in pixels at `REFERENCE_DPI`."""
        return np.minimum(np.maximum(self.network.predict(features(taps))[:, 0], 0.0), TOP_SCORE)


class TapWindow(NamedTuple):
    """A tap window says which taps count towards the means, and how long a break starts a new sitting."""

    max_age_ms: float
    sitting_gap_ms: float
    fewest_taps: int
    """A sitting has a score once it has this many taps in each mode."""


def window_fields(size: int) -> list[tuple[str, str, tuple[int, ...]]]:
    """Return the state's fields, for up to `size` taps in each mode. Their names are in the track's fingerprint.

    `taps` has each mode's times and then its scores, newest first. `sitting` has the times of the sitting's first and
    last taps, then each mode's total score, then each mode's count.
    """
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
            # An empty slot has the time 0, which the floor of 1 leaves out.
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
    """Turn scores into the `progress` that a `DeclineDetector` takes, with each sitting as a session.

    A row of `out` has the sitting's start, its taps and its score so far, which is NaN until it has every mode. The
    modes weigh the same, so a sitting with more of the hard ones is no worse for it.
    """
    span, totals, counts = sitting[0], sitting[1], sitting[2]
    first, last = 0, 1  # where `span` has the times of the sitting's first and last taps
    for row in range(len(times)):
        if times[row] - span[last] > window.sitting_gap_ms:
            sitting.fill(0.0)
            span[first] = times[row]
        span[last] = times[row]
        totals[modes[row]] += scores[row]
        counts[modes[row]] += 1
        total = 0.0
        for mode in range(len(MODES)):
            total += totals[mode] / counts[mode] if counts[mode] >= window.fewest_taps else np.nan
        out[row, SESSION], out[row, SUMMARY] = span[first], total / len(MODES)
        out[row, SIZE] = counts[0] + counts[1] + counts[2]
