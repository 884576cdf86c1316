"""A small dense network, as a model file holds it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from physiostream.estimators.kernel import Floats, Ints, kernel

Activation = Literal["linear", "tanh", "relu"]
_LINEAR, _TANH, _RELU = range(3)


class ModelPart(BaseModel):
    """A table of a model file. A wrong one raises `ValueError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Layer(ModelPart):
    weights: list[list[float]]
    """A row for each input and a column for each unit, as in scikit-learn's `coefs_`."""
    biases: list[float] = Field(min_length=1)
    activation: Activation


class Network(ModelPart):
    """Its first layer sees each input as `(input - mean) / scale`.

    >>> network = Network.of(["x"], [1], [2], [[[1, -1]], [[1], [1]]], [[0, 0], [0.5]], "relu")
    >>> network.predict([[5], [-3]]).tolist()
    [[2.5], [2.5]]
    """

    inputs: list[str] = Field(min_length=1)
    mean: list[float]
    scale: list[PositiveFloat]
    layers: list[Layer] = Field(min_length=1)

    @classmethod
    def of(
        cls,
        inputs: Sequence[str],
        mean: ArrayLike,
        scale: ArrayLike,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike],
        hidden: Activation,
    ) -> Self:
        """From fitted arrays, one of `weights` and `biases` for each layer. The last layer is linear."""
        activations: list[Activation] = [*[hidden] * (len(weights) - 1), "linear"]
        layers = [
            Layer(weights=np.asarray(matrix).tolist(), biases=np.asarray(bias).tolist(), activation=activation)
            for matrix, bias, activation in zip(weights, biases, activations, strict=True)
        ]
        return cls(inputs=list(inputs), mean=np.asarray(mean).tolist(), scale=np.asarray(scale).tolist(), layers=layers)

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        width = len(self.inputs)
        if not len(self.mean) == len(self.scale) == width:
            raise ValueError(f"mean and scale need a number for each of the {width} inputs")
        for number, layer in enumerate(self.layers, 1):
            if len(layer.weights) != width or any(len(row) != len(layer.biases) for row in layer.weights):
                raise ValueError(f"layer {number} needs {width} rows of {len(layer.biases)} weights")
            width = len(layer.biases)
        return self

    @property
    def outputs(self) -> int:
        return len(self.layers[-1].biases)

    def predict(self, rows: ArrayLike) -> Floats:
        """A row of outputs for each row of inputs. A NaN input gives NaN outputs."""
        return self.forward(self._table(rows))

    def forward(self, rows: Floats) -> Floats:
        """The layers' outputs for a C-contiguous table that starts with the inputs. It may have more columns."""
        numbers, layers, outputs = self._packed
        if rows.shape[1] < len(self.inputs):
            raise ValueError(f"the network takes {len(self.inputs)} inputs, not {rows.shape[1]}")
        out = np.empty((len(rows), outputs))
        _forward(rows, numbers, layers, out)
        return out

    def _table(self, rows: ArrayLike) -> Floats:
        return np.ascontiguousarray(rows, np.float64).reshape(-1, len(self.inputs))

    @cached_property
    def _packed(self) -> tuple[Floats, Ints, int]:
        """The means, the scales, then each unit's bias and weights; and each layer's inputs, units and activation."""
        units = [np.vstack([one.biases, one.weights]).T.ravel() for one in self.layers]
        codes = get_args(Activation)
        layers = [(len(one.weights), len(one.biases), codes.index(one.activation)) for one in self.layers]
        return np.concatenate([self.mean, self.scale, *units]), np.array(layers, np.int64), self.outputs


@kernel
def _forward(rows: Floats, numbers: Floats, layers: Ints, out: Floats) -> None:
    # Not a matrix product: BLAS sums in an order that depends on the number of rows.
    inputs = layers[0, 0]
    signals = np.empty(len(numbers))  # the inputs, then each layer's outputs
    for row in range(len(rows)):
        is_known = True
        for column in range(inputs):
            signals[column] = (rows[row, column] - numbers[column]) / numbers[inputs + column]
            is_known &= not math.isnan(signals[column])
        first, at = 0, 2 * inputs
        for layer in range(len(layers) if is_known else 0):
            width = layers[layer, 0]
            for unit in range(layers[layer, 1]):
                total = numbers[at]
                for column in range(width):
                    total += signals[np.uint64(first + column)] * numbers[np.uint64(at + 1 + column)]  # no wraparound
                if layers[layer, 2] == _TANH:
                    total = math.tanh(total)
                elif layers[layer, 2] == _RELU and total < 0:
                    total = 0.0
                signals[first + width + unit] = total
                at += 1 + width
            first += width
        for unit in range(out.shape[1]):
            out[row, unit] = signals[first + unit] if is_known else math.nan
