"""A ReLU network beside a linear path, so that the hidden units learn only what a straight line cannot."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.networks.network import Layer, Network

Slope = Callable[[Floats, Ints], Floats]
"""From the outputs for some examples, and those examples' numbers, to the loss's derivative by each output."""

_BATCH, _PAGE = 256, 2048
_RATE = 0.01
_DIGITS = 5


class Schedule(NamedTuple):
    hidden: tuple[int, ...]
    """Units in each hidden layer."""
    steps: int
    decay: float
    """The penalty on the hidden layers' squared weights."""
    direct_decay: float
    """The same for the linear path."""


class SkipNetwork(Network):
    direct: list[list[float]]
    """The linear path: a row for each input and a column for each output."""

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
        direct, pages = self.matrices()[0], map(self._table, _pages(np.reshape(rows, (-1, len(self.inputs)))))
        return np.concatenate([self.forward(page) + page @ direct[:-1] + direct[-1] for page in pages])

    def matrices(self) -> list[Floats]:
        """The linear path, then each layer, for inputs as they come. Each one's last row is its biases."""
        mean, scale = np.array(self.mean), np.array(self.scale)
        found = [np.vstack([self.direct, np.zeros(self.outputs)])]
        found += [np.vstack([layer.weights, layer.biases]) for layer in self.layers]
        for matrix in found[:2]:
            matrix[:-1] /= scale[:, None]
            matrix[-1] -= (mean[:, None] * matrix[:-1]).sum(axis=0)
        return found

    def rescaled(self, factors: ArrayLike, offsets: ArrayLike) -> Self:
        """The network whose outputs are this one's times `factors`, plus `offsets`."""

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
        """A network whose outputs are all 0."""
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
        """Adam from a fixed seed. An input that never varies in `rows` gets no weight.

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
    """Arithmetic on a whole large table would spend its time on fetching memory."""
    return np.array_split(rows, len(rows) // _PAGE + 1)


def _descend(
    start: list[Floats], rows: Floats, slope: Slope, schedule: Schedule, rng: np.random.Generator
) -> list[Floats]:
    """From the linear path, each layer's weights, and each layer's biases, to better ones."""
    layers, sizes = len(start) // 2, [part.size for part in start]
    numbers = np.concatenate(start, axis=None)  # one array, so that a step of Adam is a few calls
    parts = [
        flat.reshape(part.shape) for flat, part in zip(np.split(numbers, np.cumsum(sizes)[:-1]), start, strict=True)
    ]
    decays = np.repeat([schedule.direct_decay, *[schedule.decay] * layers, *[0] * layers], sizes)
    first, second = np.zeros_like(numbers), np.zeros_like(numbers)
    for step, batch in enumerate(rng.integers(len(rows), size=(schedule.steps, _BATCH)), 1):
        slopes = _backpropagate(parts[0], parts[1 : layers + 1], parts[layers + 1 :], rows.take(batch, 0), batch, slope)
        gradient = np.concatenate(slopes, axis=None) + decays * numbers
        rate = _RATE * min(step / 100, 1 - step / schedule.steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        first += 0.1 * (gradient - first)
        second += 0.01 * (gradient**2 - second)
        numbers -= rate * first / (np.sqrt(second) + 1e-6)
    return parts


def _backpropagate(
    direct: Floats, weights: list[Floats], biases: list[Floats], rows: Floats, batch: Ints, slope: Slope
) -> list[Floats]:
    """The loss's gradient by `direct`, then by each of `weights` and of `biases`."""
    signals = [rows]
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        signals.append(np.maximum(signals[-1] @ matrix + bias, 0))
    errors = [slope(rows @ direct + signals[-1] @ weights[-1] + biases[-1], batch) / len(batch)]
    for matrix, signal in zip(weights[:0:-1], signals[:0:-1], strict=True):
        errors.insert(0, errors[0] @ matrix.T * (signal > 0))
    by_weights = [signal.T @ error for signal, error in zip(signals, errors, strict=True)]
    ones = np.ones(len(rows))  # a product with these is quicker than `sum`
    return [rows.T @ errors[-1], *by_weights, *(ones @ error for error in errors)]
