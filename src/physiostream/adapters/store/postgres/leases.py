"""Decide which worker owns each partition, with PostgreSQL's advisory locks.

A partition belongs to the session that holds its lock, and its engine writes through that session alone. That is the
fence: the lock, the open transaction and the means to commit it all end together. A worker that dies loses its sessions
at once. One that falls silent for longer than the lease has them ended by another worker.
"""

import time
from dataclasses import dataclass
from typing import Any, Self

from physiostream.adapters.store.postgres.database import LOCKS, Postgres
from physiostream.adapters.store.postgres.partitions import DIVIDED, OWN_PARTITION
from physiostream.adapters.store.schema import Database, StoreError
from physiostream.monitor.times import SECOND

_MEMBER, _PARTITION = LOCKS + 2, LOCKS + 3
_HELD = (
    "SELECT classid, objid, pid FROM pg_locks WHERE locktype = 'advisory' AND granted"
    f" AND classid IN ({_MEMBER}, {_PARTITION})"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class _Session(Postgres):
    """A session never reconnects, because a new connection would not hold its locks."""

    def __init__(self, url: str, worker: str, lease_ms: int) -> None:
        super().__init__(url, worker)
        self._lease_s, self._heard_at = lease_ms / SECOND, time.monotonic()

    @property
    def is_over(self) -> bool:
        """Return whether the connection is known to be closed."""
        return self._connection.closed

    def is_current(self) -> bool:
        """Return whether the server answered so recently that no other worker can have ended this session."""
        return not self.is_over and time.monotonic() - self._heard_at < self._lease_s

    def read(self, sql: str, *parameters: Any) -> list[Any]:
        asked_at = time.monotonic()
        rows = super().read(sql, *parameters)
        self._heard_at = asked_at
        return rows

    def _reconnect(self) -> None:
        raise StoreError("PostgreSQL: the session has ended")


class Lease(_Session):
    """A lease is the store as one partition sees it. Views hide the other rows, so the engine's SQL needs no change."""

    partition: int

    @classmethod
    def take(cls, url: str, worker: str, lease_ms: int, partition: int) -> Self | None:
        """Return a lease on the partition, or None if another session holds it."""
        lease = cls(url, worker, lease_ms)
        try:
            if lease.read("SELECT pg_try_advisory_lock(?, ?)", _PARTITION, partition)[0][0]:
                lease._confine(partition)
                return lease
        except StoreError:
            lease.close()
            raise
        lease.close()
        return None

    def _confine(self, partition: int) -> None:
        self.partition = partition
        self.read(f"SET {OWN_PARTITION} = {partition}")
        self.read("SET lock_timeout = '1s'")  # waiting on a paused worker's row would keep this one from evicting it
        self.read("CREATE TEMPORARY VIEW all_notes AS SELECT * FROM notes")
        for table in DIVIDED:  # a temporary name hides the table's
            self.read(f"CREATE TEMPORARY VIEW {table} AS SELECT * FROM {table} WHERE part = {partition}")


@dataclass(frozen=True)
class ClusterState:
    """This says which workers are running, and which partitions have an owner."""

    workers: list[int]
    """These are the process ids of the workers' membership sessions, in order."""
    owned: set[int]

    @classmethod
    def of(cls, database: Database) -> Self:
        """Read the state from the advisory locks that are held now."""
        locks = database.read(_HELD)
        workers = sorted(pid for kind, _, pid in locks if kind == _MEMBER)
        return cls(workers, {number for kind, number, _ in locks if kind == _PARTITION})


class Membership(_Session):
    """A worker is a member of the cluster for as long as this session is open."""

    def __init__(self, url: str, worker: str, lease_ms: int) -> None:
        super().__init__(url, worker, lease_ms)
        self._pid: int = self.read("SELECT pg_backend_pid(), pg_advisory_lock_shared(?, 0)", _MEMBER)[0][0]

    def share(self, state: ClusterState, partitions: int) -> int:
        """Return how many partitions this worker should have. All the shares add up, and differ by one at most."""
        each, left = divmod(partitions, len(state.workers))
        return each + (state.workers.index(self._pid) < left)

    def evict_expired(self) -> set[str]:
        """End other workers' sessions that have been silent for longer than the lease, and return those workers' names.

        Their open transactions roll back, and their row locks are released.
        """
        rows = self.read(
            "SELECT application_name, pg_terminate_backend(pid) FROM pg_stat_activity"
            f" WHERE pid IN (SELECT pid FROM ({_HELD}) AS held) AND wait_event_type = 'Client'"
            " AND application_name <> current_setting('application_name')"
            " AND state_change < now() - make_interval(secs => ?)",
            self._lease_s,
        )
        return {name for name, _ in rows}

    def leave(self) -> ClusterState:
        """Leave the cluster, and return who remains. Of two workers that leave together, at least one finds nobody."""
        self.read("SELECT pg_advisory_unlock_all()")
        return ClusterState.of(self)
