"""Report malnutrition risk, from weights, labs, body composition and answers that each arrive in their own time."""

from collections.abc import Sequence
from math import inf

import numpy as np

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.nutrition import lab_trend, weight_loss
from physiostream.estimators.nutrition.malnutrition import (
    BOXES,
    CATEGORIES,
    CRITERIA,
    FACTS,
    UNCHANGED,
    WEIGHT_LOSS_BOX,
    Assessment,
    Facts,
    assess,
    recall,
)
from physiostream.estimators.nutrition.pg_sga_network import CANDIDATES, NutritionModel
from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.events import Record
from physiostream.monitor.readings import FLAG, ReadingKind, label, labels, number
from physiostream.monitor.samples.details.nutrition_survey import Answers, NutritionSurvey
from physiostream.monitor.samples.details.profile import Profile
from physiostream.monitor.times import DAY
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track

_RISK_FIELDS: Record = {  # in the order of `Assessment`
    "value": number(),
    "category": label(*CATEGORIES),
    "missing": labels(*BOXES),
    "boxes": dict.fromkeys(BOXES, number()),
    "glim": dict.fromkeys(CRITERIA, FLAG),
    "weight_loss": {"one_month": number("%"), "six_months": number("%"), "six_months_span": number("d")},
    "weighing_doubted": FLAG,
    "weight": number("kg"),
    "bmi": number("kg/m2"),
    "ffmi": number("kg/m2"),
    "plr": number(),
    "albumin": number("g/L"),
    "hemoglobin": number("g/L"),
    "age": number(),
}
LAB_TREND = ReadingKind(
    "lab_trend", {"albumin_fall": number("g/L"), "hemoglobin_fall": number("g/L"), "plr_ratio": number()}, ("ok",)
)


def _trend(field: str, above: float | str, clear: float | str, message: str) -> Record:
    """Return the table of an alert rule on one field of `lab_trend`."""
    return {"on": "lab_trend", "field": field, "above": above, "clear": clear, "severity": "info", "message": message}


RULES: RuleTables = {
    "nutrition_risk_high": {
        "on": "nutrition_risk",
        "field": "category",
        "becomes": ["high"],
        "message": "The risk of malnutrition is high",
    },
    # A retest differs by 2.0 g/L, 5.5 g/L and 0.24 in log PLR (NHANES, one SD). These fire near 3 SD.
    "albumin_falling": _trend("albumin_fall", "6 g/L", "3 g/L", "Albumin has fallen"),
    "hemoglobin_falling": _trend("hemoglobin_fall", "17 g/L", "8 g/L", "Haemoglobin has fallen"),
    "plr_rising": _trend("plr_ratio", 2.0, 1.4, "The platelet-to-lymphocyte ratio has risen"),
}

_MEASURED = (*lab_trend.LABS, "fat_free_mass", "height")
"""The value of each of these signals is a fact as it stands. They are adjacent in `FACTS`, in this order."""
_SIGNALS = (*_MEASURED, "weight", "nutrition_survey", "profile")
_WEIGHT, _SURVEY, _PROFILE = range(len(_MEASURED), len(_SIGNALS))
_STATE = np.dtype(
    [
        ("weights", weight_loss.WEIGHTS),
        ("labs", lab_trend.HISTORY),
        ("lab_row", "f8", LAB_TREND.width),  # the last one, which results of the same time add to
        ("facts", "f8", len(FACTS)),
        ("learned", "f8", len(FACTS)),  # when each fact was learned
        ("screened", "?"),  # whether anything but a profile has come
    ],
    align=True,
)


class Settings(Options):
    """The options of `[tracks.nutrition]` say how long each input counts. Profiles never expire."""

    weight_expires: Duration = 45 * DAY
    survey_expires: Duration = 45 * DAY
    labs_expire: Duration = 90 * DAY
    fat_free_mass_expires: Duration = 90 * DAY
    height_expires: Duration = 3650 * DAY

    def lifetimes(self) -> Floats:
        """Return how long each of `FACTS` counts, in milliseconds."""
        lifetimes: dict[str, float] = {
            **dict.fromkeys(weight_loss.OUTPUTS, self.weight_expires),
            **dict.fromkeys(Answers.__struct_fields__, self.survey_expires),
            **dict.fromkeys(lab_trend.LABS, self.labs_expire),
            "fat_free_mass": self.fat_free_mass_expires,
            "height": self.height_expires,
        }
        for fact in ("weight_fell_in_two_weeks", "loss_2w"):
            lifetimes[fact] = min(lifetimes[fact], 14 * DAY)
        return np.array([lifetimes.get(fact, inf) for fact in FACTS], float)


class Nutrition(Track):
    """This track turns weights, labs, measurements and surveys into `nutrition_risk` and `lab_trend` readings."""

    name, version, signals = "nutrition", 1, _SIGNALS

    def __init__(self, settings: Settings, model: NutritionModel | None) -> None:
        fields = _RISK_FIELDS | ({"probabilities": dict.fromkeys(CATEGORIES, number())} if model else {})
        self.readings = (ReadingKind("nutrition_risk", fields, ("ok", "incomplete")), LAB_TREND)
        self.settings = settings.model_dump() | {"model": model and model.model_dump()}
        self._lifetimes, self._model = settings.lifetimes(), model

    def start(self) -> State:
        """Return the state of a person with no samples yet."""
        return np.zeros(1, _STATE)

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state` over the block, and return the risk rows and the lab trend rows."""
        times, channels = block.times, block.channels
        known = _updates(block)
        weight_loss.track_weight(state, times, channels, block.values, _WEIGHT, known)
        recall(state, times, known, self._lifetimes)
        facts, assessments = known.view(Facts)[:, 0], np.empty(len(times), Assessment)
        assess(times, facts, assessments)
        rows = assessments.view(np.float64).reshape(len(times), Assessment.itemsize // 8)
        if self._model:
            band = np.where(np.isnan(facts["loss_1m"]), np.nan, assessments["boxes"][:, WEIGHT_LOSS_BOX])
            inputs = np.column_stack([*(assessments[name] for name in CANDIDATES), band])
            rows = np.hstack([rows, self._model.probabilities(facts["male"], inputs)])
        if not state["screened"]:  # a profile alone is no reason to assess somebody
            begun = np.logical_or.accumulate(channels != _PROFILE)
            rows, state["screened"] = rows[begun], begun.any()
        return rows, lab_trend.track_labs(state, times, channels, block.values)


def build(settings: Settings, models: Models) -> list[Track]:
    """Return the nutrition track, with the `nutrition` model if the config names one."""
    named = models.optional("nutrition")
    return [Nutrition(settings, None if named is None else NutritionModel.model_validate(named))]


def _updates(block: Block) -> Floats:
    """Return what each sample says, as a row of `FACTS`. Weighings are left to the weight estimator."""
    updates = np.full((len(block.times), len(FACTS)), UNCHANGED)
    measured = np.flatnonzero(block.channels < _WEIGHT)
    updates[measured, FACTS.index(_MEASURED[0]) + block.channels[measured]] = block.values[measured]
    for index in np.flatnonzero(block.channels >= _SURVEY).tolist():
        for fact, value in _stated(block.samples[index].details).items():
            if value is not None:
                updates[index, FACTS.index(fact)] = value
    return updates


def _stated(details: NutritionSurvey | Profile) -> dict[str, float | None]:
    """Return the facts in a survey or a profile, by name. None means that it does not say."""
    if isinstance(details, NutritionSurvey):
        return details.answers.numbers()
    male = None if details.sex is None else details.sex == "male"
    return {"male": male, "birth_year": details.birth_year, "asian": details.asian}
