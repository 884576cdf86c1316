import numpy as np
import pandas as pd
import pytest
from fuzzy_oracle import control_system
from hypothesis import example, given
from hypothesis import strategies as st
from support import shared_data

from physiostream.estimators.models import shipped_model
from physiostream.estimators.motor.fuzzy import STAGES, RuleBase

FILE = shipped_model("tap_rules")
RULES = RuleBase(**FILE)


def edited(table, changes):
    return FILE | {table: {key: value for key, value in (FILE[table] | changes).items() if value is not None}}


def infer(*scores, rules=RULES):
    centroids, stages = rules.infer(np.array([scores], float))
    return centroids[0], STAGES[stages[0]]


def test_the_reference_vectors():
    vectors = pd.read_csv(shared_data("huntington/derived_fls_vectors.csv"))
    centroids, _ = RULES.infer(np.ascontiguousarray(vectors[["avg1", "avg2", "avg3"]]))
    assert len(vectors) == 211
    assert centroids == pytest.approx(vectors.centroid_with_shoulders, abs=0.01)


def test_the_reference_rules():
    for *sets, stage, _ in pd.read_csv(shared_data("huntington/derived_rules27.csv")).to_numpy():
        assert FILE["rules"][" ".join(sets).lower()] == stage.lower()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("file", [FILE, edited("inputs", {"average": [2.333, 4.5, 6.125, 8]})])
def test_agrees_with_scikit_fuzzy(file):
    oracle, rules = control_system(file), RuleBase(**file)
    for scores in [*np.random.default_rng(0).uniform(0, 10, (15, 3)), (3.8, 6.8, 3.7), (0, 10, 6.99)]:
        assert infer(*scores, rules=rules)[0] == pytest.approx(oracle(scores), abs=0.01)


def test_the_papers_two_sittings_are_healthy_then_early():
    assert infer(8.47, 8.03, 7.67) == (pytest.approx(8.81, abs=0.01), "healthy")
    assert infer(7.98, 6.70, 6.84) == (pytest.approx(7.35, abs=0.01), "early")


def test_the_ends_of_the_scale_fire_a_rule():
    assert infer(0, 0, 0) == (pytest.approx(1), "advanced")
    assert infer(10, 10, 10) == (pytest.approx((7.5 + 9 + 10) / 3), "healthy")


def test_a_tie_goes_to_the_lower_set():
    tie = (7 * 1.9 + 6.6 * 1.5) / 3.4  # where (7 - x) / 1.5 meets (x - 6.6) / 1.9
    assert [infer(9, 9, score)[1] for score in (tie, tie + 1e-6)] == ["early", "healthy"]


@given(st.tuples(*[st.floats(0, 10)] * 3), st.integers(0, 2))
@example((3.79, 6.82, 6.83), 0)
def test_improving_an_input_never_worsens_the_stage(scores, which):
    sweep = np.tile(scores, (2001, 1))
    sweep[:, which] = np.linspace(0, 10, len(sweep))
    assert np.diff(RULES.infer(sweep)[1]).min() >= 0


def test_an_edited_rule_takes_effect():
    lenient = RuleBase(**edited("rules", {"high high average": "healthy"}))
    assert (infer(9, 9, 5)[1], infer(9, 9, 5, rules=lenient)[1]) == ("early", "healthy")


@pytest.mark.parametrize(
    ("table", "changes", "cause"),
    [
        ("rules", {"low low low": None}, "no rule for 'low low low'"),
        ("rules", {"low low": "late"}, "must name three of low, average, high"),
        ("rules", {"low low low": "bad"}, "gives 'bad'"),
        ("rules", {"high high high": "late"}, "'high high high' gives a worse stage than 'average high high'"),
        ("inputs", {"low": [0, 2, 4]}, "need shoulders"),
        ("inputs", {"average": [4, 5.5, 7]}, "low and average must overlap"),
        ("inputs", {"average": [3, 9, 9.5]}, "at or below that of high"),
        ("inputs", {"average": [7, 5.5, 3.6]}, "must rise"),
        ("inputs", {"average": [3.6, float("nan"), 7]}, "inputs.average"),
        ("stages", {"late": None}, "must have exactly"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(table, changes, cause):
    with pytest.raises(ValueError, match=cause):
        RuleBase(**edited(table, changes))
