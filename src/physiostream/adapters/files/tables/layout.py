"""What every kind of table has in common."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from hashlib import sha256

from physiostream.adapters.csv_text import FORMULA_STARTS
from physiostream.adapters.files.tables import names
from physiostream.adapters.files.tables.cells import Row
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import Sample

Found = tuple[int, Record] | str
"""A measurement's column and its record, with the value still as text and no time; or what was skipped."""


class Layout(ABC):
    """Where things are in a table. `body` is the first rows below the header."""

    joins = True
    """Its rows name their subjects or come from the user, so two such tables may follow each other in a file."""

    def __init__(self, header: Row, body: list[Row]) -> None:
        self.header = header
        self.columns = roles(header)
        if "subject" in self.columns and not any(row[self.columns["subject"]] for row in body):
            del self.columns["subject"]
        self.numeric: list[int] = []
        """The columns whose cells show the table's decimal mark."""

    @abstractmethod
    def find(self, row: Row) -> Iterator[Found]: ...

    def cell(self, row: Row, role: str) -> str:
        return unescaped(row[self.columns[role]]) if role in self.columns else ""

    def time(self, row: Row) -> str:
        return self.cell(row, "time")

    def stream(self, row: Row) -> Hashable:
        """Rows of one subject and stream are in time order, one way or the other."""
        return self.cell(row, "signal"), self.cell(row, "device")

    def finish(self, sample: Sample) -> Sample:
        return sample

    def column_of(self, field: str) -> int | None:
        """Where a field of a structured signal is."""
        return None

    def unused(self) -> list[str]:
        """The names of the columns that the user may have expected us to read."""
        return []


def roles(header: Row) -> dict[str, int]:
    bare = [names.bare(name) for name in header]
    return {
        role: bare.index(alias)
        for role, aliases in names.ROLES.items()
        if (alias := next((alias for alias in aliases if alias in bare), None))
    }


def unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def anonymous(maker: str, label: str) -> str:
    """A device id that tells devices apart. Their own labels may hold the owner's name."""
    return f"{maker}-{sha256(label.encode(errors='replace')).hexdigest()[:6]}" if label else maker
