"""The PG-SGA category from measurements alone: a network for each sex, fitted on a site's own assessments."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from physiostream.estimators.kernel import Floats, kernel
from physiostream.estimators.networks.network import ModelPart, Network
from physiostream.estimators.nutrition.malnutrition import CATEGORIES

CANDIDATES = ("albumin", "hemoglobin", "plr", "ffmi", "bmi", "age")
"""What the screening chooses from."""
INPUTS = (*CANDIDATES, "weight_loss_points")
Sex = Literal["female", "male"]
SEXES: tuple[Sex, ...] = ("female", "male")


class NutritionModel(ModelPart):
    model: Literal["nutrition"]
    format: Literal[1]
    networks: dict[Sex, Network]

    @model_validator(mode="after")
    def _fits_the_track(self) -> Self:
        for sex, network in self.networks.items():
            if not set(network.inputs) <= set(INPUTS) or network.outputs != len(CATEGORIES):
                raise ValueError(f"the {sex} network must take some of {', '.join(INPUTS)}, and give three outputs")
        return self

    def probabilities(self, male: Floats, inputs: Floats) -> Floats:
        """Of each category, from a column for each of `INPUTS`. NaN where the sex or a needed input is unknown."""
        shares = np.full((len(inputs), len(CATEGORIES)), np.nan)
        for sex, network in self.networks.items():
            rows = male == SEXES.index(sex)
            shares[rows] = category_shares(network, inputs[rows])
        return shares


def category_shares(network: Network, inputs: Floats) -> Floats:
    return _softmax(network.predict(inputs[:, [INPUTS.index(name) for name in network.inputs]]))


@kernel
def _softmax(scores: Floats) -> Floats:
    shares = np.empty_like(scores)
    for row in range(len(scores)):
        for column in range(scores.shape[1]):
            total = 0.0
            for other in scores[row]:
                total += np.exp(other - scores[row, column])
            shares[row, column] = 1 / total
    return shares
