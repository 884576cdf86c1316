"""This module defines and fits a ReLU network that has a linear path beside its layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.networks.network import Layer, Network

Slope = Callable[[Floats, Ints], Floats]
"""This takes some examples' outputs and row numbers, and returns the loss's derivative by each output."""

# These values were chosen by trial.
_BATCH = 256  # the rows in one step of Adam
_PAGE = 2048  # the rows in one piece of a large table
_LEARNING_RATE, _WARM_UP_STEPS = 0.01, 100  # the rate climbs to about this over these steps, then falls steadily to 0
_DIGITS = 5  # weights are rounded to this many decimals, which keeps model files small


class Schedule(NamedTuple):
    """A schedule sets the size of a network, and how long and how cautiously it is fitted."""

    hidden: tuple[int, ...]
    """Each hidden layer has this many units."""
    steps: int
    decay: float
    """This is the penalty on the hidden layers' squared weights."""
    direct_decay: float
    """This is the penalty on the linear path's squared weights."""


class SkipNetwork(Network):
    """This network adds a linear path to its layers' outputs, so the hidden units learn only what a line cannot.

    >>> network = SkipNetwork.blank(["x"], hidden=[4], outputs=1).rescaled(factors=2, offsets=10)
    >>> network.predict([[3]]).tolist()
    [[10.0]]
    """

    direct: list[list[float]]
    """The linear path has a row for each input and a column for each output."""

    @model_validator(mode="after")
    def _direct_fits(self) -> Self:
        if len(self.direct) != len(self.inputs) or any(len(row) != self.outputs for row in self.direct):
            raise ValueError(f"direct needs {len(self.inputs)} rows of {self.outputs} weights")
        return self

    def require(self, inputs: Sequence[str], hidden: Sequence[int], outputs: int) -> None:
        """Raise `ValueError` unless this is the shape that a kernel was compiled for."""
        if self.inputs != list(inputs):
            raise ValueError(f"the network's inputs must be {', '.join(inputs)}")
        wanted = [*((units, "relu") for units in hidden), (outputs, "linear")]
        if [(len(layer.biases), layer.activation) for layer in self.layers] != wanted:
            raise ValueError(f"the network's layers must be {', '.join(f'{n} {kind}' for n, kind in wanted)}")

    def predict(self, rows: ArrayLike) -> Floats:
        """Return a row of outputs for each row of inputs, with the linear path included."""
        direct, pages = self.matrices()[0], map(self._table, _pages(np.reshape(rows, (-1, len(self.inputs)))))
        return np.concatenate([self.forward(page) + page @ direct[:-1] + direct[-1] for page in pages])

    def matrices(self) -> list[Floats]:
        """Return the linear path and then each layer, for unstandardised inputs. Each one's last row is its biases."""
        mean, scale = np.array(self.mean), np.array(self.scale)
        found = [np.vstack([self.direct, np.zeros(self.outputs)])]
        found += [np.vstack([layer.weights, layer.biases]) for layer in self.layers]
        for matrix in found[:2]:
            matrix[:-1] /= scale[:, None]
            matrix[-1] -= (mean[:, None] * matrix[:-1]).sum(axis=0)
        return found

    def rescaled(self, factors: ArrayLike, offsets: ArrayLike) -> Self:
        """Return the network whose outputs are this one's times `factors`, plus `offsets`."""

        def scaled(weights: ArrayLike, shift: ArrayLike = 0) -> Any:
            return np.add(np.multiply(weights, factors), shift).round(_DIGITS).tolist()

        last = self.layers[-1]
        last = Layer(weights=scaled(last.weights), biases=scaled(last.biases, offsets), activation="linear")
        layers = [*self.layers[:-1], last]
        return type(self)(
            inputs=self.inputs, mean=self.mean, scale=self.scale, layers=layers, direct=scaled(self.direct)
        )

    @classmethod
    def blank(cls, names: Sequence[str], hidden: Sequence[int], outputs: int) -> Self:
        """Return a network whose outputs are all 0."""
        sizes = [len(names), *hidden, outputs]
        weights, biases = [np.zeros(shape) for shape in pairwise(sizes)], [np.zeros(size) for size in sizes[1:]]
        plain = Network.of(names, np.zeros(len(names)), np.ones(len(names)), weights, biases, "relu")
        return cls(**dict(plain), direct=np.zeros((len(names), outputs)).tolist())

    @classmethod
    def fit(
        cls,
        names: Sequence[str],
        rows: Floats,
        outputs: int,
        slope: Slope,
        schedule: Schedule,
        least_scale: ArrayLike = 0,
    ) -> Self:
        """Fit a network to `rows` with Adam, from a fixed seed. An input that never varies gets no weight.

        Each input is divided by its standard deviation, or by a larger `least_scale`, which holds its weights back.
        """
        rng, mean = np.random.default_rng(0), rows.mean(axis=0, dtype=np.float64)
        spread = np.sqrt(sum(((page - mean) ** 2).sum(axis=0) for page in _pages(rows)) / len(rows))
        varies = spread > 1e-6
        scale = np.where(varies, np.maximum(spread, least_scale), 1)
        sizes = [len(names), *schedule.hidden, outputs]
        weights = [rng.normal(0, before**-0.5, (before, after)) for before, after in pairwise(sizes)]
        weights[0], weights[-1] = weights[0][varies], 0.1 * weights[-1]
        parts = [np.zeros((varies.sum(), outputs)), *weights, *(np.zeros(size) for size in sizes[1:])]
        standard = np.empty((len(rows), varies.sum()))
        for page, out in zip(_pages(rows), _pages(standard), strict=True):
            out[:] = (page[:, varies] - mean[varies]) / scale[varies]
        parts = _descend(parts, standard, slope, schedule, rng)
        parts[:2] = [np.eye(len(names))[:, varies] @ part for part in parts[:2]]  # with zeros for the other inputs
        direct, weights, biases = parts[0], parts[1 : len(sizes)], parts[len(sizes) :]
        for part in (*parts, mean, scale):
            part[:] = part.round(_DIGITS)
        plain = Network.of(names, mean, np.maximum(scale, 10**-_DIGITS), weights, biases, "relu")
        return cls(**dict(plain), direct=direct.tolist())


