"""These kernels take a rule over rows of readings. Every test becomes a score that breaches above a threshold."""

import math
from typing import Any

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel
from physiostream.monitor.readings import QUALITY, SAMPLE_TIME

PHASES, TRIGGERS = ("resolved", "pending", "firing"), ("breach", "fire", "clear")
"""The part of the life cycle that values alone decide."""
RESOLVED, PENDING, FIRING = range(3)
_BREACH, _FIRE, _CLEAR = range(3)
AMOUNT, BECOMES, CHANGES = range(3)
CENSORED_BY = 1e-9
"""A censored value is moved this far, so that "<70" is below a threshold of 70."""
_LONGEST_GAP = 4
"""A gap of more than this many freshness limits ends an episode, so that an old acknowledgement hides no new one."""
_OK, URGENT = 0, 2
"""The indexes of that quality and of that severity."""
_BELOW, _ABOVE, _AFTER_A_GAP = 1, 2, 3
IS_FIRING, SINCE, SEVERITY, _VALUE, _REMARK, _REOPENED, WORST_VALUE, _WORST_REMARK, WORST_TIME, WIDTH = range(2, 12)
"""A row starts as one of `transitions.TRANSITION`. The episode's worst value follows, which is not stored."""
_STEADY_MS, _FAST_STREAM = 300_000.0, 4.0
"""A stream with more than about 4 values in 5 minutes must stay clear for 5 minutes, or noise would end episodes."""
_CLEAR_BY_FAR = 0.3
"""A value that is clear by this share of the level, such as 98 mg/dL after a low, is no noise and needs no wait."""

TEST = np.dtype(
    [
        *((name, "f8") for name in ("sign", "threshold", "clear", "urgent", "hold", "clear_hold", "fresh")),
        *((name, "i8") for name in ("scoring", "severity")),
        ("steadies", "i8"),  # whether a fast stream must stay clear for `_STEADY_MS`
        ("wanted", "i8"),  # for `BECOMES`, a bit for each category
        ("next_phase", "i8", (len(PHASES), len(TRIGGERS))),
    ]
)
RULE_STATE = np.dtype(
    [
        *((name, "i8") for name in ("phase", "severity")),
        *((name, "f8") for name in ("time", "score", "value", "since", "clear_since", "fired_since", "reopened")),
        *((name, "f8") for name in ("worst", "worst_time")),  # of the episode
        ("has_eased", "i8"),  # a value of the episode has been on the safe side of the threshold
        ("relapsed_at", "f8"),  # when a value was next urgent
        ("recent", "f8"),  # how many values came in about the last `_STEADY_MS`
    ]
)


@kernel
def evaluate(states: State, tests: State, columns: Ints, rows: Floats) -> Floats | None:
    """Advance `states` over `rows`, and return the transitions. With none, and nothing firing, return None."""
    state, test = states[0], tests[0]
    changes, count = np.empty((2 * len(rows), WIDTH)), 0
    for i in range(len(rows)):
        time, value = rows[i, SAMPLE_TIME], math.nan
        for column in columns:
            if rows[i, QUALITY] == _OK and (math.isnan(value) or test.sign * rows[i, column] > test.sign * value):
                value = rows[i, column]
        if state.phase == PENDING and (math.isnan(value) or time - state.time > test.fresh):
            _step(state, test, _CLEAR)  # a hold counts only while there is something to see
        if math.isnan(value):
            continue
        is_after_gap = state.phase == FIRING and time - state.time > _LONGEST_GAP * test.fresh
        state.recent = 1 + state.recent * math.exp((state.time - time) / _STEADY_MS)
        state.time, state.score, state.value = time, _score(test, value, state.value), value
        if is_after_gap:
            _step(state, test, _CLEAR)
            count = describe(states, changes, count)
            changes[count - 1, _VALUE], changes[count - 1, _REMARK] = math.nan, _AFTER_A_GAP
        if state.phase == FIRING and _worsens_or_clears(state, test):
            count = describe(states, changes, count)
        if state.phase != FIRING and _fires(state, test):
            count = describe(states, changes, count)
    if count == 0 and state.phase != FIRING:
        return None
    return changes[:count]


@kernel
def describe(states: State, changes: Floats, count: int) -> int:
    """Write the present state as the transition after the first `count`, and return the new count."""
    state, row = states[0], changes[count]
    row[SAMPLE_TIME], row[QUALITY], row[IS_FIRING] = state.time, _OK, state.phase == FIRING
    row[SINCE], row[SEVERITY], row[_REOPENED] = state.since, state.severity, state.reopened
    row[_VALUE], row[_REMARK] = _value_and_remark(state.value)
    row[WORST_VALUE], row[_WORST_REMARK] = _value_and_remark(state.worst)
    row[WORST_TIME] = state.worst_time
    return count + 1


@kernel
def _value_and_remark(value: float) -> tuple[float, int]:
    rounded = np.rint(value * 1e4) / 1e4 + 0.0
    nudge = (value - rounded) / CENSORED_BY
    return rounded, _BELOW if -1.1 < nudge < -0.9 else _ABOVE if 0.9 < nudge < 1.1 else 0


@kernel
def _score(test: Any, value: float, before: float) -> float:
    if test.scoring == BECOMES:
        return float(test.wanted >> min(int(value), 63) & 1)
    if test.scoring == CHANGES:
        return 0.0 if value == before or math.isnan(before) else 1.0
    return float(test.sign * value)


@kernel
def _worsens_or_clears(state: Any, test: Any) -> bool:
    if state.score <= test.threshold:
        state.has_eased = True
    elif state.score > test.urgent and state.has_eased:
        state.has_eased, state.relapsed_at = False, state.time
    if state.score > test.clear and test.scoring != CHANGES:
        state.clear_since = 0
        if math.isnan(state.worst) or test.sign * state.value >= test.sign * state.worst:
            state.worst, state.worst_time = state.value, state.time
        if state.score <= test.urgent or state.severity == URGENT:
            return False
        state.severity = URGENT
        return True
    if state.clear_since == 0:
        state.clear_since = state.time
    is_near = state.score > test.clear - _CLEAR_BY_FAR * abs(test.clear)
    steady_ms = _STEADY_MS if test.steadies and state.recent > _FAST_STREAM and is_near else 0.0
    if state.time - state.clear_since < max(test.clear_hold, steady_ms):
        return False
    _step(state, test, _CLEAR)
    return True


@kernel
def _fires(state: Any, test: Any) -> bool:
    if state.score <= test.threshold:
        _step(state, test, _CLEAR)
        return False
    if state.phase == RESOLVED:
        state.since = state.time
    _step(state, test, _BREACH)
    if state.score <= test.urgent and state.time - state.since < test.hold:
        return False
    _step(state, test, _FIRE)
    state.has_eased = False
    state.reopened = state.reopened + 1 if state.since == state.fired_since else 0
    state.fired_since, state.worst, state.worst_time = state.since, state.value, state.time
    state.severity, state.clear_since = URGENT if state.score > test.urgent else test.severity, 0
    return True


@kernel
def _step(state: Any, test: Any, trigger: int) -> None:
    state.phase = test.next_phase[state.phase, trigger]
