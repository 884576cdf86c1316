from math import isnan

import msgspec
import numpy as np
import pytest
from support import START

from physiostream.estimators.meals.glycemic_index import complete
from physiostream.estimators.models import shipped_model
from physiostream.monitor.samples.details.meal import Meal
from physiostream.monitor.samples.sample import RefusedError, parse_sample
from physiostream.monitor.track import Block, Models
from physiostream.monitor.tracks._meal_scores import MealScorer

BREAD = {"water_g": 36, "ash_g": 2, "fibre_g": 2.5, "protein_g": 9, "fat_g": 3.5, "carb_g": 47}
BEANS = {"water_g": 67, "fibre_g": 7, "protein_g": 9, "fat_g": 0.5, "carb_g": 15.5}
SCORER = MealScorer(Models())


def score(*foods, **fields):
    return SCORER.score(msgspec.convert({"foods": foods, **fields}, Meal))


def food(per_100g, grams=100, **fields):
    return {"grams": grams, "per_100g": per_100g, **fields}


def test_foods_combine_by_their_share_of_carbohydrate():
    parts = zip((25, 25, 6, 5, 12), (100, 72, 39, 87, 74), (50, 100, 20, 10, 80), strict=True)
    meal = score(*(food({"carb_g": density}, 100 * carb / density, gi=gi) for carb, gi, density in parts))
    assert round(meal.gi, 1) == 80.2
    assert (meal.carb_g, meal.glycemic_load, meal.margin) == pytest.approx((73, 58.57, 0))


def test_the_network_ranks_white_bread_over_beans_and_covers_their_published_values():
    bread, beans = score(food(BREAD)), score(food(BEANS))
    assert bread.gi > beans.gi + 20
    assert abs(bread.gi - 72) < bread.margin < 25
    assert abs(beans.gi - 29) < beans.margin
    assert bread.unfamiliar_share == beans.unfamiliar_share == 0


def test_only_estimated_foods_widen_the_interval():
    bread = score(food(BREAD))
    assert score(food(BREAD), food(BREAD, gi=70)).margin == pytest.approx(bread.margin / 2)
    assert score(food(BREAD, 50), food(BREAD, 50)) == pytest.approx(bread)


def test_sugars_are_used_where_given():
    assert score(food(BREAD | {"sugars_g": 40})).gi < score(food(BREAD | {"sugars_g": 4})).gi - 3


def test_ash_water_and_energy_are_derived():
    nan = np.nan
    foods = complete(np.array([[36, nan, 2.5, 9, 3.5, 47, nan, nan], [nan, nan, 2.5, 9, 3.5, 47, 250, nan]]))
    assert foods[:, :7].tolist() == [[36, 2, 2.5, 9, 3.5, 47, 260.5], [36.5, 1.5, 2.5, 9, 3.5, 47, 250]]
    assert score(food(BREAD, 200)).energy_kcal == 521
    assert score(food(BREAD, 200), energy_kcal=600).energy_kcal == 600


def test_a_meal_without_carbohydrate_has_no_load_and_no_gi():
    steak = food({"carb_g": 0})
    assert score(steak).glycemic_load == 0
    assert isnan(score(steak).gi)
    assert score(steak, food(BREAD)).gi == score(food(BREAD)).gi


def test_too_little_to_go_on_gives_no_guess():
    meal = score(food(BREAD), food({"carb_g": 20}))
    assert meal.carb_g == 67
    assert np.isnan([meal.gi, meal.glycemic_load, meal.margin, score(energy_kcal=500).carb_g]).all()


def test_a_strange_food_is_flagged_and_given_a_wide_interval():
    meal = score(food({"water_g": 5, "ash_g": 60, "fibre_g": 0, "protein_g": 0, "fat_g": 0, "carb_g": 35}))
    assert meal.unfamiliar_share == 1
    assert meal.margin > 40


def test_a_reference_is_glucose_unless_it_says_otherwise():
    assert score(reference=True).glycemic_load == 50
    assert score(food({"carb_g": 25}, 300), reference=True).glycemic_load == 75
    assert score(food({"carb_g": 50}, gi=70), reference=True).glycemic_load == 35


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (food(BREAD | {"water_g": 42}), "add up to 106 g"),
        (food(BREAD | {"sugars_g": 60}), "more than carb_g"),
        (food(BEANS | {"protien_g": 9}), "protien_g"),
        (food(BREAD, GI=70), "GI"),
    ],
)
def test_an_impossible_or_misspelt_food_is_refused(wrong, cause):
    meal = {"signal": "meal", "time": START}
    assert parse_sample(meal | {"foods": [food(BREAD | {"water_g": 41}, name="toast")]}, "p01")
    with pytest.raises(RefusedError, match=cause):
        parse_sample(meal | {"foods": [wrong]}, "p01")


def test_a_wrong_model_is_refused():
    model = shipped_model("gi")
    with pytest.raises(ValueError, match="plain must take"):
        MealScorer(Models({"gi": model | {"plain": model["with_sugars"]}}))


def block(*meals):
    glucose = {"signal": "glucose", "value": 90, "unit": "mg/dL"}
    records = [glucose, *({"signal": "meal", **meal} for meal in meals)]
    return Block.of([parse_sample(record | {"time": START}, "p01") for record in records], ("glucose", "meal"))


def test_a_block_scores_as_its_meals_do_alone():
    unknown, sugared = food({"carb_g": 20}), food(BREAD | {"sugars_g": 4})
    meals = [{"foods": [food(BEANS), sugared]}, {}, {"foods": [unknown]}, {"reference": True}, {"foods": [sugared]}]
    alone = [score(*meal.get("foods", ()), reference="reference" in meal) for meal in meals]
    np.testing.assert_array_equal(SCORER.score_block(block(*meals)), alone)
    assert SCORER.score_block(block()).shape == (0, len(alone[0]))


def test_scorers_share_their_work_only_if_they_have_one_model():
    model, meals = shipped_model("gi"), block({"foods": [food(BREAD)]})
    surer = MealScorer(Models({"gi": model | {"plain": model["plain"] | {"margin": 1}}}))
    assert SCORER.score_block(meals) is MealScorer(Models()).score_block(meals)
    assert surer.score(meals.samples[1].details).margin == 1
