"""Record how the deliveries from each channel of the outbox are going."""

from msgspec import Struct
from msgspec.structs import replace

from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.store import Store
from physiostream.monitor.state.notes import NoteKind


class Status(Struct, frozen=True):
    """A status says when a subscription last delivered, whether it is failing, and how many alerts it has dropped."""

    delivered_at: int | None = None
    failing_since: int | None = None
    error: str | None = None
    dropped: int = 0

    def after(self, error: str | None, now: int) -> "Status":
        """Return the status after one more attempt, which succeeded if `error` is None."""
        if error is None:
            return Status(now, dropped=self.dropped)
        return Status(self.delivered_at, self.failing_since or now, error, self.dropped)


STATUSES = NoteKind("delivery", Status)


def status_of(reader: Reader, name: str) -> Status:
    """Return one subscription's status, which is blank before its first attempt."""
    return STATUSES.get(reader, "", name) or Status()


def save(store: Store, name: str, status: Status | None) -> None:
    """Store a subscription's status, or delete it if `status` is None."""
    STATUSES.put(store, "", name, status)


def count_dropped(store: Store, name: str, count: int) -> None:
    """Add to the number of alerts that a subscription has given up."""
    status = status_of(store, name)
    save(store, name, replace(status, dropped=status.dropped + count))
