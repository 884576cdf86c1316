"""Read numbers as people write them: 5,5 and 1.234,5 and 1 234.5."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property

from physiostream.adapters.files.tables.cells import TypedCell

_BY_MARK = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)(\{mark}\d*)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(mark, ".", f"{other} '’") for mark, other in (".,", ",.")}
_START = re.compile(r"[-+]?[.,]?\d")
_HUNDREDS = re.compile(r"[1-9]\d\d")
_ENOUGH_EVIDENCE = 200


class AmbiguousError(ValueError):
    """The file does not say which of two things a cell means. The message says how to settle it."""


def interpretations(text: str) -> dict[str, float]:
    """Return what `text` means under each decimal mark that fits it.

    >>> interpretations("1,234"), interpretations("1.234,5"), interpretations("soon")
    ({'.': 1234.0, ',': 1.234}, {',': 1234.5}, {})
    """
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if len(text) >= 64 or not _START.match(text):
        return {}
    return {mark: float(text.translate(_PLAIN[mark])) for mark, form in _BY_MARK.items() if form.fullmatch(text)}


class NumberReader:
    """This reads one table's numbers. `cells` yields them all, and is called only if one could mean two things."""

    def __init__(self, cells: Callable[[], Iterable[str]], delimiter: str) -> None:
        self._cells = cells
        self._delimiter = delimiter

    def read(self, text: str, largest: float = math.inf) -> float | None:
        """Return the number in `text`, or None if it is no number.

        An interpretation above `largest` is known to be wrong.
        """
        if text[-4:-3] != "." or type(text) is TypedCell or self.point_is_decimal:
            try:
                number = float(text)
                return number if math.isfinite(number) and "_" not in text else None
            except ValueError:
                pass
        found = interpretations(text)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        mark = self._mark or self._usual_mark(text)
        if mark:
            return found[mark]
        small, large = sorted(found.values(), key=abs)
        if large > largest:
            return small
        raise AmbiguousError(f"{text} may be {small:g} or {large:g}; write it as {large:g} or as {text}0")

    @cached_property
    def point_is_decimal(self) -> bool:
        """Return whether this table uses a point as its decimal mark."""
        return (self._mark or self._usual_mark(".")) == "."

    @property
    def _mark(self) -> str | None:
        """Return the decimal mark, if the table's unambiguous numbers agree on one."""
        marks, _ = self._survey
        return next(iter(marks)) if len(marks) == 1 else None

    @cached_property
    def _survey(self) -> tuple[set[str], bool]:
        """Return the decimal marks of the unambiguous numbers, and whether any cell is a plain three-digit number."""
        marks: set[str] = set()
        hundreds, evidence = False, 0
        for cell in self._cells():
            if type(cell) is TypedCell or not ("." in cell or "," in cell):
                hundreds = hundreds or bool(_HUNDREDS.fullmatch(cell))
            elif len(found := interpretations(cell.lstrip("<>=≤≥ "))) == 1:
                marks.update(found)
                evidence += 1
                if evidence == _ENOUGH_EVIDENCE:
                    break
        return marks, hundreds

    def _usual_mark(self, text: str) -> str | None:
        """Return the decimal mark that usually goes with the table's delimiter, if `text` has it and it is credible.

        It wins against a stray use of the other mark. Without evidence it wins too, unless 950 sits beside 1.050.
        """
        marks, hundreds = self._survey
        usual = "," if self._delimiter == ";" else "."
        return usual if usual in text and (usual in marks or self._delimiter == "," or not hundreds) else None
