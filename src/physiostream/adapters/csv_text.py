"""Write records as CSV that a spreadsheet opens safely."""

import csv
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import msgspec

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
"""Text that starts so gets an apostrophe before it, or a spreadsheet would run it. Readers take one off again."""


def write_csv(records: Iterable[dict[str, Any]], columns: Sequence[str], out: TextIO) -> None:
    """Keys outside `columns` go into a last column, `more`, as one JSON object."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*columns, "more"])
    for record in records:
        more = {key: value for key, value in record.items() if key not in columns}
        writer.writerow([*(_cell(record.get(name)) for name in columns), _cell(more or None)])


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list | tuple):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
