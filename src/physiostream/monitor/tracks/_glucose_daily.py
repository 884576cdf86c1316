"""Summarise a day's glucose, in the ranges of the time-in-range consensus (Battelino 2019)."""

from math import nan, sqrt

import numpy as np

from physiostream.estimators.meals.glucose_kernels import SLOT_MS
from physiostream.monitor.readings import TIME, ReadingKind, number

GLUCOSE_DAILY = ReadingKind(
    "glucose_daily",
    {
        "time": TIME,
        "until": TIME,
        "value": number("%"),
        **{band: number("%") for band in ("below_54", "below_70", "above_180", "above_250")},
        "mean": number("mg/dL"),
        "cv": number("%"),
        "gmi": number("%"),
        "coverage": number(),
    },
    ("ok", "partial", "provisional"),
)
OK, PARTIAL, PROVISIONAL = range(3)
ENOUGH_COVERAGE = 0.7
"""A day with a smaller share of its slots covered is `partial`."""


def day_row(day: np.void, time: float, provisional: bool = False) -> list[float]:
    """Return the `glucose_daily` row, as of `time`, for a `DAY` record with at least one sample."""
    start, end, _, _, slots, count, total, squares = day.item()[:-1]
    very_low, low, in_range, high, very_high = (100 * band / count for band in day["bands"].tolist())
    mean = total / count
    cv = 100 * sqrt(max(squares - total * mean, 0) / (count - 1)) / mean if count > 1 else nan
    gmi = 3.31 + 0.02392 * mean  # Bergenstal 2018
    coverage = min(slots * SLOT_MS / (end - start), 1)
    quality = PARTIAL if coverage < ENOUGH_COVERAGE else PROVISIONAL if provisional else OK
    shares = [in_range, very_low, very_low + low, high + very_high, very_high]
    return [time, quality, start, end, *shares, mean, cv, gmi, coverage]
