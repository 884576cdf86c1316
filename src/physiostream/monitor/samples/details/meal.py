"""A `meal` sample lists what was eaten."""

from typing import Annotated

from msgspec import Meta, Struct

Grams = Annotated[float, Meta(ge=0, le=100)]
ROUNDING_G = 5
"""Labels round each nutrient, and tables take them from different assays, so their sums can be this far out."""


class Composition(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """Says what 100 g of a food holds. `carb_g` is available carbohydrate: with sugars, and without fibre."""

    carb_g: Grams
    water_g: Grams | None = None
    ash_g: Grams | None = None
    fibre_g: Grams | None = None
    protein_g: Grams | None = None
    fat_g: Grams | None = None
    energy_kcal: Annotated[float, Meta(ge=0, le=950)] | None = None
    sugars_g: Grams | None = None

    def __post_init__(self) -> None:
        total = self.carb_g + (self.water_g or 0.0) + (self.ash_g or 0.0) + (self.fibre_g or 0.0)
        total += (self.protein_g or 0.0) + (self.fat_g or 0.0)
        if total > 100.0 + ROUNDING_G:
            raise ValueError(f"the nutrients in 100 g add up to {total:g} g; give them per 100 g as eaten")
        if self.sugars_g and self.sugars_g > self.carb_g + ROUNDING_G:
            raise ValueError("sugars_g is more than carb_g, which includes them")


class Food(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """Describes one food of a meal: how much was eaten, what it holds, and its glycemic index if that is known."""

    grams: Annotated[float, Meta(ge=0, le=10_000)]
    per_100g: Composition
    gi: Annotated[float, Meta(ge=0, le=150)] | None = None
    name: Annotated[str, Meta(max_length=500)] | None = None


class Meal(Struct, frozen=True, gc=False, omit_defaults=True):
    """Holds the fields of a `meal` sample. All of them are optional."""

    energy_kcal: Annotated[float, Meta(ge=0, le=20_000)] | None = None
    reference: bool = False
    """The meal that others are measured against: glucose, unless its foods give a `gi`."""
    foods: Annotated[tuple[Food, ...], Meta(max_length=200)] = ()
