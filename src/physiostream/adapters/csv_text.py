"""Write records as CSV that a spreadsheet opens safely."""

import csv
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

import msgspec

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
"""Text with such a start gets an apostrophe, or a spreadsheet would run it. Our readers take one off again."""


def csv_writer(columns: Sequence[str], out: TextIO) -> Callable[[dict[str, Any]], None]:
    """Write the header, and return a function that writes a record. Other keys go into a last column, as JSON."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*columns, "more"])

    def write(record: dict[str, Any]) -> None:
        more = {key: value for key, value in record.items() if key not in columns}
        writer.writerow([*(_cell(record.get(name)) for name in columns), _cell(more or None)])

    return write


def write_csv(records: Iterable[dict[str, Any]], columns: Sequence[str], out: TextIO) -> None:
    """Write a header and then all of `records`, as `csv_writer` does."""
    write = csv_writer(columns, out)
    for record in records:
        write(record)


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list | tuple):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
