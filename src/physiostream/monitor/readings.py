"""Readings are rows of numbers. A `ReadingKind` says what the columns mean, and makes events of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import repeat
from math import inf, isnan
from operator import itemgetter
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Record
from physiostream.monitor.times import to_datetime

SAMPLE_TIME, QUALITY = 0, 1
"""Every row starts with the time of the sample behind it, then its quality: an index, where 0 is "ok"."""
DECIMALS = 4
_TIME_RANGE = (-62_135_510_400_000, 253_402_214_400_000)  # the years 1 to 9999, which RFC 3339 can write

Renderer = Callable[[list[list[Any]]], Iterable[Any]]
"""From columns, with None for NaN, to one part of each row's event."""


@dataclass(frozen=True)
class Column:
    """Describes one column of a reading's row. NaN stands for null in every kind of column."""

    column: Literal["number", "time", "flag", "label", "labels"]
    unit: str = ""
    options: tuple[str, ...] = ()

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest number that has a meaning in this column."""
        count = len(self.options)
        return {"time": _TIME_RANGE, "label": (0, count - 1), "labels": (0, 2**count - 1)}.get(self.column, (-inf, inf))


def number(unit: str = "") -> Column:
    """Declare a column that holds a number in `unit`."""
    return Column("number", unit)


def label(*options: str) -> Column:
    """Declare a column that holds one of `options`, as its index."""
    return Column("label", options=options)


def labels(*options: str) -> Column:
    """Declare a column that holds some of `options`, as bits: the first is 1, the next 2, then 4."""
    return Column("labels", options=options)


TIME = Column("time")
FLAG = Column("flag")


class ReadingKind:
    """Describes one kind of reading: its name, its fields and the qualities that it can have.

    `fields` is the event's JSON with a `Column` for each value. They take the row's columns from the third on.

    An event's `time` is its sample's, unless `fields` has a `time` of its own.

    >>> kind = ReadingKind("pace", {"value": number("s"), "gait": label("walk", "run")})
    >>> event = kind.events("p01", np.array([[1_798_880_400_000, 1, 0.7, 1]]))[0]
    >>> event["time"], event["quality"], event["value"], event["gait"]
    ('2027-01-02T09:00:00Z', 'warming_up', 0.7, 'run')
    """

    def __init__(self, name: str, fields: Record, qualities: tuple[str, ...] = ("ok", "warming_up")) -> None:
        if not name.isidentifier():  # it becomes a level of a topic
            raise ValueError(f"a reading's name is letters, digits and _, not {name!r}")
        self.name, self.fields, self.qualities = name, fields, qualities
        self.columns = {path: (index, column) for index, (path, column) in enumerate(_leaves(fields), QUALITY + 1)}
        """Each column's index and meaning, by a path such as `points.0.value`."""
        self.width = len(self.columns) + 2
        self.steps = np.array(
            [1, 1, *(10**DECIMALS if one.column == "number" else 1 for _, one in self.columns.values())], float
        )
        """How many steps make one, in each column. Events and the store both round to these."""
        self.time_column = self.columns["time"][0] if "time" in self.columns else SAMPLE_TIME

    def events(self, subject: str | list[str], rows: Floats) -> list[Record]:
        """Return the rows as JSON events. `subject` is that of all the rows, or a list with that of each."""
        events: list[Record] = msgspec.to_builtins(self.structs(subject, rows))
        return events

    def structs(self, subject: str | list[str], rows: Floats) -> list[Any]:
        """Return the rows as structs, which msgspec encodes several times as fast as dicts.

        A cell that has no meaning becomes null. Earlier releases stored such cells from plug-ins without a check.
        """
        try:
            return self._structs(subject, rows)
        except (IndexError, OSError, OverflowError, ValueError):
            return self._structs(subject, self.readable(rows))

    def out_of_range(self, rows: Floats) -> NDArray[np.bool_]:
        """Return which cells hold a time, a quality or a label that does not exist."""
        least, greatest = self.limits
        whole = np.rint(rows)
        wrong: NDArray[np.bool_] = (whole < least) | (whole > greatest)
        return wrong

    def readable(self, rows: Floats) -> Floats:
        """Return the rows with null for each cell that is out of range."""
        return np.where(self.out_of_range(rows), np.nan, rows)

    @cached_property
    def limits(self) -> Floats:
        """A row of the least number that has a meaning in each column, and a row of the greatest."""
        columns = [TIME, label(*self.qualities), *(column for _, column in self.columns.values())]
        return np.array([column.limits for column in columns], float).T.copy()

    def _structs(self, subject: str | list[str], rows: Floats) -> list[Any]:
        cells = self.rounded(rows).T
        if isnan(cells.sum()):
            cells = np.where(np.isnan(cells), None, cells)  # type: ignore[call-overload]
        subjects = [subject] * len(rows) if isinstance(subject, str) else subject
        return list(self._render([*cells.tolist(), subjects]))

    @cached_property
    def _render(self) -> Renderer:
        common = {"type": "reading", "subject": number(), "name": self.name, "time": TIME}
        places = {"subject": -1, "time": self.time_column, "quality": QUALITY}
        places |= {path: index for path, (index, _) in self.columns.items()}
        return _renderer(common | {"quality": label(*self.qualities)} | self.fields, places)

    def rounded(self, rows: Floats) -> Floats:
        """Return the rows at the precision in which they are published and stored."""
        rounded: Floats = np.rint(rows * self.steps) / self.steps + 0.0  # adding zero turns -0.0 into 0.0
        return rounded

    def describe(self) -> Record:
        """Return this kind as JSON, so that stored rows stay readable when a later version changes the columns."""
        return {"name": self.name, "fields": _map_leaves(self.fields, asdict), "qualities": list(self.qualities)}

    @classmethod
    def from_description(cls, description: Record) -> "ReadingKind":
        """Make a kind from the JSON that `describe` returned."""
        return cls(description["name"], _restore(description["fields"]), tuple(description["qualities"]))


