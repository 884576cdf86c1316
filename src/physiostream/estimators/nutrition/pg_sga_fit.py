"""Screen the measurements, fit the network for one sex, and judge it beside weight loss alone."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neural_network import MLPClassifier

from physiostream.estimators.kernel import Floats, Ints
from physiostream.estimators.networks.levenberg_marquardt import spread
from physiostream.estimators.networks.network import Network
from physiostream.estimators.nutrition.malnutrition import CATEGORIES
from physiostream.estimators.nutrition.pg_sga_network import CANDIDATES, INPUTS, category_shares

FOLDS = 5
_HIDDEN_UNITS, _MEASUREMENTS = 16, 4  # with weight loss, these make a 5-16-3 network
_REDUNDANT = 0.8
"""Of two measurements that correlate more than this, the weaker is dropped."""
_DECAY = 8.0
"""The weight decay is set against the sum of the losses, so that it counts for most in a small table."""
_WEIGHT_LOSS = len(CANDIDATES)  # its column in the inputs


def screen(inputs: Floats, labels: Ints) -> list[int]:
    """Return the columns of up to four candidates, chosen by LASSO and then correlation. None has a NaN."""
    offered = np.flatnonzero(~np.isnan(inputs).any(axis=0))
    standard = (inputs[:, offered] - inputs[:, offered].mean(axis=0)) / spread(inputs[:, offered])
    strength = abs(LassoCV(cv=FOLDS).fit(standard, labels).coef_)[:-1]  # the last is weight loss, which always stays
    correlation = abs(standard.T @ standard) / len(standard)
    kept: list[int] = []
    for column in np.argsort(-strength):
        if strength[column] and all(correlation[column, other] <= _REDUNDANT for other in kept):
            kept.append(column)
    return sorted(offered[kept[:_MEASUREMENTS]].tolist())


def fit(inputs: Floats, labels: Ints, seed: int) -> Network:
    """Return a network fitted on rows of `INPUTS`, whose `labels` index `CATEGORIES`.

    As in the paper, it has ReLU units and takes up to 1,000 steps of Adam at a rate of 0.01.
    """
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        columns = [*screen(inputs, labels), _WEIGHT_LOSS]
        rows = inputs[:, columns]
        mean, scale = rows.mean(axis=0), spread(rows)
        fitted = MLPClassifier(
            hidden_layer_sizes=(_HIDDEN_UNITS,),
            alpha=_DECAY,
            batch_size=len(rows),
            learning_rate_init=0.01,
            max_iter=1000,
            tol=1e-5,
            random_state=seed,
        ).fit((rows - mean) / scale, labels)
    return Network.of([INPUTS[column] for column in columns], mean, scale, fitted.coefs_, fitted.intercepts_, "relu")


def judge(inputs: Floats, labels: Ints, people: NDArray[Any], seed: int) -> list[dict[str, Any]]:
    """Return the figures of the network and of two baselines on held-out people. Each fold screens afresh.

    Each has the keys `model`, `assessments`, `accuracy`, `auc` and `log_loss`.
    """
    names = ("commonest category", "weight loss alone", "network")
    commonest_row, weight_loss_row, network_row = range(len(names))
    shares = np.empty((len(names), len(labels), len(CATEGORIES)))
    bands = inputs[:, _WEIGHT_LOSS].astype(int)
    for train, test in StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed).split(inputs, labels, people):
        counts = np.full((bands.max() + 1, len(CATEGORIES)), 0.5)  # so that nothing unseen is impossible
        np.add.at(counts, (bands[train], labels[train]), 1)
        shares[commonest_row, test] = counts.sum(axis=0) / counts.sum()
        shares[weight_loss_row, test] = (counts / counts.sum(axis=1, keepdims=True))[bands[test]]
        shares[network_row, test] = category_shares(fit(inputs[train], labels[train], seed), inputs[test])
    return [
        {
            "model": name,
            "assessments": len(labels),
            "accuracy": round(float(np.mean(share.argmax(axis=1) == labels)), 3),
            "auc": round(roc_auc_score(labels, share, multi_class="ovr"), 3),
            "log_loss": round(log_loss(labels, share), 3),
        }
        for name, share in zip(names, shares, strict=True)
    ]
