"""Simulate people who take the tapping test and a walk once a day. Every third drops a stage; the rest stay healthy.

Severity counts stages, from 0 (healthy) to 4 (advanced). The paper's taps set the spread within a sitting. The spread
between days is an assumption: no public recording follows people over time.
"""

import math
from dataclasses import dataclass

import numpy as np

from physiostream.monitor.events import Record
from physiostream.monitor.times import DAY, HOUR, MINUTE, SECOND

_ROUND = (2, 2, 3, 3, 3, 5, 5, 5, 5, 5)  # the paper's ten taps
_MODE_DIFFICULTY = {2: -0.3, 3: 0.0, 5: 0.3}
_SCREEN = np.array([720, 1280])
_MARGIN = 100

# The typical tap at each severity. Those from 0 to 4 score near 8.3, 6.8, 5.3, 3.8 and 2.3, each within its stage.
_SEVERITIES = (-1, 0, 1, 2, 3, 4, 5)
_REACTION_S = (0.5, 0.6, 0.75, 0.9, 1.1, 1.4, 1.8)
_AIM_SD_PIXELS = (5, 13, 26, 43, 76, 140, 230)

_HEALTHY_STRIDE_CV, _STRIDE_CV_PER_STAGE = 0.024, 1.6
_STRIDES_A_WALK, _STRIDES_BETWEEN_TURNS, _PAUSE_PROBABILITY = 150, 40, 0.005


@dataclass(frozen=True)
class Person:
    """These are one person's hidden traits. From `drop_day` on, they are `drop` stages worse."""

    severity: float = 0.0
    drop_day: float = math.inf
    drop: float = 1.0
    rounds: int = 3
    daily_sd: float = 0.15
    bad_day_probability: float = 0.02
    """On a bad day a person is one or two stages worse, and the next day as before."""

    def severity_on(self, day: int, rng: np.random.Generator) -> float:
        """Draw the person's severity on one day."""
        bad_day = rng.uniform(1, 2) if rng.random() < self.bad_day_probability else 0.0
        return self.severity + self.drop * (day >= self.drop_day) + bad_day + rng.normal(0, self.daily_sd)


def feed(rng: np.random.Generator, index: int, start: int, days: float) -> list[Record]:
    """Return one person's taps and strides, in time order."""
    person = Person(rng.uniform(-0.2, 0.1), drop_day=int(0.6 * days) if index % 3 == 0 else math.inf)
    records = taps(rng, person, start, math.ceil(days)) + strides(rng, person, start, math.ceil(days))
    return sorted((one for one in records if one["time"] < start + days * DAY), key=lambda one: one["time"])


def taps(rng: np.random.Generator, person: Person, start: int, days: int) -> list[Record]:
    """Return the records of one tapping test a day."""
    records = []
    for day in range(days):
        time, severity = start + day * DAY + int(rng.integers(30 * MINUTE)), person.severity_on(day, rng)
        for circles in _ROUND * person.rounds:
            tap = _tap(rng, severity + _MODE_DIFFICULTY[circles])
            time += round(tap["rt"] * SECOND)
            records.append({"signal": "tap", "time": time, "circles": circles, **tap})
    return records


def strides(rng: np.random.Generator, person: Person, start: int, days: int) -> list[Record]:
    """Return the records of one walk a day, with its turns and pauses."""
    records, usual = [], rng.uniform(1.0, 1.2)
    for day in range(days):
        cv = _HEALTHY_STRIDE_CV * _STRIDE_CV_PER_STAGE ** person.severity_on(day, rng)
        lengths = usual * rng.lognormal(0, cv, _STRIDES_A_WALK)
        lengths[_STRIDES_BETWEEN_TURNS::_STRIDES_BETWEEN_TURNS] *= 1.4
        lengths += (rng.random(len(lengths)) < _PAUSE_PROBABILITY) * rng.uniform(3, 30, len(lengths))
        time = start + day * DAY + HOUR + int(rng.integers(2 * HOUR))
        for length in lengths.round(3).tolist():
            time += round(length * SECOND)
            records.append({"signal": "stride", "time": time, "value": length, "unit": "s"})
    return records


def _tap(rng: np.random.Generator, severity: float) -> Record:
    target = rng.integers(_MARGIN, _SCREEN - _MARGIN)
    touch = (target + rng.normal(0, np.interp(severity, _SEVERITIES, _AIM_SD_PIXELS), 2)).clip(0, _SCREEN)
    rt = float(np.interp(severity, _SEVERITIES, _REACTION_S)) * rng.lognormal(0, 0.35)
    return {"x": int(target[0]), "y": int(target[1]), "xt": round(touch[0]), "yt": round(touch[1]), "rt": round(rt, 3)}
