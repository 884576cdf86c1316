"""The open alerts and the outbox of a released SQLite store survive an upgrade."""

from functools import partial

import pytest
from upgrade_cases import UpgradeCases, restore

from physiostream.adapters.store.sqlite import open_exclusive


class TestSqlite(UpgradeCases):
    @pytest.fixture
    def open_database(self, tmp_path):
        return partial(open_exclusive, restore(tmp_path))
