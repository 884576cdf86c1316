"""This module defines a small dense network as a model file holds it, and evaluates it."""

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
_INPUT_COUNT, _UNIT_COUNT, _ACTIVATION = range(3)  # the columns of the packed table of layers


class ModelPart(BaseModel):
    """This is the base class for each table of a model file. A wrong table raises `ValueError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Layer(ModelPart):
    """A layer computes `activation(inputs @ weights + biases)`."""

    weights: list[list[float]]
    """There is a row for each input and a column for each unit, as in scikit-learn's `coefs_`."""
    biases: list[float] = Field(min_length=1)
    activation: Activation


class Network(ModelPart):
    """A network passes named inputs through dense layers. Its first layer sees each as `(input - mean) / scale`.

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
        """Build a network from one array of `weights` and one of `biases` for each layer. The last layer is linear."""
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
        """Return the number of outputs."""
        return len(self.layers[-1].biases)

    def predict(self, rows: ArrayLike) -> Floats:
        """Return a row of outputs for each row of inputs. A NaN input makes that row's outputs NaN."""
        return self.forward(self._table(rows))

    def forward(self, rows: Floats) -> Floats:
        """Return the last layer's outputs for a C-contiguous table whose first columns are the inputs."""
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
        """Return the network as `_forward` takes it: its numbers, a table of its layers, and the count of outputs.

        The numbers are the means, the scales, and then each unit's bias and weights.
        """
        units = [np.vstack([one.biases, one.weights]).T.ravel() for one in self.layers]
        codes = get_args(Activation)
        layers = [(len(one.weights), len(one.biases), codes.index(one.activation)) for one in self.layers]
        return np.concatenate([self.mean, self.scale, *units]), np.array(layers, np.int64), self.outputs


@kernel
def _forward(rows: Floats, numbers: Floats, layers: Ints, out: Floats) -> None:
    # This is not a matrix product, because BLAS sums in an order that depends on the number of rows.
    inputs = layers[0, _INPUT_COUNT]
    activations = np.empty(len(numbers))  # the inputs, then each layer's outputs
    for row in range(len(rows)):
        is_known = True
        for column in range(inputs):
            activations[column] = (rows[row, column] - numbers[column]) / numbers[inputs + column]
            is_known &= not math.isnan(activations[column])
        first, offset = 0, 2 * inputs
        for layer in range(len(layers) if is_known else 0):
            width = layers[layer, _INPUT_COUNT]
            for unit in range(layers[layer, _UNIT_COUNT]):
                total = numbers[offset]
                for column in range(width):  # unsigned indices spare numba's check for negative ones
                    total += activations[np.uint64(first + column)] * numbers[np.uint64(offset + 1 + column)]
                if layers[layer, _ACTIVATION] == _TANH:
                    total = math.tanh(total)
                elif layers[layer, _ACTIVATION] == _RELU and total < 0:
                    total = 0.0
                activations[first + width + unit] = total
                offset += 1 + width
            first += width
        for unit in range(out.shape[1]):
            out[row, unit] = activations[first + unit] if is_known else math.nan
