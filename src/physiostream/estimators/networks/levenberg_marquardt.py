"""Fit a network with one tanh layer by Levenberg–Marquardt, with weight decay."""

from collections.abc import Sequence

import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.estimators.networks.network import Network

_STEPS = 40
_HOPELESS_DAMPING = 1e8


def fit_network(
    names: Sequence[str], rows: Floats, targets: Floats, hidden: int, decay: float, members: int = 1
) -> Network:
    """Minimise the squared errors plus `decay` times the squared weights, on standardised data.

    Several `members` start from different weights. Their average is itself a network, that many times as wide.
    """
    mean, scale = rows.mean(axis=0), spread(rows)
    level, size = targets.mean(), spread(targets)
    design = np.column_stack([(rows - mean) / scale, np.ones(len(rows))])
    fits = [_descend(design, (targets - level) / size, hidden, decay, seed) for seed in range(members)]
    inner, outer, offsets = zip(*(_unpack(weights, hidden) for weights in fits), strict=True)
    first, second = np.hstack(inner), np.concatenate(outer)[:, None] * size / members
    return Network.of(names, mean, scale, [first[:-1], second], [first[-1], [level + size * np.mean(offsets)]], "tanh")


def spread(values: Floats) -> Floats:
    """Each column's standard deviation, or 1 where it is constant."""
    deviation = values.std(axis=0)
    return np.where(deviation > 1e-9, deviation, 1.0)


def _unpack(weights: Floats, hidden: int) -> tuple[Floats, Floats, float]:
    return weights[: -hidden - 1].reshape(-1, hidden), weights[-hidden - 1 : -1], weights[-1]


def _descend(design: Floats, targets: Floats, hidden: int, decay: float, seed: int) -> Floats:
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
        while damping < _HOPELESS_DAMPING:
            trial = weights - np.linalg.solve(curvature + np.diag(penalty + damping), gradient)
            if (outcome := evaluate(trial))[2] < cost:
                weights, (units, errors, cost), damping = trial, outcome, damping / 3
                break
            damping *= 4
    return weights
