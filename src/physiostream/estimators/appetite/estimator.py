"""Appetite scores from gut hormones, meals and a person's own reports."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from physiostream.estimators.appetite import kernels as steps
from physiostream.estimators.appetite.kernels import BANDS, HIDDEN, HORMONES, PAPERS, PARTS, SCALES, TAPERS, WINDOW
from physiostream.estimators.kernel import Floats, Ints, State
from physiostream.estimators.networks.network import ModelPart
from physiostream.estimators.networks.skip_network import SkipNetwork

HUNGRY_MM = 50.0
_NOT_WANTED = np.empty((0, len(steps.INPUTS)))
_HALF_BANDWIDTH = 1.5 / WINDOW  # cycles a point: the narrowest that leaves two good tapers


class ImputerModel(ModelPart):
    model: Literal["imputer"] = "imputer"
    format: Literal[1] = 1
    typical: list[PositiveFloat] = Field(min_length=len(HORMONES), max_length=len(HORMONES))
    """The population's fasting level of each of `HORMONES`."""
    network: SkipNetwork

    @model_validator(mode="after")
    def _network_fits(self) -> Self:
        self.network.require(steps.IMPUTER_INPUTS, HIDDEN, PAPERS)
        return self


class Filter(ModelPart):
    """How the network's errors divide among the hidden parts, in the order that `appetite_steps` gives them."""

    shares: list[Annotated[float, Field(ge=0, le=10)]] = Field(min_length=PARTS, max_length=PARTS)
    memories_minutes: list[PositiveFloat] = Field(min_length=PARTS, max_length=PARTS)
    noise: float = Field(ge=0.01)
    """The share that is new with each report."""


class AppetiteModel(ModelPart):
    model: Literal["appetite"] = "appetite"
    format: Literal[1] = 1
    network: SkipNetwork
    errors: list[list[float]]
    """The covariance of the network's errors on the four scales, in mm²."""
    filter: Filter

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self.network.require(steps.INPUTS, HIDDEN, SCALES)
        errors = np.array(self.errors)
        if errors.shape != (SCALES, SCALES) or (errors != errors.T).any() or np.linalg.eigvalsh(errors)[0] <= 0:
            raise ValueError(f"errors must be a {SCALES} by {SCALES} covariance matrix")
        return self


class Appetite:
    """One object serves any number of people. All that it learns of one is in that person's state."""

    def __init__(self, model: AppetiteModel, imputer: ImputerModel, hungry_mm: float = HUNGRY_MM) -> None:
        self._weights = np.zeros(1, steps.WEIGHTS)
        weights = self._weights[0]
        for name, network in (("network", model.network), ("imputer", imputer.network)):
            for layer, matrix in zip(("direct", "first", "second", "third"), network.matrices(), strict=True):
                padded = weights[name][layer][:, : matrix.shape[1]]
                padded[: len(matrix) - 1], padded[-1] = matrix[:-1], matrix[-1]
        turns = 2 * np.pi * np.outer(range(BANDS), range(WINDOW))[:, None] / WINDOW
        weights["waves"] = np.hstack([np.cos(turns) * tapers(), np.sin(turns) * tapers()]).round(9)
        weights["typical"], weights["errors"], weights["hungry"] = imputer.typical, model.errors, hungry_mm
        weights["shares"], weights["memories"] = model.filter.shares, model.filter.memories_minutes
        weights["noise"] = model.filter.noise

    def start(self) -> State:
        return np.zeros(1, steps.STATE)

    def update(self, state: State, times: Floats, channels: Ints, values: Floats) -> Floats:
        """Advance `state`, and give rows as `appetite_steps.advance` describes."""
        return steps.advance(state, self._weights, times, channels, values, _NOT_WANTED)

    def inputs(self, times: Floats, channels: Ints, values: Floats) -> Floats:
        """What the network is given at each of a new person's samples."""
        seen = np.zeros((len(times), len(steps.INPUTS)))
        steps.advance(self.start(), self._weights, times, channels, values, seen)
        return seen


def tapers() -> Floats:
    """The first Slepian sequences: the windows that keep the most energy within the band. Each has unit length."""
    apart = np.subtract.outer(range(WINDOW), range(WINDOW))
    return np.asarray(np.linalg.eigh(np.sinc(2 * _HALF_BANDWIDTH * apart)).eigenvectors.T[::-1][:TAPERS], np.float64)
