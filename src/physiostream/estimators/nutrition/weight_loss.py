"""Weight loss from a stream of weighings, of which any one may be wrong.

Three guards serve in turn. A weighing that jumps further than a body can is doubted until the next confirms it.
One that the next shows to be a spike is taken back. And where weighings are frequent, the weight is a median of three.
"""

import numpy as np

from physiostream.estimators.kernel import Floats, Ints, State, kernel

_DAY = 86_400_000
_DAYS_KEPT = 400
_NOISE = 0.03
"""Water, food and clothes move a weight by up to this share."""
_FASTEST_CHANGE_A_DAY, _LARGEST_CHANGE = 0.006, 0.35
_MEDIAN_SPAN = 7 * _DAY
_SPIKE_SPAN = 45 * _DAY
"""Weight that took longer to gain, and is then lost again, was real."""

WEIGHTS = np.dtype(
    [("times", "f8", 3), ("recent", "f8", 3), ("doubted_time", "f8"), ("doubted", "f8"), ("daily", "f4", _DAYS_KEPT)]
)
"""`recent` holds the last accepted weighings, newest first, and `daily` is a ring by day. Zero is empty."""
OUTPUTS = ("weight", "doubted", "loss_2w", "loss_1m", "loss_6m", "days_6m", "loss_within_6m", "loss_beyond_6m")
"""Losses are percentages of the earlier weight, and NaN where there is none to compare with."""
_DOUBTED = OUTPUTS.index("doubted")


@kernel
def track_weight(state: State, times: Floats, channels: Ints, values: Floats, channel: int, out: Floats) -> None:
    """For each sample on `channel`, write `OUTPUTS` to the start of its row. A doubted one writes only `doubted`."""
    scale = state[0]["weights"]
    for index in range(len(times)):
        if channels[index] != channel:
            continue
        row = out[index]
        row[_DOUBTED] = not _admit(scale, times[index], values[index])
        if row[_DOUBTED]:
            continue
        daily, day = scale["daily"], int(times[index] // _DAY)
        row[0] = daily[day % _DAYS_KEPT]
        row[2] = _loss(daily, day, _nearest(daily, day, 14, 7, 21))
        row[3] = _loss(daily, day, _nearest(daily, day, 30, 21, 45))
        # A loss over a shorter span counts against the six-month bands too, which can only understate it.
        days = _nearest(daily, day, 182, 46, 228)
        row[4], row[5] = _loss(daily, day, days), days if days else np.nan
        row[6], row[7] = row[2], np.nan
        # Monthly steps, because the highest of all the daily weights would be mostly noise.
        for month in range(1, 13):
            loss = _loss(daily, day, _nearest(daily, day, 30 * month, 30 * month - 15, 30 * month + 15 + month))
            column = 6 if month <= 6 else 7
            if loss > row[column] or np.isnan(row[column]):
                row[column] = loss


@kernel
def _admit(scale: np.void, time: float, weight: float) -> bool:
    times, recent = scale["times"], scale["recent"]
    jumps = recent[0] > 0 and not _can_follow(times[0], recent[0], time, weight)
    sudden = jumps or times[0] - times[1] <= _SPIKE_SPAN
    if sudden and _is_spike(recent[1], recent[0], weight) and _can_follow(times[1], recent[1], time, weight):
        _take_back(scale)
    elif jumps:
        if not (scale["doubted"] and _can_follow(scale["doubted_time"], scale["doubted"], time, weight)):
            scale["doubted_time"], scale["doubted"] = time, weight
            return False
        if not recent[1]:  # two weighings agree, against a first that nothing supports
            _take_back(scale)
        _accept(scale, scale["doubted_time"], scale["doubted"])
    scale["doubted"] = 0
    _accept(scale, time, weight)
    return True


@kernel
def _can_follow(before: float, earlier: float, time: float, weight: float) -> bool:
    limit = min(max(_NOISE, _FASTEST_CHANGE_A_DAY * (time - before) / _DAY), _LARGEST_CHANGE)
    return abs(weight - earlier) <= limit * earlier


@kernel
def _is_spike(first: float, middle: float, last: float) -> bool:
    height = min(abs(middle - first), abs(middle - last))
    return first > 0 and height > _NOISE * first and abs(last - first) < height / 2


@kernel
def _accept(scale: np.void, time: float, weight: float) -> None:
    times, recent, day = scale["times"], scale["recent"], int(time // _DAY)
    for skipped in range(max(int(times[0] // _DAY) + 1, day - _DAYS_KEPT), day):
        scale["daily"][skipped % _DAYS_KEPT] = 0
    was_frequent = times[0] - times[2] <= _MEDIAN_SPAN
    times[0], times[1], times[2] = time, times[0], times[1]
    recent[0], recent[1], recent[2] = weight, recent[0], recent[1]
    if time - times[2] <= _MEDIAN_SPAN:
        weight = max(min(recent[1], recent[2]), min(max(recent[1], recent[2]), weight))
        if not was_frequent:  # the two before had no median of their own
            for earlier in (times[1], times[2]):
                scale["daily"][int(earlier // _DAY) % _DAYS_KEPT] = weight
    scale["daily"][day % _DAYS_KEPT] = weight


@kernel
def _take_back(scale: np.void) -> None:
    times, recent, day = scale["times"], scale["recent"], int(scale["times"][0] // _DAY)
    scale["daily"][day % _DAYS_KEPT] = recent[1] if times[1] // _DAY == day else 0
    times[0], times[1], times[2] = times[1], times[2], 0
    recent[0], recent[1], recent[2] = recent[1], recent[2], 0


@kernel
def _nearest(daily: Floats, day: int, wanted: int, fewest: int, most: int) -> int:
    """How many days before `day` lies the weight nearest to `wanted` days before, or 0 if none is in range."""
    for offset in range(max(wanted - fewest, most - wanted) + 1):
        for days in (wanted + offset, wanted - offset):
            if fewest <= days <= most and daily[(day - days) % _DAYS_KEPT]:
                return days
    return 0


@kernel
def _loss(daily: Floats, day: int, days: int) -> float:
    if not days:
        return np.nan
    earlier, now = np.float64(daily[(day - days) % _DAYS_KEPT]), np.float64(daily[day % _DAYS_KEPT])
    # Two decimals, so that a loss which is exactly on a band's edge stays there.
    return float(np.rint(10_000 * (earlier - now) / earlier) / 100)
