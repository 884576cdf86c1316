"""Print records to standard output as a table, JSON Lines or CSV."""

import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any

import msgspec

from physiostream.adapters.cli.options import Format
from physiostream.adapters.csv_text import csv_writer, write_csv

EVENT_COLUMNS = ("time", "subject", "type", "name", "value", "quality")
_ROWS_AT_ONCE = 1000


def show(records: Iterable[Any], style: Format, columns: Sequence[str] = ()) -> None:
    """Print `records`, which are dicts or event structs. `columns` defaults to the first record's keys.

    Keys without a column of their own go into a last one, `more`, so that no format drops anything.
    """
    records = iter(records)
    if style is Format.jsonl:
        encoder = msgspec.json.Encoder()
        while some := list(islice(records, _ROWS_AT_ONCE)):
            sys.stdout.buffer.write(encoder.encode_lines(some))
        sys.stdout.buffer.flush()
        return
    plain = map(msgspec.to_builtins, records)
    first = list(islice(plain, _ROWS_AT_ONCE))
    if style is Format.csv:
        write_csv(chain(first, plain), columns or (list(first[0]) if first else []), sys.stdout)
    elif first:
        columns = columns or list(first[0])
        widths = [max(len(name), *(len(_text(record.get(name))) for record in first)) for name in columns]
        for record in chain([{name: name for name in columns}], first, plain):
            print(table_line(record, dict(zip(columns, widths, strict=True))))


def live_printer(style: Format) -> Callable[[dict[str, Any]], None]:
    """Return a function that prints each event at once. Later events are unknown, so a table's widths are fixed."""
    widths = dict(zip(EVENT_COLUMNS, (20, 17, 7, 16, 7, 10), strict=True))
    write_row = csv_writer(EVENT_COLUMNS, sys.stdout) if style is Format.csv else None

    def print_event(event: dict[str, Any]) -> None:
        if write_row:
            write_row(event)
        else:
            print(table_line(event, widths) if style is Format.table else msgspec.json.encode(event).decode())
        sys.stdout.flush()

    return print_event


def table_line(record: dict[str, Any], widths: dict[str, int]) -> str:
    """Format a record as one row of a table. Keys that have no column follow as `key=value`."""
    cells = [_text(record.get(name)).ljust(width) for name, width in widths.items()]
    more = [f"{key}={_text(value)}" for key, value in record.items() if key not in widths]
    return "  ".join(cells + more).rstrip()


def _text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    # JSON escapes the control characters with which a device's text could drive a terminal.
    return value if isinstance(value, str) and value.isprintable() else msgspec.json.encode(value).decode()
