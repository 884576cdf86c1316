import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support import START

from physiostream.monitor.samples.sample import parse_sample
from physiostream.simulators.leptin import Person, Sensor, feed, simulate


def test_a_feed_is_seeded_ordered_and_valid():
    records = feed(np.random.default_rng(1), 0, START, 2)
    assert records == feed(np.random.default_rng(1), 0, START, 2) != feed(np.random.default_rng(2), 0, START, 2)
    assert [parse_sample(record, "p01").time for record in records] == list(
        range(START, START + 2 * 86_400_000, 600_000)
    )


def test_a_person_has_their_level_pulse_rate_and_peak():
    truth = simulate(np.random.default_rng(0), Person(mean_level=20, pulses_a_day=30, peak=120), 30, clock=540)
    assert truth.values.mean() == pytest.approx(20, rel=0.1)
    assert len(truth.onsets) / 30 == pytest.approx(30, rel=0.1)
    wave = truth.drive @ np.exp(2j * np.pi * (truth.minutes + 540) / 1440)
    assert np.angle(wave) / (2 * np.pi) * 1440 == pytest.approx(120, abs=30)


def test_plasma_solves_the_two_compartment_equations():
    person = Person(half_life=20, basal_share=0, assay_cv=0)
    truth = simulate(np.random.default_rng(0), person, 0.5)
    rates = np.array([[-person.infusion_rate, 0], [person.infusion_rate, -np.log(2) / person.half_life]])
    level = 0
    for onset, size in zip(truth.onsets, truth.sizes, strict=True):
        if onset < truth.minutes[-1]:
            level += solve_ivp(lambda _, y: rates @ y, (onset, truth.minutes[-1]), [size, 0], rtol=1e-8).y[1, -1]
    assert truth.values[-1] == pytest.approx(level, rel=1e-3)


def test_faults_appear_only_when_asked_for():
    clean, faulty = (
        simulate(np.random.default_rng(0), Person(basal_share=1), 10, sensor)
        for sensor in (Sensor(), Sensor(spikes=2, dropouts=1, gaps=1))
    )
    for truth, expected in ((clean, False), (faulty, True)):
        assert (np.diff(truth.minutes).max() > 60, truth.values.min() < 1, truth.values.max() > 70) == (expected,) * 3
