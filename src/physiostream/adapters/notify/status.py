"""How each subscription is doing. It is kept in the store, where any process can read it."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from physiostream.adapters.store.outbox import MQTT, Outbox
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.store import Store
from physiostream.monitor.events import Record
from physiostream.monitor.state.notes import NoteKind
from physiostream.monitor.times import stamp

COLUMNS = ("subscription", "waiting", "last_delivery", "failing_since", "dropped", "error")
HEARTBEAT, BROKER = "_heartbeat", "_broker"


class Status(Struct, frozen=True):
    delivered_at: int | None = None
    failing_since: int | None = None
    error: str | None = None
    dropped: int = 0

    def after(self, error: str | None, now: int) -> "Status":
        if error is None:
            return Status(now, dropped=self.dropped)
        return Status(self.delivered_at, self.failing_since or now, error, self.dropped)


STATUSES = NoteKind("delivery", Status)


def statuses(reader: Reader) -> dict[str, Status]:
    """A cluster's partitions each have their own, as NAME#PARTITION. The one that is doing worst speaks for them."""
    found = [(key.partition("#")[0], status) for _, key, status in STATUSES.all(reader)]
    merged: dict[str, Status] = {}
    for name, status in sorted(found, key=lambda pair: (pair[1].error is not None, pair[1].delivered_at or 0)):
        merged[name] = replace(status, dropped=status.dropped + merged.get(name, Status()).dropped)
    return merged


def status_of(reader: Reader, name: str) -> Status:
    return STATUSES.get(reader, "", name) or Status()


def save(store: Store, name: str, status: Status | None) -> None:
    STATUSES.put(store, "", name, status)


def deliveries(reader: Reader) -> Iterator[Record]:
    outbox = Outbox(reader.database)
    known, depths = statuses(reader), outbox.depths()
    for name in sorted({*known, *depths}):
        status = known.get(name, Status())
        yield {
            "subscription": BROKER if name == MQTT else name,
            "waiting": depths.get(name, 0),
            "last_delivery": status.delivered_at and stamp(status.delivered_at // 1000 * 1000),
            "failing_since": status.failing_since and stamp(status.failing_since // 1000 * 1000),
            "dropped": status.dropped,
            "error": status.error or outbox.last_error(name),
        }
