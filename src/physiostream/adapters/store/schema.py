"""This module declares the tables, the steps that bring an older store up to date, and the `Database` interface."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from physiostream.adapters.errors import UserError

Row = Sequence[Any]
URL_SCHEMES = ("postgresql://", "postgres://")
SNAPSHOT = "BEGIN"
"""Pass this to `Database.read`, and every later read sees one moment of the store, until a commit or a rollback."""


def checked_url(text: str) -> str:
    """Return `text` if it is the URL of a cluster's store, or raise `UserError`."""
    if not text.startswith(URL_SCHEMES):
        raise UserError("a cluster's store is a URL such as postgresql://user@host:5432/physiostream")
    return text


class StoreError(OSError):
    """The database failed, for instance because the disk is full. Nothing of the open transaction is kept."""


class Database(Protocol):
    """A database is one connection. It takes portable SQL with `?` for parameters, and fails with `StoreError`."""

    dialect: dict[str, str]
    """These column types fill the blanks in `MIGRATIONS`. A `name` is text that sorts by its bytes in any locale."""
    enforces_types: bool
    """Whether a column refuses a value of another type or size."""

    def read(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a statement without beginning a transaction, and return its rows."""

    def write(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a statement in the open transaction, beginning one if need be, and return its rows."""

    def write_many(self, sql: str, rows: Sequence[Row]) -> None:
        """Run a statement once for each row of parameters, as `write` would."""

    def commit(self) -> None:
        """Make the open transaction durable, if there is one."""

    def rollback(self) -> None:
        """Discard the open transaction, if there is one."""

    def scrub(self) -> bool:
        """After a commit, clear deleted rows out of the files. Return False if it must be tried again later."""

    def close(self) -> None:
        """Close the connection. Anything uncommitted is lost."""


# The tables hold the following. Their names are stored, so a few differ from those in the code.
#
# series       One row names a subject's samples of one signal, or readings of one name.
# chunks       These are a series' packed rows, keyed by their last time.
# tails        This is a series' newest chunk, while it is still growing.
# makers       One row is a `ReadingSchema`: the track, version and settings that made some readings, and their layout.
#              The `maker` column of a chunk or tail refers to it, and the code calls that `schema_id`.
# checkpoints  These are saved states of tracks, from which a restart or a rebuild begins.
# alerts       One row is a transition as JSON, or else a packed block of transitions.
# wordings     One row is an `AlertFormat`, which turns a packed block back into alerts with their messages.
#              The `wording` column of `alerts` refers to it, and is null for a row of JSON.
# notes        These are small values by subject, kind and key, such as enrolments and open alerts.
# outbox       These messages have yet to be delivered.
# requests     Other processes leave requests here, and the engine adds its answers.
# facts        These keys and values describe the store itself; see `metadata`. `migrate` creates this table, since it
#              holds the number of steps that are done.
#
# A released step is never edited: a change to the schema is a new step.
# `chunks` has a rowid on purpose: with blobs among its keys, SQLite slows as history grows. A store that began
# at the first step may have it WITHOUT ROWID, so no query may use one.
MIGRATIONS = (
    """
    CREATE TABLE series (
        id {serial}, subject {name} NOT NULL, kind TEXT NOT NULL, name {name} NOT NULL, UNIQUE (subject, kind, name));
    CREATE TABLE makers (
        id {serial}, fingerprint TEXT NOT NULL, name {name} NOT NULL, track TEXT NOT NULL, version INTEGER NOT NULL,
        settings TEXT NOT NULL, layout TEXT NOT NULL, UNIQUE (fingerprint, name));
    CREATE TABLE chunks (
        series BIGINT NOT NULL, time BIGINT NOT NULL, serial BIGINT NOT NULL, maker BIGINT, data {blob} NOT NULL,
        PRIMARY KEY (series, time, serial));
    CREATE TABLE checkpoints (
        subject {name} NOT NULL, track TEXT NOT NULL, slot INTEGER NOT NULL, time BIGINT NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (subject, track, slot));
    CREATE TABLE alerts (
        number {serial}, id TEXT NOT NULL UNIQUE, subject {name} NOT NULL, rule TEXT NOT NULL, time BIGINT NOT NULL,
        notified INTEGER NOT NULL, body {blob} NOT NULL);
    CREATE INDEX alerts_by_subject ON alerts (subject, rule, time);
    CREATE TABLE notes (
        subject {name} NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (subject, kind, key));
    CREATE INDEX notes_by_kind ON notes (kind);
    CREATE TABLE outbox (
        number {serial}, channel {name} NOT NULL, subject {name} NOT NULL, topic TEXT NOT NULL, body {blob} NOT NULL,
        due BIGINT NOT NULL, attempts INTEGER NOT NULL DEFAULT 0, error TEXT);
    CREATE INDEX outbox_by_channel ON outbox (channel, number);
    CREATE INDEX outbox_by_subject ON outbox (subject, channel, topic);
    CREATE TABLE requests (number {serial}, subject {name} NOT NULL, body {blob} NOT NULL, answer {blob})
    """,
    """
    ALTER TABLE chunks ADD COLUMN blocks INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE chunks ADD COLUMN compressed INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE tails (
        series {key}, time BIGINT NOT NULL, serial BIGINT NOT NULL, maker BIGINT NOT NULL, blocks INTEGER NOT NULL,
        data {blob} NOT NULL);
    CREATE TABLE wordings (
        subject {name} NOT NULL, id BIGINT NOT NULL, text {blob} NOT NULL, PRIMARY KEY (subject, id));
    ALTER TABLE alerts ADD COLUMN wording BIGINT;
    CREATE INDEX alerts_told ON alerts (subject, number) WHERE notified = 1
    """,
)
PER_SUBJECT = ("series", "checkpoints", "alerts", "wordings", "notes", "outbox")
"""These tables have rows about one person, as do `chunks` and `tails` through their series."""


def metadata(database: Database, key: str) -> str | None:
    """Return a value that describes the store itself, such as its `schema` version, its `id` or its `clock`."""
    return next((value for (value,) in database.read("SELECT value FROM facts WHERE key = ?", key)), None)


def set_metadata(database: Database, key: str, value: str) -> None:
    """Set a value that describes the store itself."""
    database.write("INSERT INTO facts VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value", key, value)


def migrate(database: Database) -> None:
    """Bring the tables up to date in one transaction, so that a crash leaves the store as it was."""
    database.write("CREATE TABLE IF NOT EXISTS facts (key TEXT PRIMARY KEY, value TEXT NOT NULL)")
    for statement in _steps_after(version(database)):
        database.write(statement.format(**database.dialect))
    set_metadata(database, "schema", str(len(MIGRATIONS)))
    database.commit()


def version(database: Database) -> int:
    """Return how many migration steps the store has had. A store from a newer release is refused."""
    found = int(metadata(database, "schema") or 0)
    if found > len(MIGRATIONS):
        raise UserError(f"the store has schema {found}, from a newer physiostream; this one knows {len(MIGRATIONS)}")
    return found


def _steps_after(done: int) -> Iterator[str]:
    return (statement for step in MIGRATIONS[done:] for statement in step.split(";"))
