"""Add blocks to series.

A row for each small block would make a commit write a page of the index for each subject, and would more than double
the file. So small blocks are added to their series' tail, in a table that stays small. A full tail becomes a chunk.
"""

from dataclasses import dataclass

import zstandard

from physiostream.adapters.store.chunks import LAST_TIME, Kind
from physiostream.adapters.store.schema import Database, Row
from physiostream.monitor.times import BEGINNING

ROWS_A_TAIL = 32
"""A longer tail compresses better, and costs more to write again at each commit."""
_CACHED_SERIES, _SEALED_AT_ONCE = 500_000, 500
_FIND_SERIES = f"""
    SELECT id, coalesce({LAST_TIME}, {BEGINNING}),
        coalesce(serial, (SELECT serial FROM chunks WHERE series = id ORDER BY time DESC, serial DESC LIMIT 1), 0),
        coalesce(maker, 0), coalesce(blocks, 0)
    FROM series LEFT JOIN tails ON tails.series = id WHERE subject = ? AND kind = ? AND name = ?"""
_PUT_CHUNK = "INSERT INTO chunks (series, time, serial, maker, blocks, data, compressed) VALUES (?, ?, ?, ?, ?, ?, ?)"
_GROW_TAIL = (
    "INSERT INTO tails (series, time, serial, maker, blocks, data) VALUES (?, ?, ?, ?, 1, ?)"
    " ON CONFLICT (series) DO UPDATE SET time = excluded.time, serial = excluded.serial, blocks = tails.blocks + 1,"
    " data = CAST(tails.data || excluded.data AS {blob})"
)

Key = tuple[str, Kind, str]
"""A subject, a kind and a name identify a series."""


@dataclass(slots=True)
class _Series:
    id: int
    last: int = BEGINNING
    serial: int = 0
    """This is the serial of the last chunk. Serials order the chunks that end at the same time."""
    tail_schema_id: int = 0
    tail_rows: int = 0
    """After a restart this counts blocks and not rows, which only lets that one tail grow longer."""


class Appender:
    """An appender collects new blocks in memory, and writes them to chunks and tails in a few statements."""

    def __init__(self, database: Database) -> None:
        self._database, self._grow_tail = database, _GROW_TAIL.format(**database.dialect)
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._series: dict[Key, _Series] = {}
        self._chunks: list[Row] = []
        self._blocks: list[Row] = []
        self._full: dict[int, _Series] = {}

    def append(self, key: Key, first: int, last: int, count: int, data: bytes, schema_id: int = 0) -> None:
        """Add a block of `count` rows, whose times run from `first` to `last`. Only readings have a `schema_id`."""
        series = self._series.get(key) or self._find(key)
        if last < series.last:
            self._add_chunk(series.id, last, self._next_serial(series, last), schema_id, 1, data)
            return
        joins_tail = count < ROWS_A_TAIL and first >= series.last
        # A tail is always the last chunk, so a block that cannot join it seals it.
        if series.tail_rows and not (joins_tail and schema_id == series.tail_schema_id):
            self._full[series.id] = series
            self.flush()
        series.last, series.serial = last, series.serial + 1 if last == series.last else 0
        if not joins_tail:
            self._add_chunk(series.id, last, series.serial, schema_id, 1, data)
            return
        self._blocks.append((series.id, last, series.serial, schema_id, data))
        series.tail_schema_id = schema_id
        series.tail_rows += count
        if series.tail_rows >= ROWS_A_TAIL:
            self._full[series.id] = series

    def delete(self, key: Key, start: int, end: int) -> None:
        """Delete the chunks whose last time is in that range."""
        self.flush()
        series = self._series.get(key) or self._find(key)
        for table in ("chunks", "tails"):
            self._database.write(
                f"DELETE FROM {table} WHERE series = ? AND time BETWEEN ? AND ?", series.id, start, end
            )
        del self._series[key]

    def flush(self) -> None:
        """Write the waiting blocks into the open transaction, and turn full tails into chunks."""
        self._database.write_many(self._grow_tail, self._blocks)
        self._blocks.clear()
        while self._full:
            self._seal([self._full.popitem()[1] for _ in range(min(len(self._full), _SEALED_AT_ONCE))])
        self._database.write_many(_PUT_CHUNK, self._chunks)
        self._chunks.clear()

    def forget(self) -> None:
        """Drop the waiting blocks and everything cached about the tables, as a rollback or an erasure requires."""
        for held in (self._series, self._chunks, self._blocks, self._full):
            held.clear()

    def _next_serial(self, series: _Series, time: int) -> int:
        self.flush()
        sql = "SELECT coalesce(max(serial) + 1, 0) FROM chunks WHERE series = ? AND time = ?"
        return int(self._database.read(sql, series.id, time)[0][0])

    def _seal(self, some: list[_Series]) -> None:
        """Turn the tails of these series into chunks."""
        which = ", ".join("?" * len(some))
        sql = f"DELETE FROM tails WHERE series IN ({which}) RETURNING series, time, serial, maker, blocks, data"
        for row in self._database.write(sql, *(series.id for series in some)):
            self._add_chunk(*row)
        for series in some:
            series.tail_rows = 0

    def _add_chunk(self, series: int, time: int, serial: int, schema_id: int, blocks: int, data: bytes) -> None:
        smaller = min(data, self._compress(data), key=len)
        self._chunks.append((series, time, serial, schema_id, blocks, smaller, int(smaller is not data)))

    def _find(self, key: Key) -> _Series:
        """Load a series into the cache, creating it if it is new."""
        if len(self._series) >= _CACHED_SERIES:
            self.flush()
            self._series.clear()
        sql = "INSERT INTO series (subject, kind, name) VALUES (?, ?, ?) RETURNING id"
        (found,) = self._database.read(_FIND_SERIES, *key) or self._database.write(sql, *key)
        return self._series.setdefault(key, _Series(*found))
