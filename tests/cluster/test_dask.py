import numpy as np
import pytest
from distributed import LocalCluster
from support import START, cli, free_port

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.dask.replay import _Shard
from physiostream.monitor.settings import Settings


def simulated(file, *options):
    assert cli("simulate", "--output", file, "--start", "2026-01-01T00:00:00Z", *options).returncode == 0
    return file


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=3, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Every kind of person, with faults, in several batches."""
    file = simulated(tmp_path_factory.mktemp("dask") / "cohort.jsonl", "--subjects", 24, "--days", 12, "--faults")
    assert file.read_text().count("\n") > 45_000
    return file


@pytest.mark.parametrize("style", ["jsonl", "csv"])
def test_a_replay_prints_the_same_bytes(cohort, scheduler, style):
    where = ["--workers", 2] if style == "jsonl" else ["--scheduler", scheduler]
    alone, split = (cli("replay", cohort, "--format", style, *options) for options in ([], where))
    assert "firing" in alone.stdout
    assert (split.returncode, split.stderr) == (alone.returncode, alone.stderr)
    assert np.array_equal(split.stdout.splitlines(), alone.stdout.splitlines())


def test_an_analysis_writes_the_same_tables(scheduler, tmp_path):
    file = simulated(tmp_path / "leptin.jsonl", "--subjects", 5, "--days", 1.5, "--kind", "leptin")
    tables = []
    for name, options in {"alone": [], "split": ["--scheduler", scheduler]}.items():
        done = cli("analyze", file, "--out", tmp_path / name, *options)
        assert done.returncode == 0, done.stderr
        tables.append({path.name: path.read_bytes() for path in (tmp_path / name).glob("*.csv")})
    assert tables[0] == tables[1] and len(tables[0]) > 3


def test_an_engine_that_was_made_anew_does_not_go_on():
    with pytest.raises(UserError, match="lost"):
        _Shard(Settings(), START).step(3, None)


def test_a_scheduler_that_is_not_there_is_named(cohort, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    done = cli("replay", cohort, "--scheduler", address := f"tcp://127.0.0.1:{free_port()}")
    assert done.returncode == 2
    assert address in done.stderr
