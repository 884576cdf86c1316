"""Each meal's glycemic index and measured response, and each day's glucose.

They share a track because glucose is the busiest signal. One kernel call takes a run of it, and Python steps in only
at a meal, a profile, or the end of a window or a day.
"""

from collections.abc import Sequence
from math import isnan, nan

import numpy as np

from physiostream.estimators.glucose_sums import BRIDGE_MS, OPEN_MEALS, SLOT_MS, SUMS, WINDOW_MS, add_glucose
from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.load_response import LoadResponse
from physiostream.monitor.details.meal import Meal
from physiostream.monitor.glucose_days import GLUCOSE_DAILY, day_row
from physiostream.monitor.meals import MealScore, MealScorer
from physiostream.monitor.readings import QUALITY, TIME, ReadingKind, number
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track
from physiostream.monitor.zones import local_day

_AREA = number("mg/dL·min")
_EXPECTED = {"value": _AREA, "low": _AREA, "high": _AREA}
MEAL_GI = ReadingKind(
    "meal_gi",
    {
        **dict.fromkeys(["value", "low", "high", "glycemic_load"], number()),
        "carb_g": number("g"),
        "energy_kcal": number("kcal"),
        "unfamiliar_share": number(),
        "expected_response": _EXPECTED | {"meals": number()},
    },
    ("ok", "unfamiliar_food", "incomplete"),
)
MEAL_RESPONSE = ReadingKind(
    "meal_response",
    {
        "time": TIME,
        "value": _AREA,
        "baseline": number("mg/dL"),
        "peak": number("mg/dL"),
        "minutes_to_peak": number("min"),
        "coverage": number(),
        "glycemic_load": number(),
        "personal_gi": number(),
        "expected": _EXPECTED,
    },
    ("ok", "overlap", "sensor_limit", "gap", "provisional", "no_baseline", "no_glucose"),
)
OK, OVERLAP, SENSOR_LIMIT, GAP, PROVISIONAL, NO_BASELINE, NO_GLUCOSE = range(7)
_RESPONSE_AREA = MEAL_RESPONSE.columns["value"][0]

RULES: RuleTables = {
    "high_glycemic_load": {
        "on": "meal_gi",
        "field": "glycemic_load",
        "above": 20,
        "severity": "info",
        "message": "A meal had a high glycemic load",
    }
}

UNFAMILIAR_SHARE = 0.25
FULL_COVERAGE, LEAST_COVERAGE = 0.95, 0.25
TRACE_CARB_G = 1
"""A meal with less, such as black coffee, overlaps no other."""
LEAST_TEST_CARB_G = 10
"""With less, the area is mostly noise, and so would a personal GI be."""

_GLUCOSE, _MEAL, _PROFILE = range(3)
_NOTES = np.dtype([("overlap", "?"), ("reference", "?"), ("carb_g", "f8"), ("load", "f8"), ("expected", "f8", 3)])
_STATE = np.dtype(
    [
        *((name, SUMS[name]) for name in SUMS.names or ()),
        ("notes", _NOTES, OPEN_MEALS),
        ("last_meal", "f8"),
        ("references", "f8"),
        ("reference_area_per_load", "f8"),
        ("belief", "f8", len(LoadResponse._fields)),
        ("zone", "S64"),
    ]
)
Rows = list[list[float]]


class Settings(Options):
    pass


class Meals(Track):
    name, version = "meals", 1
    signals = ("glucose", "meal", "profile")
    readings = (MEAL_GI, MEAL_RESPONSE, GLUCOSE_DAILY)

    def __init__(self, scorer: MealScorer) -> None:
        self._scorer, self.settings = scorer, scorer.settings
        self._nothing = tuple(np.empty((0, kind.width)) for kind in self.readings)

    def start(self) -> State:
        state = np.zeros(1, _STATE)
        state["belief"], state["zone"] = LoadResponse(), b"UTC"
        return state

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        times, channels, values = block.times, block.channels, block.values
        index = add_glucose(state, times, channels, values, 0)
        if index == len(times):
            return self._nothing
        scores: Rows = []
        responses: Rows = []
        days: Rows = []
        person = state[0]
        while index < len(times):
            time, channel = float(times[index]), channels[index]
            # Another signal ends a window only once no glucose sample could still reach back into it.
            due = time - WINDOW_MS - (0 if channel == _GLUCOSE else BRIDGE_MS)
            while person["open"] and person["meals"][0]["time"] <= due:
                responses += _close_meal(person, time)
            if time >= person["day"]["end"]:
                days += _next_day(person, time)
            if channel == _MEAL:
                if person["open"] == OPEN_MEALS:
                    responses += _close_meal(person, time)
                meal = block.samples[index].details
                scores.append(_open_meal(person, time, meal, self._scorer.score(meal)))
            elif channel == _PROFILE:
                days += _move(person, time, block.samples[index].details.timezone)
            index = add_glucose(state, times, channels, values, index if channel == _GLUCOSE else index + 1)
        return self._arrays(scores, responses, days)

    def provisional(self, state: State, now: int) -> Sequence[Floats]:
        person = state[0]
        last, day = float(person["last_time"]), person["day"]
        if not last or now - last <= SLOT_MS:
            return ()
        responses = [
            _response_row(person, slot, max(last, meal["time"]), provisional=True)
            for slot, meal in enumerate(person["meals"][: person["open"]])
            if now >= meal["time"] + WINDOW_MS
        ]
        days = [day_row(day, last, provisional=True)] if day["count"] and now >= day["end"] else []
        return self._arrays([], responses, days) if responses or days else ()

    def _arrays(self, *tables: Rows) -> list[Floats]:
        return [np.array(rows, float) if rows else empty for rows, empty in zip(tables, self._nothing, strict=True)]


