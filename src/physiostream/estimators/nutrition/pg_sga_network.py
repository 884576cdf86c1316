"""Predict the PG-SGA category from measurements alone, with networks fitted on a site's own assessments."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from physiostream.estimators.kernel import Floats, kernel
from physiostream.estimators.networks.network import ModelPart, Network
from physiostream.estimators.nutrition.malnutrition import CATEGORIES

CANDIDATES = ("albumin", "hemoglobin", "plr", "ffmi", "bmi", "age")
"""A fit chooses its inputs from these measurements."""
INPUTS = (*CANDIDATES, "weight_loss_points")
Sex = Literal["female", "male"]
SEXES: tuple[Sex, ...] = ("female", "male")


class NutritionModel(ModelPart):
    """Predict the probability of each PG-SGA category, with a network for each sex. This is a `nutrition` model file.

    None ships: `physiostream train nutrition` makes one. This made-up one, for women, looks only at weight loss:

    >>> network = Network.of(["weight_loss_points"], [2], [1], [[[-1, 0, 1]]], [[0, 0, 0]], "relu")
    >>> model = NutritionModel(model="nutrition", format=1, networks={"female": network})
    >>> inputs = np.array([[35, 120, 150, 16, 22, 60, 4]], float)
    >>> model.probabilities(np.array([0.0]), inputs).round(2).tolist()
    [[0.02, 0.12, 0.87]]
    """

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
        """Return the probabilities of the low, medium and high category, in a row for each row of `inputs`.

        `male` is 1 or 0. `inputs` has the columns of `INPUTS`: albumin and haemoglobin in g/L, the ratio of platelets
        to lymphocytes, the fat-free mass index and BMI in kg/m², age in years, and the PG-SGA's points for a month's
        weight loss. A row is NaN where the sex, or an input that its network takes, is unknown.
        """
        shares = np.full((len(inputs), len(CATEGORIES)), np.nan)
        for sex, network in self.networks.items():
            rows = male == SEXES.index(sex)
            shares[rows] = category_shares(network, inputs[rows])
        return shares


def category_shares(network: Network, inputs: Floats) -> Floats:
    """Return one network's probability of each category, for rows that have all the columns of `INPUTS`."""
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
