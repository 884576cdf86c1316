"""This module defines the NARX forecaster, which corrects a population's network online for each person."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from physiostream.estimators.forecast import kernels
from physiostream.estimators.forecast.kernels import AMOUNTS, GUIDE_HORIZONS, HIDDEN, INPUTS, KNOTS, PLAIN, REGRESSORS
from physiostream.estimators.kernel import Floats, Ints, State
from physiostream.estimators.networks.network import ModelPart
from physiostream.estimators.networks.skip_network import SkipNetwork

HORIZONS = (15, 30, 60)
"""These are the default horizons, in minutes."""
NO_MEALS: Floats = np.empty((0, len(AMOUNTS)))
Share = Annotated[float, Field(ge=0, le=1)]
Prior = Annotated[float, Field(ge=0, le=10)]
"""A prior is the variance of a personal weight before any data, over the error's variance."""


class Series(NamedTuple):
    """A series holds one person's samples in time order, as `Narx.update` takes them."""

    times: Floats
    channels: Ints
    values: Floats
    meals: Floats = NO_MEALS


class StuckTest(NamedTuple):
    """A sensor is stuck once it has repeated one value between its floor and its ceiling for over `stuck_ms`."""

    stuck_ms: float = np.inf
    fresh_ms: float = np.inf
    """After a longer gap the count starts again."""
    sensor_floor: float = -np.inf
    sensor_ceiling: float = np.inf


_NEVER_STUCK = StuckTest()


class Sampling(ModelPart):
    """These settings say how a signal is sampled and scaled. They are chosen, not fitted."""

    longest_gap_minutes: PositiveFloat
    """After a longer gap the lags start afresh."""
    level_share: Share
    """The scale is this much of the level, and the rest is the person's mean absolute deviation."""
    least_scale: float = Field(ge=1e-6)
    """This is added to the scale, in the signal's unit, so that a flat signal does not make it 0."""
    meals_void: bool
    """If this is true, forecasts suppose that no further meal comes, so a meal voids those that are not yet due."""


class Adaptation(ModelPart):
    """These settings say how readily a person's own samples outweigh the population's. They are chosen, not fitted."""

    corrected_prior: list[Prior] = Field(min_length=len(REGRESSORS), max_length=len(REGRESSORS))
    plain_prior: list[Prior] = Field(min_length=PLAIN, max_length=PLAIN)
    trust: Share
    """This is the mix weight of a new person: the network's share of their forecast."""
    conviction: PositiveFloat
    """This is how much evidence that share is worth, as a sum of squared differences between the two experts."""


class NarxModel(ModelPart):
    """This model holds all that is needed to forecast one signal."""

    sampling: Sampling
    adaptation: Adaptation
    network: SkipNetwork
    """Its outputs are the change at each of `KNOTS`, then the log of each one's expected absolute error."""
    reach: list[tuple[PositiveFloat, PositiveFloat]] = Field(min_length=len(KNOTS), max_length=len(KNOTS))
    """These are the first half-widths of each knot's interval, below and above, in expected absolute errors."""

    @model_validator(mode="after")
    def _network_fits(self) -> Self:
        self.network.require(INPUTS, [HIDDEN], 2 * len(KNOTS))
        return self


class ForecastModel(ModelPart):
    """This is the forecast model file, which holds a `NarxModel` for each signal.

    >>> from physiostream.estimators import shipped_model
    >>> model = ForecastModel.model_validate(shipped_model("forecast"))
    >>> model.signals["glucose"].sampling.longest_gap_minutes
    45.0
    """

    model: Literal["forecast"] = "forecast"
    format: Literal[1] = 1
    signals: dict[str, NarxModel]


