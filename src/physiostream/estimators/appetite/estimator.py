"""This module defines the estimator of appetite scores, and its two model files."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from physiostream.estimators.appetite import kernels
from physiostream.estimators.appetite.kernels import BANDS, HIDDEN, HORMONES, IMPUTABLE, PARTS, SCALES, TAPERS, WINDOW
from physiostream.estimators.kernel import Floats, Ints, State
from physiostream.estimators.networks.network import ModelPart
from physiostream.estimators.networks.skip_network import SkipNetwork

HUNGRY_MM = 50.0
"""By default a person counts as hungry from the middle of the scale."""
_NO_INPUTS = np.empty((0, len(kernels.INPUTS)))
_HALF_BANDWIDTH = 1.5 / WINDOW  # cycles a point: the narrowest that leaves two good tapers


class ImputerModel(ModelPart):
    """This is the imputer's model file. Its network estimates any of GLP-1, CCK and PYY from the others and the meal.

    >>> from physiostream.estimators import shipped_model
    >>> ImputerModel.model_validate(shipped_model("imputer")).network.inputs[-3:]
    ['has_glp1', 'has_cck', 'has_pyy']
    """

    model: Literal["imputer"] = "imputer"
    format: Literal[1] = 1
    typical: list[PositiveFloat] = Field(min_length=len(HORMONES), max_length=len(HORMONES))
    """These are the population's fasting levels of GLP-1, CCK, PYY and ghrelin, in their stored units."""
    network: SkipNetwork

    @model_validator(mode="after")
    def _network_fits(self) -> Self:
        self.network.require(kernels.IMPUTER_INPUTS, HIDDEN, IMPUTABLE)
        return self


class Filter(ModelPart):
    """These settings divide the network's errors among the Kalman filter's hidden parts.

    The parts are an offset, a meal's early effect, its late effect, and a passing mood. Each has a share of the
    errors' covariance, and a memory in which it fades to 1/e.
    """

    shares: list[Annotated[float, Field(ge=0, le=10)]] = Field(min_length=PARTS, max_length=PARTS)
    memories_minutes: list[PositiveFloat] = Field(min_length=PARTS, max_length=PARTS)
    noise: float = Field(ge=0.01)
    """This share of the errors' variance is new with each report."""


class AppetiteModel(ModelPart):
    """This is the appetite model file. Its network gives hunger, fullness, satiety and desire to eat, in mm.

    >>> from physiostream.estimators import shipped_model
    >>> AppetiteModel.model_validate(shipped_model("appetite")).network.outputs
    4
    """

    model: Literal["appetite"] = "appetite"
    format: Literal[1] = 1
    network: SkipNetwork
    errors: list[list[float]]
    """This is the covariance of the network's errors on the four scales, in mm²."""
    filter: Filter

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self.network.require(kernels.INPUTS, HIDDEN, SCALES)
        errors = np.array(self.errors)
        if errors.shape != (SCALES, SCALES) or (errors != errors.T).any() or np.linalg.eigvalsh(errors)[0] <= 0:
            raise ValueError(f"errors must be a {SCALES} by {SCALES} covariance matrix")
        return self


class Appetite:
    """This estimator gives four appetite scores, and the minutes until the hunger score reaches `hungry_mm`.

    Scores are in mm on a visual analogue scale (VAS) of 100 mm. The method follows "Feed-forward neural network model
    for hunger and satiety related VAS score prediction". One object serves any number of people, because all that it
    learns of one is in that person's state.

    Here a person reports a hunger of 80 mm, eats 600 kcal, and has GLP-1 measured half an hour later:

    >>> from physiostream.estimators import shipped_model
    >>> appetite = Appetite(
    ...     AppetiteModel.model_validate(shipped_model("appetite")),
    ...     ImputerModel.model_validate(shipped_model("imputer")),
    ... )
    >>> times = 1_767_225_600_000 + 60_000.0 * np.array([0, 5, 35])
    >>> rows = appetite.update(appetite.start(), times, np.array([4, 8, 0]), np.array([80.0, 600, 25]))
    >>> time, quality, hunger, fullness, satiety, desire, hunger_in, glp1, cck, pyy, imputed = rows[-1].tolist()
    >>> round(hunger), glp1, bin(int(imputed))
    (35, 25.0, '0b110')
    """

    def __init__(self, model: AppetiteModel, imputer: ImputerModel, hungry_mm: float = HUNGRY_MM) -> None:
        self._weights = np.zeros(1, kernels.WEIGHTS)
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
        """Return the state of a person of whom nothing is known yet."""
        return np.zeros(1, kernels.STATE)

    def update(self, state: State, times: Floats, channels: Ints, values: Floats) -> Floats:
        """Advance `state` by samples in time order, and return a row for each.

        A meal that comes before the first hormone or report gets no row. `times` are in milliseconds since 1970.
        `channels` say what each of `values` is:

        - 0 to 3 are GLP-1 and CCK in pmol/L, and PYY and ghrelin in pg/mL;
        - 4 to 7 are reports of hunger, fullness, satiety and desire to eat, in mm;
        - 8 is a meal, whose value is its energy in kcal, or NaN if that is unknown;
        - 9 asks for a row and teaches nothing.

        The columns of a row are:

        - `time`, in milliseconds;
        - `quality`, which is 0 for ok, 1 for warming up, and 2 with no recent meal or report;
        - `hunger`, `fullness`, `satiety` and `desire_to_eat`, in mm;
        - `hunger_in_minutes`, from 0 for now to 360 for six hours or more;
        - `glp1`, `cck` and `pyy`, measured or imputed, which are NaN from 20 minutes after the last draw;
        - `imputed`, which has a bit for each of those three, with GLP-1 as the lowest.
        """
        return kernels.advance(state, self._weights, times, channels, values, _NO_INPUTS)

    def inputs(self, times: Floats, channels: Ints, values: Floats) -> Floats:
        """Return the network's inputs at each of a new person's samples."""
        seen = np.zeros((len(times), len(kernels.INPUTS)))
        kernels.advance(self.start(), self._weights, times, channels, values, seen)
        return seen


def tapers() -> Floats:
    """Return the first Slepian sequences, of unit length. These windows keep the most energy within the band."""
    apart = np.subtract.outer(range(WINDOW), range(WINDOW))
    return np.asarray(np.linalg.eigh(np.sinc(2 * _HALF_BANDWIDTH * apart)).eigenvectors.T[::-1][:TAPERS], np.float64)
