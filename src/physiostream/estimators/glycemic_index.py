"""A food's glycemic index from what 100 g of it holds."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from physiostream.estimators.kernel import Floats
from physiostream.estimators.network import ModelPart, Network

NUTRIENTS = ("water_g", "ash_g", "fibre_g", "protein_g", "fat_g", "carb_g", "energy_kcal")
COLUMNS = (*NUTRIENTS, "sugars_g")
"""The columns of a table of foods. NaN is unknown."""
WATER, ASH, FIBRE, PROTEIN, FAT, CARB, ENERGY, SUGARS = range(len(COLUMNS))
TYPICAL_ASH_G = 1.5
"""Stands in where neither water nor ash is known, as on a packet's label."""


def complete(foods: Floats) -> Floats:
    """Derive missing ash and water by difference, and missing energy by Atwater's factors."""
    foods = foods.copy()
    water, ash, fibre, protein, fat, carb, energy, _ = foods.T
    rest = 100 - (fibre + protein + fat + carb)
    np.copyto(water, np.maximum(rest - np.where(np.isnan(ash), TYPICAL_ASH_G, ash), 0), where=np.isnan(water))
    np.copyto(ash, np.maximum(rest - water, 0), where=np.isnan(ash))
    np.copyto(energy, 4 * (protein + carb) + 9 * fat, where=np.isnan(energy))
    return foods


class GiNetwork(ModelPart):
    network: Network
    margin: NonNegativeFloat
    """Half the width of the 90% interval, from held-out errors."""


class GiModel(ModelPart):
    model: Literal["gi"]
    format: Literal[1]
    plain: GiNetwork

    def estimate(self, foods: Floats) -> tuple[Floats, Floats]:
        """Each completed food's GI, and half the width of its interval."""
        gi = np.clip(self.plain.network.predict(foods[:, :SUGARS])[:, 0], 0, 110)
        return gi, np.full(len(foods), self.plain.margin)
