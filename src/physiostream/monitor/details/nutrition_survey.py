"""Answers to the PG-SGA Short Form."""

from msgspec import Struct


class NutritionSurvey(Struct, frozen=True, omit_defaults=True):
    weight_fell_in_two_weeks: bool | None = None
