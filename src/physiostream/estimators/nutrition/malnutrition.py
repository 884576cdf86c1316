"""Work out the PG-SGA Short Form's points (Ottery) and the GLIM criteria (Cederholm 2019) from whatever is known.

NaN is unknown, in flags too: a flag is 1 or 0 only where no missing fact could change it.
"""

import numpy as np
from numpy.typing import NDArray

from physiostream.estimators.kernel import Floats, State, kernel
from physiostream.estimators.nutrition import lab_trend, weight_loss

_DAY = 86_400_000
_YEAR = 365.2425 * _DAY
_LEAST_COUNT = lab_trend.LEAST_COUNT
_SAME_COUNT = 7 * _DAY
"""Platelets and lymphocytes further apart than this make no ratio."""
_REAL_FALL = 1.0
"""Where the person has not said, losing this percentage in two weeks counts as a fall. It was chosen by trial."""
_MOST_POINTS = (4, 1, 4, 24, 3)
"""Each of `BOXES` can score at most this."""
_ONE_MONTH_BANDS, _SIX_MONTH_BANDS = (2, 3, 5, 10), (2, 6, 10, 20)
"""The PG-SGA gives a point for each of these percentages of weight loss that is reached."""
_MEDIUM_POINTS, _HIGH_POINTS = 4, 9
"""The medium and the high category start at these totals."""

# These limits are GLIM's. BMI and the fat-free mass index (FFMI) are in kg/m².
_LOSS_WITHIN_6M, _LOSS_BEYOND_6M = 5, 10  # in percent
_LOW_BMI, _LOW_ASIAN_BMI = (20.0, 22.0), (18.5, 20.0)  # under the age of 70, and from it
_OLD_AGE = 69.5  # ages are whole years, so this parts 69 from 70
_LOW_FFMI = (15.0, 17.0)  # for women, and for men
_ADULT_AGE = 18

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
"""This marks a fact that a sample says nothing about. NaN cannot, because a fact may become unknown."""
WEIGHT_LOSS_BOX, _RECENT_FALL_BOX, _INTAKE_BOX, _SYMPTOMS_BOX, _ACTIVITY_BOX = range(len(BOXES))
_LOST_WEIGHT, _THIN, _WASTED, _UNDERFED, _INFLAMED, _MALNOURISHED = range(len(CRITERIA))

Facts = np.dtype([(name, "f8") for name in FACTS])
Assessment = np.dtype(
    [
        *((name, "f8") for name in ("time", "unsettled", "points", "category", "missing")),
        ("boxes", "f8", len(BOXES)),
        ("criteria", "f8", len(CRITERIA)),
        *((name, "f8") for name in ("loss_1m", "loss_6m", "days_6m", "unconfirmed", *MEASURES)),
    ]
)
"""An assessment is all floats, in the order of a `nutrition_risk` row.

`unsettled` is 1 where the missing boxes could raise the category. `missing` has a bit for each of `BOXES`.
"""
_PLATELETS, _LYMPHOCYTES = FACTS.index("platelets"), FACTS.index("lymphocytes")


@kernel
def recall(state: State, times: Floats, updates: Floats, lifetimes: Floats) -> None:
    """Turn each row of `updates`, which has a column for each of `FACTS`, into all that is known at its time.

    A fact is forgotten once it is older than its entry in `lifetimes`, in milliseconds.
    """
    facts, learned = state[0]["facts"], state[0]["learned"]
    for index in range(len(times)):
        row = updates[index]
        for fact in range(len(row)):
            if row[fact] != UNCHANGED:
                facts[fact], learned[fact] = row[fact], times[index]
            row[fact] = facts[fact] if learned[fact] and times[index] - learned[fact] <= lifetimes[fact] else np.nan
        if abs(learned[_PLATELETS] - learned[_LYMPHOCYTES]) > _SAME_COUNT:
            row[_PLATELETS] = np.nan


