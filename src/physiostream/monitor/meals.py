"""What a meal amounts to. Tracks never read each other's readings, so each that needs this asks a `MealScorer`."""

from math import nan
from typing import NamedTuple

import numpy as np

from physiostream.estimators.glycemic_index import CARB, COLUMNS, ENERGY, GiModel, complete
from physiostream.monitor.details.meal import Meal
from physiostream.monitor.track import Models


class MealScore(NamedTuple):
    """NaN is unknown."""

    energy_kcal: float
    carb_g: float = nan
    """Available carbohydrate."""
    gi: float = nan
    glycemic_load: float = nan


class MealScorer:
    def __init__(self, models: Models) -> None:
        self._model = GiModel.model_validate(models["gi"])
        self.settings = {"gi": models["gi"]}
        """For the `settings` of a track that uses the scores."""

    def score(self, meal: Meal) -> MealScore:
        stated_energy = nan if meal.energy_kcal is None else meal.energy_kcal
        if not meal.foods:
            return MealScore(stated_energy)
        foods = complete(np.array([[getattr(f.per_100g, name, None) for name in COLUMNS] for f in meal.foods], float))
        portions = np.array([food.grams / 100 for food in meal.foods])
        given = np.array([food.gi for food in meal.foods], float)
        gi = np.where(np.isnan(given), self._model.estimate(foods)[0], given)
        carbs = portions * foods[:, CARB]
        carb, load = float(carbs.sum()), float((carbs * gi)[carbs > 0].sum()) / 100
        energy = float((portions * foods[:, ENERGY]).sum()) if meal.energy_kcal is None else stated_energy
        return MealScore(energy, carb, 100 * load / carb if carb else nan, load)
