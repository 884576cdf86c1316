"""Learn how one person's glucose answers to glycemic load."""

from math import sqrt
from typing import NamedTuple

_MEMORY = 50
"""The noise estimate rests on about this many meals."""
_DRIFT = 1 / 100
"""The share of the prior's variance that each meal gives back, so that the line can follow a change."""


class LoadResponse(NamedTuple):
    """A Kalman filter on the line `√area = intercept + slope · √load`. The roots even out the scatter.

    The defaults are the prior, rounded from free-living adults without diabetes. Variances are in units of `noise`.

    >>> belief = LoadResponse()
    >>> for _ in range(100):
    ...     belief = belief.learn(load=25, area=4000)
    >>> round(belief.expect(25)[0], -2)
    4000.0
    """

    intercept: float = 18.0
    slope: float = 4.5
    intercept_variance: float = 0.25
    covariance: float = -0.04
    slope_variance: float = 0.02
    noise: float = 360.0
    noise_weight: float = 8.0
    meals: float = 0.0

    def expect(self, load: float) -> tuple[float, float, float]:
        """The median area for a meal, and its 90% interval."""
        root, variance = self._forecast(sqrt(load))
        margin = 1.645 * (1 + 1 / self.noise_weight) * sqrt(variance * self.noise)  # close to Student's t
        return max(root, 0) ** 2, max(root - margin, 0) ** 2, max(root + margin, 0) ** 2

    def learn(self, load: float, area: float) -> "LoadResponse":
        dose, prior = sqrt(load), LoadResponse()
        root, variance = self._forecast(dose)
        error = sqrt(area) - root
        intercept_gain = (self.intercept_variance + self.covariance * dose) / variance
        slope_gain = (self.covariance + self.slope_variance * dose) / variance
        return LoadResponse(
            self.intercept + intercept_gain * error,
            self.slope + slope_gain * error,
            self.intercept_variance - intercept_gain**2 * variance + _DRIFT * prior.intercept_variance,
            self.covariance - intercept_gain * slope_gain * variance,
            self.slope_variance - slope_gain**2 * variance + _DRIFT * prior.slope_variance,
            self.noise + (error**2 / variance - self.noise) / (self.noise_weight + 1),
            min(self.noise_weight + 1, _MEMORY),
            self.meals + 1,
        )

    def _forecast(self, dose: float) -> tuple[float, float]:
        variance = 1 + self.intercept_variance + 2 * self.covariance * dose + self.slope_variance * dose**2
        return self.intercept + self.slope * dose, variance
