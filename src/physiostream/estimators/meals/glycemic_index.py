"""Estimate a food's glycemic index (GI) from what 100 g of it holds, and a meal's from its foods."""

import math
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, model_validator

from physiostream.estimators.kernel import Floats, kernel
from physiostream.estimators.networks.network import ModelPart, Network

COLUMNS = ("water_g", "ash_g", "fibre_g", "protein_g", "fat_g", "carb_g", "energy_kcal", "sugars_g")
"""A table of foods has these columns, for 100 g. NaN is unknown. The first seven are the paper's inputs."""
WATER, ASH, FIBRE, PROTEIN, FAT, CARB, ENERGY, SUGARS = range(len(COLUMNS))
FEATURES = ("water", "ash_ratio", "fibre_ratio", "protein_ratio", "fat_ratio", "carb", "energy", "sugar_share")
TYPICAL_ASH_G = 1.5
"""This stands in where neither water nor ash is known, as on a packet's label."""
HIGHEST_ESTIMATE = 110.0
"""Estimates are clipped here, a little above pure glucose, so that the network cannot extrapolate far."""
GLUCOSE_GI = 100.0
GRAMS, GIVEN_GI = len(COLUMNS), len(COLUMNS) + 1
"""Foods that were eaten have these two more columns: the portion in grams, and a tested GI or NaN."""
FOOD_COUNT, GIVEN_ENERGY, IS_REFERENCE, MEAL_COLUMNS = range(4)
"""These are the columns of a table of meals."""
SCORE_ENERGY, SCORE_CARB, SCORE_GI, SCORE_LOAD, SCORE_MARGIN, SCORE_UNFAMILIAR, SCORE_REFERENCE, _SCORES = range(8)
"""These are the columns that `GiModel.score_meals` returns."""
_GI, _MARGIN, _UNFAMILIAR = range(3)  # the columns of a table of estimates, in the order of `GiEstimates`
_LEAST_CARB_G = 0.1  # a floor, so that a food without carbohydrate has finite ratios


def complete(foods: Floats) -> Floats:
    """Return the foods with missing ash and water derived by difference, and missing energy by Atwater's factors."""
    return _prepared(foods)[0]


def features(foods: Floats) -> Floats:
    """Return the networks' inputs: a row of `FEATURES` for each food."""
    return _prepared(foods)[1]


def _prepared(foods: Floats) -> tuple[Floats, Floats]:
    """Return a completed copy of the foods, and their features."""
    if foods.shape[1] < len(COLUMNS):
        raise ValueError(f"a table of foods needs the columns {', '.join(COLUMNS)}")
    foods, inputs = np.array(foods, np.float64, order="C"), np.empty((len(foods), len(FEATURES)))
    _prepare(foods, inputs)
    return foods, inputs


class GiNetwork(ModelPart):
    """A network that estimates GI comes with its margin of error."""

    network: Network
    margin: NonNegativeFloat
    """The margin is half the width of the 90% interval, from held-out errors."""


class GiEstimates(NamedTuple):
    """Each array has a value for each food. GI and margin are NaN where a nutrient is unknown."""

    gi: Floats
    margin: Floats
    unfamiliar: NDArray[np.bool_]


class GiModel(ModelPart):
    """Estimate the glycemic index of foods and meals, on the scale where glucose is 100. This is a `gi` model file.

    A food is a row of `COLUMNS`: water, ash, fibre, protein, fat and available carbohydrate in grams, energy in kcal,
    and sugars in grams, all for 100 g. Only fibre, protein, fat and carbohydrate are needed.

    >>> from physiostream.estimators import shipped_model
    >>> model = GiModel.model_validate(shipped_model("gi"))
    >>> rice = [np.nan, np.nan, 0.4, 2.7, 0.3, 28, np.nan, np.nan]
    >>> beans = [np.nan, np.nan, 7, 9, 0.5, 15.5, np.nan, np.nan]
    >>> estimates = model.estimate(np.array([rice, beans]))
    >>> bool(estimates.gi[0] > estimates.gi[1]), estimates.margin.round().tolist()
    (True, [21.0, 21.0])
    """

    model: Literal["gi"]
    format: Literal[1]
    plain: GiNetwork
    with_sugars: GiNetwork | None = None
    whitening: Network
    """This maps familiar foods, which are like those of the training table, into the unit ball."""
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
        """Return each food's `gi`, the `margin` to each side of it for 90%, and whether the food is `unfamiliar`."""
        gi, margin, unfamiliar = self._estimates(features(foods)).T
        return GiEstimates(gi, margin, unfamiliar > 0)

    def score_meals(self, meals: Floats, foods: Floats) -> Floats:
        """Add foods up into meals, and return a row for each meal. NaN is unknown.

        A row of `meals` has `FOOD_COUNT`, the number of its foods, which come next in `foods`; `GIVEN_ENERGY`, in kcal
        or NaN; and `IS_REFERENCE`, which is 1 for a GI test's reference. A row of `foods` has `COLUMNS`, then `GRAMS`
        and `GIVEN_GI`. The result has these columns:

        0. `SCORE_ENERGY`: energy in kcal.
        1. `SCORE_CARB`: available carbohydrate in grams.
        2. `SCORE_GI`: the foods' GI, weighted by their carbohydrate.
        3. `SCORE_LOAD`: glycemic load, which is GI × carbohydrate / 100.
        4. `SCORE_MARGIN`: half the width of the GI's 90% interval.
        5. `SCORE_UNFAMILIAR`: the share of the carbohydrate whose GI was estimated for unfamiliar foods.
        6. `SCORE_REFERENCE`: 1 for a reference meal, else 0.
        """
        foods, inputs = _prepared(foods)
        scores = np.empty((len(meals), _SCORES))
        _add_up(meals, foods, self._estimates(inputs), scores)
        return scores

    def _estimates(self, inputs: Floats) -> Floats:
        plain = self.plain.network.forward(inputs)
        sugared = self.with_sugars or self.plain
        margins = self.plain.margin, sugared.margin, self.unfamiliar_margin
        estimates = np.empty((len(inputs), len(GiEstimates._fields)))
        _choose(plain, sugared.network.forward(inputs), self.whitening.forward(inputs), margins, estimates)
        return estimates


