"""Divide a PostgreSQL store by subject, in the same way as NATS divides the messages."""

from functools import lru_cache

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.postgres.database import LOCKS, Postgres
from physiostream.adapters.store.schema import metadata, set_metadata

DIVIDED = ("series", "notes", "outbox", "requests")
"""An engine reads these tables without naming a subject, so their rows carry their partition, as `part`."""
OWN_PARTITION = "physiostream.partition"
"""This PostgreSQL setting says which partition a session holds."""
_FNV_OFFSET, _FNV_PRIME = 2166136261, 16777619
_NUMBERING = LOCKS + 1


@lru_cache(maxsize=2**17)
def partition_of(subject: str, partitions: int) -> int:
    """Return a subject's partition as NATS's `partition` mapping does: the remainder of a 32-bit FNV-1a hash."""
    digest = _FNV_OFFSET
    for byte in subject.encode():
        digest = (digest ^ byte) * _FNV_PRIME % 2**32
    return digest % partitions


def divide(database: Postgres, partitions: int) -> None:
    """Divide the store into partitions. The first worker does it, and the others check that their number agrees."""
    database.write("SELECT pg_advisory_xact_lock(?, 0)", LOCKS)
    if (found := metadata(database, "partitions")) is None:
        database.write(_functions(partitions))
        for table in DIVIDED:
            database.write(_part_column(table))
        database.write(_copies_of_unowned_notes(partitions))
        database.write(_INDEXES + _NUMBER_AT_COMMIT)
        set_metadata(database, "partitions", str(partitions))
    database.commit()
    if found not in (None, str(partitions)):
        raise UserError(
            f"the store has {found} partitions, and cluster.partitions is {partitions};"
            " to change their number, `move` the store to a new database"
        )


def _functions(partitions: int) -> str:
    return f"""
    CREATE FUNCTION partition_of(subject TEXT) RETURNS INTEGER IMMUTABLE LANGUAGE plpgsql AS $$
        DECLARE bytes BYTEA := convert_to(subject, 'UTF8'); digest BIGINT := {_FNV_OFFSET};
        BEGIN
            FOR at IN 0 .. length(bytes) - 1 LOOP
                digest := (digest # get_byte(bytes, at)) * {_FNV_PRIME} % {2**32};
            END LOOP;
            RETURN digest % {partitions};
        END $$;
    CREATE FUNCTION place_row() RETURNS TRIGGER LANGUAGE plpgsql AS $$
        BEGIN NEW.part := partition_of(NEW.subject); RETURN NEW; END $$
    """


def _part_column(table: str) -> str:
    """Return SQL that adds `part` to a table. A lease's rows get its partition, and any others get their subject's."""
    return f"""
    ALTER TABLE {table} ADD COLUMN part INTEGER;
    UPDATE {table} SET part = partition_of(subject);
    ALTER TABLE {table} ALTER part SET DEFAULT current_setting('{OWN_PARTITION}', true)::INTEGER;
    CREATE TRIGGER place BEFORE INSERT ON {table} FOR EACH ROW WHEN (NEW.part IS NULL) EXECUTE FUNCTION place_row()
    """


def _copies_of_unowned_notes(partitions: int) -> str:
    """Return SQL that copies each dead letter with unknown subjects to every partition, as `key#partition`."""
    return f"""
    CREATE TEMPORARY TABLE unowned ON COMMIT DROP AS
        SELECT DISTINCT ON (1, 2) kind, split_part(key, '#', 1) AS key, data FROM notes WHERE subject = '';
    DELETE FROM notes WHERE subject = '';
    INSERT INTO notes SELECT '', kind, key || '#' || part, data, part
        FROM unowned, generate_series(0, {partitions - 1}) AS part
    """


_INDEXES = """
    DROP INDEX notes_by_kind;
    CREATE INDEX notes_by_kind ON notes (kind, part, subject, key);
    CREATE INDEX series_by_part ON series (part, subject, kind, name);
    CREATE INDEX outbox_by_part ON outbox (part, channel, number);
"""

# Readers follow alerts by number, and would miss one that commits after a higher one. So numbers are dealt again inside
# COMMIT, to one transaction at a time. That runs wholly in the server, where no paused worker can hold up the others.
_NUMBER_AT_COMMIT = f"""
    CREATE FUNCTION number_alert() RETURNS TRIGGER LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM pg_advisory_xact_lock({_NUMBERING}, 0);
            UPDATE alerts SET number = DEFAULT WHERE number = NEW.number;
            RETURN NULL;
        END $$;
    CREATE CONSTRAINT TRIGGER in_commit_order AFTER INSERT ON alerts INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION number_alert()
"""
