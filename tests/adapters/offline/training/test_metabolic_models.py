import json

import numpy as np
import pytest
from support import START, printed

from physiostream.adapters.errors import UserError
from physiostream.adapters.files import ReadOptions
from physiostream.adapters.offline.training import appetite, forecast, imputer
from physiostream.adapters.offline.training.people import Cohort
from physiostream.estimators.cross_validation import folds
from physiostream.monitor.samples.signals import APPETITE_SCALES
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Models
from physiostream.monitor.tracks import appetite as appetite_tracks
from physiostream.monitor.tracks import forecast as forecast_tracks
from physiostream.simulators import metabolism


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def simulated(*signals, people=3, days=8):
    return [
        record | {"subject": f"p{person}"}
        for person in range(people)
        for record in metabolism.feed(np.random.default_rng(person), 2, START, days)
        if record["signal"] in signals
    ]


def cohort(tmp_path, records):
    signals = (*forecast.SIGNALS_READ, *appetite.SIGNALS_READ)
    return Cohort([write(tmp_path / "samples.jsonl", records)], ReadOptions(), signals)


@pytest.mark.parametrize("count", [3, 12])
def test_everyone_is_held_out_once_and_never_seen_then(count):
    splits = list(folds(range(count)))
    assert sorted(person for _, unseen in splits for person in unseen) == list(range(count))
    assert all(sorted(seen + unseen) == list(range(count)) for seen, unseen in splits)


def test_repeats_corrections_retractions_and_a_second_sensor_are_resolved(tmp_path):
    def glucose(minute, value, **more):
        return {
            "subject": "p",
            "signal": "glucose",
            "time": START + minute * MINUTE,
            "value": value,
            "unit": "mg/dL",
        } | more

    records = [glucose(10, 103), glucose(0, 100), glucose(0, 999), glucose(5, 101), glucose(5, 102, action="correct")]
    records += [glucose(10, 0, action="retract"), glucose(7, 200, device="b"), glucose(60, 201, device="b")]
    assert cohort(tmp_path, records).blocks(["glucose"])["p"].values.tolist() == [100, 102, 201]


def test_each_file_without_a_subject_is_one_person(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path in paths:
        path.write_text("time,signal,value,unit\n2026-01-01T09:00:00Z,glucose,100,mg/dL\n")
    blocks = Cohort(paths, ReadOptions(), ["glucose"]).blocks(["glucose"])
    assert [block.values.tolist() for block in blocks.values()] == [[100], [100]]


def test_train_forecast_refits_what_the_file_has_and_keeps_the_rest(tmp_path):
    file = write(tmp_path / "samples.jsonl", [*simulated("insulin", "meal"), {"subject": "p0", "signal": "wrong"}])
    figures = printed("train", "forecast", file, "--output", tmp_path / "model.json", status=1)
    assert [(row["signal"], row["minutes"]) for row in figures] == [("insulin", minutes) for minutes in (15, 30, 60)]
    assert all(row["rmse"] < 0.8 * row["last_value_rmse"] for row in figures)
    model, shipped = json.loads((tmp_path / "model.json").read_text()), Models()["forecast"]
    assert [name for name in model["signals"] if model["signals"][name] != shipped["signals"][name]] == ["insulin"]
    assert len(forecast_tracks.build(forecast_tracks.Settings(), Models({"forecast": model}))) == 6


def test_the_sensor_recipe_learns_from_a_few_short_traces(tmp_path, monkeypatch):
    recipe = forecast.RECIPES["glucose"]
    monkeypatch.setitem(forecast.RECIPES, "glucose", recipe._replace(schedule=recipe.schedule._replace(steps=400)))
    _, figures = forecast.train(cohort(tmp_path, simulated("glucose", "meal", days=2)))
    assert figures[1]["rmse"] < 0.9 * figures[1]["own_lags_rmse"] < figures[1]["last_value_rmse"]


def test_train_appetite_needs_only_hunger_and_meals(tmp_path):
    model, figures = appetite.train(cohort(tmp_path, simulated("hunger", "meal")))
    assert [row["scale"] for row in figures] == list(APPETITE_SCALES[:1])
    assert figures[0]["rmse"] < 0.5 * figures[0]["previous_report"]
    assert appetite_tracks.build(appetite_tracks.Settings(), Models({"appetite": model}))


def test_train_imputer(tmp_path):
    model, figures = imputer.train(cohort(tmp_path, simulated("glp1", "cck", "pyy", "meal")))
    assert len(figures) == 6
    assert all(row["r_within_person"] > 0.6 for row in figures)
    assert appetite_tracks.build(appetite_tracks.Settings(), Models({"imputer": model}))


@pytest.mark.parametrize("trainer", [forecast, appetite, imputer])
def test_too_few_people_is_a_clear_error(tmp_path, trainer):
    with pytest.raises(UserError, match="at least 3 subjects"):
        trainer.train(cohort(tmp_path, simulated("glp1", "cck", "hunger", "meal", people=2)))


def test_a_hormone_that_nobody_has_is_a_clear_error(tmp_path):
    with pytest.raises(UserError, match="each of glp1, cck and pyy"):
        imputer.train(cohort(tmp_path, simulated("glp1", "cck")))
