"""Simulate people who log meals and wear a glucose sensor, with blood draws and appetite reports every other morning.

Of every three, the first has an occasional low at night, and the second has slow, high peaks as in type 2 diabetes and
is tested for GLP-1 alone. The curves have plausible shapes and sizes; they are no model of physiology.
"""

from typing import NamedTuple

import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Record
from physiostream.monitor.samples.signals import APPETITE_SCALES, SIGNALS
from physiostream.monitor.times import DAY, MINUTE


class Food(NamedTuple):
    """This is a portion of food. Nutrients are grams in 100 g. The true `gi` is sent only if the food is `listed`."""

    name: str
    grams: float
    carb: float
    fibre: float
    protein: float
    fat: float
    gi: float
    listed: bool = False

    @property
    def energy_kcal(self) -> float:
        """Return the portion's energy."""
        return self.grams / 100 * (4 * self.carb + 2 * self.fibre + 4 * self.protein + 9 * self.fat)

    @property
    def load(self) -> float:
        """Return the portion's glycemic load."""
        return self.grams * self.carb * self.gi / 10_000


class Meal(NamedTuple):
    """A meal is the foods that are eaten at one minute, counted from the start."""

    minute: int
    foods: list[Food]


class Truth(NamedTuple):
    """This is what one person really ate, and what their levels really were."""

    meals: list[Meal]
    levels: dict[str, Floats]
    """This holds each signal at each minute from the start, without measurement error."""


_REFERENCE = Food("glucose drink", 250, 20, 0, 0, 0, 100, True)
_BREAKFASTS = (
    (Food("porridge", 300, 11, 1.7, 2.5, 1.5, 55, True), Food("banana", 120, 20, 2.6, 1.1, 0.3, 51)),
    (Food("white toast", 80, 50, 2.7, 9, 3.5, 75, True), Food("scrambled eggs", 120, 1.6, 0, 10, 11, 30)),
    (Food("corn flakes", 50, 81, 3.3, 7.5, 0.4, 81, True), Food("milk", 250, 4.8, 0, 3.3, 2, 35)),
)
_MAINS = (
    (Food("white rice", 220, 28, 0.4, 2.7, 0.3, 73, True), Food("chicken curry", 250, 5, 1.2, 12, 7, 45)),
    (Food("spaghetti", 250, 29, 1.8, 5.8, 0.9, 49), Food("meat sauce", 180, 6, 1.3, 8, 7, 40)),
    (Food("lentil stew", 350, 12, 5, 7, 3, 32), Food("rye bread", 70, 42, 5.8, 8.5, 3.3, 58, True)),
    (Food("boiled potatoes", 250, 18, 1.8, 1.9, 0.1, 78, True), Food("salmon", 160, 0, 0, 22, 12, 0)),
)
_SNACKS = ((Food("apple", 180, 11.4, 2.4, 0.3, 0.2, 36, True),), (Food("biscuits", 40, 66, 2.5, 6, 20, 60),))
_MENUS = ((7.5, _BREAKFASTS, 1.0), (12.5, _MAINS, 1.0), (16, _SNACKS, 0.5), (19, _MAINS, 1.0))  # hour, probability

# The fasting level, the log of the peak over it after 500 kcal, the minutes to that peak, and the assay's error.
_HORMONES = {
    "glp1": (14, 0.7, 35, 0.12),
    "cck": (0.8, 1.4, 25, 0.2),
    "pyy": (95, 0.5, 90, 0.08),
    "ghrelin": (190, -0.45, 70, 0.1),
    "insulin": (8, 1.9, 45, 0.08),
}
_DRAWS = (-10, 15, 30, 45, 60, 90, 120, 180)
_SENSOR_MINUTES = 5


def feed(rng: np.random.Generator, index: int, start: int, days: float) -> list[Record]:
    """Return one person's records."""
    return records(rng, draw_truth(rng, index, start, days), index, start)


