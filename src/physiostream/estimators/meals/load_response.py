"""Learn how one person's glucose answers to glycemic load."""

from typing import NamedTuple

import numpy as np

from physiostream.estimators.meals.glucose_kernels import INTERCEPT_VARIANCE, SLOPE_VARIANCE, expect_area, learn_area


class LoadResponse(NamedTuple):
    """Predict a meal's glucose response from its glycemic load, and learn from each meal that is measured.

    It is a Kalman filter on the line `√area = intercept + slope · √load`. The roots even out the scatter. The area is
    that above baseline in the two hours after the meal, in mg/dL·min.

    The defaults are the prior, rounded from free-living adults without diabetes. Variances are in units of `noise`.

    >>> belief = LoadResponse()
    >>> for _ in range(100):
    ...     belief = belief.learn(load=25, area=4000)
    >>> round(belief.expect(25)[0], -2)
    4000.0
    """

    intercept: float = 18.0
    slope: float = 4.5
    intercept_variance: float = INTERCEPT_VARIANCE
    covariance: float = -0.04
    slope_variance: float = SLOPE_VARIANCE
    noise: float = 360.0
    """This is the variance of `√area` about the line."""
    noise_weight: float = 8.0
    """The estimate of the noise rests on this many meals."""
    meals: float = 0.0
    """This many meals have been learned from."""

    def expect(self, load: float) -> tuple[float, float, float]:
        """Return the median area for a meal of this load, then the low and high ends of its 90% interval."""
        return expect_area(np.array(self, float), _amount(load))

    def learn(self, load: float, area: float) -> "LoadResponse":
        """Return the belief after one more meal. A negative load or area raises `ValueError`."""
        belief = np.array(self, float)
        learn_area(belief, _amount(load), _amount(area))
        return LoadResponse(*belief.tolist())


def _amount(number: float) -> float:
    if number < 0:
        raise ValueError(f"a load or an area cannot be negative, as {number} is")
    return float(number)
