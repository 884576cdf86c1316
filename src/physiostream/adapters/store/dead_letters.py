"""Store the messages on which the engine's own code failed. `live.dead_letters` decides which, and retries them."""

from msgspec import Struct

from physiostream.adapters.store.schema import Database
from physiostream.monitor.state.notes import NoteKind


class DeadLetter(Struct):
    """A dead letter is a failed message as it came, with the time of its arrival."""

    arrived: int
    topic: str
    payload: bytes
    retained: bool


DEAD_LETTERS = NoteKind("failed", DeadLetter)


def count_and_size(database: Database) -> tuple[int, int]:
    """Return how many dead letters there are, and how many bytes they take."""
    sql = "SELECT count(*), coalesce(sum(length(data)), 0) FROM notes WHERE kind = ?"
    count, size = database.read(sql, DEAD_LETTERS.name)[0]
    return count, size


def has_dead_letter(database: Database, subject: str) -> bool:
    """Return whether any dead letter is this subject's."""
    return bool(database.read("SELECT 1 FROM notes WHERE subject = ? AND kind = ? LIMIT 1", subject, DEAD_LETTERS.name))
