"""A small dense network, as a model file holds it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from physiostream.estimators.kernel import Floats, kernel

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

    def standardise(self, rows: ArrayLike) -> Floats:
        mean, scale = self._scaling
        return (np.asarray(rows, np.float64).reshape(-1, len(mean)) - mean) / scale

    def predict(self, rows: ArrayLike) -> Floats:
        """A row of outputs for each row of inputs. A NaN input gives NaN outputs."""
        signal = np.ascontiguousarray(self.standardise(rows))
        for weights, biases, activation in self._layers:
            signal = _dense(signal, weights, biases, activation)
        return signal

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats]:
        return np.array(self.mean), np.array(self.scale)

    @cached_property
    def _layers(self) -> list[tuple[Floats, Floats, int]]:
        codes = get_args(Activation)
        return [(np.array(one.weights), np.array(one.biases), codes.index(one.activation)) for one in self.layers]


@kernel
def _dense(rows: Floats, weights: Floats, biases: Floats, activation: int) -> Floats:
    # Not a matrix product: BLAS sums in an order that depends on the number of rows.
    out = np.empty((len(rows), len(biases)))
    for row in range(len(rows)):
        for unit in range(len(biases)):
            total = biases[unit]
            for column in range(len(weights)):
                total += rows[row, column] * weights[column, unit]
            if activation == _TANH:
                total = math.tanh(total)
            elif activation == _RELU and total < 0:
                total = 0.0
            out[row, unit] = total
    return out
