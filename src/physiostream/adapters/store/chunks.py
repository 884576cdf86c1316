"""Find the chunks of a series, and encode the samples in them.

A series is one subject's samples of a signal, or readings of a name, packed in chunks that do not overlap. A chunk is
one or more blocks, as they arrived, and is keyed by its last time. The newest may be a tail, which is still growing.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import zstandard
from msgspec.structs import astuple

from physiostream.adapters.store.schema import Database, Row
from physiostream.estimators.kernel import Floats
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import BEGINNING

Kind = Literal["samples", "readings"]
ROWS_A_CHUNK = 256
LAST_TIME = (
    "coalesce((SELECT time FROM tails WHERE tails.series = series.id),"
    " (SELECT max(time) FROM chunks WHERE chunks.series = series.id))"
)
"""This SQL expression is the last time of a row of `series`. It is null for an empty series."""
# This is one statement, so that a tail is never missed as it becomes a chunk.
# Through a view, SQLite would sort the series.
_PAGE = """
    SELECT * FROM (
        SELECT time, serial, maker, blocks, data, compressed, 0 AS is_tail FROM chunks
        WHERE series = ? AND (time, serial) > (?, ?) ORDER BY time {order}, serial {order} LIMIT ?) AS sealed
    UNION ALL SELECT time, serial, maker, blocks, data, 0, 1 FROM tails WHERE series = ? AND (time, serial) > (?, ?)
    ORDER BY time {order}, serial {order} LIMIT ?"""
_OLDEST_FIRST, _NEWEST_FIRST = _PAGE.format(order="ASC"), _PAGE.format(order="DESC")
_ARRAY_OF = b"\xdd"  # msgpack's header for an array, before four bytes of length

_Block = TypeVar("_Block", Sequence[Sample], Floats)
_encode = msgspec.msgpack.Encoder().encode


class Chunk(NamedTuple):
    """A chunk holds consecutive blocks of one series, already decompressed. `time` is that of its last row."""

    time: int
    serial: int
    schema_id: int | None
    blocks: int
    data: bytes


def scan(database: Database, series: int, start: int, end: int) -> Iterator[Chunk]:
    """Yield the chunks that may hold times from `start` to `end`.

    Pages start small and grow, since most scans want one or two chunks.
    """
    after, page = (start, -1), 2
    while True:
        rows = database.read(_OLDEST_FIRST, *(series, *after, page) * 2)
        for row in rows:
            yield _chunk(row)
            if row[0] > end or row[-1]:  # by the next page, a tail may have grown and would come again
                return
        if len(rows) < page:
            return
        after, page = rows[-1][:2], min(8 * page, 512)


def last_chunk(database: Database, series: int) -> Chunk | None:
    """Return the newest chunk of a series, or None if the series is empty."""
    return next(map(_chunk, database.read(_NEWEST_FIRST, *(series, BEGINNING, -1, 1) * 2)), None)


def pieces(block: _Block, time_of: Callable[[Any], float]) -> list[_Block]:
    """Cut a block into chunks, never between two rows with one time."""
    if len(block) <= ROWS_A_CHUNK:
        return [block]
    cuts = [0]
    while (start := cuts[-1]) < len(block):
        last = block[min(start + ROWS_A_CHUNK, len(block)) - 1]
        cuts.append(bisect_right(block, time_of(last), start, key=time_of))
    return [block[start:stop] for start, stop in pairwise(cuts)]


def pack_samples(samples: Sequence[Sample]) -> bytes:
    """Encode samples as a msgpack array of [time, value].

    A sample that needs them has the longer form [time, value, device, censored, details, action].
    """
    return _encode(
        [
            (one.time, one.value, one.device, one.censored, one.details, one.action, None, "", one.alert_time)
            if one.alert_time
            else (one.time, one.value, one.device, one.censored, one.details, one.action)
            if one.device or one.censored or one.action or one.details is not None
            else (one.time, one.value)
            for one in samples
        ]
    )


def unpack_samples(data: bytes, subject: str, signal: str, blocks: int = 1) -> list[Sample]:
    """Decode the samples in `data`, which joins `blocks` results of `pack_samples`."""
    decoded = _decoder(signal).decode(_ARRAY_OF + blocks.to_bytes(4) + data)
    return [Sample(subject, signal, *astuple(row)) for block in decoded for row in block]


@cache
def _decoder(signal: str) -> msgspec.msgpack.Decoder[Any]:
    details = SIGNALS[signal].details
    rest = [
        ("censored", Any, None),
        ("details", details and details | None, None),
        ("action", Any, None),
        ("seq", Any, None),
        ("boot", Any, ""),
        ("alert_time", Any, 0),
    ]
    row = msgspec.defstruct("Row", ["time", "value", ("device", Any, ""), *rest], array_like=True, gc=False)
    return msgspec.msgpack.Decoder(list[list[row]])  # type: ignore[valid-type]


def _chunk(row: Row) -> Chunk:
    time, serial, schema_id, blocks, data, compressed, _ = row
    return Chunk(time, serial, schema_id, blocks, zstandard.decompress(data) if compressed else data)
