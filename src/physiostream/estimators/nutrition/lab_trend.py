"""Measure how far each lab result lies from the person's own earlier ones."""

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

_DAY = 86_400_000
# A baseline is the mean of the oldest three results within the horizon, kept a fortnight apart. That spacing bounds the
# state, and keeps a run of daily tests from becoming the whole baseline. The values were chosen by trial.
_HORIZON, _SPACING = 180 * _DAY, 14 * _DAY
_KEPT = _HORIZON // _SPACING + 1
_BASELINE_RESULTS = 3
_SAME_DRAW = _DAY // 4  # counts this close in time are taken as one blood draw
LEAST_COUNT = 0.001
"""A lower cell count is taken as zero, and makes no ratio."""

LABS = ("albumin", "hemoglobin", "platelets", "lymphocytes")
"""These are the first four channels."""
_ALBUMIN, _HEMOGLOBIN, _PLR, _TRENDS = range(4)
"""These have a trend. The channels of the two counts start at `_PLR`, the platelet-to-lymphocyte ratio."""
_PLATELETS, _LYMPHOCYTES = range(2)  # their order in `counts`
_TIME, _QUALITY, _FIRST_TREND = range(3)  # the columns of a row
HISTORY = np.dtype(
    [
        ("count_times", "f8", 2),
        ("counts", "f8", 2),
        ("times", "f8", (_TRENDS, _KEPT)),
        ("results", "f8", (_TRENDS, _KEPT)),
    ]
)
"""This holds the counts that await their pair, and the kept albumin, haemoglobin and log PLR results, oldest first."""


@kernel
def track_labs(state: State, times: Floats, channels: Ints, values: Floats) -> Floats:
    """Advance `state` over the samples, and return a row for each lab result that has a baseline.

    The columns are the time, a quality of 0, the falls of albumin and of haemoglobin in g/L, and PLR divided by its
    baseline. Results of one time share a row, which is returned again as each adds to it.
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
            platelets, lymphocytes = counts[_PLATELETS], counts[_LYMPHOCYTES]
            if abs(drawn[_PLATELETS] - drawn[_LYMPHOCYTES]) > _SAME_DRAW or min(platelets, lymphocytes) < LEAST_COUNT:
                continue
            lab, value = _PLR, np.log(platelets / lymphocytes)
            drawn[_PLATELETS] = drawn[_LYMPHOCYTES] = 0  # each count serves once
        change = _change(labs["times"][lab], labs["results"][lab], time, value)
        if np.isnan(change):
            continue
        if time != row[_TIME]:
            row[_TIME] = time
            for trend in range(_TRENDS):
                row[_FIRST_TREND + trend] = np.nan
        row[_FIRST_TREND + lab] = np.exp(change) if lab == _PLR else 0 - change
        for column in range(len(row)):
            rows[count, column] = row[column]
        count += 1
    return rows[:count]


@kernel
def _change(times: Floats, results: Floats, time: float, value: float) -> float:
    """Return `value` less its baseline, or NaN without one, and keep it if the last kept result is old enough.

    The baseline is the oldest results within the horizon. Those show a slow slide; the latest would not.
    """
    total, used = 0.0, 0
    for slot in range(_KEPT):
        if time - times[slot] <= _HORIZON and used < _BASELINE_RESULTS:
            total, used = total + results[slot], used + 1
    if time - times[-1] >= _SPACING:
        for slot in range(_KEPT - 1):
            times[slot], results[slot] = times[slot + 1], results[slot + 1]
        times[-1], results[-1] = time, value
    return value - total / used if used else np.nan
