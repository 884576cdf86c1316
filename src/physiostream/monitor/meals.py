"""What a meal amounts to. Tracks never read each other's readings, so each that needs this asks a `MealScorer`."""

from math import nan
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from physiostream.estimators.glycemic_index import CARB, COLUMNS, ENERGY, GiModel, complete
from physiostream.monitor.details.meal import Composition, Food, Meal
from physiostream.monitor.track import Models

GLUCOSE_GI = 100.0
_STANDARD_REFERENCE = (Food(50, Composition(100, water_g=0, fibre_g=0, protein_g=0, fat_g=0)),)
"""A GI test's 50 g of glucose."""
_nutrients = attrgetter(*COLUMNS)


class MealScore(NamedTuple):
    """NaN is unknown."""

    energy_kcal: float
    carb_g: float = nan
    """Available carbohydrate."""
    gi: float = nan
    glycemic_load: float = nan
    margin: float = nan
    """Half the width of the GI's 90% interval. A given GI adds nothing to it."""
    unfamiliar_share: float = nan
    """The share of the carbohydrate whose GI was estimated for foods unlike the training data."""


class MealScorer:
    """
    >>> bread = Food(grams=60, per_100g=Composition(carb_g=50), gi=75)
    >>> MealScorer(Models()).score(Meal(foods=(bread,))).glycemic_load
    22.5
    """

    def __init__(self, models: Models) -> None:
        self.settings = {"gi": models["gi"]}
        """For the `settings` of a track that uses the scores."""
        self._model = GiModel.model_validate(self.settings["gi"])

    def score(self, meal: Meal) -> MealScore:
        eaten = meal.foods or (_STANDARD_REFERENCE if meal.reference else ())
        if not eaten:
            return MealScore(nan if meal.energy_kcal is None else meal.energy_kcal)
        foods = complete(np.array([_nutrients(food.per_100g) for food in eaten], float))
        portions = np.array([food.grams / 100 for food in eaten])
        energy = float((portions * foods[:, ENERGY]).sum()) if meal.energy_kcal is None else meal.energy_kcal
        carbs = portions * foods[:, CARB]
        if not (carb := float(carbs.sum())):
            return MealScore(energy, carb_g=0.0, glycemic_load=0.0)
        gi, margin, unfamiliar = np.zeros((3, len(eaten)))
        gi[:] = [food.gi if food.gi is not None else GLUCOSE_GI if meal.reference else nan for food in eaten]
        gi[carbs == 0] = 0
        if (wanted := np.isnan(gi)).any():
            gi[wanted], margin[wanted], unfamiliar[wanted] = self._model.estimate(foods[wanted])
        # Margins add up in full: the network errs alike on like foods, so errors cannot be counted on to cancel.
        index, half_width, share = ((np.array([gi, margin, unfamiliar]) * carbs).sum(axis=1) / carb).tolist()
        return MealScore(energy, carb, index, index * carb / 100, half_width, share)
