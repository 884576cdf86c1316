import json

import numpy as np
import pandas as pd
import pytest
from support import printed, shared_data

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.gi import read_foods
from physiostream.estimators.meals.gi_fit import judge_gi
from physiostream.estimators.networks.levenberg_marquardt import fit_network
from physiostream.monitor.samples.details.meal import Composition, Food, Meal
from physiostream.monitor.track import Models
from physiostream.monitor.tracks._meal_scores import MealScorer


def foods(count=40):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform([0, 0, 0, 20], [8, 10, 10, 60], (count, 4)).round(1))
    table.columns = ["fibre_g", "protein_g", "fat_g", "carb_g"]
    return table.assign(gi=(90 - 150 * table.fibre_g / table.carb_g + rng.normal(0, 2, count)).round(2))


def saved(table, folder):
    table.to_csv(path := folder / "foods.csv", index=False)
    return path


@pytest.mark.parametrize("members", [1, 3])
def test_levenberg_marquardt_finds_a_curved_function(members):
    rows = np.random.default_rng(0).uniform(-2, 2, (400, 2))
    targets = 50 + 10 * np.sin(rows[:, 0]) * rows[:, 1]
    network = fit_network("xy", rows[:300], targets[:300], 9, 0.001, members)
    assert network.predict(rows[300:])[:, 0] == pytest.approx(targets[300:], abs=1)


def test_the_command_writes_a_model_that_scores_meals(tmp_path):
    figures = printed("train", "gi", saved(foods(), tmp_path), "--output", output := tmp_path / "gi.json")
    assert [row["model"] for row in figures] == ["mean GI", "ridge regression", "network"]
    assert figures[-1]["r2"] > 0.8
    food = Food(100, Composition(40, fibre_g=4, protein_g=5, fat_g=5, sugars_g=10))
    scorer = MealScorer(Models({"gi": json.loads(output.read_text())}))
    assert scorer.score(Meal(foods=(food,))).gi == pytest.approx(75, abs=3)


def test_copies_of_a_food_cannot_flatter_the_figures(tmp_path):
    noise = foods(25).assign(gi=np.random.default_rng(1).permutation(25) * 3 + 20)
    assert judge_gi(read_foods(saved(pd.concat([noise] * 8), tmp_path)), hidden=9)[-1]["r2"] < 0.1


def test_cells_may_repeat_their_unit(tmp_path):
    typed = read_foods(saved(foods().assign(fat_g=foods().fat_g.astype(str) + " g"), tmp_path))
    assert typed.foods[:, 4].tolist() == foods().fat_g.tolist()


def test_held_out_accuracy_on_real_foods():
    tested = read_foods(shared_data("foods/nci_gi_fndds.csv"), "gi_kind=linked_single")
    _, ridge, *networks = judge_gi(tested, hidden=9)
    for network in networks:
        assert network["foods"] == 929
        assert network["r2"] >= max(0.27, ridge["r2"])
        assert network["mae"] <= 11.2
        assert 0.85 <= network["coverage"] <= 0.95


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (foods().drop(columns="fat_g"), "no column fat_g"),
        (foods().assign(water_g=90), "row 2: the nutrients in 100 g add up"),
        (foods().assign(gi=[50] * 39 + ["high"]), "row 41: gi is 'high'"),
        (foods().assign(lipid_g=1), "both fat_g and lipid_g"),
        (foods().assign(group=[1, 2] * 20), "2 separately tested foods"),
        (foods()[:0], "no rows"),
        (foods().assign(gi=None), "column gi is empty"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(tmp_path, table, cause):
    with pytest.raises(UserError, match=cause):
        read_foods(saved(table, tmp_path))
