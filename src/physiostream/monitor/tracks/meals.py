"""Report each meal's glycemic index and measured response, and each day's glucose.

They share a track because glucose is the busiest signal. One kernel call takes a run of it and of meals, and Python
steps in only at a profile or the end of a day.
"""

from collections.abc import Sequence
from types import MappingProxyType

import numpy as np

from physiostream.estimators.kernel import Floats, State
from physiostream.estimators.meals.glucose_kernels import (
    GI_QUALITIES,
    OPEN_MEALS,
    PROFILE,
    PROVISIONAL,
    RESPONSE_QUALITIES,
    SIGNALS,
    SLOT_MS,
    SUMS,
    WINDOW_MS,
    add_glucose,
    close_meal,
    follow_meals,
)
from physiostream.estimators.meals.load_response import LoadResponse
from physiostream.monitor.readings import TIME, ReadingKind, number
from physiostream.monitor.samples.details.meal import Meal
from physiostream.monitor.samples.sample import EARLIEST, Sample
from physiostream.monitor.times import local_day
from physiostream.monitor.track import Block, Models, Options, RuleTables, Track
from physiostream.monitor.tracks._glucose_daily import GLUCOSE_DAILY, day_row
from physiostream.monitor.tracks._meal_scores import MealScorer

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
    GI_QUALITIES,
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
    RESPONSE_QUALITIES,
)

RULES: RuleTables = {
    "high_glycemic_load": {
        "on": "meal_gi",
        "field": "glycemic_load",
        "above": 20,
        "severity": "info",
        "message": "A meal had a high glycemic load",
    }
}

_STATE = np.dtype([*((name, SUMS[name]) for name in SUMS.names or ()), ("zone", "S64")])
Rows = list[list[float]]


class Settings(Options):
    """`[tracks.meals]` has no options of its own."""


class Meals(Track):
    """This track turns meals and glucose into `meal_gi`, `meal_response` and `glucose_daily` readings."""

    name, version = "meals", 2
    signals = SIGNALS
    readings = (MEAL_GI, MEAL_RESPONSE, GLUCOSE_DAILY)
    fresh_as = MappingProxyType({MEAL_GI.name: "meal"})

    def __init__(self, scorer: MealScorer) -> None:
        self._scorer, self.settings = scorer, scorer.settings
        self._no_meals, self._no_responses, self._no_days = (np.empty((0, kind.width)) for kind in self.readings)

    def start(self) -> State:
        """Return the state of a person with no samples yet, whose days are in UTC until a profile says otherwise."""
        state = np.zeros(1, _STATE)
        state["belief"], state["zone"] = LoadResponse(), b"UTC"
        return state

    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state` over the block, and return the rows of meals, of responses and of days."""
        times, channels, values = block.times, block.channels, block.values
        index = add_glucose(state, times, channels, values, 0)
        if index == len(times):
            return self._no_meals, self._no_responses, self._no_days
        scores = self._scorer.score_block(block)
        meals = np.empty((len(scores), MEAL_GI.width))
        responses = np.empty((len(scores) + OPEN_MEALS, MEAL_RESPONSE.width))
        days: Rows = []
        opened = closed = 0
        while True:
            position = index, opened, closed
            index, opened, closed = follow_meals(state, times, channels, values, scores, meals, responses, position)
            if index == len(times):
                return meals, responses[:closed], self._days(days)
            person, time = state[0], float(times[index])
            if time >= person["day"]["end"]:
                days += _next_day(person, time)
            if channels[index] == PROFILE:
                days += _change_zone(person, time, block.samples[index].details.timezone)
                index += 1

    def warm_up(self) -> None:
        """Compile the kernels, including those that only a meal reaches."""
        meal = Sample("", "meal", EARLIEST, 0.0, details=Meal())
        self.update(state := self.start(), Block.of([meal], self.signals))
        close_meal(state, 0.0, float(PROVISIONAL), np.empty(MEAL_RESPONSE.width))  # as `provisional` calls it

    def provisional(self, state: State, now: int) -> Sequence[Floats]:
        """Return the responses and the day that are overdue because the sensor is silent. The state is unchanged."""
        person = state[0]
        last, day = float(person["last_time"]), person["day"]
        if not last or now - last <= SLOT_MS:
            return ()
        overdue = [time for time in person["meals"]["time"][: person["open"]].tolist() if now >= time + WINDOW_MS]
        days = [day_row(day, last, provisional=True)] if day["count"] and now >= day["end"] else []
        if not (overdue or days):
            return ()
        responses, scratch = np.empty((len(overdue), MEAL_RESPONSE.width)), state.copy()
        for eaten, row in zip(overdue, responses, strict=True):
            close_meal(scratch, max(last, eaten), float(PROVISIONAL), row)
        return self._no_meals, responses, self._days(days)

    def _days(self, days: Rows) -> Floats:
        return np.array(days, float) if days else self._no_days


def build(settings: Settings, models: Models) -> list[Track]:
    """Return the meals track, with the `gi` model."""
    return [Meals(MealScorer(models))]


def _next_day(person: np.void, time: float) -> Rows:
    """Start the local day that holds `time`, and return the row of the one before, if it had samples."""
    rows = [day_row(person["day"], time)] if person["day"]["count"] else []
    person["day"] = (*local_day(person["zone"].decode(), time), time, 0, 0, 0, 0, 0, 0)  # the sums start at zero
    return rows


def _change_zone(person: np.void, time: float, zone: str | None) -> Rows:
    """Change zone. The day goes on if all of it so far lies in the new zone's day, and otherwise ends here."""
    if zone is None:
        return []
    person["zone"], day = zone.encode(), person["day"]
    start, end = local_day(zone, time)
    if day["first"] >= start:
        day["start"], day["end"] = start, end
        return []
    return _next_day(person, time)
