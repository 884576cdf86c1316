"""Fit the 2-10-1 tap network, so that a slower or wider tap never scores higher, and judge it on held-out taps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, OptimizeResult, minimize
from sklearn.linear_model import LinearRegression

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.motor.fuzzy import TOP_SCORE
from physiostream.estimators.motor.tapping import INPUTS, TapScorer, features
from physiostream.estimators.networks.network import Network

FOLDS = 5
_STOPPING_SHARE = 0.15  # the paper's share for validation
_HIDDEN = 10  # as in the paper
_WEIGHT_DECAY = 0.03  # against the sum of squared errors, so it fades as the taps grow in number
_STEPS_WITHOUT_GAIN, _MOST_STEPS = 30, 2000  # a fit stops after either; both were chosen by trial
# The input weights stay positive and the output weights negative, which makes the network monotone.
_SIGNS = np.repeat([1, 0, -1, 0], [2 * _HIDDEN, _HIDDEN, _HIDDEN, 1])

Mask = NDArray[np.bool_]


def fit(taps: Floats, labels: Floats, stop_on: Mask | None = None, seed: int = 0) -> Network:
    """Return a network fitted on `taps`, which are rows of reaction time in seconds and miss distance in pixels.

    `labels` are ratings from 0 to 10. The taps in `stop_on` are not fitted, and only choose when to stop.
    """
    stop_on = np.zeros(len(taps), bool) if stop_on is None else stop_on
    inputs = features(taps)
    mean, scale = inputs[~stop_on].mean(axis=0), np.maximum(inputs[~stop_on].std(axis=0), 1e-3)
    inputs = (inputs - mean) / scale
    draws = np.random.default_rng(seed).normal(size=len(_SIGNS))
    start = np.where(_SIGNS, 0.3 * _SIGNS * abs(draws), draws)
    start[-1] = labels[~stop_on].mean()
    stopper = _EarlyStopping(inputs[stop_on], labels[stop_on], start)
    found = minimize(
        _loss,
        start,
        args=(inputs[~stop_on], labels[~stop_on]),
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(np.where(_SIGNS > 0, 0, -np.inf), np.where(_SIGNS < 0, 0, np.inf)),
        callback=stopper.check if stop_on.any() else None,
        options={"maxiter": _MOST_STEPS},
    )
    first, first_biases, last, last_bias = _unpack((stopper.best if stop_on.any() else found.x).round(6))
    return Network.of(INPUTS, mean, scale, [first, last[:, None]], [first_biases, last_bias], "tanh")


def fit_by_person(taps: Floats, labels: Floats, people: Ints, seed: int) -> tuple[Network, list[dict[str, Any]]]:
    """Return a network fitted on all the taps, and its figures on held-out people, who are numbered from 0."""
    rng = np.random.default_rng(seed)
    masks = [np.isin(people, fold) for fold in np.array_split(rng.permutation(int(people.max()) + 1), FOLDS)]
    results = held_out(taps, labels, [(test, _to_stop_on(people, ~test, rng)) for test in masks], seed)
    return fit(taps, labels, _to_stop_on(people, np.ones(len(people), bool), rng), seed), results


def _to_stop_on(people: Ints, among: Mask, rng: np.random.Generator) -> Mask:
    """Pick a few people at random for early stopping, and return the mask of their taps."""
    candidates = np.unique(people[among])
    return np.isin(people, rng.choice(candidates, max(1, round(_STOPPING_SHARE * len(candidates))), replace=False))


def held_out(
    taps: Floats, labels: Floats, folds: list[tuple[Mask, Mask | None]], seed: int = 0
) -> list[dict[str, Any]]:
    """Return the `figures` of the network and of a linear fit, with each tap predicted by a fit without its fold.

    A fold is two masks: its own taps, and those to stop on.
    """
    network, linear = np.empty(len(taps)), np.empty(len(taps))
    for test, stop_on in folds:
        fitted = fit(taps[~test], labels[~test], None if stop_on is None else stop_on[~test], seed)
        network[test] = TapScorer(fitted_on="", network=fitted).score(taps[test])
        line = LinearRegression().fit(features(taps[~test]), labels[~test])
        linear[test] = line.predict(features(taps[test])).clip(0, TOP_SCORE)
    return [figures("network", network, labels), figures("linear", linear, labels)]


def figures(model: str, predicted: Floats, labels: Floats) -> dict[str, Any]:
    """Return a model's name with its correlation `r`, its mean squared error `mse`, and the number of `taps`."""
    r = round(float(np.corrcoef(predicted, labels)[0, 1]), 4) if np.ptp(predicted) else None
    return {"model": model, "r": r, "mse": round(float(np.mean((predicted - labels) ** 2)), 4), "taps": len(labels)}


class _EarlyStopping:
    """Keep the weights that do best on the taps set aside, and stop the optimiser once they no longer improve."""

    def __init__(self, inputs: Floats, labels: Floats, start: Floats) -> None:
        self.inputs, self.labels = inputs, labels
        self.best, self.least_error, self.steps_since = start, np.inf, 0

    def check(self, intermediate_result: OptimizeResult) -> None:
        error = np.sum((_forward(intermediate_result.x, self.inputs)[1] - self.labels) ** 2)
        self.steps_since += 1
        if error < self.least_error:
            self.best, self.least_error, self.steps_since = intermediate_result.x.copy(), error, 0
        if self.steps_since >= _STEPS_WITHOUT_GAIN:
            raise StopIteration


def _unpack(weights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Split the flat weights into the hidden layer's weights and biases, and the output's weights and bias."""
    first, first_biases, last, last_bias = np.split(weights, np.array([2, 3, 4]) * _HIDDEN)
    return first.reshape(2, _HIDDEN), first_biases, last, last_bias


def _forward(weights: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    first, first_biases, last, last_bias = _unpack(weights)
    hidden = np.tanh(inputs @ first + first_biases)
    return hidden, hidden @ last + last_bias


def _loss(weights: Floats, inputs: Floats, labels: Floats) -> tuple[float, Floats]:
    """Return half the penalised sum of squared errors, and its gradient."""
    hidden, predicted = _forward(weights, inputs)
    errors, decayed = predicted - labels, weights * abs(_SIGNS)
    back = np.outer(errors, _unpack(weights)[2]) * (1 - hidden**2)
    gradient = np.concatenate([(inputs.T @ back).ravel(), back.sum(axis=0), errors @ hidden, [errors.sum()]])
    return float(errors @ errors + _WEIGHT_DECAY * decayed @ decayed) / 2, gradient + _WEIGHT_DECAY * decayed
