from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from physiostream.estimators.pulsatile.drive import QUALITIES
from physiostream.estimators.pulsatile.live import CORTISOL, LEPTIN, PulsatileEstimator
from physiostream.simulators.leptin import Person, Sensor, simulate

DAY = 1440
CLEAR = Person(half_life=28, assay_cv=0.04, rhythm=0.35, wander=0.04)


def run(minutes, values, **options):
    estimator = PulsatileEstimator(**options)
    state = estimator.start()
    rows, pulses = estimator.update(state, np.array(minutes, float), np.array(values, float))
    return np.take(QUALITIES, rows[:, 1].astype(int)), rows[:, 2], pulses, state["detector"][0]


def recorded(days=5, sensor=None, seed=0, **traits):
    return simulate(np.random.default_rng(seed), replace(CLEAR, **traits), days, sensor)


def share_right(recording, since, **options):
    index = run(recording.minutes, recording.values, **options)[1]
    judged = (recording.minutes > since * DAY) & np.isfinite(index)
    return np.mean(((index > 0.5) == (recording.drive > np.median(recording.drive)))[judged])


@pytest.mark.parametrize("every", [1, 5, 10])
def test_pulses_are_found_in_time_and_in_size(every):
    truth = recorded(sensor=Sensor((every, every)))
    samples, onsets, sizes = run(truth.minutes, truth.values)[2].T
    apart = abs(onsets[:, None] - truth.onsets)
    assert np.mean(apart.min(axis=1) <= 10) > 0.93
    assert np.mean(apart.min(axis=0) <= 10) > 0.9
    assert np.median(sizes / truth.sizes[apart.argmin(axis=1)]) == pytest.approx(1, abs=0.1)
    assert np.quantile(truth.minutes[samples.astype(int)] - onsets, 0.95) <= 33
    assert sizes.min() > 0


@pytest.mark.parametrize(("half_life", "noise", "basal"), [(20, 0.07, 0.4), (60, 0.03, 0.1)])
def test_it_learns_clearance_noise_and_basal_secretion(half_life, noise, basal):
    truth = recorded(8, half_life=half_life, assay_cv=noise, basal_share=basal, rhythm=0, wander=0)
    detector = run(truth.minutes, truth.values)[3]
    assert np.log(2) / detector["clearance"] == pytest.approx(half_life, rel=0.2)
    assert np.sqrt(detector["noise"]) == pytest.approx(noise, rel=0.2)
    assert detector["basal"] / detector["clearance"] / CLEAR.mean_level == pytest.approx(basal, abs=0.15)


@pytest.mark.parametrize("rhythm", [0, 0.35])
def test_noise_and_spikes_are_not_pulses(rhythm):
    truth = recorded(10, Sensor(spikes=1), basal_share=1, rhythm=rhythm, assay_cv=0.07)
    assert len(run(truth.minutes, truth.values)[2]) < 10


@pytest.mark.parametrize("peak", [60, 13 * 60])
@pytest.mark.parametrize("sensor", [Sensor(), Sensor((60, 60)), Sensor((5, 60)), Sensor((10, 10), 2, 0.5, 0.5)])
def test_the_index_follows_the_drive_at_any_hour_and_sampling(sensor, peak):
    assert np.mean([share_right(recorded(6, sensor, seed, peak=peak), 2) for seed in range(3)]) > 0.85


def test_the_rhythm_beats_the_walk_alone():
    people = [recorded(seed=seed) for seed in range(5)]
    errors = [1 - np.mean([share_right(truth, 1, rhythm=on) for truth in people]) for on in (True, False)]
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize("hours", [8, -8])
def test_it_adapts_to_a_shift_within_three_days(hours):
    assert np.mean([share_right(recorded(9, None, seed, shift_day=5, shift_hours=hours), 8) for seed in range(8)]) > 0.8


@pytest.mark.parametrize("noise", [0, 0.06])
def test_a_flat_day_is_neither_high_nor_low(noise):
    values = 30 * np.random.default_rng(0).lognormal(0, noise, 720)
    _, index, pulses, _ = run(np.arange(720) * 10, values)
    assert abs(index - 0.5).max() < 0.2
    assert len(pulses) == 0


