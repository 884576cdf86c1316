"""Define the parts of a day over which the state is averaged: sleep, wake, and the half hours around each meal."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from physiostream.adapters.errors import UserError
from physiostream.monitor.samples.details.profile import time_zone

Mask = NDArray[np.bool_]
MEAL_WINDOWS = ("before_30", "during", "after_30", "after_60")
DAY_WINDOWS = ("wake", "sleep")
_DAY, _HALF_HOUR = 1440, 30
_CLOCK = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_SPAN = re.compile(rf"(?:(\w[\w ]{{0,30}}?) ?= ?)?{_CLOCK}(?: ?[-–] ?{_CLOCK})?")


@dataclass(frozen=True)
class Span:
    """A span covers the same clock times each day, from `start` minutes after midnight. It may cross midnight."""

    name: str
    start: int
    minutes: int

    @classmethod
    def parse(cls, text: str, usual_minutes: int | None = None) -> "Span":
        """Parse `[NAME=]FROM[-TO]`. A span without an end lasts `usual_minutes`, and is refused if that is None."""
        found = _SPAN.fullmatch(text.strip())
        if found is None or (found[4] is None and usual_minutes is None):
            raise UserError(f"{text!r} is not a span of clock times; write it like 23:00-07:30")
        start = 60 * int(found[2]) + int(found[3])
        minutes = usual_minutes if found[4] is None else (60 * int(found[4]) + int(found[5]) - start) % _DAY
        if not minutes:
            raise UserError(f"{text!r} ends when it starts")
        return cls(found[1] or _meal_name(start), start, minutes)


@dataclass(frozen=True)
class Schedule:
    """A schedule says when everybody sleeps and eats, by the local clock."""

    sleep: Span | None = None
    meals: tuple[Span, ...] = ()
    """Without these, each person's logged meals are used."""

    @classmethod
    def parse(cls, sleep: str | None = None, meals: Iterable[str] = ()) -> "Schedule":
        """Parse `sleep` like "23:00-07:30", and each meal like "13:00", "13:00-13:45" or "snack=16:00-16:10"."""
        spans = tuple(Span.parse(meal, _HALF_HOUR) for meal in meals)
        return cls(None if sleep is None else Span.parse(sleep), spans)

    def masks(self, times: pd.DatetimeIndex, logged: Sequence[pd.Timestamp]) -> dict[tuple[str, str], Mask]:
        """Return a mask of these local times for each period and window. Meals with one name are pooled."""
        clock = np.asarray(times.hour * 60 + times.minute)
        masks: dict[tuple[str, str], Mask] = {}
        for name, since, minutes in self._meals(times, clock, logged):
            edges = (-_HALF_HOUR, 0, minutes, minutes + _HALF_HOUR, minutes + 2 * _HALF_HOUR)
            for window, start, end in zip(MEAL_WINDOWS, edges, edges[1:], strict=False):
                masks[name, window] = masks.get((name, window), False) | ((since > start) & (since <= end))
        if self.sleep:
            asleep = (clock - self.sleep.start - 1) % _DAY < self.sleep.minutes
            masks["day", "wake"], masks["day", "sleep"] = ~asleep, asleep
        return masks

    def _meals(
        self, times: pd.DatetimeIndex, clock: NDArray[np.int64], logged: Sequence[pd.Timestamp]
    ) -> Iterator[tuple[str, NDArray[np.int64], int]]:
        """Yield each meal's name, the minutes from its start to each time, and its length in minutes."""
        for meal in self.meals:
            yield meal.name, (clock - meal.start + _HALF_HOUR) % _DAY - _HALF_HOUR, meal.minutes
        for start in () if self.meals else logged:
            since = np.asarray((times - start) // pd.Timedelta(minutes=1))
            yield _meal_name(start.hour * 60 + start.minute), since, _HALF_HOUR


def checked_zone(name: str) -> str:
    """Return the time zone's proper name, or raise `UserError` if there is no such zone."""
    try:
        return time_zone(name).key
    except ValueError as error:
        raise UserError(str(error)) from None


def _meal_name(minute_of_day: int) -> str:
    hour = minute_of_day // 60
    return "breakfast" if 4 <= hour < 11 else "lunch" if 11 <= hour < 16 else "dinner"
