"""A ReLU network beside a linear path, so that the hidden units learn only what a straight line cannot."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.network import Layer, Network

Slope = Callable[[Floats, Ints], Floats]
"""From the outputs for some examples, and those examples' numbers, to the loss's derivative by each output."""

_BATCH = 256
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
        direct: Floats = self.standardise(rows) @ np.array(self.direct)
        return super().predict(rows) + direct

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
        rng = np.random.default_rng(0)
        varies = rows.std(axis=0) > 1e-6
        mean, scale = rows.mean(axis=0), np.where(varies, np.maximum(rows.std(axis=0), least_scale), 1)
        rows = (rows - mean) / scale * varies
        sizes = [len(names), *schedule.hidden, outputs]
        weights = [rng.normal(0, before**-0.5, (before, after)) for before, after in pairwise(sizes)]
        weights[0] *= varies[:, None]
        weights[-1] *= 0.1
        biases, direct = [np.zeros(size) for size in sizes[1:]], np.zeros((len(names), outputs))
        parts = [direct, *weights, *biases]
        moments = [(np.zeros_like(part), np.zeros_like(part)) for part in parts]
        for step in range(1, schedule.steps + 1):
            batch = rng.integers(len(rows), size=_BATCH)
            slopes = _backpropagate(direct, weights, biases, rows[batch], batch, slope, schedule)
            rate = _RATE * min(step / 100, 1 - step / schedule.steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            for part, gradient, (first, second) in zip(parts, slopes, moments, strict=True):
                first += 0.1 * (gradient - first)
                second += 0.01 * (gradient**2 - second)
                part -= rate * first / (np.sqrt(second) + 1e-6)
        for part in (*parts, mean, scale):
            part[:] = part.round(_DIGITS)
        plain = Network.of(names, mean, np.maximum(scale, 10**-_DIGITS), weights, biases, "relu")
        return cls(**dict(plain), direct=direct.tolist())


def _backpropagate(
    direct: Floats,
    weights: list[Floats],
    biases: list[Floats],
    rows: Floats,
    batch: Ints,
    slope: Slope,
    schedule: Schedule,
) -> list[Floats]:
    """The penalised loss's gradient by `direct`, then by each of `weights` and of `biases`."""
    signals = [rows]
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        signals.append(np.maximum(signals[-1] @ matrix + bias, 0))
    error = slope(rows @ direct + signals[-1] @ weights[-1] + biases[-1], batch) / len(batch)
    by_direct = rows.T @ error + schedule.direct_decay * direct
    by_weights: list[Floats] = []
    by_biases: list[Floats] = []
    for matrix, signal in zip(reversed(weights), reversed(signals), strict=True):
        by_weights.insert(0, signal.T @ error + schedule.decay * matrix)
        by_biases.insert(0, error.sum(axis=0))
        error = error @ matrix.T * (signal > 0)
    return [by_direct, *by_weights, *by_biases]