def draw_truth(rng: np.random.Generator, index: int, start: int, days: float) -> Truth:
    """Draw one person's meals, and the glucose, hormones and appetite that follow from them."""
    minutes = int(np.ceil(days * DAY / MINUTE))
    clock = start // MINUTE % 1440 + np.arange(minutes)
    meals = [meal for meal in _meals(rng, start // MINUTE % 1440, days) if 0 <= meal.minute < minutes]
    sizes = np.array([sum(food.energy_kcal for food in meal.foods) / 500 for meal in meals])
    loads = np.array([sum(food.load for food in meal.foods) / 35 for meal in meals])

    def response(amounts: Floats, peak_minutes: float, sharpness: float) -> Floats:
        """Each meal adds a gamma-shaped wave, whose height grows ever more slowly with its amount."""
        total = np.zeros(minutes)
        for meal, amount in zip(meals, amounts, strict=True):
            phase = np.arange(min(minutes - meal.minute, 900)) / (peak_minutes * rng.lognormal(0, 0.12))
            wave = (phase * np.exp(1 - phase)) ** sharpness * rng.lognormal(0, 0.15) * 2 * amount / (1 + amount)
            total[meal.minute : meal.minute + len(wave)] += wave
        return total

    levels = {}
    for name, (fasting, rise, peak, _) in _HORMONES.items():
        wave = response(loads if name == "insulin" else sizes, peak, 1)
        shape = 1 + np.expm1(rise) * wave if rise > 0 else np.exp(rise * wave)
        levels[name] = fasting * rng.lognormal(0, 0.25) * shape * np.exp(0.08 * _wander(rng, minutes, 120))
    fasting, rise, peak = (135, 95, 75) if index % 3 == 1 else (95, 48, 45)
    glucose = fasting * rng.lognormal(0, 0.04) + rise * rng.lognormal(0, 0.12) * response(loads, peak, 2)
    glucose += 4 * np.cos(2 * np.pi * (clock - 420) / 1440) + 4 * _wander(rng, minutes, 60)
    if index % 3 == 0:
        for night in np.flatnonzero(clock % (3 * 1440) == 1440 + 180):
            depth = np.exp(-(((np.arange(minutes) - night) / 50) ** 2))
            glucose += (rng.uniform(46, 62) - glucose) * depth
    levels["glucose"] = glucose
    sated = np.tanh(0.7 * response(sizes, 30, 0.35)) * rng.uniform(55, 70) + 4 * _wander(rng, minutes, 90)
    for scale, direction in zip(APPETITE_SCALES, (-1, 1, 1, -1), strict=True):
        levels[scale] = (50 - direction * rng.normal(20, 4) + direction * sated).clip(0, 100)
    return Truth(meals, levels)


def _meals(rng: np.random.Generator, first_minute: int, days: float) -> list[Meal]:
    """Draw the meals. On every fifth day a glucose drink stands in for breakfast."""
    meals, habit = [], rng.normal(0, 25)
    for day in range(int(days) + 2):
        for hour, menu, probability in _MENUS:
            portion = rng.lognormal(0, 0.15)
            foods = [food._replace(grams=round(food.grams * portion)) for food in menu[rng.integers(len(menu))]]
            minute = round(day * 1440 + hour * 60 + habit + rng.uniform(-30, 30)) - first_minute
            if rng.random() < probability:
                meals.append(Meal(minute, [_REFERENCE] if menu is _BREAKFASTS and day % 5 == 1 else foods))
    return meals


def _wander(rng: np.random.Generator, length: int, knot_spacing: float) -> Floats:
    """Return slow noise of about unit size."""
    knots = rng.normal(0, 1.2, int(length / knot_spacing) + 2)
    return np.asarray(np.interp(np.arange(length) / knot_spacing, np.arange(len(knots)), knots), np.float64)


def records(rng: np.random.Generator, truth: Truth, index: int, start: int) -> list[Record]:
    """Return the records that measure `truth`, with their errors, in time order."""

    def sample(signal: str, minute: int, value: float) -> Record:
        time = start + int(minute) * MINUTE
        return {"signal": signal, "time": time, "value": round(float(value), 2), "unit": SIGNALS[signal].unit}

    minutes = len(truth.levels["glucose"])
    sensed = truth.levels["glucose"][::_SENSOR_MINUTES]
    sensed = (sensed * (1 + 0.02 * _wander(rng, len(sensed), 3))).round().clip(40, 400)
    sent = [sample("glucose", i * _SENSOR_MINUTES, value) for i, value in enumerate(sensed)]
    for meal in truth.meals:
        sent.append(_meal_record(meal, start))
        day, clock = divmod(start // MINUTE + meal.minute, 1440)
        tested = clock < 600 and day % 2 == 0
        for minute in (meal.minute + offset for offset in (_DRAWS if tested else (-10, 60))):
            if not 0 <= minute < minutes:
                continue
            for name in (["glp1"] if index % 3 == 1 else _HORMONES) if tested else ():
                sent.append(sample(name, minute, truth.levels[name][minute] * rng.lognormal(0, _HORMONES[name][3])))
            for scale in APPETITE_SCALES if tested else APPETITE_SCALES[:1]:
                sent.append(sample(scale, minute, np.clip(round(rng.normal(truth.levels[scale][minute], 6)), 0, 100)))
    return sorted(sent, key=lambda record: (record["time"], record["signal"]))


def _meal_record(meal: Meal, start: int) -> Record:
    foods = []
    for food in meal.foods:
        nutrients = {"carb_g": food.carb, "fibre_g": food.fibre, "protein_g": food.protein, "fat_g": food.fat}
        nutrients["water_g"] = round(99 - sum(nutrients.values()), 1)
        listed = {"gi": food.gi} if food.listed else {}
        foods.append({"name": food.name, "grams": food.grams, "per_100g": nutrients, **listed})
    reference = {"reference": True} if meal.foods == [_REFERENCE] else {}
    return {"signal": "meal", "time": start + meal.minute * MINUTE, "foods": foods, **reference}
