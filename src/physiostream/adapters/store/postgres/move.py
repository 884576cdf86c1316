"""Copy a store into PostgreSQL: from SQLite, or from a database with another number of partitions."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.dead_letters import DEAD_LETTERS
from physiostream.adapters.store.postgres.database import Postgres, create_postgres, open_postgres_shared
from physiostream.adapters.store.postgres.leases import ClusterState
from physiostream.adapters.store.postgres.partition_store import NOBODY
from physiostream.adapters.store.schema import SNAPSHOT, Database, Row, metadata, set_metadata
from physiostream.adapters.store.sqlite import open_exclusive, open_sqlite_shared

_ROWS_AT_ONCE = 2000
_COLUMNS = """
    SELECT array_agg(column_name::TEXT), min(column_name::TEXT) FILTER (WHERE is_identity = 'YES')
    FROM information_schema.columns WHERE table_schema = current_schema() AND table_name = ?"""
_KEYS = {
    "series": ("id",),
    "makers": ("id",),
    "chunks": ("series", "time", "serial"),
    "tails": ("series",),
    "wordings": ("subject", "id"),
    "checkpoints": ("subject", "track", "slot"),
    "alerts": ("number",),
    "notes": ("subject", "kind", "key"),
    "outbox": ("number",),
}


def move(source: Path | str, url: str) -> dict[str, int]:
    """Copy a store in one transaction, leaving the source as it is. Return the number of rows in each table."""
    with _at_rest(source) as old, closing(create_postgres(url)) as new:
        new.write("LOCK TABLE facts")
        if metadata(new, "partitions") or metadata(new, "id"):
            raise UserError("that database has been used already; move into a new one, before any worker starts")
        old.read(SNAPSHOT)
        counts = {table: _copy(old, new, table) for table in _KEYS}
        # These describe one engine or partition, and the new ones write their own. A dead letter has no other copy.
        new.write("DELETE FROM notes WHERE subject IN (?, ?) AND kind <> ?", *NOBODY, DEAD_LETTERS.name)
        for key, value in old.read("SELECT key, value FROM facts WHERE key <> 'partitions'"):
            set_metadata(new, key, value)
        new.write("ANALYZE")
        new.commit()
    return counts


@contextmanager
def _at_rest(source: Path | str) -> Iterator[Database]:
    """Open the source only if no engine is using it, since whatever that took in meanwhile would be left behind."""
    if isinstance(source, Path):
        open_sqlite_shared(source).close()
        with open_exclusive(source) as file:
            yield file
    else:
        with closing(open_postgres_shared(source)) as database:
            if ClusterState.of(database).workers:
                raise UserError("workers are using that store; stop them first")
            yield database


def _copy(old: Database, new: Postgres, table: str) -> int:
    columns, serial = new.read(_COLUMNS, table)[0]
    key, count = _KEYS[table], 0
    columns = [*key, *(column for column in columns if column not in key)]
    for rows in _pages(old, table, columns, key):
        new.copy(table, columns, rows)
        count += len(rows)
    if serial:
        new.write(f"SELECT setval(pg_get_serial_sequence(?, ?), max({serial})) FROM {table}", table, serial)
    return count


def _pages(database: Database, table: str, columns: list[str], key: tuple[str, ...]) -> Iterator[list[Row]]:
    select, order = f"SELECT {', '.join(columns)} FROM {table}", f"ORDER BY {', '.join(key)} LIMIT {_ROWS_AT_ONCE}"
    after = f"WHERE ({', '.join(key)}) > ({', '.join('?' * len(key))})"
    rows = database.read(f"{select} {order}")
    while rows:
        yield rows
        rows = database.read(f"{select} {after} {order}", *rows[-1][: len(key)])
