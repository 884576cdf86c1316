"""Simulate plasma leptin: a hidden drive, the pulses that it causes, their clearance, and an imperfect assay.

The people follow published ranges: 29 to 45 pulses a day, with lognormal intervals and gamma sizes; means of 12 to 42
ng/mL that rise by half or more to a peak after midnight; a half-life from 25 minutes to hours; an assay CV of 3 to 8%.
Nothing is published on how the drive divides between pulse rate and size, so people take every share.
"""

from dataclasses import dataclass

import numpy as np

from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Record
from physiostream.monitor.times import DAY, MINUTE

_DAY = DAY // MINUTE
_RUN_IN = 2 * _DAY  # plasma and the drive are in their steady state by minute 0


@dataclass(frozen=True)
class Person:
    """These are one person's hidden traits.

    Times are in minutes. The drive is the logarithm of secretion, relative to its usual rate.
    """

    mean_level: float = 30.0
    half_life: float = 40.0
    infusion_rate: float = 0.16
    basal_share: float = 0.2
    """This part of secretion is not in pulses. At 1 there are no pulses."""
    pulses_a_day: float = 34.0
    interval_spread: float = 0.45
    size_spread: float = 0.4
    rate_share: float = 0.5
    """This part of the drive acts on the pulse rate. The rest acts on pulse size."""
    rhythm: float = 0.25
    overtone: float = 0.0
    """This is the size of a 12-hour wave, relative to the daily one. It skews the day."""
    peak: float = 60.0
    """The drive peaks this long after midnight."""
    wander: float = 0.08
    wander_minutes: float = 300.0
    assay_cv: float = 0.05
    shift_day: float = np.inf
    """From this day on, the person lives `shift_hours` later."""
    shift_hours: float = 8.0

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Person":
        """Draw a person at random."""
        return cls(
            mean_level=rng.uniform(10, 50),
            half_life=20 * 7 ** (rng.uniform() ** 1.5),
            infusion_rate=rng.uniform(0.1, 0.25),
            basal_share=rng.uniform(0, 0.5),
            pulses_a_day=rng.uniform(28, 45),
            interval_spread=rng.uniform(0.3, 0.6),
            size_spread=rng.uniform(0.3, 0.55),
            rate_share=rng.uniform(),
            rhythm=rng.uniform(0.18, 0.32),
            overtone=rng.uniform(-0.3, 0.3),
            peak=rng.normal(30, 75),
            wander=rng.uniform(0.04, 0.14),
            wander_minutes=rng.uniform(120, 600),
            assay_cv=rng.uniform(0.03, 0.085),
        )


@dataclass(frozen=True)
class Sensor:
    """A sensor says how plasma is sampled. Its faults are counted per day."""

    interval: tuple[int, int] = (10, 10)
    """These are the shortest and longest waits between samples, in minutes."""
    spikes: float = 0.0
    dropouts: float = 0.0
    """A dropout is a spell of 20 minutes to 2 hours in which the sensor reads next to nothing."""
    gaps: float = 0.0
    """A gap is a spell of 1 to 8 hours without samples."""


@dataclass(frozen=True)
class Recording:
    """A recording holds samples, and the true drive and pulses behind them."""

    minutes: Floats
    values: Floats
    drive: Floats
    """This is the true drive at each sample."""
    onsets: Floats
    sizes: Floats

    def records(self, start: int) -> list[Record]:
        """Return the samples as records, with minute 0 at `start` in Unix milliseconds."""
        return [
            {"signal": "leptin", "time": start + round(minute * MINUTE), "value": value, "unit": "ng/mL"}
            for minute, value in zip(self.minutes.tolist(), self.values.round(2).tolist(), strict=True)
        ]