class Readings(Struct, gc=False):
    """Holds consecutive readings of one kind, for one subject."""

    subject: str
    kind: ReadingKind
    rows: Floats

    def events(self) -> list[Record]:
        """Return these readings as JSON events."""
        return self.kind.events(self.subject, self.rows)


def _leaves(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Column]]:
    if isinstance(node, Column):
        yield ".".join(path), node
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, (*path, str(key)))


def _map_leaves(node: Any, change: Callable[[Column], Any]) -> Any:
    if isinstance(node, dict):
        return {key: _map_leaves(child, change) for key, child in node.items()}
    if isinstance(node, list):
        return [_map_leaves(child, change) for child in node]
    return change(node) if isinstance(node, Column) else node


def _restore(node: Any) -> Any:
    if isinstance(node, dict) and "column" in node:
        return Column(node["column"], node["unit"], tuple(node["options"]))
    if isinstance(node, dict):
        return {key: _restore(child) for key, child in node.items()}
    return [_restore(child) for child in node] if isinstance(node, list) else node


def _renderer(node: Any, places: dict[str, int], path: tuple[str, ...] = ()) -> Renderer:
    """Build the renderer of one part of an event. It takes whole columns, so that no row is looped over in Python."""
    if isinstance(node, Column):
        index, decode = places[".".join(path)], _decoder(node)
        if decode is None:
            return itemgetter(index)
        return lambda columns: [None if cell is None else decode(cell) for cell in columns[index]]
    if not node or not isinstance(node, dict | list):
        return lambda columns: repeat(node, len(columns[0]))
    children = node.items() if isinstance(node, dict) else enumerate(node)
    parts = [_renderer(child, places, (*path, str(key))) for key, child in children]
    if isinstance(node, list):
        return lambda columns: map(list, zip(*[render(columns) for render in parts], strict=True))
    names = {key if key.isidentifier() else f"field_{index}": key for index, key in enumerate(node)}
    shape = msgspec.defstruct("Fields", list(names), rename=names, gc=False)
    return lambda columns: map(shape, *[render(columns) for render in parts])


def _decoder(column: Column) -> Callable[[float], Any] | None:
    decoders: dict[str, Callable[[float], Any]] = {
        "time": to_datetime,
        "flag": bool,
        "label": lambda cell: column.options[int(cell)],
        "labels": lambda cell: [option for bit, option in enumerate(column.options) if int(cell) >> bit & 1],
    }
    return decoders.get(column.column)
