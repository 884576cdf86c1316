"""One partition's engine. It differs from a whole one only where the cohort as a whole matters."""

from collections.abc import Iterable, Iterator
from typing import Any

from physiostream.adapters.config.load import Config
from physiostream.adapters.live import health
from physiostream.adapters.live.processor import Processor, Work
from physiostream.adapters.store.postgres.leases import Lease
from physiostream.adapters.store.postgres.partitions import partition_of
from physiostream.adapters.store.store import Store
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.ingest.formats.items import Item
from physiostream.monitor.ingest.formats.mapping import DeviceMapping, mapped_items
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import RefusedError
from physiostream.monitor.times import BEGINNING, SECOND

NOBODY = ("", COHORT)
_STAND_IN = Enrolment("enrolled-elsewhere")


class PartitionProcessor(Processor):
    def __init__(self, config: Config, lease: Lease) -> None:
        share = {"partition": lease.partition, "partitions": config.cluster.partitions}
        devices = tuple(_OwnShare.model_validate(dict(device) | share) for device in config.devices)
        heartbeat = None if lease.partition else config.heartbeat  # the first speaks for them all
        super().__init__(config.model_copy(update={"devices": devices, "heartbeat": heartbeat}), _PartitionStore(lease))
        self._has_roster, self._looked_at = False, BEGINNING

    def transact(self, work: Work) -> Outcome:
        def informed(now: int) -> Outcome:
            self._heed_roster(now)
            return work(now)

        return super().transact(informed)

    def _heed_roster(self, now: int) -> None:
        """The engine treats strangers otherwise once anybody is enrolled, and that may be in another partition."""
        if abs(now - self._looked_at) >= SECOND:
            sql = "SELECT 1 FROM all_notes WHERE kind = 'roster' ORDER BY kind, part LIMIT 1"
            self._has_roster, self._looked_at = bool(self.store.database.read(sql)), now
        if self._has_roster:
            self.engine.roster[COHORT] = _STAND_IN
        else:
            self.engine.roster.pop(COHORT, None)


class _PartitionStore(Store):
    """Notes about no one person, such as how deliveries are going, are kept by each partition under its own key."""

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._suffix = f"#{lease.partition}"

    def note(self, kind: str, subject: str, key: str) -> bytes | None:
        return super().note(kind, subject, self._own(subject, key))

    def put_note(self, kind: str, subject: str, key: str, data: bytes | None) -> None:
        super().put_note(kind, subject, self._own(subject, key), data)

    def drop_notes(self, kind: str, subject: str) -> None:
        self.database.write("DELETE FROM all_notes WHERE kind = ? AND subject = ?", kind, subject)

    def notes(self, kind: str) -> Iterable[tuple[str, str, bytes]]:
        if kind == health.NOTE:  # the heartbeat vouches for every partition
            return self.database.read("SELECT subject, key, data FROM all_notes WHERE kind = ?", kind)
        return [
            (subject, key.removesuffix(self._suffix) if subject in NOBODY else key, data)
            for subject, key, data in super().notes(kind)
        ]

    def _own(self, subject: str, key: str) -> str:
        return key + self._suffix if subject in NOBODY else key


def homes_of(config: Config, topic: str, payload: bytes) -> set[int]:
    """The partitions that need a mapped device's message."""
    partitions = config.cluster.partitions
    try:
        return {_home_of(item, partitions) for item in mapped_items(config.devices, topic, payload) or ()} or {0}
    except RefusedError:
        return {0}  # which will say what is wrong with it
    except Exception:  # a fault of ours must not end one worker after another; each partition will keep it instead
        return set(range(partitions))


def _home_of(item: Item, partitions: int) -> int:
    """The partition that deals with one item of a mapped device's message. The first takes what names no subject."""
    return partition_of(item["subject"], partitions) if isinstance(item, dict) else 0


class _OwnShare(DeviceMapping):
    """One message may carry several subjects. Each of their partitions gets all of it, and takes its share."""

    partition: int
    partitions: int

    def records(self, topic: str, document: Any) -> Iterator[Item]:
        return (item for item in super().records(topic, document) if _home_of(item, self.partitions) == self.partition)
