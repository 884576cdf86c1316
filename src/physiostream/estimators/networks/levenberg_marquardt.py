"""This module fits a network with one tanh layer by the Levenberg–Marquardt method, with weight decay."""

from collections.abc import Sequence

import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.estimators.networks.network import Network

_STEPS = 40  # chosen by trial; a fixed count bounds the time of a fit
_MOST_DAMPING = 1e8  # steps are negligible by then, so the search for a better one stops


def fit_network(
    names: Sequence[str], rows: Floats, targets: Floats, hidden: int, decay: float, members: int = 1
) -> Network:
    """Return the network that minimises the squared errors plus `decay` times the squared weights.

    The inputs and targets are standardised for the fit, and the network takes and returns them in their own units.
    Several `members` start from different weights. Their average is itself a network, that many times as wide.

    >>> rows = np.linspace(-1, 1, 50)[:, None]
    >>> network = fit_network(["x"], rows, rows[:, 0] ** 2, hidden=3, decay=0.01)
    >>> network.predict([[0.7]]).round(1).tolist()
    [[0.5]]
    """
    mean, scale = rows.mean(axis=0), spread(rows)
    level, size = targets.mean(), spread(targets)
    design = np.column_stack([(rows - mean) / scale, np.ones(len(rows))])
    fits = [_descend(design, (targets - level) / size, hidden, decay, seed) for seed in range(members)]
    inner, outer, offsets = zip(*(_unpack(weights, hidden) for weights in fits), strict=True)
    first, second = np.hstack(inner), np.concatenate(outer)[:, None] * size / members
    return Network.of(names, mean, scale, [first[:-1], second], [first[-1], [level + size * np.mean(offsets)]], "tanh")


def spread(values: Floats) -> Floats:
    """Return each column's standard deviation, or 1 where the column is constant."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-9, deviation, 1.0)


def _unpack(weights: Floats, hidden: int) -> tuple[Floats, Floats, float]:
    """Split the flat weights into the hidden layer's matrix, the output's weights, and the output's bias."""
    return weights[: -hidden - 1].reshape(-1, hidden), weights[-hidden - 1 : -1], weights[-1]


def _descend(design: Floats, targets: Floats, hidden: int, decay: float, seed: int) -> Floats:
    """Return the flat weights that one fit reaches from a random start."""
    # scipy's least_squares factors the whole Jacobian at each step; the normal equations are far quicker.
    weights: Floats = np.random.default_rng(seed).normal(0, 0.3, (design.shape[1] + 1) * hidden + 1)
    penalty = np.append(np.full(len(weights) - 1, decay), 0)

    def evaluate(weights: Floats) -> tuple[Floats, Floats, float]:
        inner, outer, offset = _unpack(weights, hidden)
        units = np.tanh(design @ inner)
        errors = units @ outer + offset - targets
        return units, errors, float(errors @ errors + penalty @ weights**2)

    damping, (units, errors, cost) = 10.0, evaluate(weights)
    for _ in range(_STEPS):
        slopes = design[:, :, None] * ((1 - units**2) * _unpack(weights, hidden)[1])[:, None, :]
        jacobian = np.column_stack([slopes.reshape(len(design), -1), units, np.ones(len(design))])
        curvature, gradient = jacobian.T @ jacobian, jacobian.T @ errors + penalty * weights
        while damping < _MOST_DAMPING:
            candidate = weights - np.linalg.solve(curvature + np.diag(penalty + damping), gradient)
            if (outcome := evaluate(candidate))[2] < cost:
                weights, (units, errors, cost), damping = candidate, outcome, damping / 3
                break
            damping *= 4
    return weights