def build(settings: Settings, models: Models) -> list[Track]:
    return [Meals(MealScorer(models))]


def _open_meal(person: np.void, time: float, meal: Meal, score: MealScore) -> list[float]:
    """Start the meal's window, and give its `meal_gi` row."""
    belief, load = LoadResponse(*person["belief"].tolist()), score.glycemic_load
    expected = (nan, nan, nan) if isnan(load) else belief.expect(load)
    slot = person["open"]
    person["meals"][slot] = (time, nan, 0, nan, nan, 0, 0)
    person["notes"][slot] = (time - person["last_meal"] < WINDOW_MS, meal.reference, score.carb_g, load, expected)
    person["open"] += 1
    if not score.carb_g < TRACE_CARB_G:
        person["notes"]["overlap"][:slot] |= person["meals"]["time"][:slot] > time - WINDOW_MS
        person["last_meal"] = time
    quality = "incomplete" if isnan(load) else "unfamiliar_food" if score.unfamiliar_share > UNFAMILIAR_SHARE else "ok"
    index = [score.gi, max(score.gi - score.margin, 0), score.gi + score.margin, load]
    amounts = [score.carb_g, score.energy_kcal, score.unfamiliar_share]
    return [time, MEAL_GI.qualities.index(quality), *index, *amounts, *expected, belief.meals]


def _close_meal(person: np.void, time: float) -> Rows:
    """End the oldest window, and learn from it if it is clean. Somebody who wears no sensor gets no row."""
    row = _response_row(person, 0, time)
    _, reference, _, load, _ = person["notes"][0].item()
    if row[QUALITY] == OK and not isnan(load):
        person["belief"] = LoadResponse(*person["belief"].tolist()).learn(load, row[_RESPONSE_AREA])
        if reference and load >= LEAST_TEST_CARB_G:
            person["references"] += 1
            surprise = row[_RESPONSE_AREA] / load - person["reference_area_per_load"]
            person["reference_area_per_load"] += surprise / person["references"]
    for queue in (person["meals"], person["notes"]):
        queue[:-1] = queue[1:]
    person["open"] -= 1
    return [row] if person["last_time"] else []


def _response_row(person: np.void, slot: int, time: float, provisional: bool = False) -> list[float]:
    eaten, baseline, area, peak, peak_time, covered_ms, at_limit = person["meals"][slot].item()
    overlap, reference, carb_g, load, expected = person["notes"][slot].item()
    coverage = covered_ms / WINDOW_MS
    faults = {
        NO_GLUCOSE: coverage < LEAST_COVERAGE,
        NO_BASELINE: isnan(baseline),
        PROVISIONAL: provisional,
        GAP: coverage < FULL_COVERAGE,
        SENSOR_LIMIT: at_limit,
        OVERLAP: overlap,
    }
    quality = next((quality for quality, applies in faults.items() if applies), OK)
    if quality in (NO_BASELINE, NO_GLUCOSE):
        area = peak = peak_time = nan
    standard = float(person["reference_area_per_load"])
    comparable = quality == OK and not reference and carb_g >= LEAST_TEST_CARB_G and standard > 1
    personal_gi = 100 * area / (carb_g * standard) if comparable else nan
    curve = [area, baseline, peak, (peak_time - eaten) / MINUTE, coverage]
    return [time, quality, eaten, *curve, load, personal_gi, *expected.tolist()]


def _next_day(person: np.void, time: float) -> Rows:
    """Start the local day that holds `time`, and give the row of the one before."""
    rows = [day_row(person["day"], time)] if person["day"]["count"] else []
    person["day"] = (*local_day(person["zone"].decode(), time), time, 0, 0, 0, 0, 0, 0)
    return rows


def _move(person: np.void, time: float, zone: str | None) -> Rows:
    """Change zone. The day goes on if all of it so far lies in the new zone's day, and otherwise ends here."""
    if zone is None:
        return []
    person["zone"], day = zone.encode(), person["day"]
    start, end = local_day(zone, time)
    if day["first"] >= start:
        day["start"], day["end"] = start, end
        return []
    return _next_day(person, time)
