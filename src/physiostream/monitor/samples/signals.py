"""This is the registry of signals, with their stored units, plausible ranges and freshness limits."""

from collections.abc import Container
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

import msgspec

from physiostream.monitor.samples.details.meal import Meal
from physiostream.monitor.samples.details.nutrition_survey import NutritionSurvey
from physiostream.monitor.samples.details.profile import Profile
from physiostream.monitor.samples.details.tap import Tap
from physiostream.monitor.samples.units import CELLS, DURATION, LENGTH, MASS, SCALE, Units, concentration, spelling
from physiostream.monitor.times import DAY, HOUR, MINUTE

Censored = Literal["below", "above"]

_BOUND_REACH = 2
"""A lab's bound may lie this many times beyond the extremes. A wrong unit is out by ten times or more."""


class MixUp(NamedTuple):
    """Numbers between `low` and `high`, without the ends, are far more often another unit's than real in `unit`."""

    unit: str
    low: float
    high: float
    except_for: Container[float] = ()


@dataclass(frozen=True, slots=True)
class Signal:
    """Describes something that a device or a lab measures: one number with a unit, or else the fields in `details`."""

    name: str
    unit: str = ""
    low: float = 0.0
    high: float = 0.0
    """From `low` to `high` is the usual range, which is accepted in any unit."""
    units: Units = field(default_factory=dict, repr=False)
    fresh_ms: int = 3 * HOUR
    """An older sample no longer describes the present. A stream with no sample for this long is silent."""
    streams: bool = False
    """Worn sensors stream. One device at a time feeds the tracks, and their silence is noticed."""
    sensor_range: tuple[float, float] | None = None
    """What a device means by "Low" and "High"."""
    details: type[msgspec.Struct] | None = None
    extremes: tuple[float, float] | None = None
    """How far beyond the usual range an ill person can go. Such a value is accepted unless it is one of `mix_ups`."""
    mix_ups: tuple[MixUp, ...] = ()

    @property
    def takeover_ms(self) -> int:
        """The gap after which another device takes over. It is under the silence limit, and over 15 minutes."""
        return self.fresh_ms * 2 // 3 if self.streams else 0

    @property
    def measurable(self) -> tuple[float, float]:
        """The values between these are measurements. At or beyond them, a sensor may only mean Low or High."""
        floor, ceiling = self.sensor_range or (self.low, self.high)
        return floor, 0.999 * ceiling  # in mmol/L, High is written as 22.2, which is a little under 400 mg/dL

    def factor(self, unit: str) -> float | None:
        """Return the factor that turns a value in `unit` into the stored unit, or None for a wrong unit."""
        if unit == self.unit:
            return 1.0
        size = self.units.get(spelling(unit))
        # Twelve digits, so that 1 ug/L is exactly 1 ng/mL and a resend in the other unit is a duplicate.
        return None if size is None else float(f"{size / self.units[spelling(self.unit)]:.12g}")

    def accepts(self, value: float, factor: float = 1.0, censored: Censored | None = None) -> bool:
        """Return whether a person can have `value`. It is in the stored unit, and was sent in one with this factor.

        >>> glucose = SIGNALS["glucose"]
        >>> glucose.accepts(9), glucose.accepts(9, glucose.factor("mmol/L")), glucose.accepts(9, censored="below")
        (False, True, True)
        """
        if self.low <= value <= self.high:
            return True
        lowest, highest = self.extremes or (self.low, self.high)
        if censored == "below" and value < self.low:  # a bound this low is a low in any unit
            return value >= lowest / _BOUND_REACH
        if censored == "above" and value > self.high:
            value /= _BOUND_REACH
        return lowest <= value <= highest and not any(
            self.factor(unit) == factor and low < value / factor < high and value / factor not in real
            for unit, low, high, real in self.mix_ups
        )


def _molecule(grams_per_mole: float) -> Units:
    return concentration(g=1, mol=grams_per_mole)


