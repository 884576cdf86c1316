"""Measure weight loss from a stream of weighings, of which any one may be wrong.

Three guards serve in turn. A weighing that jumps further than a body can is held until the next confirms it.
One that the next shows to be a spike is taken back. And where weighings are frequent, the weight is a median of three.

Where a constant's comment says only what it does, its value was chosen by trial.
"""

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

_DAY = 86_400_000
_DAYS_KEPT = 400  # enough for the twelfth month, which is sought up to 387 days back
_NOISE = 0.03
"""Water, food and clothes move a weight by up to this share."""
_FASTEST_CHANGE_A_DAY, _LARGEST_CHANGE = 0.006, 0.35
"""A body's weight changes by at most the first share each day, and by at most the second over any span."""
_MEDIAN_SPAN = 7 * _DAY
"""Three weighings within this span are frequent enough for a median."""
_SPIKE_SPAN = 45 * _DAY
"""Weight that took longer to gain, and is then lost again, was real."""
_TWO_WEEKS, _ONE_MONTH, _SIX_MONTHS = (14, 7, 21), (30, 21, 45), (182, 46, 228)
"""Each span has the age in days of the ideal weight to compare with, then the least and the greatest age allowed."""

WEIGHTS = np.dtype(
    [("times", "f8", 3), ("recent", "f8", 3), ("doubted_time", "f8"), ("doubted", "f8"), ("daily", "f4", _DAYS_KEPT)]
)
"""This is one person's state. Zero is empty. The field names are in the track's fingerprint, so they cannot be renamed.

`recent` holds the last accepted weighings, newest first, at `times`. `doubted` is a weighing that awaits confirmation,
made at `doubted_time`. `daily` is a ring of weights, indexed by day.
"""
OUTPUTS = ("weight", "unconfirmed", "loss_2w", "loss_1m", "loss_6m", "days_6m", "loss_within_6m", "loss_beyond_6m")
"""The weight is in kg. Losses are percentages of the earlier weight, and NaN where there is none to compare with.

`days_6m` is the span that `loss_6m` really covers. The last two are the largest losses over months 1 to 6 and 7 to 12.
"""
_WEIGHT, _UNCONFIRMED, _LOSS_2W, _LOSS_1M, _LOSS_6M, _DAYS_6M, _WITHIN_6M, _BEYOND_6M = range(len(OUTPUTS))


