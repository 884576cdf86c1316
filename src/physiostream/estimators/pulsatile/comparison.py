"""Average a smoothed state over windows of time, and test whether it differs between two windows."""

import numpy as np
from numpy.typing import NDArray

from physiostream.estimators.kernel import Floats
from physiostream.estimators.pulsatile.drive import STEP


def every_minute(centres: Floats) -> Floats:
    """Return each minute that the ten-minute bins with these centres cover."""
    return (centres[:, None] + np.arange(STEP) - STEP // 2 + 1).ravel()


def window_means(centres: Floats, state: Floats, windows: list[NDArray[np.bool_]]) -> list[float]:
    """Return the mean state in each window, interpolating between bins. A window masks `every_minute(centres)`.

    >>> centres = np.array([0.0, 10.0, 20.0])
    >>> window_means(centres, np.array([1.0, 1.0, 3.0]), [every_minute(centres) <= 10])
    [1.0]
    """
    states = np.interp(every_minute(centres), centres, state)
    return [float(states[window].mean()) for window in windows]


def signed_rank_test(changes: Floats) -> tuple[float, float]:
    """Return the median of people's changes, and the p-value of a two-sided Wilcoxon signed-rank test against zero.

    >>> signed_rank_test(np.array([1.0, 2.0, 3.0, 4.0, 5.0]))
    (3.0, 0.0625)
    """
    median = float(np.median(changes))
    if len(changes) == 1 or not changes.any():
        return median, 1.0
    from scipy.stats import wilcoxon  # slow to import, and one person needs no test

    return median, float(wilcoxon(changes).pvalue)
