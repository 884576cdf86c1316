"""A food's glycemic index from what 100 g of it holds."""

from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, model_validator

from physiostream.estimators.kernel import Floats
from physiostream.estimators.network import ModelPart, Network

COLUMNS = ("water_g", "ash_g", "fibre_g", "protein_g", "fat_g", "carb_g", "energy_kcal", "sugars_g")
"""The columns of a table of foods, where NaN is unknown. The first seven are the paper's inputs."""
WATER, ASH, FIBRE, PROTEIN, FAT, CARB, ENERGY, SUGARS = range(len(COLUMNS))
FEATURES = ("water", "ash_ratio", "fibre_ratio", "protein_ratio", "fat_ratio", "carb", "energy", "sugar_share")
TYPICAL_ASH_G = 1.5
"""Stands in where neither water nor ash is known, as on a packet's label."""
HIGHEST_ESTIMATE = 110


def complete(foods: Floats) -> Floats:
    """Derive missing ash and water by difference, and missing energy by Atwater's factors."""
    foods = foods.copy()
    water, ash, fibre, protein, fat, carb, energy, _ = foods.T
    rest = 100 - (fibre + protein + fat + carb)
    np.copyto(water, np.maximum(rest - np.where(np.isnan(ash), TYPICAL_ASH_G, ash), 0), where=np.isnan(water))
    np.copyto(ash, np.maximum(rest - water, 0), where=np.isnan(ash))
    np.copyto(energy, 4 * (protein + carb) + 9 * fat + 2 * np.nan_to_num(fibre), where=np.isnan(energy))
    return foods


def features(foods: Floats) -> Floats:
    """The networks' inputs for completed foods.

    A GI test feeds a fixed weight of carbohydrate, so what slows it down counts per gram of carbohydrate.
    """
    inputs = foods.copy()
    carb = np.maximum(foods[:, CARB], 0.1)
    inputs[:, ASH:CARB] = np.log1p(10 * foods[:, ASH:CARB] / carb[:, None])
    inputs[:, SUGARS] = np.minimum(foods[:, SUGARS] / carb, 1)
    return inputs


class GiNetwork(ModelPart):
    network: Network
    margin: NonNegativeFloat
    """Half the width of the 90% interval, from held-out errors."""

    def predict(self, inputs: Floats) -> Floats:
        return np.clip(self.network.predict(inputs[:, : len(self.network.inputs)])[:, 0], 0, HIGHEST_ESTIMATE)


class GiEstimates(NamedTuple):
    """One of each for each food. GI and margin are NaN where a nutrient is unknown."""

    gi: Floats
    margin: Floats
    unfamiliar: NDArray[np.bool_]


class GiModel(ModelPart):
    model: Literal["gi"]
    format: Literal[1]
    plain: GiNetwork
    with_sugars: GiNetwork | None = None
    whitening: Network
    """Maps the foods that were trained on into the unit ball."""
    unfamiliar_margin: NonNegativeFloat

    @model_validator(mode="after")
    def _takes_the_features(self) -> Self:
        for name, part, inputs in (("plain", self.plain, FEATURES[:-1]), ("with_sugars", self.with_sugars, FEATURES)):
            if part and (tuple(part.network.inputs) != inputs or part.network.outputs != 1):
                raise ValueError(f"{name} must take {', '.join(inputs)} and give one output")
        if self.whitening.inputs != self.plain.network.inputs:
            raise ValueError("whitening must take the same inputs as plain")
        return self

    def estimate(self, foods: Floats) -> GiEstimates:
        """For completed foods."""
        inputs = features(foods)
        gi = self.plain.predict(inputs)
        margin = np.full(len(foods), self.plain.margin)
        if self.with_sugars and (known := ~np.isnan(inputs[:, SUGARS])).any():
            gi[known], margin[known] = self.with_sugars.predict(inputs[known]), self.with_sugars.margin
        unfamiliar = (self.whitening.predict(inputs[:, :SUGARS]) ** 2).sum(axis=1) > 1
        margin[unfamiliar] = self.unfamiliar_margin
        margin[np.isnan(gi)] = np.nan
        return GiEstimates(gi, margin, unfamiliar)