@kernel
def track_weight(state: State, times: Floats, channels: Ints, values: Floats, channel: int, out: Floats) -> None:
    """For each sample on `channel`, write `OUTPUTS` to the start of its row. One that is held sets only its flag."""
    weights = state[0]["weights"]
    for index in range(len(times)):
        if channels[index] != channel:
            continue
        row = out[index]
        row[_UNCONFIRMED] = not _admit(weights, times[index], values[index])
        if row[_UNCONFIRMED]:
            continue
        daily, day = weights["daily"], int(times[index] // _DAY)
        row[_WEIGHT] = daily[day % _DAYS_KEPT]
        row[_LOSS_2W] = _loss(daily, day, _nearest(daily, day, _TWO_WEEKS))
        row[_LOSS_1M] = _loss(daily, day, _nearest(daily, day, _ONE_MONTH))
        # A loss over a shorter span counts against the six-month bands too, which can only understate it.
        days = _nearest(daily, day, _SIX_MONTHS)
        row[_LOSS_6M], row[_DAYS_6M] = _loss(daily, day, days), days if days else np.nan
        row[_WITHIN_6M], row[_BEYOND_6M] = row[_LOSS_2W], np.nan
        # Monthly steps, because the highest of all the daily weights would be mostly noise.
        for month in range(1, 13):
            loss = _loss(daily, day, _nearest(daily, day, (30 * month, 30 * month - 15, 30 * month + 15 + month)))
            column = _WITHIN_6M if month <= 6 else _BEYOND_6M
            if loss > row[column] or np.isnan(row[column]):
                row[column] = loss


@kernel
def _admit(weights: np.void, time: float, weight: float) -> bool:
    """Accept a weighing and return True, or hold it for confirmation and return False."""
    times, recent = weights["times"], weights["recent"]
    jumps = recent[0] > 0 and not _can_follow(times[0], recent[0], time, weight)
    sudden = jumps or times[0] - times[1] <= _SPIKE_SPAN
    if sudden and _is_spike(recent[1], recent[0], weight) and _can_follow(times[1], recent[1], time, weight):
        _take_back(weights)
    elif jumps:
        if not (weights["doubted"] and _can_follow(weights["doubted_time"], weights["doubted"], time, weight)):
            weights["doubted_time"], weights["doubted"] = time, weight
            return False
        if not recent[1]:  # two weighings agree, against a first that nothing supports
            _take_back(weights)
        _accept(weights, weights["doubted_time"], weights["doubted"])
    weights["doubted"] = 0
    _accept(weights, time, weight)
    return True


@kernel
def _can_follow(before: float, earlier: float, time: float, weight: float) -> bool:
    """Return whether a body could go from the weight `earlier`, at the time `before`, to this one."""
    limit = min(max(_NOISE, _FASTEST_CHANGE_A_DAY * (time - before) / _DAY), _LARGEST_CHANGE)
    return abs(weight - earlier) <= limit * earlier


@kernel
def _is_spike(first: float, middle: float, last: float) -> bool:
    """Return whether the middle weighing lies far from both of its neighbours, while they agree."""
    height = min(abs(middle - first), abs(middle - last))
    return first > 0 and height > _NOISE * first and abs(last - first) < height / 2


@kernel
def _accept(weights: np.void, time: float, weight: float) -> None:
    """Record a weighing, and set its day's weight."""
    times, recent, day = weights["times"], weights["recent"], int(time // _DAY)
    for skipped in range(max(int(times[0] // _DAY) + 1, day - _DAYS_KEPT), day):
        weights["daily"][skipped % _DAYS_KEPT] = 0
    was_frequent = times[0] - times[2] <= _MEDIAN_SPAN
    times[0], times[1], times[2] = time, times[0], times[1]
    recent[0], recent[1], recent[2] = weight, recent[0], recent[1]
    if time - times[2] <= _MEDIAN_SPAN:
        weight = max(min(recent[1], recent[2]), min(max(recent[1], recent[2]), weight))
        if not was_frequent:  # the two before had no median of their own
            for earlier in (times[1], times[2]):
                weights["daily"][int(earlier // _DAY) % _DAYS_KEPT] = weight
    weights["daily"][day % _DAYS_KEPT] = weight


@kernel
def _take_back(weights: np.void) -> None:
    """Forget the last accepted weighing."""
    times, recent, day = weights["times"], weights["recent"], int(weights["times"][0] // _DAY)
    weights["daily"][day % _DAYS_KEPT] = recent[1] if times[1] // _DAY == day else 0
    times[0], times[1], times[2] = times[1], times[2], 0
    recent[0], recent[1], recent[2] = recent[1], recent[2], 0


@kernel
def _nearest(daily: Floats, day: int, span: tuple[int, int, int]) -> int:
    """Return the age in days of the weight that best fits `span`, or 0 if none is in its range."""
    wanted, fewest, most = span
    for offset in range(max(wanted - fewest, most - wanted) + 1):
        for days in (wanted + offset, wanted - offset):
            if fewest <= days <= most and daily[(day - days) % _DAYS_KEPT]:
                return days
    return 0


@kernel
def _loss(daily: Floats, day: int, days: int) -> float:
    """Return the percentage lost since `days` days before `day`, or NaN if `days` is 0."""
    if not days:
        return np.nan
    earlier, now = np.float64(daily[(day - days) % _DAYS_KEPT]), np.float64(daily[day % _DAYS_KEPT])
    # Two decimals, so that a loss which is exactly on a band's edge stays there.
    return float(np.rint(10_000 * (earlier - now) / earlier) / 100)
