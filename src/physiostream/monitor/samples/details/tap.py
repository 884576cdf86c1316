"""One tap of the tapping test."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FARTHEST, SLOWEST_S = 100_000, 120
SPARSEST, DENSEST = 50, 1000

Pixels = Annotated[float, Meta(ge=-FARTHEST, le=FARTHEST)]


class Tap(Struct, frozen=True, gc=False, omit_defaults=True):
    x: Pixels
    y: Pixels
    xt: Pixels
    yt: Pixels
    circles: Literal[2, 3, 5]
    rt: Annotated[float, Meta(gt=0, le=SLOWEST_S)]
    dpi: Annotated[float, Meta(ge=SPARSEST, le=DENSEST)] | None = None
    """How many of the coordinates' units make an inch."""
