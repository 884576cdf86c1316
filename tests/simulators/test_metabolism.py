import numpy as np
import pytest
from support import START

from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import DAY
from physiostream.simulators.metabolism import draw_truth, feed


@pytest.mark.parametrize("days", [0.0001, 0.3, 4])
def test_a_feed_is_valid_ordered_and_repeatable(days):
    records = feed(np.random.default_rng(0), 0, START, days)
    samples = [parse_sample(record, "p01") for record in records]
    times = [sample.time for sample in samples]
    assert times == sorted(times)
    assert START <= times[0] <= times[-1] < START + days * DAY
    assert len({(sample.signal, sample.time) for sample in samples}) == len(samples)
    assert records == feed(np.random.default_rng(0), 0, START, days)


def test_a_fortnight_has_every_signal_and_kind_of_meal():
    records = feed(np.random.default_rng(0), 0, START, 14)
    assert len({record["signal"] for record in records}) == 11
    meals = [record for record in records if record["signal"] == "meal"]
    assert {"gi" in food for meal in meals for food in meal["foods"]} == {True, False}
    assert 1 <= sum(meal.get("reference", False) for meal in meals) <= 4


def test_the_three_kinds_of_people():
    low, high, well = (draw_truth(np.random.default_rng(1), index, START, 14).levels["glucose"] for index in range(3))
    assert low.min() < 62
    assert high.max() > 250
    assert 70 < well.min() < well.max() < 200


def test_glucose_rises_with_the_load():
    truth = draw_truth(np.random.default_rng(0), 2, START, 30)
    glucose, meals = truth.levels["glucose"], truth.meals[:-1]
    rises = [glucose[meal.minute + 45] - glucose[meal.minute] for meal in meals]
    assert np.corrcoef(rises, [sum(food.load for food in meal.foods) for meal in meals])[0, 1] > 0.6
