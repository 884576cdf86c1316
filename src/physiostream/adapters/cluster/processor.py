"""One partition's engine. It differs from a whole one only where the cohort as a whole matters."""

from collections.abc import Iterator
from typing import Any

from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import Processor, Work
from physiostream.adapters.store.postgres.leases import Lease
from physiostream.adapters.store.postgres.partition_store import PartitionStore
from physiostream.adapters.store.postgres.partitions import partition_of
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.ingest.formats.items import Item
from physiostream.monitor.ingest.formats.mapping import DeviceMapping, mapped_items
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import RefusedError
from physiostream.monitor.times import BEGINNING, SECOND

_STAND_IN = Enrolment("enrolled-elsewhere")


class PartitionProcessor(Processor):
    def __init__(self, config: Config, lease: Lease) -> None:
        share = {"partition": lease.partition, "partitions": config.cluster.partitions}
        devices = tuple(_OwnShare.model_validate(dict(device) | share) for device in config.devices)
        heartbeat = None if lease.partition else config.heartbeat  # the first speaks for them all
        self._partition = PartitionStore(lease)
        super().__init__(config.model_copy(update={"devices": devices, "heartbeat": heartbeat}), self._partition)
        self._has_roster, self._looked_at = False, BEGINNING

    def transact(self, work: Work) -> Outcome:
        def informed(now: int) -> Outcome:
            self._heed_roster(now)
            return work(now)

        return super().transact(informed)

    def _heed_roster(self, now: int) -> None:
        """The engine treats strangers otherwise once anybody is enrolled, and that may be in another partition."""
        if abs(now - self._looked_at) >= SECOND:
            self._has_roster, self._looked_at = self._partition.is_anybody_enrolled(), now
        if self._has_roster:
            self.engine.roster[COHORT] = _STAND_IN
        else:
            self.engine.roster.pop(COHORT, None)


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
