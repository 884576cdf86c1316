"""One tap of the tapping test."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Pixels = Annotated[float, Meta(ge=-100_000, le=100_000)]


class Tap(Struct, frozen=True, omit_defaults=True):
    x: Pixels
    y: Pixels
    xt: Pixels
    yt: Pixels
    circles: Literal[2, 3, 5]
    rt: Annotated[float, Meta(gt=0, le=120)]
    dpi: Annotated[float, Meta(ge=50, le=1000)] | None = None
    """How many of the coordinates' units make an inch."""
