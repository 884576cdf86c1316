"""A `profile` sample gives facts about a person that seldom change."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, Struct


def time_zone(name: str) -> ZoneInfo:
    """Return the zone with this IANA name, or raise a `ValueError` that says how to write one."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; give an IANA name such as Europe/Paris") from None


class Profile(Struct, frozen=True, omit_defaults=True):
    """Holds the fields of a `profile` sample. A later profile changes only the fields that it gives."""

    sex: Literal["female", "male"] | None = None
    birth_year: Annotated[int, Meta(ge=1890, le=2100)] | None = None
    timezone: Annotated[str, Meta(max_length=64)] | None = None
    asian: bool | None = None
    """GLIM has lower BMI limits for Asian people."""

    def __post_init__(self) -> None:
        if self.timezone is not None:
            time_zone(self.timezone)
