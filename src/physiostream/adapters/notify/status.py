"""Report how each subscription's deliveries are going. That is kept in the store, where any process can read it."""

from collections.abc import Iterator

from msgspec.structs import replace

from physiostream.adapters.store.broker_queues import SESSION
from physiostream.adapters.store.delivery_status import STATUSES, Status
from physiostream.adapters.store.outbox import MQTT, Outbox
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Record
from physiostream.monitor.times import stamp

COLUMNS = ("subscription", "waiting", "last_delivery", "failing_since", "dropped", "error")
HEARTBEAT, BROKER = "_heartbeat", "_broker"
_CLIENTS_NAMED = 5
"""More of the embedded broker's clients than this are summed up, so that they do not bury the open alerts."""


def statuses(reader: Reader) -> dict[str, Status]:
    """Return each subscription's status, by name.

    Each partition of a cluster has its own, as NAME#PARTITION. A failing one is preferred, and the drops are summed.
    """
    found = [(key.partition("#")[0], status) for _, key, status in STATUSES.all(reader)]
    merged: dict[str, Status] = {}
    for name, status in sorted(found, key=lambda pair: (pair[1].error is not None, pair[1].delivered_at or 0)):
        merged[name] = replace(status, dropped=status.dropped + merged.get(name, Status()).dropped)
    return merged


def deliveries(reader: Reader) -> Iterator[Record]:
    """Yield a record of the backlog and status of each subscription, the heartbeat and the broker."""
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


def problems(reader: Reader) -> Iterator[str]:
    """Yield a line for each delivery that waits, fails or has given up alerts."""
    found = [one for one in deliveries(reader) if one["waiting"] or one["error"] or one["dropped"]]
    clients = [one for one in found if one["subscription"].startswith(SESSION)]
    if len(clients) > _CLIENTS_NAMED:
        found = [one for one in found if not one["subscription"].startswith(SESSION)]
        waiting, dropped = (sum(one[column] for one in clients) for column in ("waiting", "dropped"))
        yield (
            f"delivery to {len(clients)} MQTT clients: {waiting} waiting, {dropped} given up so far;"
            " see `alerts list --deliveries`"
        )
    for one in found:
        if one["waiting"] or one["error"]:
            error = f"; last error: {one['error']}" if one["error"] else ""
            yield f"delivery to {one['subscription']}: {one['waiting']} waiting{error}"
        if one["dropped"]:
            yield f"delivery to {one['subscription']}: {one['dropped']} given up so far; see the log"
