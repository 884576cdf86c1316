"""The kernels that take a rule over rows of readings. Every test becomes a score that breaches above a threshold."""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

PHASES, TRIGGERS = ("resolved", "pending", "firing"), ("breach", "fire", "clear")
"""The part of the life cycle that values alone decide."""
RESOLVED, PENDING, FIRING = range(3)
_BREACH, _FIRE, _CLEAR = range(3)
AMOUNT, BECOMES, CHANGES = range(3)
CENSORED_BY = 1e-9
"""A censored value is moved this far, so that "<70" is below a threshold of 70."""
_LONGEST_GAP = 4
"""Times the freshness limit. A breach after a longer gap is a new episode, which an old acknowledgement cannot hide."""
_URGENT = 2
_BELOW, _ABOVE, _AFTER_A_GAP = 1, 2, 3
_VALUE, _REMARK, _REOPENED, _WIDTH = range(5, 9)  # of a row of `changes.CHANGE`

TEST = np.dtype(
    [
        *((name, "f8") for name in ("sign", "threshold", "clear", "urgent", "hold", "clear_hold", "fresh")),
        *((name, "i8") for name in ("scoring", "severity")),
        ("wanted", "i8"),  # for `BECOMES`, a bit for each category
        ("next_phase", "i8", (len(PHASES), len(TRIGGERS))),
    ]
)
STANDING = np.dtype(
    [
        *((name, "i8") for name in ("phase", "severity")),
        *((name, "f8") for name in ("time", "score", "value", "since", "clear_since", "fired_since", "reopened")),
    ]
)


@kernel
def follow(standings: State, tests: State, columns: Ints, rows: Floats) -> Floats | None:
    """Advance `standings` over `rows`, and give the changes. With none, and nothing firing, it gives None."""
    standing, test = standings[0], tests[0]
    changes, count = np.empty((2 * len(rows), _WIDTH)), 0
    for i in range(len(rows)):
        time, value = rows[i, 0], math.nan
        for column in columns:
            if rows[i, 1] == 0 and (math.isnan(value) or test.sign * rows[i, column] > test.sign * value):
                value = rows[i, column]
        if standing.phase == PENDING and (math.isnan(value) or time - standing.time > test.fresh):
            _step(standing, test, _CLEAR)  # a hold counts only while there is something to see
        if math.isnan(value):
            continue
        is_after_gap = standing.phase == FIRING and time - standing.time > _LONGEST_GAP * test.fresh
        standing.time, standing.score, standing.value = time, _score(test, value, standing.value), value
        if is_after_gap:
            _step(standing, test, _CLEAR)
            count = describe(standings, changes, count)
            changes[count - 1, _VALUE], changes[count - 1, _REMARK] = math.nan, _AFTER_A_GAP
        if standing.phase == FIRING and _worsens_or_clears(standing, test):
            count = describe(standings, changes, count)
        if standing.phase != FIRING and _fires(standing, test):
            count = describe(standings, changes, count)
    if count == 0 and standing.phase != FIRING:
        return None
    return changes[:count]


@kernel
def describe(standings: State, changes: Floats, count: int) -> int:
    """Write how things stand as the change after the first `count`, and give the new count."""
    standing = standings[0]
    rounded = np.rint(standing.value * 1e4) / 1e4 + 0.0
    nudge = (standing.value - rounded) / CENSORED_BY
    changes[count, 0], changes[count, 1], changes[count, 2] = standing.time, 0, standing.phase == FIRING
    changes[count, 3], changes[count, 4], changes[count, _VALUE] = standing.since, standing.severity, rounded
    changes[count, _REMARK] = _BELOW if -1.1 < nudge < -0.9 else _ABOVE if 0.9 < nudge < 1.1 else 0
    changes[count, _REOPENED] = standing.reopened
    return count + 1


@kernel
def _score(test: Any, value: float, before: float) -> float:
    if test.scoring == BECOMES:
        return float(test.wanted >> min(int(value), 63) & 1)
    if test.scoring == CHANGES:
        return 0.0 if value == before or math.isnan(before) else 1.0
    return float(test.sign * value)


@kernel
def _worsens_or_clears(standing: Any, test: Any) -> bool:
    if standing.score > test.clear and test.scoring != CHANGES:
        standing.clear_since = 0
        if standing.score <= test.urgent or standing.severity == _URGENT:
            return False
        standing.severity = _URGENT
        return True
    if standing.clear_since == 0:
        standing.clear_since = standing.time
    if standing.time - standing.clear_since < test.clear_hold:
        return False
    _step(standing, test, _CLEAR)
    return True


@kernel
def _fires(standing: Any, test: Any) -> bool:
    if standing.score <= test.threshold:
        _step(standing, test, _CLEAR)
        return False
    if standing.phase == RESOLVED:
        standing.since = standing.time
    _step(standing, test, _BREACH)
    if standing.score <= test.urgent and standing.time - standing.since < test.hold:
        return False
    _step(standing, test, _FIRE)
    standing.reopened = standing.reopened + 1 if standing.since == standing.fired_since else 0
    standing.fired_since = standing.since
    standing.severity, standing.clear_since = _URGENT if standing.score > test.urgent else test.severity, 0
    return True


@kernel
def _step(standing: Any, test: Any, trigger: int) -> None:
    standing.phase = test.next_phase[standing.phase, trigger]
