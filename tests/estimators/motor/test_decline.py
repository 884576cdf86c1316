import numpy as np
import pytest

from physiostream.estimators.motor.decline import DECLINE, DeclineDetector


def follow(progress):
    verdicts = np.empty((len(progress), 2))
    DeclineDetector(least_spread=0.5).follow(np.zeros(1, DECLINE), np.array(progress, float), verdicts)
    return verdicts


def declined(summaries):
    """The sessions, counted from 0, after which a decline stands."""
    verdicts = follow([(number, 1, summary) for number, summary in enumerate(summaries, 1)])
    return np.flatnonzero(verdicts[:, 1] == 1).tolist()


def test_there_is_no_verdict_without_a_baseline():
    verdicts = follow([(number, 1, 8) for number in range(1, 7)])
    assert np.isnan(verdicts[:5]).all()
    assert verdicts[5].tolist() == [8, 0]


@pytest.mark.parametrize("before", [5, 12, 100])
def test_one_bad_session_is_no_decline_and_two_are(before):
    assert declined([8] * before + [0] + [8] * 20) == []
    assert declined([8] * before + [5, 5]) == [before + 1]


def test_a_bad_session_in_the_baseline_does_not_blunt_it():
    assert declined([8, 8, 0, 8, 8, 8, 6, 6]) == [7]


def test_a_variable_person_needs_a_larger_drop():
    assert declined([7, 9] * 20 + [6.2] * 2) == []
    assert declined([8, 8] * 20 + [6.2] * 2) == [41]


def test_recovery_ends_a_decline_and_leaves_no_trace():
    assert declined([8] * 40 + [5, 5, 8, 8, 8, 7.3, 7.3, 8]) == [41, 42, 43]


def test_a_lasting_decline_becomes_the_baseline_so_that_the_next_one_shows():
    assert declined([8] * 40 + [6] * 30 + [4] * 2) == [*range(41, 55), 71]


def test_a_slow_decline_adds_up():
    assert 100 < declined(np.linspace(8, 6.5, 365))[0] < 270


def test_a_lasting_improvement_becomes_the_baseline():
    assert declined([6] * 40 + [8] * 30 + [6] * 2) == [71]


def test_a_poor_start_to_a_session_is_not_judged_early():
    usual = [(number, 30, 8) for number in range(1, 11)]
    assert not follow([*usual, (11, 30, 5), (12, 7, 5), (12, 30, 8), (13, 30, 8)])[5:, 1].any()


def test_a_short_session_is_judged_when_the_next_begins():
    usual = [(number, 30, 8) for number in range(1, 11)]
    assert follow([*usual, (11, 30, 5), (12, 7, 5), (13, 7, 5)])[-2:, 1].tolist() == [0, 1]
