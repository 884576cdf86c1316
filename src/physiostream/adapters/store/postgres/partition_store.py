"""Adapt the store for the engine of one partition."""

from collections.abc import Iterable

from physiostream.adapters.store.health import HEALTH
from physiostream.adapters.store.postgres.leases import Lease
from physiostream.adapters.store.store import Store
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.ingest.roster import ROSTER

NOBODY = ("", COHORT)
"""Notes that are about no one person are stored under these subjects."""


class PartitionStore(Store):
    """This store keeps notes about no one person, such as delivery status, under a separate key for each partition."""

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._suffix = f"#{lease.partition}"

    def note(self, kind: str, subject: str, key: str) -> bytes | None:
        """Return this partition's copy of a note, or None."""
        return super().note(kind, subject, self._own(subject, key))

    def put_note(self, kind: str, subject: str, key: str, data: bytes | None) -> None:
        """Write this partition's copy of a note, or delete it if `data` is None."""
        super().put_note(kind, subject, self._own(subject, key), data)

    def drop_notes(self, kind: str, subject: str) -> None:
        """Delete a subject's notes of one kind from every partition."""
        self.database.write("DELETE FROM all_notes WHERE kind = ? AND subject = ?", kind, subject)

    def notes(self, kind: str) -> Iterable[tuple[str, str, bytes]]:
        """Return this partition's notes of one kind. Health notes come from every partition."""
        if kind == HEALTH.name:  # the heartbeat vouches for every partition
            return self.database.read("SELECT subject, key, data FROM all_notes WHERE kind = ?", kind)
        return [
            (subject, key.removesuffix(self._suffix) if subject in NOBODY else key, data)
            for subject, key, data in super().notes(kind)
        ]

    def is_anybody_enrolled(self) -> bool:
        """Return whether any partition has somebody on the roster."""
        sql = "SELECT 1 FROM all_notes WHERE kind = ? ORDER BY kind, part LIMIT 1"
        return bool(self.database.read(sql, ROSTER.name))

    def _own(self, subject: str, key: str) -> str:
        return key + self._suffix if subject in NOBODY else key
