"""Readings are rows of numbers. A `ReadingKind` says what the columns mean, and makes events of them."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import repeat
from math import isnan
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Record
from physiostream.monitor.times import stamp

SAMPLE_TIME, QUALITY = 0, 1
"""Every row starts with the time of the sample behind it, then its quality: an index, where 0 is "ok"."""
DECIMALS = 4


@dataclass(frozen=True)
class Column:
    """One column of a row. NaN is null in all of them."""

    column: Literal["number", "time", "flag", "label", "labels"]
    unit: str = ""
    options: tuple[str, ...] = ()


def number(unit: str = "") -> Column:
    return Column("number", unit)


def label(*options: str) -> Column:
    """One of `options`, held as its index."""
    return Column("label", options=options)


def labels(*options: str) -> Column:
    """A list of some of `options`, held as bits: the first is 1, the next 2, then 4."""
    return Column("labels", options=options)


TIME = Column("time")
FLAG = Column("flag")


class ReadingKind:
    """`fields` is the event's JSON with a `Column` for each value. They take the row's columns from the third on.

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
        common = {"type": "reading", "subject": None, "name": name, "time": TIME, "quality": label(*qualities)}
        places = {"time": self.time_column, "quality": QUALITY} | {path: at for path, (at, _) in self.columns.items()}
        self._render = _renderer(common | fields, places)

    def events(self, subject: str | list[str], rows: Floats) -> list[Record]:
        """`subject` is that of all the rows, or of each."""
        cells = self.rounded(rows)
        if isnan(cells.sum()):
            cells = np.where(np.isnan(cells), None, cells)  # type: ignore[call-overload]
        events = list(map(self._render, cells.tolist()))
        for event, its_subject in zip(events, repeat(subject) if isinstance(subject, str) else subject, strict=False):
            event["subject"] = its_subject
        return events

    def rounded(self, rows: Floats) -> Floats:
        rounded: Floats = np.rint(rows * self.steps) / self.steps + 0.0  # adding zero turns -0.0 into 0.0
        return rounded

    def describe(self) -> Record:
        """As JSON, for the store: stored rows stay readable when a later version changes the columns."""
        return {"name": self.name, "fields": _map_leaves(self.fields, asdict), "qualities": list(self.qualities)}

    @classmethod
    def from_description(cls, description: Record) -> "ReadingKind":
        return cls(description["name"], _restore(description["fields"]), tuple(description["qualities"]))


class Readings(Struct, gc=False):
    """Consecutive readings of one kind, for one subject."""

    subject: str
    kind: ReadingKind
    rows: Floats

    def events(self) -> list[Record]:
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


def _renderer(node: Any, places: dict[str, int], path: tuple[str, ...] = ()) -> Callable[[list[Any]], Any]:
    """A function from a row, with None for NaN, to `node` with its columns filled in."""
    if isinstance(node, list):
        items = [_renderer(child, places, (*path, str(index))) for index, child in enumerate(node)]
        return lambda row: [render(row) for render in items]
    if isinstance(node, dict):
        varying = {key: child for key, child in node.items() if isinstance(child, Column | dict | list)}
        fields = [(key, _renderer(child, places, (*path, key))) for key, child in varying.items()]

        def fill(row: list[Any]) -> Record:
            filled: Record = node.copy()  # which brings the constants, and the keys' order
            for key, render in fields:
                filled[key] = render(row)
            return filled

        return fill
    if not isinstance(node, Column):
        return lambda row: node
    index = places[".".join(path)]
    if node.column == "number":
        return itemgetter(index)
    decoders: dict[str, Callable[[float], Any]] = {
        "time": stamp,
        "flag": bool,
        "label": lambda cell: node.options[int(cell)],
        "labels": lambda cell: [option for bit, option in enumerate(node.options) if int(cell) >> bit & 1],
    }
    decode = decoders[node.column]
    return lambda row: None if row[index] is None else decode(row[index])
