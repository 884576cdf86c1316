import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from support import shared_data

from physiostream.estimators.pulsatile import drive
from physiostream.estimators.pulsatile.live import LEPTIN

PLAIN = ["mpp_sim", "mppcont_sim", "mppcont_cortisol_plain", "mppcont_leptin_synth_plain"]
SYMBOLS = ["b0", "b1", "r0", "r1", "vr", "s0", "s1", "vs", "ve"]
COLUMNS = {
    "x_pred": (drive.BY_LEVEL, drive.PREDICTED),
    "v_pred": (drive.BY_LEVEL, drive.PREDICTED_VARIANCE),
    "x_filt": (drive.BY_PULSES, drive.FILTERED),
    "v_filt": (drive.BY_PULSES, drive.FILTERED_VARIANCE),
    "x_smooth": (drive.BY_PULSES, drive.SMOOTHED),
    "v_smooth": (drive.BY_PULSES, drive.SMOOTHED_VARIANCE),
}


def oracle(case, name):
    return pd.read_csv(shared_data(f"leptin-oracle/{case}/{name}.csv"))


def run(case, row, updates):
    """From one row of the authors' parameters, give ours after `updates`, and the traces."""
    inputs, start = oracle(case, "inputs"), oracle(case, "param_trace").iloc[row]
    bins = np.zeros((len(inputs), drive.BIN_COLUMNS))
    bins[:, [drive.SPAN, drive.TRIALS]] = 1
    bins[:, [drive.COUNT, drive.SIZE]] = inputs[["n", "r"]]
    if "s" in inputs:
        bins[:, drive.LEVEL], bins[:, drive.LEVEL_WEIGHT] = inputs["s"], 1
    fit = np.array([tuple(start.get(symbol, 1) for symbol in SYMBOLS)], drive.PARAMETERS)
    traces, _ = drive.converge(fit, drive.published_model(), bins, start["x0"], updates)
    return pd.Series(fit[0].tolist(), SYMBOLS), traces


def assert_states(traces, expected, tolerance):
    for name, (update, column) in COLUMNS.items():
        np.testing.assert_allclose(traces[:, update, column], expected[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("row", [0, 100])
@pytest.mark.parametrize("case", [*PLAIN, "mppcont_cortisol", "mppcont_leptin_synth"])
def test_one_pass_matches_the_authors_scripts(case, row):
    _, traces = run(case, row, 0)
    expected = oracle(case, f"states_after_{row}")
    assert_states(traces, expected, 1e-10)
    state, variance = traces[:, drive.BY_PULSES, [drive.SMOOTHED, drive.SMOOTHED_VARIANCE]].T
    index = ndtr((state - np.median(state)) / np.sqrt(variance))
    np.testing.assert_allclose(index, expected["high_state_index"], rtol=0, atol=1e-10)


@pytest.mark.parametrize("case", PLAIN)
def test_a_hundred_plain_updates_match_the_authors_scripts(case):
    fit, traces = run(case, 0, 100)
    expected = oracle(case, "param_trace").iloc[100].drop(["em_updates", "x0"])
    np.testing.assert_allclose(fit[expected.index], expected, rtol=0, atol=1e-6)
    assert_states(traces, oracle(case, "states_after_100"), 1e-6)


def test_the_smoother_with_a_rhythm_is_gaussian_process_regression():
    rng, model = np.random.default_rng(0), LEPTIN.model(rhythm=True)
    model["forgetting"] = 0
    bins = np.zeros((40, drive.BIN_COLUMNS))
    bins[:, drive.SPAN], bins[:, drive.LEVEL_WEIGHT] = rng.uniform(1, 9, 40), 1
    steps = np.cumsum(bins[:, drive.SPAN])
    bins[:, drive.MINUTE_OF_DAY], bins[:, drive.LEVEL] = steps * drive.STEP % 1440, rng.normal(size=40)
    fit, belief = model["prior"].copy(), np.zeros(1, drive.BELIEF)
    belief["covariance"] = np.diag([1, 0.3, 0.3, 0.1, 0.1])
    traces, _ = drive._smooth(belief[0], fit[0], model[0], 0.0, bins)

    angle = 2 * np.pi * np.subtract.outer(steps, steps) * drive.STEP / 1440
    prior = 1 + fit["process_variance"] * np.minimum.outer(steps, steps) + 0.3 * np.cos(angle) + 0.1 * np.cos(2 * angle)
    gain = prior @ np.linalg.inv(prior + fit["level_variance"] * np.eye(40))
    np.testing.assert_allclose(traces[:, drive.BY_LEVEL, drive.SMOOTHED], gain @ bins[:, drive.LEVEL], atol=1e-9)
    variances = np.diag(prior - gain @ prior)
    np.testing.assert_allclose(traces[:, drive.BY_LEVEL, drive.SMOOTHED_VARIANCE], variances, atol=1e-9)


def test_the_guard_stops_collapse_and_inversion():
    """A noise-free level, with pulses that point the other way."""
    bins = np.zeros((144, drive.BIN_COLUMNS))
    bins[:, [drive.SPAN, drive.TRIALS, drive.LEVEL_WEIGHT]] = 1
    level = bins[:, drive.LEVEL] = 0.3 * np.sin(np.linspace(0, 2 * np.pi, 144))
    bins[::2, drive.COUNT] = level[::2] < 0
    bins[:, drive.SIZE] = -10 * level + np.random.default_rng(0).normal(0, 0.1, 144)
    guarded = LEPTIN.model(rhythm=False)
    plain_fit, fit = guarded["prior"].copy(), guarded["prior"].copy()
    drive.converge(plain_fit, drive.published_model(), bins, 0.0, 200)
    traces, updates = drive.converge(fit, guarded, bins, 0.0, 5000)
    assert plain_fit["level_variance"] < 1e-4 < 1e-3 < fit["level_variance"]
    assert 4 < updates < 5000
    assert min(fit["size_gain"], fit["pulse_gain"]) >= 0
    assert np.corrcoef(traces[:, drive.BY_PULSES, drive.SMOOTHED], level)[0, 1] > 0.95
