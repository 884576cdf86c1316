"""Define the interface that every kind of table implements."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from hashlib import sha256

from physiostream.adapters.csv_text import FORMULA_STARTS
from physiostream.adapters.files.tables import names
from physiostream.adapters.files.tables.cells import Row
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import Sample

Found = tuple[int, Record] | str
"""This is a measurement's column and record, with the value still as text and no time; or else what was skipped."""


class Layout(ABC):
    """A layout knows where things are in one kind of table. `body` is the first rows below the header."""

    header_may_repeat = True
    """If true, the header may come again further down, since the rows name their subjects or come from the user."""

    def __init__(self, header: Row, body: list[Row]) -> None:
        self.header = header
        self.columns = roles(header)
        if "subject" in self.columns and not any(row[self.columns["subject"]] for row in body):
            del self.columns["subject"]
        self.numeric: list[int] = []
        """The cells of these columns show which decimal mark the table uses."""

    @abstractmethod
    def find(self, row: Row) -> Iterator[Found]:
        """Yield each measurement in a row, or a description of what was skipped."""

    def cell(self, row: Row, role: str) -> str:
        """Return the row's cell for a role such as "subject", or "" if no column has that role."""
        return unescaped(row[self.columns[role]]) if role in self.columns else ""

    def time(self, row: Row) -> str:
        """Return the row's time as it is written."""
        return self.cell(row, "time")

    def stream(self, row: Row) -> Hashable:
        """Return a key for the row's series. A subject's rows with one key are in time order, forwards or backwards."""
        return self.cell(row, "signal"), self.cell(row, "device")

    def finish(self, sample: Sample) -> Sample:
        """Adjust a sample after it is parsed. By default it stays as it is."""
        return sample

    def column_of(self, field: str) -> int | None:
        """Return the column that holds a field of a structured signal, if any does."""
        return None

    def unused(self) -> list[str]:
        """Return the names of unread columns that the user may have expected us to read."""
        return []


def roles(header: Row) -> dict[str, int]:
    """Map each role, such as "time" or "unit", to the column whose name fits it best."""
    bare = [names.bare(name) for name in header]
    return {
        role: bare.index(alias)
        for role, aliases in names.ROLES.items()
        if (alias := next((alias for alias in aliases if alias in bare), None))
    }


def unescaped(cell: str) -> str:
    """Remove the apostrophe that our CSV writer puts before text that looks like a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def anonymous_device_id(vendor: str, label: str) -> str:
    """Return a device id that tells devices apart without showing their label, which may hold the owner's name."""
    return f"{vendor}-{sha256(label.encode(errors='replace')).hexdigest()[:6]}" if label else vendor
