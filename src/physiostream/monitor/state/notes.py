"""Typed access to one kind of the log's notes."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from physiostream.monitor.state.log import Log

Value = TypeVar("Value")


class Notes(Generic[Value]):
    def __init__(self, log: Log, kind: str, shape: type[Value]) -> None:
        self._log, self._kind, self._decode = log, kind, msgspec.json.Decoder(shape).decode

    def get(self, subject: str, key: str = "") -> Value | None:
        data = self._log.note(self._kind, subject, key)
        return None if data is None else self._decode(data)

    def put(self, subject: str, key: str, value: Value | None) -> None:
        self._log.put_note(self._kind, subject, key, None if value is None else msgspec.json.encode(value))

    def __iter__(self) -> Iterator[tuple[str, str, Value]]:
        return ((subject, key, self._decode(data)) for subject, key, data in self._log.notes(self._kind))
