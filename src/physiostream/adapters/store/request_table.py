"""Read and write the table in which other processes leave requests for the engine, and find its answers."""

from collections.abc import Mapping, Sequence

from physiostream.adapters.store.schema import Database, metadata
from physiostream.monitor.alerts.transitions import COHORT


def add(database: Database, subject: str, body: bytes) -> list[int]:
    """Leave a request, and return the numbers of its rows.

    There is one row, except that each partition of a cluster gets a request about the cohort.
    """
    if subject == COHORT and (partitions := metadata(database, "partitions")):
        sql = "INSERT INTO requests (subject, body, part) SELECT ?, ?, generate_series(1, ?::INT) - 1 RETURNING number"
        rows = database.write(sql, subject, body, partitions)
    else:
        rows = database.write("INSERT INTO requests (subject, body) VALUES (?, ?) RETURNING number", subject, body)
    return [number for (number,) in rows]


def unanswered(database: Database, count: int) -> list[tuple[int, bytes]]:
    """Return the numbers and bodies of the oldest requests that wait for the engine."""
    return database.read("SELECT number, body FROM requests WHERE answer IS NULL ORDER BY number LIMIT ?", count)


def answer(database: Database, answers: Mapping[int, bytes]) -> None:
    """Record answers by their requests' numbers. The bodies go at once, since they may hold samples."""
    rows = [(data, b"", number) for number, data in answers.items()]
    database.write_many("UPDATE requests SET answer = ?, body = ? WHERE number = ?", rows)


def answer_to(database: Database, number: int) -> bytes | None:
    """Return the engine's answer to one request, or None if it has not answered yet."""
    found: bytes | None = database.read("SELECT answer FROM requests WHERE number = ?", number)[0][0]
    return found


def delete(database: Database, numbers: Sequence[int]) -> None:
    """Delete requests, whether or not they have been answered."""
    database.write_many("DELETE FROM requests WHERE number = ?", [(number,) for number in numbers])
