"""A series is one subject's samples of a signal, or readings of a name, packed in chunks that do not overlap.

A chunk is keyed by its last time. One row for each block, not each sample, is what makes batches cheap.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from physiostream.adapters.store.schema import Database
from physiostream.monitor.samples import Sample
from physiostream.monitor.signals import SIGNALS

Kind = Literal["samples", "readings"]
ROWS_A_CHUNK = 256

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class Chunk(NamedTuple):
    time: int
    serial: int
    maker: int | None
    data: bytes


def scan(database: Database, series: int, start: int, end: int) -> Iterator[Chunk]:
    """The chunks that may hold times from `start` to `end`. Pages grow, since most scans want one or two."""
    after, page = (start, -1), 2
    while True:
        rows = database.read(
            "SELECT time, serial, maker, data FROM chunks WHERE series = ? AND (time, serial) > (?, ?)"
            " ORDER BY time, serial LIMIT ?",
            *(series, *after, page),
        )
        for row in rows:
            yield Chunk(*row)
            if row[0] > end:
                return
        if len(rows) < page:
            return
        after, page = rows[-1][:2], min(8 * page, 512)


def pieces(times: Sequence[float]) -> Iterator[slice]:
    """Cut a block into chunks, never between two rows with one time."""
    start = 0
    while start < len(times):
        stop = bisect_right(times, times[min(start + ROWS_A_CHUNK, len(times)) - 1], start)
        yield slice(start, stop)
        start = stop


def pack_samples(samples: Sequence[Sample]) -> bytes:
    """A msgpack array of [time, value], or of [time, value, device, censored, details, action] where those matter."""
    return _encode(
        [
            (one.time, one.value, one.device, one.censored, one.details, one.action)
            if one.device or one.censored or one.action or one.details is not None
            else (one.time, one.value)
            for one in samples
        ]
    )


def unpack_samples(data: bytes, subject: str, signal: str) -> list[Sample]:
    rows: list[list[Any]] = _decode(data)
    if shape := SIGNALS[signal].details:
        for row in rows:
            row[4] = None if row[4] is None else msgspec.convert(row[4], shape)
    return [Sample(subject, signal, *row) for row in rows]
