"""This module offers the NARX forecaster through river's interface.

It stands apart because river takes a second to import.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from river.time_series.base import Forecaster

from physiostream.estimators.forecast.kernels import AMOUNTS, FIRST_POINT, KNOTS, MEAL, OWN, POINT_WIDTH, VALUE
from physiostream.estimators.forecast.narx import ForecastModel, Narx
from physiostream.estimators.models import Model, shipped_model


class NarxForecaster(Forecaster[Any]):
    """This river forecaster predicts one person's `signal` up to three hours ahead, in steps of `step_minutes`.

    Values are in the signal's stored unit, which is mg/dL for glucose. `model` is the data of a forecast model file,
    and is the shipped one by default. `Narx` does the work.

    >>> forecaster = NarxForecaster("glucose", step_minutes=5)
    >>> for level in (100, 100, 102, 107, 114, 122):
    ...     forecaster.learn_one(level)
    >>> forecaster.forecast(3)[-1] > 122
    True
    """

    def __init__(self, signal: str = "glucose", step_minutes: float = 5, model: Model | None = None) -> None:
        self.signal, self.step_minutes, self.model = signal, step_minutes, model
        signals = ForecastModel.model_validate(model or shipped_model("forecast")).signals
        if signal not in signals:
            raise ValueError(f"{signal!r} is none of {', '.join(signals)}")
        if not 0 < step_minutes <= KNOTS[-1]:
            raise ValueError(f"step_minutes must be above 0 and at most {KNOTS[-1]}")
        self._narx = Narx(signals[signal], KNOTS)
        self._state, self._minutes = self._narx.start(), -np.inf
        self._path: list[float] = []  # the last sample, then the forecast at each knot

    def learn_one(self, y: float, x: dict[str, float] | None = None) -> None:
        """Take in the next sample, `y`.

        `x` may hold `minutes`, the sample's time from any origin; without it samples are a step apart. Any of
        `energy_kcal`, `carb_g` and `glycemic_load` in `x` says that a meal began with this sample.
        """
        x = x or {}
        minutes = x.get("minutes", self._minutes + self.step_minutes if self._path else 0)
        meal = np.array([[x.get(key, np.nan) for key in AMOUNTS]], np.float64)
        if not (0 <= y < 1e9 and self._minutes <= minutes < 1e12) or (meal < 0).any() or np.isinf(meal).any():
            raise ValueError("values and amounts must be finite and not negative, and `minutes` must not go back")
        channels = np.array([OWN] if np.isnan(meal).all() else [MEAL, OWN], np.int64)
        times, values = np.full(len(channels), minutes * 60_000.0), np.full(len(channels), float(y))
        row = self._narx.update(self._state, times, channels, values, meal)[0]
        self._minutes, self._path = minutes, [row[VALUE], *row[FIRST_POINT::POINT_WIDTH]]

    def forecast(self, horizon: int, xs: Sequence[Any] | None = None) -> list[float]:
        """Return the expected level at each of the next `horizon` steps.

        `xs` is not used, because meals to come are unknown. Before any sample every step is 0, as in river's models.
        """
        if horizon * self.step_minutes > KNOTS[-1]:
            raise ValueError(f"{horizon} steps of {self.step_minutes} minutes go past {KNOTS[-1]} minutes")
        if not self._path:
            return [0.0] * horizon
        return [float(np.interp(step * self.step_minutes, (0, *KNOTS), self._path)) for step in range(1, horizon + 1)]