def _pages(rows: Floats) -> list[Floats]:
    """Split a table into pieces, because arithmetic on a whole large one would spend its time on fetching memory."""
    return np.array_split(rows, len(rows) // _PAGE + 1)


def _descend(
    start: list[Floats], rows: Floats, slope: Slope, schedule: Schedule, rng: np.random.Generator
) -> list[Floats]:
    """Run Adam from `start`, and return the fitted linear path, each layer's weights, and each layer's biases."""
    layers, sizes = len(start) // 2, [part.size for part in start]
    numbers = np.concatenate(start, axis=None)  # one array, so that a step of Adam is a few calls
    parts = [
        flat.reshape(part.shape) for flat, part in zip(np.split(numbers, np.cumsum(sizes)[:-1]), start, strict=True)
    ]
    decays = np.repeat([schedule.direct_decay, *[schedule.decay] * layers, *[0] * layers], sizes)
    first_moment, second_moment = np.zeros_like(numbers), np.zeros_like(numbers)
    for step, batch in enumerate(rng.integers(len(rows), size=(schedule.steps, _BATCH)), 1):
        slopes = _backpropagate(parts[0], parts[1 : layers + 1], parts[layers + 1 :], rows.take(batch, 0), batch, slope)
        gradient = np.concatenate(slopes, axis=None) + decays * numbers
        rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1 - step / schedule.steps)
        rate = rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)  # Adam's bias correction, for betas of 0.9 and 0.99
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.01 * (gradient**2 - second_moment)
        numbers -= rate * first_moment / (np.sqrt(second_moment) + 1e-6)
    return parts


def _backpropagate(
    direct: Floats, weights: list[Floats], biases: list[Floats], rows: Floats, batch: Ints, slope: Slope
) -> list[Floats]:
    """Return the loss's gradient by `direct`, then by each of `weights` and of `biases`."""
    activations = [rows]
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        activations.append(np.maximum(activations[-1] @ matrix + bias, 0))
    errors = [slope(rows @ direct + activations[-1] @ weights[-1] + biases[-1], batch) / len(batch)]
    for matrix, activation in zip(weights[:0:-1], activations[:0:-1], strict=True):
        errors.insert(0, errors[0] @ matrix.T * (activation > 0))
    by_weights = [activation.T @ error for activation, error in zip(activations, errors, strict=True)]
    ones = np.ones(len(rows))  # a product with these is quicker than `sum`
    return [rows.T @ errors[-1], *by_weights, *(ones @ error for error in errors)]
