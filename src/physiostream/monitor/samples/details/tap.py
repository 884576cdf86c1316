"""A `tap` sample is one tap of the tapping test."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FARTHEST, SLOWEST_S = 100_000, 120
SPARSEST, DENSEST = 50, 1000

Pixels = Annotated[float, Meta(ge=-FARTHEST, le=FARTHEST)]


class Tap(Struct, frozen=True, gc=False, omit_defaults=True):
    """Holds a tap's target (`x`, `y`), its touch (`xt`, `yt`), the circles shown, and the reaction time in seconds."""

    x: Pixels
    y: Pixels
    xt: Pixels
    yt: Pixels
    circles: Literal[2, 3, 5]
    rt: Annotated[float, Meta(gt=0, le=SLOWEST_S)]
    dpi: Annotated[float, Meta(ge=SPARSEST, le=DENSEST)] | None = None
    """How many of the coordinates' units make an inch."""
