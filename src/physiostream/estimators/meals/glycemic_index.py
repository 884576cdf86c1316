"""A food's glycemic index from what 100 g of it holds, and a meal's from its foods."""

import math
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, model_validator

from physiostream.estimators.kernel import Floats, kernel
from physiostream.estimators.networks.network import ModelPart, Network

COLUMNS = ("water_g", "ash_g", "fibre_g", "protein_g", "fat_g", "carb_g", "energy_kcal", "sugars_g")
"""The columns of a table of foods, where NaN is unknown. The first seven are the paper's inputs."""
WATER, ASH, FIBRE, PROTEIN, FAT, CARB, ENERGY, SUGARS = range(len(COLUMNS))
FEATURES = ("water", "ash_ratio", "fibre_ratio", "protein_ratio", "fat_ratio", "carb", "energy", "sugar_share")
TYPICAL_ASH_G = 1.5
"""Stands in where neither water nor ash is known, as on a packet's label."""
HIGHEST_ESTIMATE = 110.0
GLUCOSE_GI = 100.0
GRAMS, GIVEN_GI = len(COLUMNS), len(COLUMNS) + 1
"""Two more columns, for foods that were eaten."""


def complete(foods: Floats) -> Floats:
    """Derive missing ash and water by difference, and missing energy by Atwater's factors."""
    return _prepared(foods)[0]


def features(foods: Floats) -> Floats:
    """The networks' inputs."""
    return _prepared(foods)[1]


def _prepared(foods: Floats) -> tuple[Floats, Floats]:
    if foods.shape[1] < len(COLUMNS):
        raise ValueError(f"a table of foods needs the columns {', '.join(COLUMNS)}")
    foods, inputs = np.array(foods, np.float64, order="C"), np.empty((len(foods), len(FEATURES)))
    _prepare(foods, inputs)
    return foods, inputs


class GiNetwork(ModelPart):
    network: Network
    margin: NonNegativeFloat
    """Half the width of the 90% interval, from held-out errors."""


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
        gi, margin, unfamiliar = self._estimates(features(foods)).T
        return GiEstimates(gi, margin, unfamiliar > 0)

    def score_meals(self, meals: Floats, foods: Floats) -> Floats:
        """For each meal, a row of energy, carbohydrate, GI, glycemic load, margin, unfamiliar share and reference.

        A row of `meals` has the number of its foods, which come next in `foods`; its energy, if that is given;
        and 1 if it is a reference.
        """
        foods, inputs = _prepared(foods)
        scores = np.empty((len(meals), 7))
        _add_up(meals, foods, self._estimates(inputs), scores)
        return scores

    def _estimates(self, inputs: Floats) -> Floats:
        plain = self.plain.network.forward(inputs)
        sugared = self.with_sugars or self.plain
        margins = self.plain.margin, sugared.margin, self.unfamiliar_margin
        estimates = np.empty((len(inputs), 3))
        _choose(plain, sugared.network.forward(inputs), self.whitening.forward(inputs), margins, estimates)
        return estimates


@kernel
def _prepare(foods: Floats, inputs: Floats) -> None:
    """Complete `foods`, and fill in `inputs`."""
    for row in range(len(foods)):
        food = foods[row]
        rest = 100 - (food[FIBRE] + food[PROTEIN] + food[FAT] + food[CARB])
        if math.isnan(food[WATER]):
            water = rest - (TYPICAL_ASH_G if math.isnan(food[ASH]) else food[ASH])
            food[WATER] = 0.0 if water < 0 else water
        if math.isnan(food[ASH]):
            food[ASH] = 0.0 if rest < food[WATER] else rest - food[WATER]
        if math.isnan(food[ENERGY]):
            fibre = 0.0 if math.isnan(food[FIBRE]) else food[FIBRE]
            food[ENERGY] = 4 * (food[PROTEIN] + food[CARB]) + 9 * food[FAT] + 2 * fibre
        # A GI test feeds a fixed weight of carbohydrate, so what slows it down counts per gram of carbohydrate.
        carb = 0.1 if food[CARB] < 0.1 else food[CARB]
        for column in range(SUGARS):
            inputs[row, column] = math.log1p(10 * food[column] / carb) if ASH <= column < CARB else food[column]
        inputs[row, SUGARS] = 1.0 if food[SUGARS] > carb else food[SUGARS] / carb


@kernel
def _choose(plain: Floats, sugared: Floats, white: Floats, margins: tuple[float, float, float], out: Floats) -> None:
    """Fill in each food's GI, its margin, and 1 if it is unfamiliar."""
    for row in range(len(out)):
        gi, margin = (plain[row, 0], margins[0]) if math.isnan(sugared[row, 0]) else (sugared[row, 0], margins[1])
        distance = 0.0
        for column in range(white.shape[1]):
            distance += white[row, column] * white[row, column]
        out[row, 0] = 0.0 if gi < 0 else HIGHEST_ESTIMATE if gi > HIGHEST_ESTIMATE else gi
        out[row, 1] = gi if math.isnan(gi) else margins[2] if distance > 1 else margin
        out[row, 2] = distance > 1


@kernel
def _add_up(meals: Floats, foods: Floats, estimates: Floats, scores: Floats) -> None:
    end = 0
    for meal in range(len(meals)):
        start, end = end, end + int(meals[meal, 0])
        energy = carb = index = margin = unfamiliar = 0.0 if end > start else math.nan
        for food in range(start, end):
            portion, gi = foods[food, GRAMS] / 100, foods[food, GIVEN_GI]
            own = portion * foods[food, CARB]
            energy += portion * foods[food, ENERGY]
            carb += own
            if own == 0:
                continue
            if math.isnan(gi) and meals[meal, 2]:
                gi = GLUCOSE_GI
            elif math.isnan(gi):
                gi = estimates[food, 0]
                # Margins add up in full: the network errs alike on like foods, so errors may well not cancel.
                margin += own * estimates[food, 1]
                unfamiliar += own * estimates[food, 2]
            index += own * gi
        score = scores[meal]
        score[0], score[1] = energy if math.isnan(meals[meal, 1]) else meals[meal, 1], carb
        score[2], score[3] = index / carb, 0.0 if carb == 0 else index / carb * carb / 100
        score[4], score[5], score[6] = margin / carb, unfamiliar / carb, meals[meal, 2]