@pytest.mark.parametrize("hours", [4, 24, 7 * 24])
def test_rare_samples_give_no_number(hours):
    quality, index, _, _ = run(np.arange(40) * 60 * hours, np.random.default_rng(0).uniform(10, 60, 40))
    assert (quality[0], index[0]) == ("warming_up", 0.5)
    assert set(quality[1:]) == {"sparse"}
    assert np.isnan(index[1:]).all()


def test_trust_takes_a_day_and_survives_hours_of_silence_but_not_weeks():
    truth = recorded(6)
    minutes = truth.minutes + 30 * DAY * (truth.minutes >= 4 * DAY)
    kept = (minutes < 3 * DAY) | (minutes > 3.2 * DAY)
    quality = dict(zip(minutes[kept] / DAY, run(minutes[kept], truth.values[kept])[0], strict=True))
    expected = ["warming_up", "ok", "ok", "sparse", "warming_up", "ok"]
    assert [quality[day] for day in (0.875, 1, 3.25, 34, 34.25, 35)] == expected


def test_a_dropout_is_named_and_leaves_no_trace():
    truth = recorded()
    lost = (truth.minutes >= 3 * DAY) & (truth.minutes < 3 * DAY + 120)
    quality, index, _, _ = run(truth.minutes, np.where(lost, 0.2, truth.values))
    assert ((quality == "dropout") == lost).all()
    assert np.isnan(index[lost]).all()
    np.testing.assert_array_equal(index[~lost], run(truth.minutes[~lost], truth.values[~lost])[1])


@pytest.mark.parametrize("every", [10, 60])
def test_a_huge_spike_hardly_moves_the_index(every):
    truth = recorded(sensor=Sensor((every, every)))
    spiked = np.where(truth.minutes == 3.5 * DAY, 900, truth.values)
    quality, index, _, _ = run(truth.minutes, spiked)
    assert "dropout" not in quality
    assert abs(index - run(truth.minutes, truth.values)[1]).max() < 0.25


@pytest.mark.parametrize("factor", [0.02, 0.5, 10])
def test_it_recovers_from_a_new_calibration(factor):
    truth = recorded(10)
    moved = replace(truth, values=truth.values * np.where(truth.minutes > 4 * DAY, factor, 1))
    quality, _, pulses, _ = run(moved.minutes, moved.values)
    assert set(quality[-700:]) == {"ok"}
    assert (pulses[:, 1] > 7 * DAY).sum() > 0.8 * (truth.onsets > 7 * DAY).sum()
    assert share_right(moved, 8) > 0.8


WAITS = st.sampled_from([0, 0.001, 1, 5, 10, 10, 10, 30, 60, 1000, 1e6])
VALUES = st.one_of(st.floats(0, 10_000), st.floats(20, 40), st.sampled_from([0, 1e-5]))


@given(st.lists(st.tuples(WAITS, VALUES), min_size=1, max_size=40), st.sampled_from([LEPTIN, CORTISOL]), st.booleans())
def test_any_input_gives_an_index_or_a_reason_however_it_is_cut(samples, hormone, rhythm):
    waits, values = np.array(samples * 20).T.copy()
    minutes, estimator = 2.9e7 + np.cumsum(waits), PulsatileEstimator(hormone, rhythm=rhythm)
    whole, cut = estimator.start(), estimator.start()
    rows, pulses = estimator.update(whole, minutes, values)
    parts = [estimator.update(cut, minutes[at : at + 3], values[at : at + 3])[0] for at in range(0, len(minutes), 3)]
    np.testing.assert_array_equal(np.concatenate(parts), rows)
    assert whole.tobytes() == cut.tobytes()
    assert (np.isfinite(rows).all(axis=1) == (rows[:, 1] <= QUALITIES.index("warming_up"))).all()
    assert np.isfinite(pulses).all()
    assert (pulses[:, 1] <= minutes[pulses[:, 0].astype(int)]).all()
