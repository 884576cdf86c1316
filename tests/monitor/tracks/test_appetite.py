import numpy as np
import pytest
from support import START, run_track

from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.samples.signals import APPETITE_SCALES, SIGNALS
from physiostream.monitor.times import DAY, MINUTE
from physiostream.monitor.track import Block, Models, sample_order
from physiostream.monitor.tracks import appetite
from physiostream.simulators import metabolism

(TRACK,) = appetite.build(appetite.Settings(), Models())


def sample(signal, minute, value):
    return {"signal": signal, "time": START + minute * MINUTE, "value": value, "unit": SIGNALS[signal].unit}


def meal(minute, **details):
    return {"signal": "meal", "time": START + minute * MINUTE, **details}


def readings(*records):
    return run_track(TRACK, records)["appetite"]


def test_meals_alone_give_no_reading():
    assert readings(meal(0), meal(300)) == []


@pytest.mark.parametrize(("given", "level"), [("glp1", 15), ("cck", 1), ("pyy", 100)])
def test_any_one_hormone_imputes_the_others(given, level):
    flat, risen = (readings(sample(given, -10, level), meal(0), sample(given, 30, k * level))[-1] for k in (1, 2))
    others = [name for name in ("glp1", "cck", "pyy") if name != given]
    assert risen["imputed"] == others
    assert risen["hormones"][given] == 2 * level
    assert all(risen["hormones"][name] > flat["hormones"][name] > 0 for name in others)


def test_an_imputed_level_starts_from_the_persons_own():
    low, high = (readings(sample("pyy", -60, own), sample("glp1", 0, 15))[-1] for own in (40, 400))
    assert high["hormones"]["pyy"] / low["hormones"]["pyy"] == pytest.approx(10, rel=0.1)


def test_measured_hormones_are_not_marked_and_old_ones_are_null():
    *_, drawn, later = readings(
        sample("cck", 0, 1), sample("glp1", 0, 9), sample("pyy", 0, 80), sample("hunger", 99, 5)
    )
    assert (drawn["hormones"], drawn["imputed"]) == ({"glp1": 9, "cck": 1, "pyy": 80}, [])
    assert (later["hormones"], later["imputed"]) == ({"glp1": None, "cck": None, "pyy": None}, [])


def test_quality_needs_some_samples_and_a_meal_or_report():
    found = readings(*(sample("glp1", 10 * i, 15) for i in range(3)), meal(30), sample("glp1", 2000, 15))
    assert [one["quality"] for one in found] == ["warming_up", "warming_up", "no_recent_meal", "ok", "no_recent_meal"]


def test_a_meal_puts_hunger_off_at_once():
    hungry, eating = readings(sample("hunger", -5, 80), meal(0, energy_kcal=700))
    assert hungry["hunger_in_minutes"] == 0
    assert eating["hunger_in_minutes"] > 90


def test_foods_logged_one_by_one_are_like_one_meal():
    def hunger(*meals):
        return readings(sample("glp1", -5, 15), *meals, sample("glp1", 120, 15))[-1]["scores"]["hunger"]

    assert hunger(*(meal(i, energy_kcal=150) for i in range(4))) == pytest.approx(
        hunger(meal(0, energy_kcal=600)), abs=4
    )


def test_it_learns_a_person_and_remembers_them_next_week():
    habit = [r for day in range(5) for r in (meal(1440 * day), sample("hunger", 1440 * day + 60, 70))]
    next_week = [meal(20_000), sample("glp1", 20_060, 15)]
    assert readings(*habit, *next_week)[-1]["scores"]["hunger"] > 55 > 35 > readings(*next_week)[-1]["scores"]["hunger"]


def test_it_follows_a_simulated_person_however_the_blocks_are_cut():
    rng = np.random.default_rng(0)
    truth = metabolism.draw_truth(rng, 0, START, 10)
    records = [record for record in metabolism.records(rng, truth, 0, START) if record["signal"] in TRACK.signals]
    samples = sorted((parse_sample(record, "p01") for record in records), key=sample_order)
    (rows,), state = TRACK.update(TRACK.start(), Block.of(samples, TRACK.signals)), TRACK.start()
    assert (
        np.vstack([TRACK.update(state, Block.of([one], TRACK.signals))[0] for one in samples]).tobytes()
        == rows.tobytes()
    )
    rows = rows[rows[:, 0] > START + 3 * DAY]
    for column, scale in enumerate(APPETITE_SCALES, 2):
        wanted = truth.levels[scale][((rows[:, 0] - START) // MINUTE).astype(int)]
        assert np.sqrt(np.mean((rows[:, column] - wanted) ** 2)) < 0.5 * wanted.std()


def test_wild_samples_keep_every_score_on_its_scale():
    rng = np.random.default_rng(0)
    minutes = rng.choice([0, 0.001, 5, 40, 1e5], 4000).cumsum()
    records = [
        meal(minute, energy_kcal=float(rng.choice([0, 20_000])))
        if name == "meal"
        else sample(str(name), minute, float(rng.choice([0, SIGNALS[name].high])))
        for minute, name in zip(minutes.tolist(), rng.choice(TRACK.signals, 4000), strict=True)
    ]
    for reading in readings(*records):
        assert all(0 <= score <= 100 for score in reading["scores"].values())
        assert 0 <= reading["hunger_in_minutes"] <= 360
        assert all(level is None or 0 <= level < 1e6 for level in reading["hormones"].values())


def test_a_wrong_model_file_is_refused():
    for models, cause in (
        ({"imputer": Models()["appetite"]}, "imputer"),
        ({"appetite": Models()["appetite"] | {"errors": np.ones((4, 4)).cumsum(axis=1).tolist()}}, "covariance"),
    ):
        with pytest.raises(ValueError, match=cause):
            appetite.build(appetite.Settings(), Models(models))
