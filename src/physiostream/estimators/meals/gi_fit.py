"""Fit the GI model, choosing its size and its weight decay on held-out groups of foods."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.meals.glycemic_index import FEATURES, SUGARS, GiModel, GiNetwork, features
from physiostream.estimators.networks.levenberg_marquardt import fit_network, spread
from physiostream.estimators.networks.network import Network

FOLDS = 5
FEWEST_GROUPS = 20
"""Fewer groups leave too few held-out errors for a 90% interval."""
HIDDEN_UNITS = range(1, 16)
PAPER_UNITS = 9
"""The published network has this many hidden units. Unless a size is given, the decay is chosen at this one."""
DECAYS = (2.0, 4.0, 8.0, 16.0)
SUGAR_MEMBERS = 5
"""The network with sugars is the mean of this many, each fitted from other starting weights."""
_SUGARED_SHARE = 0.75  # of the groups must give their sugars; chosen by trial
COVERAGE = 0.9
FAMILIAR = 0.99
"""This share of the training foods counts as familiar."""


@dataclass(frozen=True)
class TestedFoods:
    """Tested foods are rows of nutrients, in the order of `COLUMNS`, each with its measured GI."""

    foods: Floats
    gi: Floats
    groups: Ints
    """Foods whose GI comes from one test share a group, so that none is judged on its own twin."""

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(self.foods[rows], self.gi[rows], self.groups[rows])

    def folds(self, seed: int) -> Iterator[tuple[Ints, Ints]]:
        """Yield the training and test rows of each fold, keeping every group together."""
        yield from GroupKFold(FOLDS, shuffle=True, random_state=seed).split(self.foods, groups=self.groups)


def fit_gi(tested: TestedFoods, hidden: int | None = None, seed: int = 0) -> GiModel:
    """Return a model fitted on these foods. Without `hidden`, the number of hidden units is searched for."""
    plain = _fit(tested, FEATURES[:SUGARS], hidden, 1, seed)
    sugared = tested[~np.isnan(tested.foods[:, SUGARS])]
    # A network that saw few of the foods would be worse than the plain one.
    enough = len(set(sugared.groups)) >= _SUGARED_SHARE * len(set(tested.groups))
    units = len(plain.network.layers[0].biases)
    return GiModel(
        model="gi",
        format=1,
        plain=plain,
        with_sugars=_fit(sugared, FEATURES, units, SUGAR_MEMBERS, seed) if enough else None,
        whitening=_whitening(features(tested.foods)[:, :SUGARS]),
        unfamiliar_margin=max(plain.margin, float(np.ptp(tested.gi)) / 2),
    )


def judge_gi(tested: TestedFoods, hidden: int | None = None, seed: int = 0) -> list[dict[str, Any]]:
    """Return the held-out figures of the networks and of two baselines: `model`, `foods`, `r2`, `mae` and `coverage`.

    Each fold repeats the whole procedure, search and interval included.
    """
    plain_foods = tested.foods.copy()
    plain_foods[:, SUGARS] = np.nan
    names = ("mean GI", "ridge regression", "network", "network with sugars")
    mean_row, ridge_row, plain_row, sugared_row = range(len(names))
    predictions, margins = np.full((2, len(names), len(tested.gi)), np.nan)
    for train, test in tested.folds(seed):
        model = fit_gi(tested[train], hidden, seed)
        ridge = make_pipeline(StandardScaler(), RidgeCV()).fit(plain_foods[train, :SUGARS], tested.gi[train])
        predictions[mean_row, test] = tested.gi[train].mean()
        predictions[ridge_row, test] = ridge.predict(plain_foods[test, :SUGARS])
        predictions[plain_row, test], margins[plain_row, test], _ = model.estimate(plain_foods[test])
        if model.with_sugars:
            predictions[sugared_row, test], margins[sugared_row, test], _ = model.estimate(tested.foods[test])
    return [
        _figures(name, tested.gi, predicted, margin)
        for name, predicted, margin in zip(names, predictions, margins, strict=True)
        if not np.isnan(predicted).any()
    ]


def _figures(name: str, gi: Floats, predicted: Floats, margin: Floats) -> dict[str, Any]:
    has_interval = not np.isnan(margin).any()
    return {
        "model": name,
        "foods": len(gi),
        "r2": round(r2_score(gi, predicted), 3),
        "mae": round(mean_absolute_error(gi, predicted), 2),
        "coverage": round(float(np.mean(abs(gi - predicted) <= margin)), 3) if has_interval else None,
    }


def _fit(tested: TestedFoods, names: tuple[str, ...], hidden: int | None, members: int, seed: int) -> GiNetwork:
    """Choose the decay and then the size by cross-validation, and return the network with its margin."""
    inputs = features(tested.foods)[:, : len(names)]

    def errors(units: int, decay: float, members: int = 1) -> Floats:
        held_out = np.empty(len(inputs))
        for train, test in tested.folds(seed):
            network = fit_network(names, inputs[train], tested.gi[train], units, decay, members)
            held_out[test] = network.predict(inputs[test])[:, 0]
        return held_out - tested.gi

    decay = min(DECAYS, key=_loss(partial(errors, hidden or PAPER_UNITS)))
    units = hidden or min(HIDDEN_UNITS, key=_loss(partial(errors, decay=decay)))
    # The split-conformal rank, which allows for a small sample.
    rank = min(1, COVERAGE * (1 + 1 / len(inputs)))
    margin = float(np.quantile(abs(errors(units, decay, members)), rank, method="higher"))
    return GiNetwork(network=fit_network(names, inputs, tested.gi, units, decay, members), margin=margin)


def _loss(errors: Callable[[Any], Floats]) -> Callable[[Any], float]:
    """Return a function from a choice to its mean squared error."""
    return lambda choice: float(np.mean(errors(choice) ** 2))


def _whitening(inputs: Floats) -> Network:
    """Return the Mahalanobis distance as a linear layer, scaled so that familiar foods lie within 1."""
    mean, scale = inputs.mean(axis=0), spread(inputs)
    standard = (inputs - mean) / scale
    # Energy nearly follows from the other nutrients. The floor keeps a label's rounding from looking strange.
    covariance = np.cov(standard.T) + 0.02 * np.eye(len(mean))
    matrix = np.linalg.cholesky(np.linalg.inv(covariance))
    radius = max(float(np.quantile(np.linalg.norm(standard @ matrix, axis=1), FAMILIAR)), 1.0)
    return Network.of(FEATURES[:SUGARS], mean, scale, [matrix / radius], [np.zeros(len(mean))], "linear")
