"""PG-SGA Short Form points (Ottery) and the GLIM criteria (Cederholm 2019), from whatever is known.

NaN is unknown, in flags too: a flag is 1 or 0 only where no missing fact could change it.
"""

import numpy as np
from numpy.typing import NDArray

from physiostream.estimators.kernel import Floats, State, kernel
from physiostream.estimators.nutrition import lab_trend, weight_loss

_DAY = 86_400_000
_YEAR = 365.2425 * _DAY
_SAME_COUNT = 7 * _DAY
"""Platelets and lymphocytes further apart than this make no ratio."""
_REAL_FALL = 1.0
"""The percentage in two weeks that stands for a fall, where the person has not said."""
_MOST_POINTS = (4, 1, 4, 24, 3)

FACTS = (
    *weight_loss.OUTPUTS,
    *lab_trend.LABS,
    *("fat_free_mass", "height", "male", "birth_year", "asian"),
    *("weight_fell_in_two_weeks", "intake", "symptoms", "activity"),
    *("weight_loss_intended", "malabsorption", "inflammation"),
)
BOXES = ("weight_loss", "weight_fell_in_two_weeks", "intake", "symptoms", "activity")
CRITERIA = ("weight_loss", "low_bmi", "low_muscle", "reduced_intake", "inflammation", "malnourished")
MEASURES = ("weight", "bmi", "ffmi", "plr", "albumin", "hemoglobin", "age")
CATEGORIES = ("low", "medium", "high")
UNCHANGED = np.inf

Facts = np.dtype([(name, "f8") for name in FACTS])
Assessment = np.dtype(
    [
        *((name, "f8") for name in ("time", "unsettled", "points", "category", "missing")),
        ("boxes", "f8", len(BOXES)),
        ("criteria", "f8", len(CRITERIA)),
        *((name, "f8") for name in ("loss_1m", "loss_6m", "days_6m", "doubted", *MEASURES)),
    ]
)
"""`unsettled` is 1 where the missing boxes could raise the category. `missing` has a bit for each of `BOXES`."""
_PLATELETS, _LYMPHOCYTES = FACTS.index("platelets"), FACTS.index("lymphocytes")


@kernel
def recall(state: State, times: Floats, news: Floats, lifetimes: Floats) -> None:
    """Turn each row of `news`, a column for each of `FACTS`, into all that is known at its time."""
    facts, learned = state[0]["facts"], state[0]["learned"]
    for index in range(len(times)):
        row = news[index]
        for fact in range(len(row)):
            if row[fact] != UNCHANGED:
                facts[fact], learned[fact] = row[fact], times[index]
            row[fact] = facts[fact] if learned[fact] and times[index] - learned[fact] <= lifetimes[fact] else np.nan
        if abs(learned[_PLATELETS] - learned[_LYMPHOCYTES]) > _SAME_COUNT:
            row[_PLATELETS] = np.nan


@kernel
def assess(times: Floats, known: NDArray[np.void], assessments: NDArray[np.void]) -> None:
    """Fill an `Assessment` for each of the `Facts`."""
    for index in range(len(times)):
        facts, out = known[index], assessments[index]
        out["time"], out["doubted"] = times[index], facts["doubted"]
        out["loss_1m"], out["loss_6m"], out["days_6m"] = facts["loss_1m"], facts["loss_6m"], facts["days_6m"]
        out["weight"], out["albumin"], out["hemoglobin"] = facts["weight"], facts["albumin"], facts["hemoglobin"]
        area = (facts["height"] / 100) ** 2
        out["bmi"], out["ffmi"] = facts["weight"] / area, facts["fat_free_mass"] / area
        out["plr"] = facts["platelets"] / facts["lymphocytes"] if facts["lymphocytes"] >= 0.001 else np.nan
        out["age"] = 1970 + times[index] // _YEAR - facts["birth_year"]
        _score(facts, out)
        _diagnose(facts, out)


@kernel
def month_points(loss: float) -> float:
    """For the percentage lost in one month."""
    return np.nan if np.isnan(loss) else float(int(loss >= 2) + int(loss >= 3) + int(loss >= 5) + int(loss >= 10))


@kernel
def category(points: float) -> int:
    return int(points >= 4) + int(points >= 9)


@kernel
def _score(facts: np.void, out: np.void) -> None:
    boxes, loss = out["boxes"], facts["loss_6m"]
    boxes[0], boxes[1] = month_points(facts["loss_1m"]), facts["weight_fell_in_two_weeks"]
    if np.isnan(boxes[0]) and not np.isnan(loss):
        boxes[0] = int(loss >= 2) + int(loss >= 6) + int(loss >= 10) + int(loss >= 20)
    if np.isnan(boxes[1]) and not np.isnan(facts["loss_2w"]):
        boxes[1] = facts["loss_2w"] >= _REAL_FALL
    boxes[2], boxes[3], boxes[4] = facts["intake"], facts["symptoms"], facts["activity"]
    points, possible, missing = 0.0, 0.0, 0
    for box in range(len(boxes)):
        if np.isnan(boxes[box]):
            possible, missing = possible + _MOST_POINTS[box], missing | 1 << box
        else:
            points += boxes[box]
    out["points"], out["category"], out["missing"] = points, category(points), missing
    out["unsettled"] = category(points + possible) > category(points)


@kernel
def _diagnose(facts: np.void, out: np.void) -> None:
    within, beyond, age, asian = facts["loss_within_6m"], facts["loss_beyond_6m"], out["age"], facts["asian"] == 1
    lost = np.nan if np.isnan(within) and np.isnan(beyond) else int(within > 5 or beyond > 10)
    if facts["weight_loss_intended"] == 1:
        lost = 0.0
    thin = _under(out["bmi"], 18.5 if asian else 20.0, 20.0 if asian else 22.0, age - 69.5)
    wasted = _under(out["ffmi"], 15.0, 17.0, facts["male"] - 0.5)
    if age < 18:  # the limits are for adults
        thin = wasted = np.nan
    underfed = _either(np.sign(facts["intake"]), facts["malabsorption"])
    phenotype, cause = _either(lost, _either(thin, wasted)), _either(underfed, facts["inflammation"])
    flags = out["criteria"]
    flags[0], flags[1], flags[2], flags[3], flags[4] = lost, thin, wasted, underfed, facts["inflammation"]
    flags[5] = 0.0 if phenotype == 0 or cause == 0 else phenotype * cause


@kernel
def _under(value: float, lower: float, higher: float, side: float) -> float:
    """Whether `value` is under its limit: `higher` where `side` is positive, and `lower` where it is negative."""
    value = np.rint(value * 10_000) / 10_000  # a division's last bit must not decide
    if value < lower or (value < higher and side > 0):
        return 1.0
    return 0.0 if value >= higher or (value >= lower and side < 0) else np.nan


@kernel
def _either(first: float, second: float) -> float:
    return 1.0 if first == 1 or second == 1 else first + second
