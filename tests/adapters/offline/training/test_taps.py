import json

import numpy as np
import pandas as pd
import pytest
from support import START, printed, run_track, shared_data

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.training.taps import train
from physiostream.estimators.models import shipped_model
from physiostream.estimators.motor.tap_fit import fit
from physiostream.estimators.motor.tapping import TapScorer
from physiostream.monitor.track import Models
from physiostream.monitor.tracks import taps


def rating(rt, miss):
    return 10 / (1 + (miss / 50) ** 3 + (rt / 4) ** 2)


def clinic(people=10, each=30):
    """Simulated taps in the paper's layout, rated by a known curve with noise of variance 0.04."""
    rng, count = np.random.default_rng(0), people * each
    rt, miss = rng.lognormal(0, 0.7, count).round(3), rng.lognormal(3.5, 0.9, count).round()
    rated = (rating(rt, miss) + rng.normal(0, 0.2, count)).clip(0, 10).round(2)
    coordinates = {"x": 100, "y": 200, "xt": 100 + miss, "yt": 200, "nC": 3, "rt": rt, "delta": miss}
    return pd.DataFrame(coordinates | {"User": np.repeat(range(people), each), "IsSick": 0, "TFC": rated})


@pytest.fixture
def trained(tmp_path):
    def run(table, label="TFC", label_max=10):
        table.to_csv(tmp_path / "taps.csv", index=False)
        return train(tmp_path / "taps.csv", label, label_max, 0)

    return run


def assert_monotone(scorer):
    grid = np.stack(np.meshgrid(np.geomspace(0.01, 120, 80), np.geomspace(0.01, 5000, 80)), axis=-1)
    scores = scorer.score(grid.reshape(-1, 2)).reshape(80, 80)
    assert max(np.diff(scores, axis=0).max(), np.diff(scores, axis=1).max()) <= 1e-12


def test_the_command_beats_the_line_and_writes_a_model_that_the_track_uses(tmp_path):
    clinic().to_csv(tmp_path / "taps.csv", index=False)
    network, linear = printed("train", "taps", tmp_path / "taps.csv", "--output", tmp_path / "model.json")
    assert network["r"] > 0.98 > linear["r"]
    assert network["mse"] < linear["mse"] / 4
    (track,) = taps.build(taps.Settings(), Models({"tap_network": json.loads((tmp_path / "model.json").read_text())}))
    tap = {"signal": "tap", "time": START, "x": 0, "y": 0, "xt": 30, "yt": 40, "circles": 2, "rt": 1}
    assert run_track(track, [tap])["tap_stage"][0]["score"] == pytest.approx(rating(1, 50), abs=0.3)


def test_people_are_held_out_whole(trained):
    # Each person has one tap, repeated, and a rating that only a fit which had seen them could know.
    table = clinic(6, 1).assign(rt=np.arange(1, 7), xt=110, TFC=[10, 10, 10, 0, 0, 0])
    _, (network, _) = trained(table.loc[table.index.repeat(20)])
    assert network["mse"] > 3


def test_slower_or_wider_never_scores_higher_whatever_the_labels_say():
    table = clinic()
    contrary = (5 + 3 * np.sin(table.delta / 20) + table.rt).to_numpy()
    assert_monotone(TapScorer(fitted_on="", network=fit(table[["rt", "delta"]].to_numpy(), contrary)))


def test_training_stops_on_the_taps_set_aside():
    table = clinic()
    inputs, aside = table[["rt", "delta"]].to_numpy(), (table.User < 3).to_numpy()
    labels = np.where(aside, 5.0, table.TFC)  # the better the rest are learnt, the worse these fare
    stopped, finished = fit(inputs, labels, aside), fit(inputs[~aside], labels[~aside])
    assert np.std(stopped.predict(inputs)) < 0.9 * np.std(finished.predict(inputs))


def test_the_shipped_network_is_monotone():
    assert_monotone(TapScorer(**shipped_model("tap_network")))


def test_the_shipped_network_follows_the_published_taps():
    rated = pd.read_csv(shared_data("huntington/table6_predictions.csv"))
    scored = pd.read_csv(shared_data("huntington/table8a_sessions.csv"))
    scores = TapScorer(**shipped_model("tap_network")).score(pd.concat([rated, scored])[["rt", "delta"]].to_numpy())
    assert np.corrcoef(scores, [*rated.TFC, *scored.ann_output])[0, 1] > 0.95


def test_other_forms_of_the_same_taps_give_the_same_model(trained):
    table = clinic(5, 10)
    expected = trained(table)
    assert trained(table.drop(columns=["x", "y", "xt", "yt"]).rename(columns=str.upper)) == expected
    assert trained(table.assign(delta=0, xt=100 + table.delta / 2, dpi=160)) == expected
    assert trained(table.assign(TFC=table.TFC * 2), label_max=20) == expected


def test_is_sick_can_stand_in_for_a_rating(trained):
    table = clinic(5, 10)
    sick = (table.delta > 40).astype(int)
    assert trained(table.assign(IsSick=sick).drop(columns="TFC"), "IsSick") == trained(table.assign(TFC=10 - 10 * sick))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(columns="TFC"), "no column TFC"),
        (lambda table: table.assign(TFC=13), "row 2: TFC is 13, outside 0 to 10.*--label-max 13"),
        (lambda table: table.assign(TFC=5), "nothing to learn"),
        (lambda table: table.assign(rt=650), "in seconds"),
        (lambda table: table.assign(rt="slow"), "row 2: rt is 'slow'"),
        (lambda table: table.assign(User=table.User.where(table.index != 3)), "row 5: User is empty"),
        (lambda table: table[table.User < 4], "from 4 people"),
    ],
)
def test_a_wrong_table_is_refused_with_the_cause(trained, change, cause):
    with pytest.raises(UserError, match=cause):
        trained(change(clinic(5, 2)))
