"""Simulate people who weigh themselves daily and visit a clinic every sixth day. Every third is ill, and wastes."""

from typing import NamedTuple

import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Record
from physiostream.monitor.times import DAY, HOUR, MINUTE

WRONG_WEIGHINGS = 0.02
"""This share of weighings comes from somebody else on the scale, or from holding a bag."""
_ILL_ANSWERS: tuple[Record, ...] = (
    {"intake": "usual", "symptoms": ["fatigue"], "activity": "normal"},
    {"intake": "less", "symptoms": ["fatigue", "no_appetite"], "activity": "reduced"},
    {"intake": "little_solid", "symptoms": ["fatigue", "no_appetite", "nausea"], "activity": "resting_under_half_day"},
)
_WELL_ANSWERS: Record = {"intake": "usual", "symptoms": [], "activity": "normal"}


class Person(NamedTuple):
    """These are one person's hidden traits."""

    male: bool
    birth_year: int
    height_cm: float
    first_weight_kg: float
    loss_a_day: float
    """At first, this share of the first weight is lost each day. The loss slows as it nears 30%."""

    def lost(self, day: float) -> float:
        """Return the share of the first weight that has been lost by `day`."""
        return float(0.3 * -np.expm1(-self.loss_a_day * day / 0.3))

    def weight_kg(self, day: float) -> float:
        """Return the true weight on `day`."""
        return self.first_weight_kg * (1 - self.lost(day))


def draw_person(rng: np.random.Generator, index: int) -> Person:
    """Draw a person at random. Every third one, from the first, loses weight."""
    male = bool(rng.random() < 0.5)
    height = round(rng.normal(176 if male else 163, 6))
    loss = rng.uniform(0.0015, 0.0022) if index % 3 == 0 else 0.0
    return Person(male, int(rng.integers(1945, 1985)), height, rng.uniform(23, 29) * (height / 100) ** 2, loss)


def feed(rng: np.random.Generator, index: int, start: int, days: float) -> list[Record]:
    """Return one person's records."""
    return records(rng, draw_person(rng, index), start, days)


def records(rng: np.random.Generator, person: Person, start: int, days: float) -> list[Record]:
    """Return the records of a person's profile, daily weights and clinic visits."""
    # A minute in, so that it shares no identity with another simulator's profile.
    profile = {"signal": "profile", "sex": "male" if person.male else "female", "birth_year": person.birth_year}
    sent = [profile | {"time": start + MINUTE}, _sample("height", start + MINUTE, person.height_cm, "cm")]
    for day in range(int(np.ceil(days))):
        weight = person.weight_kg(day) + rng.normal(0, 0.3)
        if day and rng.random() < WRONG_WEIGHINGS:
            weight += rng.choice([-1, 1]) * rng.uniform(4, 15)
        sent.append(_sample("weight", start + day * DAY + int(rng.integers(2, 60)) * MINUTE, weight, "kg"))
        if day % 6 == 0:
            sent += _visit(rng, person, day, start + day * DAY + 2 * HOUR)
    return [record for record in sent if record["time"] < start + days * DAY]


def _visit(rng: np.random.Generator, person: Person, day: int, time: int) -> list[Record]:
    """Return the records of one clinic visit. The labs' noise is that of real retests."""
    lost, ill = person.lost(day), person.loss_a_day > 0
    answers = _ILL_ANSWERS[min(day // 6, len(_ILL_ANSWERS) - 1)] if ill else _WELL_ANSWERS
    lean = (0.74 if person.male else 0.66) * person.weight_kg(day)
    return [
        _sample("albumin", time, rng.normal(43 - 55 * lost, 1.4), "g/L"),
        _sample("fat_free_mass", time, rng.normal(lean, 0.6), "kg"),
        _sample("hemoglobin", time, rng.normal((150 if person.male else 135) - 130 * lost, 3.9), "g/L"),
        _sample("lymphocytes", time, rng.lognormal(np.log(2) - 3 * lost, 0.15), "10*9/L"),
        {
            "signal": "nutrition_survey",
            "time": time,
            "answers": answers | {"inflammation": ill, "malabsorption": False},
        },
        _sample("platelets", time, rng.lognormal(np.log(250) + 1.5 * lost, 0.08), "10*9/L"),
    ]


def _sample(signal: str, time: int, value: float, unit: str) -> Record:
    return {"signal": signal, "time": time, "value": round(float(value), 1), "unit": unit}


def assessments(rng: np.random.Generator, count: int) -> tuple[list[Record], Floats]:
    """Return a table for `train nutrition`, with invented labels, and each row's true probability of each category.

    The probabilities are nonlinear, interact, and differ by sex. BMI and age add no information. The table is only for
    testing the training.
    """
    male, illness = rng.random(count) < 0.5, rng.normal(size=count)
    albumin, hemoglobin, plr, ffmi, loss = 0.5 * illness + 0.87 * rng.normal(size=(5, count))
    loss = np.round(np.maximum(2 + 3.5 * loss, -3), 1)
    points = np.searchsorted([2, 3, 5, 10], loss, side="right")
    risk = 0.7 * points + 1.3 * np.maximum(albumin, 0) + 0.4 * plr + np.where(male, 0.9, 0.4) * ffmi
    risk += 0.5 * hemoglobin + 0.5 * np.maximum(albumin, 0) * np.maximum(plr, 0)
    at_most = 1 / (1 + np.exp(risk[:, None] - [0.9, 3.4]))
    categories = (rng.random((count, 1)) > at_most).sum(axis=1)
    lean = np.maximum(np.where(male, 18.5, 15.5) - 1.8 * ffmi, 8)
    columns = {
        "subject": np.char.add("p", np.arange(count).astype(str)),
        "sex": np.where(male, "male", "female"),
        "age": rng.integers(25, 85, count),
        "bmi": np.round(lean + rng.gamma(6, 1.2, count), 1),
        "albumin_g_l": np.round(39 - 4.5 * albumin, 1),
        "hemoglobin_g_l": np.round(np.where(male, 135, 120) - 16 * hemoglobin),
        "plr": np.round(160 * np.exp(0.45 * plr)),
        "ffmi": np.round(lean, 1),
        "weight_loss_1m_pct": loss,
        "pg_sga": rng.integers(np.array([0, 4, 9])[categories], np.array([4, 9, 20])[categories]),
    }
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells], np.diff(at_most, prepend=0, append=1)
