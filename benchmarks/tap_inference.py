"""Compare the processor time of our fuzzy inference and scikit-fuzzy's control system, one input at a time.

PYTHONPATH=tests python benchmarks/tap_inference.py
"""

import time
from collections.abc import Callable

import numpy as np
from fuzzy_oracle import control_system

from physiostream.estimators.models import shipped_model
from physiostream.estimators.motor.fuzzy import RuleBase


def timed(centroid: Callable, scores: np.ndarray, repeats: int) -> tuple[np.ndarray, float]:
    centroid(scores[0])
    start = time.process_time()
    for _ in range(repeats):
        found = [centroid(row) for row in scores]
    return np.array(found), (time.process_time() - start) / repeats / len(scores) * 1e6


if __name__ == "__main__":
    file, scores = shipped_model("tap_rules"), np.random.default_rng(1).uniform(0, 10, (300, 3))
    rules = RuleBase(**file)
    ours, our_us = timed(lambda row: rules.infer(row[None])[0][0], scores, 100)
    theirs, their_us = timed(control_system(file), scores, 1)
    print(f"{our_us:.1f} µs against {their_us:.0f} µs: {their_us / our_us:.0f} times as fast")
    print(f"largest difference: {abs(ours - theirs).max():.4f}")
