import sys
from pathlib import Path

import pytest
from support import ROOT, program

sys.path[:0] = [str(ROOT / "deploy"), str(Path(__file__).parent)]
pytest.register_assert_rewrite("store_cases")


@pytest.fixture(scope="session")
def postgres():
    from local_cluster import PROGRAM_FOLDERS, LocalPostgres

    program("initdb", *PROGRAM_FOLDERS)
    with LocalPostgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="session")
def nats():
    program("nats-server")
