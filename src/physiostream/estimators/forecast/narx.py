"""An incremental NARX forecaster: a population network, corrected online for one person."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from physiostream.estimators.forecast import kernels as steps
from physiostream.estimators.forecast.kernels import HIDDEN, INPUTS, KNOTS, PLAIN, REGRESSORS
from physiostream.estimators.kernel import Floats, Ints, State
from physiostream.estimators.networks.network import ModelPart
from physiostream.estimators.networks.skip_network import SkipNetwork

HORIZONS = (15, 30, 60)
NO_MEALS: Floats = np.empty((0, 3))
Share = Annotated[float, Field(ge=0, le=1)]
Prior = Annotated[float, Field(ge=0, le=10)]
"""The variance of a personal weight before any data, over the error's variance."""


class Series(NamedTuple):
    """One person's samples in time order, as `narx_steps.advance` takes them."""

    times: Floats
    channels: Ints
    values: Floats
    meals: Floats = NO_MEALS


class Sampling(ModelPart):
    """How a signal is sampled and scaled. It is chosen, not fitted."""

    longest_gap_minutes: PositiveFloat
    """After a longer gap the lags start afresh."""
    level_share: Share
    """The scale is this much of the level, and the rest is the person's mean absolute deviation."""
    least_scale: float = Field(ge=1e-6)
    meals_void: bool
    """Whether forecasts suppose that no further meal comes, so that a meal voids those still open."""


class Adaptation(ModelPart):
    """How readily a person's own samples outweigh the population's. It is chosen, not fitted."""

    corrected_prior: list[Prior] = Field(min_length=len(REGRESSORS), max_length=len(REGRESSORS))
    plain_prior: list[Prior] = Field(min_length=PLAIN, max_length=PLAIN)
    trust: Share
    """The network's share of a new person's forecast."""
    conviction: PositiveFloat
    """How much evidence that share is worth, as a sum of squared differences between the two experts."""


class NarxModel(ModelPart):
    sampling: Sampling
    adaptation: Adaptation
    network: SkipNetwork
    """Its outputs are the change at each of `KNOTS`, then the log of each one's expected absolute error."""
    reach: list[tuple[PositiveFloat, PositiveFloat]] = Field(min_length=len(KNOTS), max_length=len(KNOTS))
    """Where each knot's interval starts out, below and above, in expected absolute errors."""

    @model_validator(mode="after")
    def _network_fits(self) -> Self:
        self.network.require(INPUTS, [HIDDEN], 2 * len(KNOTS))
        return self


class ForecastModel(ModelPart):
    """The model file."""

    model: Literal["forecast"] = "forecast"
    format: Literal[1] = 1
    signals: dict[str, NarxModel]


class Narx:
    """One object serves any number of people. All that it learns of one is in that person's state."""

    def __init__(
        self, model: NarxModel, horizons: Sequence[float] = HORIZONS, limits: tuple[float, float] = (0, np.inf)
    ) -> None:
        if not horizons or not all(0 < minutes <= KNOTS[-1] for minutes in horizons):
            raise ValueError(f"give at least one horizon, each above 0 and at most {KNOTS[-1]} minutes")
        self._weights = _packed(model.sampling, len(horizons))
        weights, adaptation = self._weights[0], model.adaptation
        weights["horizons"], weights["lowest"], weights["highest"] = horizons, *limits
        direct, hidden, output = model.network.matrices()
        direct[-1] += output[-1]
        direct, output = _at_horizons(direct, horizons), _at_horizons(output[:-1], horizons)
        weights["first"][:, : HIDDEN + direct.shape[1]] = np.hstack([hidden, direct])
        weights["second"][:, : output.shape[1]] = output
        self._blank = steps.new_state(len(horizons), max(horizons))
        for expert, prior in (("corrected", adaptation.corrected_prior), ("plain", adaptation.plain_prior)):
            weights[f"{expert}_prior"], self._blank[expert]["covariance"] = prior, np.diag(prior)
        self._blank["trust"] = adaptation.trust * adaptation.conviction, adaptation.conviction
        self._blank["reach"] = _blend(np.transpose(model.reach), horizons, KNOTS).T

    def start(self) -> State:
        state = np.zeros(1, self._blank.dtype)
        state.view(np.uint8)[:] = self._blank.view(np.uint8)  # `copy` would leave the padding undefined
        return state

    def update(self, state: State, times: Floats, channels: Ints, values: Floats, meals: Floats = NO_MEALS) -> Floats:
        """Advance `state`, and give rows as `narx_steps.advance` describes."""
        return steps.advance(state, self._weights, times, channels, values, meals)


def scales_and_inputs(sampling: Sampling, series: Series) -> tuple[Floats, Floats]:
    """What the network would be given at each of the signal's own samples."""
    state = steps.new_state(len(HORIZONS), max(HORIZONS))
    rows = steps.collect(state, _packed(sampling, len(HORIZONS)), *series)
    return rows[:, 0], rows[:, 1:]


def _packed(sampling: Sampling, horizons: int) -> State:
    weights = np.zeros(1, steps.weights_type(horizons))
    weights["longest_gap"] = sampling.longest_gap_minutes
    for name in ("level_share", "least_scale", "meals_void"):
        weights[name] = getattr(sampling, name)
    return weights


def _at_horizons(by_knot: Floats, horizons: Sequence[float]) -> Floats:
    """Output weights for the kernel: the two guides, each horizon's change, then each one's log spread."""
    changes, spreads = np.hsplit(by_knot, 2)
    from_now = np.hstack([np.zeros((len(changes), 1)), changes])
    return np.hstack([_blend(from_now, [30, 60, *horizons], (0, *KNOTS)), _blend(spreads, horizons, KNOTS)])


def _blend(rows: Floats, wanted: Sequence[float], knots: Sequence[float]) -> Floats:
    return np.array([np.interp(wanted, knots, row) for row in rows])
