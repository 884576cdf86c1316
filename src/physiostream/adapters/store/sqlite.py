"""Keep a store in one SQLite file, in a folder that only its owner can open."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.schema import MIGRATIONS, URL_SCHEMES, Row, StoreError, migrate, version

FILE_NAME = "physiostream.db"
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit survives a power cut, so it may be acknowledged
    "secure_delete = ON",  # an erased person leaves nothing in free pages
    "cache_size = -16384",
    "wal_autocheckpoint = 4000",
)
_BUSY_TIMEOUT_S = 30


class BusyError(UserError):
    """Another engine holds this store's lock."""


class Sqlite:
    """This is a `Database` in one SQLite file."""

    def __init__(self, file: Path) -> None:
        self.enforces_types = False
        self.dialect = {
            "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
            "key": "INTEGER PRIMARY KEY",
            "name": "TEXT",
            "blob": "BLOB",
        }
        self._file = file
        try:
            self._connection = sqlite3.connect(file, _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise StoreError(f"{file}: {error}") from error
        for pragma in _PRAGMAS:
            self.read(f"PRAGMA {pragma}")

    def read(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a statement without beginning a transaction, and return its rows."""
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"{self._file}: {error}") from error

    def write(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a statement in the open transaction, beginning one if need be, and return its rows."""
        self._begin()
        return self.read(sql, *parameters)

    def write_many(self, sql: str, rows: Sequence[Row]) -> None:
        """Run a statement once for each row of parameters, in the open transaction."""
        if not rows:
            return
        self._begin()
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise StoreError(f"{self._file}: {error}") from error

    def commit(self) -> None:
        """Commit the open transaction, if there is one."""
        if self._connection.in_transaction:
            self.read("COMMIT")

    def rollback(self) -> None:
        """Discard the open transaction, if there is one."""
        if self._connection.in_transaction:
            self.read("ROLLBACK")

    def scrub(self) -> bool:
        """Empty the write-ahead log, where deleted rows linger. Return False if a reader still needs it."""
        self.read("PRAGMA busy_timeout = 0")  # a long export may hold the old pages; intake must not wait for it
        is_held = self.read("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        self.read(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")
        return not is_held

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def _begin(self) -> None:
        if not self._connection.in_transaction:
            self.read("BEGIN IMMEDIATE")


def data_folder(given: Path | str | None) -> Path:
    """Return the given folder, or else the user's data folder. A database URL is refused."""
    if str(given).startswith(URL_SCHEMES):
        raise UserError("this is for a store in a folder; a cluster runs with `worker`, and is backed up with pg_dump")
    return Path(given) if given else platformdirs.user_data_path("physiostream", appauthor=False)


@contextmanager
def open_exclusive(folder: Path) -> Iterator[Sqlite]:
    """Open the store for its one engine, and make it if it is new."""
    file = _private_file(folder)
    lock = filelock.FileLock(folder / "engine.lock", mode=0o600)
    try:
        lock.acquire(timeout=0.2)  # the system frees it when its holder dies
    except filelock.Timeout:
        raise BusyError(f"another engine is using {folder}; stop it, or give this one its own --data") from None
    try:
        with closing(Sqlite(file)) as database:
            migrate(database)
            yield database
    finally:
        lock.release()


def open_sqlite_shared(folder: Path) -> Sqlite:
    """Open a store beside its engine, if it has one."""
    if not (folder / FILE_NAME).is_file():
        raise UserError(f"there is no store in {folder}")
    database = Sqlite(folder / FILE_NAME)
    if not database.read("SELECT 1 FROM sqlite_master WHERE name = 'facts'") or version(database) < len(MIGRATIONS):
        with open_exclusive(folder):
            pass  # which brings it up to date
    return database


def back_up(folder: Path, destination: Path) -> None:
    """Copy one consistent moment of a store. The copy is a store too."""
    if (destination / FILE_NAME).exists():
        raise UserError(f"{destination} already holds a store; name a new folder")
    with closing(open_sqlite_shared(folder)) as database:
        partial = _private_file(destination, f"{FILE_NAME}.partial")
        partial.write_bytes(b"")
        database.read("VACUUM INTO ?", str(partial))
    partial.rename(destination / FILE_NAME)


def _private_file(folder: Path, name: str = FILE_NAME) -> Path:
    """Return a file, creating it as its owner's alone. SQLite copies that mode to its other files, in any folder."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (folder / name).exists():
        (folder / name).touch(0o600)
    return folder / name