@kernel
def _prepare(foods: Floats, inputs: Floats) -> None:
    """Complete `foods` in place, and fill in their features in `inputs`."""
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
            food[ENERGY] = 4 * (food[PROTEIN] + food[CARB]) + 9 * food[FAT] + 2 * fibre  # kcal a gram
        # A GI test feeds a fixed weight of carbohydrate, so what slows it down counts per gram of carbohydrate.
        carb = _LEAST_CARB_G if food[CARB] < _LEAST_CARB_G else food[CARB]
        for column in range(SUGARS):
            inputs[row, column] = math.log1p(10 * food[column] / carb) if ASH <= column < CARB else food[column]
        inputs[row, SUGARS] = 1.0 if food[SUGARS] > carb else food[SUGARS] / carb


@kernel
def _choose(plain: Floats, sugared: Floats, whitened: Floats, margins: tuple[float, float, float], out: Floats) -> None:
    """Fill in each food's GI, its margin, and 1 if it is unfamiliar."""
    plain_margin, sugared_margin, unfamiliar_margin = margins
    for row in range(len(out)):
        gi, margin = (plain[row, 0], plain_margin) if math.isnan(sugared[row, 0]) else (sugared[row, 0], sugared_margin)
        distance = 0.0
        for column in range(whitened.shape[1]):
            distance += whitened[row, column] * whitened[row, column]
        out[row, _GI] = 0.0 if gi < 0 else HIGHEST_ESTIMATE if gi > HIGHEST_ESTIMATE else gi
        out[row, _MARGIN] = gi if math.isnan(gi) else unfamiliar_margin if distance > 1 else margin
        out[row, _UNFAMILIAR] = distance > 1


@kernel
def _add_up(meals: Floats, foods: Floats, estimates: Floats, scores: Floats) -> None:
    """Fill in each meal's row of `scores` from its foods."""
    end = 0
    for meal in range(len(meals)):
        start, end = end, end + int(meals[meal, FOOD_COUNT])
        energy = carb = weighted_gi = margin = unfamiliar = 0.0 if end > start else math.nan
        for food in range(start, end):
            portion, gi = foods[food, GRAMS] / 100, foods[food, GIVEN_GI]
            food_carb = portion * foods[food, CARB]
            energy += portion * foods[food, ENERGY]
            carb += food_carb
            if food_carb == 0:
                continue
            if math.isnan(gi) and meals[meal, IS_REFERENCE]:
                gi = GLUCOSE_GI
            elif math.isnan(gi):
                gi = estimates[food, _GI]
                # Margins add up in full: the network errs alike on like foods, so errors may well not cancel.
                margin += food_carb * estimates[food, _MARGIN]
                unfamiliar += food_carb * estimates[food, _UNFAMILIAR]
            weighted_gi += food_carb * gi
        score, given_energy = scores[meal], meals[meal, GIVEN_ENERGY]
        score[SCORE_ENERGY], score[SCORE_CARB] = energy if math.isnan(given_energy) else given_energy, carb
        score[SCORE_GI], score[SCORE_LOAD] = weighted_gi / carb, 0.0 if carb == 0 else weighted_gi / carb * carb / 100
        score[SCORE_MARGIN], score[SCORE_UNFAMILIAR] = margin / carb, unfamiliar / carb
        score[SCORE_REFERENCE] = meals[meal, IS_REFERENCE]
