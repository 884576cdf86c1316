"""The open alerts and the outbox of a released store survive a move to PostgreSQL."""

from contextlib import closing

import pytest
from upgrade_cases import UpgradeCases, restore

from physiostream.adapters.store.postgres.database import open_postgres_shared
from physiostream.adapters.store.postgres.leases import Lease
from physiostream.adapters.store.postgres.move import move
from physiostream.adapters.store.postgres.partitions import divide


class TestPartition(UpgradeCases):
    @pytest.fixture
    def open_database(self, tmp_path, url):
        move(restore(tmp_path), url)
        with closing(open_postgres_shared(url)) as database:
            divide(database, 1)
        return lambda: closing(Lease.take(url, "worker", 60_000, 0))