class Narx:
    """This estimator forecasts one signal at each of `horizons`, which are in minutes and at most 180.

    Forecasts and their intervals are in the signal's stored unit, such as mg/dL for glucose, and are clipped to
    `limits`, or to the sample if that lies beyond them. One object serves any number of people, because all that it
    learns of one is in that person's state.

    >>> from physiostream.estimators import shipped_model
    >>> narx = Narx(ForecastModel.model_validate(shipped_model("forecast")).signals["glucose"], horizons=[30])
    >>> times, glucose = 300_000.0 * np.arange(6), np.array([100.0, 100, 102, 107, 114, 122])
    >>> rows = narx.update(narx.start(), times, np.zeros(6, np.int64), glucose)
    >>> time, quality, value, forecast, low, high = rows[-1].tolist()
    >>> value, round(forecast), low < forecast < high
    (122.0, 134, True)
    """

    def __init__(
        self,
        model: NarxModel,
        horizons: Sequence[float] = HORIZONS,
        limits: tuple[float, float] = (0, np.inf),
        stuck: StuckTest = _NEVER_STUCK,
    ) -> None:
        if not horizons or not all(0 < minutes <= KNOTS[-1] for minutes in horizons):
            raise ValueError(f"give at least one horizon, each above 0 and at most {KNOTS[-1]} minutes")
        self._weights = _packed(model.sampling, len(horizons))
        weights, adaptation = self._weights[0], model.adaptation
        weights["horizons"], weights["lowest"], weights["highest"] = horizons, *limits
        for name, limit in stuck._asdict().items():
            weights[name] = limit
        direct, hidden, output = model.network.matrices()
        direct[-1] += output[-1]
        direct, output = _at_horizons(direct, horizons), _at_horizons(output[:-1], horizons)
        weights["first"][:, : HIDDEN + direct.shape[1]] = np.hstack([hidden, direct])
        weights["second"][:, : output.shape[1]] = output
        self._blank = kernels.new_state(len(horizons), max(horizons))
        for expert, prior in (("corrected", adaptation.corrected_prior), ("plain", adaptation.plain_prior)):
            weights[f"{expert}_prior"], self._blank[expert]["covariance"] = prior, np.diag(prior)
        self._blank["trust"] = adaptation.trust * adaptation.conviction, adaptation.conviction
        self._blank["reach"] = _interpolate(np.transpose(model.reach), horizons, KNOTS).T

    def start(self) -> State:
        """Return the state of a person of whom nothing is known yet."""
        state = np.zeros(1, self._blank.dtype)
        state.view(np.uint8)[:] = self._blank.view(np.uint8)  # `copy` would leave the padding undefined
        return state

    def update(self, state: State, times: Floats, channels: Ints, values: Floats, meals: Floats = NO_MEALS) -> Floats:
        """Advance `state` by samples in time order, and return a row for each sample of the forecast signal.

        `times` are in milliseconds. `channels` are 0 for the signal itself, 1 for a meal, and 2 to 5 for the other
        signals. `meals` has a row for each meal: its energy in kcal, its carbohydrate in grams and its glycemic load,
        each NaN if unknown. A meal's entry in `values` is not used.

        The columns of a row are:

        - `time`, in milliseconds;
        - `quality`, which is 1 for the first two samples and again after a long gap, 2 while the sensor is stuck, and
          otherwise 0;
        - `value`, the sample itself;
        - for each horizon, the `forecast`, and then the `low` and `high` ends of its 90% interval.
        """
        return kernels.advance(state, self._weights, times, channels, values, meals)


def scales_and_inputs(sampling: Sampling, series: Series) -> tuple[Floats, Floats]:
    """Return the person's scale and the network's inputs at each of the signal's own samples."""
    state = kernels.new_state(len(HORIZONS), max(HORIZONS))
    rows = kernels.collect(state, _packed(sampling, len(HORIZONS)), *series)
    return rows[:, 0], rows[:, 1:]


def _packed(sampling: Sampling, horizons: int) -> State:
    """Return the kernels' record of weights, with only the sampling settings filled in."""
    weights = np.zeros(1, kernels.weights_type(horizons))
    weights["longest_gap"] = sampling.longest_gap_minutes
    for name in ("level_share", "least_scale", "meals_void"):
        weights[name] = getattr(sampling, name)
    return weights


def _at_horizons(by_knot: Floats, horizons: Sequence[float]) -> Floats:
    """Convert output weights from knots to the kernel's order: the guides, the changes, and their log spreads."""
    changes, spreads = np.hsplit(by_knot, 2)
    from_now = np.hstack([np.zeros((len(changes), 1)), changes])
    return np.hstack(
        [_interpolate(from_now, [*GUIDE_HORIZONS, *horizons], (0, *KNOTS)), _interpolate(spreads, horizons, KNOTS)]
    )


def _interpolate(rows: Floats, wanted: Sequence[float], knots: Sequence[float]) -> Floats:
    """Interpolate each row from `knots` to the `wanted` horizons."""
    return np.array([np.interp(wanted, knots, row) for row in rows])