@kernel
def assess(times: Floats, known: NDArray[np.void], assessments: NDArray[np.void]) -> None:
    """Fill in an `Assessment` for each `Facts` record in `known`."""
    for index in range(len(times)):
        facts, out = known[index], assessments[index]
        out["time"], out["unconfirmed"] = times[index], facts["unconfirmed"]
        out["loss_1m"], out["loss_6m"], out["days_6m"] = facts["loss_1m"], facts["loss_6m"], facts["days_6m"]
        out["weight"], out["albumin"], out["hemoglobin"] = facts["weight"], facts["albumin"], facts["hemoglobin"]
        area = (facts["height"] / 100) ** 2
        out["bmi"], out["ffmi"] = facts["weight"] / area, facts["fat_free_mass"] / area
        out["plr"] = facts["platelets"] / facts["lymphocytes"] if facts["lymphocytes"] >= _LEAST_COUNT else np.nan
        out["age"] = 1970 + times[index] // _YEAR - facts["birth_year"]
        _score(facts, out)
        _diagnose(facts, out)


@kernel
def month_points(loss: float) -> float:
    """Return the PG-SGA's points, from 0 to 4, for the percentage of weight lost in one month."""
    return np.nan if np.isnan(loss) else float(_bands_reached(loss, _ONE_MONTH_BANDS))


@kernel
def _bands_reached(loss: float, bands: tuple[int, ...]) -> int:
    reached = 0
    for band in bands:
        reached += int(loss >= band)
    return reached


@kernel
def category(points: float) -> int:
    """Return the index in `CATEGORIES` for a total of PG-SGA points."""
    return int(points >= _MEDIUM_POINTS) + int(points >= _HIGH_POINTS)


@kernel
def _score(facts: np.void, out: np.void) -> None:
    """Fill in the PG-SGA's boxes, their total and its category."""
    boxes, loss = out["boxes"], facts["loss_6m"]
    boxes[WEIGHT_LOSS_BOX] = month_points(facts["loss_1m"])
    boxes[_RECENT_FALL_BOX] = facts["weight_fell_in_two_weeks"]
    if np.isnan(boxes[WEIGHT_LOSS_BOX]) and not np.isnan(loss):
        boxes[WEIGHT_LOSS_BOX] = _bands_reached(loss, _SIX_MONTH_BANDS)
    if np.isnan(boxes[_RECENT_FALL_BOX]) and not np.isnan(facts["loss_2w"]):
        boxes[_RECENT_FALL_BOX] = facts["loss_2w"] >= _REAL_FALL
    boxes[_INTAKE_BOX], boxes[_SYMPTOMS_BOX] = facts["intake"], facts["symptoms"]
    boxes[_ACTIVITY_BOX] = facts["activity"]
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
    """Fill in the GLIM criteria. Malnutrition takes one of the first three, and one of the next two."""
    within, beyond, age, asian = facts["loss_within_6m"], facts["loss_beyond_6m"], out["age"], facts["asian"] == 1
    too_much = within > _LOSS_WITHIN_6M or beyond > _LOSS_BEYOND_6M
    lost = np.nan if np.isnan(within) and np.isnan(beyond) else int(too_much)
    if facts["weight_loss_intended"] == 1:
        lost = 0.0
    thin = _under(out["bmi"], _LOW_ASIAN_BMI if asian else _LOW_BMI, age - _OLD_AGE)
    wasted = _under(out["ffmi"], _LOW_FFMI, facts["male"] - 0.5)
    if age < _ADULT_AGE:  # the limits are for adults
        thin = wasted = np.nan
    underfed = _either(np.sign(facts["intake"]), facts["malabsorption"])
    phenotype, cause = _either(lost, _either(thin, wasted)), _either(underfed, facts["inflammation"])
    flags = out["criteria"]
    flags[_LOST_WEIGHT], flags[_THIN], flags[_WASTED] = lost, thin, wasted
    flags[_UNDERFED], flags[_INFLAMED] = underfed, facts["inflammation"]
    flags[_MALNOURISHED] = 0.0 if phenotype == 0 or cause == 0 else phenotype * cause


@kernel
def _under(value: float, limits: tuple[float, float], side: float) -> float:
    """Return 1 if `value` is under its limit: the higher one where `side` is positive, and the lower where negative.

    Where `side` is NaN, the result is NaN unless both limits agree.
    """
    lower, higher = limits
    value = np.rint(value * 10_000) / 10_000  # a division's last bit must not decide
    if value < lower or (value < higher and side > 0):
        return 1.0
    return 0.0 if value >= higher or (value >= lower and side < 0) else np.nan


@kernel
def _either(first: float, second: float) -> float:
    """Return the OR of two flags. It is NaN if neither is 1 and one is unknown."""
    return 1.0 if first == 1 or second == 1 else first + second
