"""Stream server-sent events. They are read from the store as fast as the client takes them, so none is queued."""

import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import anyio
import msgspec

from physiostream.adapters.store.alerts import last_number
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.web.backend import Backend
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.times import BEGINNING

EVENT_ID = r"^[0-9]{1,15}(,[\w.-]+:[0-9]{1,15}:[0-9]{1,15})*$"
_POLL_S, _HEARTBEAT_S, _EVENTS_AT_ONCE = 0.25, 15, 500


@dataclass
class Cursor:
    """A cursor marks what a client has received. It is sent as each event's id, so the server remembers nothing."""

    alert: int
    readings: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each name, this holds the last reading's sample time, and how many readings of that time were sent."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a cursor from an event's id."""
        alert, *others = text.split(",")
        positions = (other.split(":") for other in others)
        return cls(int(alert), {name: (int(at), int(count)) for name, at, count in positions})

    @classmethod
    def at_end(cls, reader: Reader, subject: str | None) -> Self:
        """Return a cursor that is past everything now stored."""
        cursor = cls(last_number(reader.database))
        for name in reader.series(subject, "readings") if subject else ():
            if subject and (latest := reader.latest(subject, name)):
                at = int(latest.rows[0, SAMPLE_TIME])
                cursor.readings[name] = at, sum(len(block.rows) for block, _ in reader.readings(subject, name, at, at))
        return cursor

    def __str__(self) -> str:
        return ",".join([str(self.alert), *(f"{name}:{at}:{count}" for name, (at, count) in self.readings.items())])


async def events(backend: Backend, subject: str | None, cursor: Cursor) -> AsyncIterator[str]:
    """Yield the events after `cursor` for ever, with a heartbeat while there are none."""
    yield f"retry: 1000\nid: {cursor}\n\n"  # so a client that is cut off before its first event misses none
    last_sent_at = time.monotonic()
    while True:
        text = await backend.read(lambda reader: "".join(islice(_new_events(reader, subject, cursor), _EVENTS_AT_ONCE)))
        if text or time.monotonic() - last_sent_at > _HEARTBEAT_S:
            yield text or ":\n\n"
            last_sent_at = time.monotonic()
        else:
            await anyio.sleep(_POLL_S)


def _new_events(reader: Reader, subject: str | None, cursor: Cursor) -> Iterator[str]:
    """Yield the stored events after `cursor`, and advance it with each one."""
    for stored in reader.alerts(subject, cursor.alert):
        cursor.alert = stored.number
        if stored.notified:
            yield _event("alert", stored.alert, cursor)
    if subject:
        for name in reader.series(subject, "readings"):
            yield from _new_readings(reader, subject, name, cursor)


def _new_readings(reader: Reader, subject: str, name: str, cursor: Cursor) -> Iterator[str]:
    sent = cursor.readings.get(name, (BEGINNING, 0))
    position = BEGINNING, 0
    for block, _ in reader.readings(subject, name, sent[0]):
        for index, at in enumerate(block.rows[:, SAMPLE_TIME].astype(int).tolist()):
            position = at, position[1] + 1 if at == position[0] else 1
            if position > sent:
                cursor.readings[name] = position
                yield _event("reading", block.kind.events(subject, block.rows[index : index + 1])[0], cursor)


def _event(kind: str, event: object, cursor: Cursor) -> str:
    return f"event: {kind}\nid: {cursor}\ndata: {msgspec.json.encode(event).decode()}\n\n"