APPETITE_SCALES = ("hunger", "fullness", "satiety", "desire_to_eat")
STUCK_MINUTES = 180
"""A stream that repeats one value for longer is stuck. In 727,000 real glucose samples, the longest run was 135."""
_LAB_FRESH_MS = 30 * DAY  # results come back days after the draw, and still describe the person

# Under 18, a number is an everyday glucose in mmol/L. But meters in mg/dL read whole numbers from 10, so those pass.
_GLUCOSE_MIX_UPS = (MixUp("mg/dL", 0, 18, except_for=range(10, 18)), MixUp("mmol/L", 83, inf))

# The ranges are wide on purpose: they catch a wrong unit or a broken sensor, never an ill person.
SIGNALS: dict[str, Signal] = {
    signal.name: signal
    for signal in (
        Signal("leptin", "ng/mL", 0, 1000, _molecule(16_026), streams=True, extremes=(0, 2000)),
        Signal(
            "cortisol",
            "nmol/L",
            0,
            10_000,
            _molecule(362.46),
            streams=True,
            extremes=(0, 30_000),
            mix_ups=(MixUp("ug/dL", 362, inf),),
        ),
        Signal("glp1", "pmol/L", 0, 2000, _molecule(3297.7), extremes=(0, 5000)),
        Signal("cck", "pmol/L", 0, 500, _molecule(1143.3), extremes=(0, 2000)),  # as CCK-8, the assays' standard
        Signal("pyy", "pg/mL", 0, 10_000, _molecule(4049.5), extremes=(0, 20_000)),  # as PYY 3-36
        Signal("ghrelin", "pg/mL", 0, 20_000, _molecule(3370.9), extremes=(0, 100_000)),
        Signal(
            "insulin",
            "m[IU]/L",
            0,
            5000,
            concentration(g=1, mol=5808, iu=5808 * 6e-9),  # 1 IU is 6 nmol
            extremes=(0, 100_000),
            mix_ups=(MixUp("U/L", 5, inf), MixUp("nmol/L", 30, inf)),
        ),
        Signal(
            "glucose",
            "mg/dL",
            20,
            1500,
            _molecule(180.156),
            30 * MINUTE,
            streams=True,
            sensor_range=(40, 400),
            extremes=(1, 3000),
            mix_ups=_GLUCOSE_MIX_UPS,
        ),
        *(Signal(scale, "mm", 0, 100, SCALE) for scale in APPETITE_SCALES),
        Signal("meal", details=Meal),
        Signal("tap", fresh_ms=2 * DAY, details=Tap),
        Signal("stride", "s", 0.1, 120, DURATION, 2 * DAY),
        Signal("weight", "kg", 10, 650, MASS, _LAB_FRESH_MS, extremes=(0.2, 700)),
        Signal("fat_free_mass", "kg", 5, 200, MASS, _LAB_FRESH_MS, extremes=(0.2, 250)),
        Signal("height", "cm", 50, 280, LENGTH, _LAB_FRESH_MS, extremes=(20, 280)),
        Signal(
            "albumin", "g/L", 8, 80, _molecule(66_500), _LAB_FRESH_MS, extremes=(1, 100), mix_ups=(MixUp("g/L", 0, 6),)
        ),
        Signal(
            "hemoglobin",
            "g/L",
            25,
            260,
            _molecule(16_114.5),  # moles count the monomer
            _LAB_FRESH_MS,
            extremes=(5, 300),
            mix_ups=(MixUp("g/L", 0, 18), MixUp("mmol/L", 16, inf)),
        ),
        Signal("platelets", "10*9/L", 0, 5000, CELLS, _LAB_FRESH_MS, extremes=(0, 10_000)),
        Signal("lymphocytes", "10*9/L", 0, 500, CELLS, _LAB_FRESH_MS, extremes=(0, 900)),
        Signal("profile", fresh_ms=_LAB_FRESH_MS, details=Profile),
        Signal("nutrition_survey", fresh_ms=_LAB_FRESH_MS, details=NutritionSurvey),
    )
}
