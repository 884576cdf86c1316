"""These tables map each spelling of a unit to its factor. UCUM codes and everyday spellings both work."""

from collections.abc import Mapping

Units = Mapping[str, float]

_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "mc": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_LITRES = {"l": 1.0, "dl": 0.1, "100ml": 0.1, "ml": 1e-3, "ul": 1e-6}


def spelling(unit: str) -> str:
    """Return the key of `unit` in these tables. Case can go, because no signal is measured in mega-anything."""
    return unit.casefold().replace("μ", "u").replace(" ", "").replace("³", "3").replace("⁹", "9").replace("×", "x")


def concentration(**amounts: float) -> Units:
    """Return every prefixed amount in every volume. Each of `amounts` is a base unit's size on one scale."""
    if "iu" in amounts:
        amounts |= {"[iu]": amounts["iu"], "u": amounts["iu"]}
    molar = {f"{prefix}m": scale * amounts["mol"] for prefix, scale in _PREFIXES.items() if "mol" in amounts}
    return molar | {
        f"{prefix}{base}/{volume}": scale * size / litres
        for prefix, scale in _PREFIXES.items()
        for base, size in amounts.items()
        for volume, litres in _LITRES.items()
    }


def _powers_of_ten(exponent: int, volume: str) -> list[str]:
    return [f"{times}10{power}{exponent}/{volume}" for times in ("", "x") for power in ("*", "^", "e", "")]


_POUND, _INCH = 0.45359237, 2.54
MASS: Units = {"kg": 1, "g": 1e-3, "[lb_av]": _POUND, "lb": _POUND, "lbs": _POUND, "st": 14 * _POUND}
LENGTH: Units = {"cm": 1, "m": 100, "mm": 0.1, "[in_i]": _INCH, "in": _INCH, "[ft_i]": 12 * _INCH, "ft": 12 * _INCH}
DURATION: Units = {"s": 1, "sec": 1, "ms": 1e-3}
SCALE: Units = {"mm": 1, "cm": 10}
CELLS: Units = {
    **dict.fromkeys([*_powers_of_ten(9, "l"), *_powers_of_ten(3, "ul"), *_powers_of_ten(3, "mm3")], 1),
    **dict.fromkeys(["/nl", "k/ul", "g/l"], 1),  # G/L is giga cells a litre
    **dict.fromkeys([*_powers_of_ten(6, "l"), "/ul", "/mm3", "cells/ul", "cells/mm3"], 1e-3),
}
