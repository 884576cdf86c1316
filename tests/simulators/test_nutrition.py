import numpy as np
import pytest
from support import START, run_track

from physiostream.monitor.times import DAY
from physiostream.monitor.track import Models
from physiostream.monitor.tracks.nutrition import Settings, build
from physiostream.simulators.nutrition import draw_person, feed, records

(TRACK,) = build(Settings(), Models())


@pytest.mark.parametrize("index", range(9))
def test_only_every_third_person_reaches_high_risk_in_two_weeks(index):
    sent = feed(np.random.default_rng(index), index, START, 14)
    times = [record["time"] for record in sent]
    assert times == sorted(times)
    assert START <= times[0] <= times[-1] < START + 14 * DAY
    assert run_track(TRACK, sent)["nutrition_risk"][-1]["category"] == ("low" if index % 3 else "high")


@pytest.mark.parametrize("index", range(6))
def test_the_track_recovers_the_true_loss_despite_wrong_weighings(index):
    rng = np.random.default_rng(index)
    person = draw_person(rng, index)
    last = run_track(TRACK, records(rng, person, START, 91))["nutrition_risk"][-1]
    truth = 100 * (1 - person.weight_kg(90) / person.weight_kg(60))
    assert last["weight_loss"]["one_month"] == pytest.approx(truth, abs=1)
    assert last["glim"]["malnourished"] is (index % 3 == 0)
