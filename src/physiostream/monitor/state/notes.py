"""Notes are the small JSON documents in the log, such as an open alert or a roster entry.

Each kind is declared once, as a `NoteKind` constant beside the type of its values.
"""

from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

import msgspec

Value = TypeVar("Value")


class NoteReader(Protocol):
    """Reads notes as bytes. A note is found by its kind, its subject and a key."""

    def note(self, kind: str, subject: str, key: str) -> bytes | None:
        """Return one note, or None if there is none."""

    def notes(self, kind: str) -> Iterable[tuple[str, str, bytes]]:
        """Return the subject, key and document of every note of one kind."""


class NoteWriter(NoteReader, Protocol):
    """Reads and writes notes as bytes."""

    def put_note(self, kind: str, subject: str, key: str, data: bytes | None) -> None:
        """Store one note, or delete it if `data` is None."""


class NoteKind(Generic[Value]):
    """One kind of note, with the type of its values. Stores hold its `name` and that type's field names."""

    def __init__(self, name: str, shape: type[Value]) -> None:
        self.name, self._decode = name, msgspec.json.Decoder(shape).decode

    def get(self, log: NoteReader, subject: str, key: str = "") -> Value | None:
        """Return one note's value, or None if there is none."""
        data = log.note(self.name, subject, key)
        return None if data is None else self._decode(data)

    def put(self, log: NoteWriter, subject: str, key: str, value: Value | None) -> None:
        """Store one note, or delete it if `value` is None."""
        log.put_note(self.name, subject, key, None if value is None else msgspec.json.encode(value))

    def all(self, log: NoteReader) -> Iterator[tuple[str, str, Value]]:
        """Yield the subject, key and value of every note of this kind."""
        return ((subject, key, self._decode(data)) for subject, key, data in log.notes(self.name))