def simulate(
    rng: np.random.Generator, person: Person, days: float, sensor: Sensor | None = None, clock: float = 0.0
) -> Recording:
    """Simulate `days` of one person's samples. `clock` is the time of day at minute 0, in minutes."""
    sensor = sensor or Sensor()
    grid = np.arange(-_RUN_IN, days * _DAY + 1)
    drive = _drive(rng, person, grid, clock)
    pulses = _pulses(rng, person, drive)
    basal = person.basal_share * np.exp(drive)
    clearance = np.log(2) / person.half_life
    age = np.arange(_RUN_IN)
    infusion = person.infusion_rate
    response = infusion / (infusion - clearance) * (np.exp(-clearance * age) - np.exp(-infusion * age))
    to_level = person.mean_level * clearance
    plasma = to_level * np.convolve(pulses + basal, response)[: len(grid)]

    waits = rng.integers(*sensor.interval, len(grid) // sensor.interval[0], endpoint=True)
    minutes = np.cumsum(np.append(0.0, waits))
    minutes = minutes[(minutes < days * _DAY) & ~_in_spells(rng, minutes, days, sensor.gaps, 60, 480)]
    values = np.interp(minutes, grid, plasma) * np.exp(rng.normal(0, person.assay_cv, len(minutes)))
    spiked = rng.uniform(size=len(minutes)) * len(minutes) < sensor.spikes * days
    values[spiked] *= rng.choice([0.4, 2.0, 3.0, 5.0], spiked.sum())
    dropped = _in_spells(rng, minutes, days, sensor.dropouts, 20, 120)
    values[dropped] = rng.uniform(0, 0.02 * person.mean_level, dropped.sum())
    seen = (pulses > 0) & (grid >= 0)
    return Recording(
        minutes, values.clip(0, 1000), np.interp(minutes, grid, drive), grid[seen], to_level * pulses[seen]
    )


def feed(rng: np.random.Generator, index: int, start: int, days: float) -> list[Record]:
    """Return one person's records.

    Every third person, from the first, has a strong rhythm. Every fifth works nights.
    """
    traits = vars(Person.draw(rng))
    if index % 3 == 0:
        traits["rhythm"] = 0.4
    if index % 5 == 4:
        traits["peak"] += 10 * 60
    return simulate(rng, Person(**traits), days, clock=start % DAY / MINUTE).records(start)


def _drive(rng: np.random.Generator, person: Person, grid: Floats, clock: float) -> Floats:
    delay = 60 * person.shift_hours * (grid >= person.shift_day * _DAY)
    angle = 2 * np.pi * (grid + clock - person.peak - delay) / _DAY
    memory = np.exp(-np.arange(_RUN_IN) / person.wander_minutes)
    wander = np.convolve(rng.normal(size=len(grid)), memory / np.linalg.norm(memory))[: len(grid)]
    return np.asarray(person.rhythm * (np.cos(angle) + person.overtone * np.sin(2 * angle)) + person.wander * wander)


def _pulses(rng: np.random.Generator, person: Person, drive: Floats) -> Floats:
    """Return what pulses secrete in each minute. They are a renewal process, on a clock that the drive speeds up."""
    interval = _DAY / person.pulses_a_day
    clock = np.cumsum(np.exp(person.rate_share * drive)) / interval
    spread = person.interval_spread
    ticks = np.cumsum(rng.lognormal(-(spread**2) / 2, spread, 2 * int(clock[-1])))
    onsets = np.searchsorted(clock, ticks[ticks < clock[-1]])
    shape = person.size_spread**-2
    sizes = rng.gamma(shape, 1 / shape, len(onsets)) * np.exp((1 - person.rate_share) * drive[onsets])
    return np.asarray(np.bincount(onsets, sizes, len(drive)) * interval * (1 - person.basal_share))


def _in_spells(
    rng: np.random.Generator, minutes: Floats, days: float, a_day: float, shortest: int, longest: int
) -> np.typing.NDArray[np.bool_]:
    starts = rng.uniform(0, days * _DAY, rng.poisson(a_day * days))
    ends = starts + rng.uniform(shortest, longest, len(starts))
    return np.asarray(((minutes[:, None] >= starts) & (minutes[:, None] < ends)).any(axis=1))
