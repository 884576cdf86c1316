"""Work out a meal's energy, carbohydrate, glycemic index and load.

Tracks never read each other's readings, so each that needs these asks a `MealScorer`.
"""

from itertools import chain
from operator import attrgetter
from typing import ClassVar, NamedTuple

import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.estimators.meals.glycemic_index import COLUMNS, MEAL_COLUMNS, GiModel
from physiostream.monitor.samples.details.meal import Composition, Food, Meal
from physiostream.monitor.track import Block, Models

_STANDARD_REFERENCE = (Food(50, Composition(100, water_g=0, fibre_g=0, protein_g=0, fat_g=0)),)
"""A reference meal that lists no foods is a GI test's 50 g of glucose."""
_FOOD_FIELDS = (*(f"per_100g.{column}" for column in COLUMNS), "grams", "gi")
_food_numbers = attrgetter(*_FOOD_FIELDS)


class MealScore(NamedTuple):
    """A meal's score names the columns of `GiModel.score_meals`. NaN is unknown."""

    energy_kcal: float
    carb_g: float
    """Only available carbohydrate counts."""
    gi: float
    glycemic_load: float
    margin: float
    """The margin is half the width of the GI's 90% interval. A given GI adds nothing to it."""
    unfamiliar_share: float
    """This share of the carbohydrate had its GI estimated for foods unlike the training data."""
    reference: float
    """This is 1 for a reference meal, and otherwise 0."""


_NO_SCORES = np.empty((0, len(MealScore._fields)))


class MealScorer:
    """Score meals with the configured `gi` model.

    >>> bread = Food(grams=60, per_100g=Composition(carb_g=50), gi=75)
    >>> MealScorer(Models()).score(Meal(foods=(bread,))).glycemic_load
    22.5
    """

    _latest: ClassVar[tuple[str, list[Meal], Floats]] = ("", [], _NO_SCORES)
    """The last model, meals and scores are cached, because up to eight tracks ask for the same meals in turn."""

    def __init__(self, models: Models) -> None:
        self.settings = {"gi": models["gi"]}
        """A track that uses the scores puts this in its own `settings`."""
        self._model = GiModel.model_validate(self.settings["gi"])
        self._model_text = self._model.model_dump_json()

    def score(self, meal: Meal) -> MealScore:
        """Return one meal's score."""
        return MealScore(*self._scores([meal])[0].tolist())

    def score_block(self, block: Block) -> Floats:
        """Return a row of `MealScore` for each meal in the block. Tracks share the array, so none may change it."""
        meals = [sample.details for sample in block.samples if sample.signal == "meal"]
        return self._scores(meals) if meals else _NO_SCORES

    def _scores(self, meals: list[Meal]) -> Floats:
        model, scored, scores = MealScorer._latest
        if meals != scored or model != self._model_text:
            scores = self._model.score_meals(*_tables(meals))
            MealScorer._latest = self._model_text, meals, scores
        return scores


def _tables(meals: list[Meal]) -> tuple[Floats, Floats]:
    """Return the tables of meals and of foods that `GiModel.score_meals` takes. None becomes NaN."""
    foods: list[Food] = []
    facts: list[float | None] = []
    for meal in meals:
        eaten = meal.foods or (_STANDARD_REFERENCE if meal.reference else ())
        foods += eaten
        facts += len(eaten), meal.energy_kcal, meal.reference
    numbers = np.fromiter(chain.from_iterable(map(_food_numbers, foods)), float, len(foods) * len(_FOOD_FIELDS))
    return np.array(facts, float).reshape(-1, MEAL_COLUMNS), numbers.reshape(-1, len(_FOOD_FIELDS))
