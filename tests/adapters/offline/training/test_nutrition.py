import json

import numpy as np
import pandas as pd
import pytest
from support import START, printed, run_track

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.nutrition import train
from physiostream.estimators.nutrition.pg_sga_fit import screen
from physiostream.estimators.nutrition.pg_sga_network import NutritionModel
from physiostream.monitor.times import DAY
from physiostream.monitor.track import Models
from physiostream.monitor.tracks.nutrition import Settings, build
from physiostream.simulators.nutrition import assessments

SMALL = pd.DataFrame(assessments(np.random.default_rng(1), 200)[0])


def saved(table, folder):
    table.to_csv(path := folder / "site.csv", index=False)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    table = pd.DataFrame(assessments(np.random.default_rng(0), 2000)[0])
    figures = printed("train", "nutrition", saved(table, folder), "--output", folder / "model.json")
    return json.loads((folder / "model.json").read_text()), pd.DataFrame(figures)


def test_training_comes_within_three_points_of_the_best_possible(trained):
    model, figures = trained
    rows, chances = assessments(np.random.default_rng(2), 10_000)
    new = pd.DataFrame(rows)
    points = np.searchsorted([2, 3, 5, 10], new.weight_loss_1m_pct, side="right")
    inputs = np.column_stack([new[["albumin_g_l", "hemoglobin_g_l", "plr", "ffmi", "bmi", "age"]], points])
    guess = NutritionModel.model_validate(model).probabilities((new.sex == "male").to_numpy(float), inputs).argmax(1)
    assert chances[np.arange(len(guess)), guess].mean() > chances.max(axis=1).mean() - 0.03
    accuracy = figures.pivot(index="sex", columns="model", values="accuracy")
    assert (accuracy.network > accuracy["weight loss alone"] + 0.05).all()
    assert [np.shape(layer["weights"]) for layer in model["networks"]["male"]["layers"]] == [(5, 16), (16, 3)]


def test_the_track_adds_probabilities_once_it_has_the_inputs(trained):
    (track,) = build(Settings(), Models({"nutrition": trained[0]}))
    values = {"albumin": (30, "g/L"), "hemoglobin": (110, "g/L"), "height": (200, "cm"), "weight": (66, "kg")}
    values |= {"platelets": (300, "10*9/L"), "lymphocytes": (1.5, "10*9/L"), "fat_free_mass": (64, "kg")}
    records = [{"signal": name, "time": START, "value": value, "unit": unit} for name, (value, unit) in values.items()]
    records.append({"signal": "weight", "time": START - 30 * DAY, "value": 70, "unit": "kg"})
    records.append({"signal": "profile", "time": START + 1, "sex": "male", "birth_year": 1966})
    *_, without_sex, complete = run_track(track, records)["nutrition_risk"]
    assert set(without_sex["probabilities"].values()) == {None}
    expected = NutritionModel.model_validate(trained[0]).probabilities(
        np.ones(1), np.array([[30, 110, 200, 16, 16.5, 60, 3]], float)
    )
    assert list(complete["probabilities"].values()) == pytest.approx(expected[0], abs=1e-4)
    assert complete["probabilities"]["high"] > 0.7


def test_screening_keeps_what_matters_once():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3000, 7))
    inputs[:, 4] = inputs[:, 3] + 0.3 * inputs[:, 4]
    inputs[:, 5] = np.nan
    kept = screen(inputs, np.digitize(inputs[:, 0] + inputs[:, 3] + 0.3 * inputs[:, 4], [-1, 1]))
    assert {0, 3} <= set(kept) <= {0, 1, 2, 3}


def test_units_in_names_and_categories_in_words_give_the_same_model(tmp_path):
    women = SMALL[SMALL.sex == "female"]
    typed = women.assign(sex="F", pg_sga=pd.cut(women.pg_sga, [-1, 3, 8, 99], labels=["Low", "Medium", "High"]))
    typed = typed.assign(hemoglobin_g_l=typed.hemoglobin_g_l / 10).rename(columns={"hemoglobin_g_l": "Hb (g/dL)"})
    (model, figures), (other, other_figures) = (train(saved(table, tmp_path), 0) for table in (women, typed))
    assert figures == other_figures
    assert model["networks"]["female"]["mean"] == pytest.approx(other["networks"]["female"]["mean"])
    assert list(model["networks"]) == ["female"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (SMALL.assign(sex=1), "row 2: sex is '1'"),
        (SMALL.assign(albumin_g_l=4.1), "row 2: albumin_g_l is '4.1', which is not a number from 8 to 80"),
        (SMALL.assign(weight_loss_1m_pct=SMALL.weight_loss_1m_pct / 100), "write a loss of 5% as 5"),
        (SMALL.assign(pg_sga=SMALL.pg_sga % 3), "too few people"),
        (SMALL.assign(subject="p01"), "too few people"),
        (SMALL[["sex", "pg_sga", "weight_loss_1m_pct"]], "at least one well-filled column"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(tmp_path, table, cause):
    with pytest.raises(UserError, match=cause):
        train(saved(table, tmp_path), 0)
