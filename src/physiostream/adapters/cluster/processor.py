"""Run the engine for one partition. It differs from a single engine only where the cohort as a whole matters."""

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
"""This entry makes a partition's roster non-empty when only other partitions have enrolled subjects."""


class PartitionProcessor(Processor):
    """This processor works on one partition's subjects, through that partition's lease."""

    def __init__(self, config: Config, lease: Lease) -> None:
        share = {"partition": lease.partition, "partitions": config.cluster.partitions}
        devices = tuple(_PartitionMapping.model_validate(dict(device) | share) for device in config.devices)
        heartbeat = None if lease.partition else config.heartbeat  # partition 0 sends it for them all
        self._partition = PartitionStore(lease)
        super().__init__(config.model_copy(update={"devices": devices, "heartbeat": heartbeat}), self._partition)
        self._has_roster, self._looked_at = False, BEGINNING

    def transact(self, work: Work) -> Outcome:
        """Commit `work` as any processor does, after checking whether any partition has a roster."""

        def with_roster(now: int) -> Outcome:
            self._sync_roster(now)
            return work(now)

        return super().transact(with_roster)

    def _sync_roster(self, now: int) -> None:
        """Check once a second whether any partition has a roster, since that changes how strangers are treated."""
        if abs(now - self._looked_at) >= SECOND:
            self._has_roster, self._looked_at = self._partition.is_anybody_enrolled(), now
        if self._has_roster:
            self.engine.roster[COHORT] = _STAND_IN
        else:
            self.engine.roster.pop(COHORT, None)


def partitions_for(config: Config, topic: str, payload: bytes) -> set[int]:
    """Return the partitions that need an acknowledgement or a mapped device's message."""
    partitions = config.cluster.partitions
    if (subject := config.mqtt.topics.parse_ack(topic)) is not None:
        return set(range(partitions)) if subject == COHORT else {partition_of(subject, partitions)}
    try:
        return {_item_partition(item, partitions) for item in mapped_items(config.devices, topic, payload) or ()} or {0}
    except RefusedError:
        return {0}  # which will say what is wrong with it
    except Exception:  # a fault of ours must not end one worker after another; each partition will keep it instead
        return set(range(partitions))


def _item_partition(item: Item, partitions: int) -> int:
    """Return the partition for one item of a mapped device's message. Partition 0 takes items that name no subject."""
    return partition_of(item["subject"], partitions) if isinstance(item, dict) else 0


class _PartitionMapping(DeviceMapping):
    """This mapping keeps one partition's items. A message with several subjects goes whole to each one's partition."""

    partition: int
    partitions: int

    def records(self, topic: str, document: Any) -> Iterator[Item]:
        """Yield only the items that belong to this partition."""
        return (
            item
            for item in super().records(topic, document)
            if _item_partition(item, self.partitions) == self.partition
        )
