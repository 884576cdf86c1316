"""How far each lab result lies from the person's own earlier ones."""

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

_DAY = 86_400_000
_HORIZON, _SPACING = 180 * _DAY, 14 * _DAY
_KEPT = _HORIZON // _SPACING + 1
_BASELINE_RESULTS = 3
_SAME_DRAW = _DAY // 4

LABS = ("albumin", "hemoglobin", "platelets", "lymphocytes")
"""Their channels are the first four."""
_PLR = 2
HISTORY = np.dtype(
    [("count_times", "f8", 2), ("counts", "f8", 2), ("times", "f8", (3, _KEPT)), ("results", "f8", (3, _KEPT))]
)
"""Albumin, haemoglobin and log PLR, oldest first, and no closer than a fortnight."""


@kernel
def track_labs(state: State, times: Floats, channels: Ints, values: Floats) -> Floats:
    """Rows of time, 0, the falls of albumin and haemoglobin, and PLR over its baseline.

    Results of one time share a row, which is given again as each adds to it.
    """
    labs, row = state[0]["labs"], state[0]["lab_row"]
    rows, count = np.empty((len(times), len(row))), 0
    for index in range(len(times)):
        time, lab, value = times[index], channels[index], values[index]
        if lab >= len(LABS):
            continue
        if lab >= _PLR:
            counts, drawn = labs["counts"], labs["count_times"]
            counts[lab - _PLR], drawn[lab - _PLR] = value, time
            if abs(drawn[0] - drawn[1]) > _SAME_DRAW or min(counts[0], counts[1]) < 0.001:
                continue
            lab, value, drawn[0], drawn[1] = _PLR, np.log(counts[0] / counts[1]), 0, 0
        change = _change(labs["times"][lab], labs["results"][lab], time, value)
        if np.isnan(change):
            continue
        if time != row[0]:
            row[0], row[2], row[3], row[4] = time, np.nan, np.nan, np.nan
        row[2 + lab] = np.exp(change) if lab == _PLR else 0 - change
        for column in range(len(row)):
            rows[count, column] = row[column]
        count += 1
    return rows[:count]


@kernel
def _change(times: Floats, results: Floats, time: float, value: float) -> float:
    """`value` less the mean of the oldest results within the horizon. Those show a slow slide; the latest would not."""
    total, used = 0.0, 0
    for slot in range(_KEPT):
        if time - times[slot] <= _HORIZON and used < _BASELINE_RESULTS:
            total, used = total + results[slot], used + 1
    if time - times[-1] >= _SPACING:
        for slot in range(_KEPT - 1):
            times[slot], results[slot] = times[slot + 1], results[slot + 1]
        times[-1], results[-1] = time, value
    return value - total / used if used else np.nan
