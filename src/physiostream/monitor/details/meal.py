"""A meal, and the foods in it."""

from typing import Annotated

from msgspec import Meta, Struct

Grams = Annotated[float, Meta(ge=0, le=100)]


class Composition(Struct, frozen=True, omit_defaults=True):
    """What 100 g of a food holds. `carb_g` is available carbohydrate, without fibre."""

    carb_g: Grams
    water_g: Grams | None = None
    ash_g: Grams | None = None
    fibre_g: Grams | None = None
    protein_g: Grams | None = None
    fat_g: Grams | None = None
    energy_kcal: Annotated[float, Meta(ge=0, le=950)] | None = None


class Food(Struct, frozen=True, omit_defaults=True):
    grams: Annotated[float, Meta(ge=0, le=10_000)]
    per_100g: Composition
    gi: Annotated[float, Meta(ge=0, le=150)] | None = None


class Meal(Struct, frozen=True, omit_defaults=True):
    energy_kcal: Annotated[float, Meta(ge=0, le=20_000)] | None = None
    reference: bool = False
    foods: Annotated[tuple[Food, ...], Meta(max_length=200)] = ()
