"""One cluster under load meets one fault after another."""

import json
import signal
import time
from contextlib import closing
from datetime import datetime

import pytest
from load import SWING_RULE, Load, connected, hang_up, leaders
from local_cluster import LocalCluster
from support import printed, wait_until

from physiostream.adapters.store.exports import exported
from physiostream.adapters.store.postgres.database import Postgres
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.times import to_datetime


@pytest.fixture(scope="module")
def shared_cluster(postgres, nats):
    with LocalCluster(postgres.new_database(), SWING_RULE) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Yield the shared cluster with two workers, whatever the last test did."""
    running = [worker for worker in shared_cluster.workers if worker.is_running]
    for worker in running[2:]:
        worker.stop()
    for _ in range(2 - len(running)):
        shared_cluster.add_worker()
    shared_cluster.wait_for_workers(2)
    shared_cluster.pair = [worker for worker in shared_cluster.workers if worker.is_running]
    yield shared_cluster
    for process in shared_cluster.workers:
        print(process.log.name, process.log.read_text()[-3000:], sep="\n")


@pytest.fixture
def reader(cluster):
    with closing(Postgres(cluster.url)) as database:
        yield Reader(database)


def shares(reader):
    """Return how many partitions each worker has, as PostgreSQL sees it."""
    sql = """SELECT count(*) - 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND datname = current_database() GROUP BY application_name ORDER BY 1"""
    return [count for (count,) in reader.database.read(sql)]


def stored_count(reader, subject):
    return len(list(reader.samples(subject, "glucose")))


def assert_equals_replay(cluster, reader, load, tmp_path, *, in_order=True):
    """Every sample is stored with the readings of one process, and every alert has been heard."""
    load.stop()
    wait_until(lambda: all(stored_count(reader, subject) == len(sent) for subject, sent in load.sent.items()))
    wait_until(lambda: not reader.notes("dirty"))
    file = tmp_path / "sent.jsonl"
    file.write_text("".join(json.dumps(one) + "\n" for sent in load.sent.values() for one in sent))
    replayed = printed("replay", file, "--config", cluster.config)

    def readings(events):
        kept = [{k: v for k, v in one.items() if k != "model"} for one in events if one["type"] == "reading"]
        return sorted(kept, key=lambda one: (one["subject"], one["name"], one["time"]))

    def is_open_day(one):
        """A replay that ends shortly before midnight sums up that day too. Such a reading is never stored."""
        return "until" in one and datetime.fromisoformat(one["until"]) > last_times[one["subject"]]

    last_times = {subject: to_datetime(sent[-1]["time"]) for subject, sent in load.sent.items()}
    expected = [one for one in readings(replayed) if not is_open_day(one)]
    assert {one["name"] for one in expected} == {"glucose_forecast", "glucose_daily"}
    assert len(expected) > sum(map(len, load.sent.values()))
    assert readings(json.loads(json.dumps(list(exported(reader, "readings", load.subjects))))) == expected

    due = {one["id"] for one in replayed if one.get("rule") == "swing" and "live" in one["subject"]}
    notified = {one.alert.id for subject in load.subjects for one in reader.alerts(subject) if one.notified}
    assert due and notified
    if in_order:  # a sample that comes late revises history, and notifies nobody of a swing that is over
        assert due <= notified
    wait_until(lambda: notified <= load.alerts.keys(), 60)


def test_a_killed_worker_loses_nothing(cluster, reader, tmp_path):
    wait_until(lambda: shares(reader) == [4, 4])
    with Load(cluster.mqtt_ports[0], "kill") as load:
        load.wait_for_progress(10)
        cluster.pair[0].kill()
        load.wait_for_progress(10)
        assert shares(reader) == [8]
        assert_equals_replay(cluster, reader, load, tmp_path)


def test_a_worker_paused_past_its_lease_is_replaced_and_joins_again(cluster, reader, tmp_path):
    wait_until(lambda: shares(reader) == [4, 4])
    with Load(cluster.mqtt_ports[0], "pause") as load:
        load.wait_for_progress(10)
        cluster.pair[0].process.send_signal(signal.SIGSTOP)
        try:
            load.wait_for_progress()
            assert shares(reader) == [8]
        finally:
            cluster.pair[0].process.send_signal(signal.SIGCONT)
        wait_until(lambda: shares(reader) == [4, 4])
        load.wait_for_progress()
        assert_equals_replay(cluster, reader, load, tmp_path)


def test_a_new_worker_gets_its_share(cluster, reader, tmp_path):
    with Load(cluster.mqtt_ports[0], "join") as load:
        load.wait_for_progress(10)
        cluster.add_worker()
        wait_until(lambda: shares(reader) == [2, 3, 3])
        load.wait_for_progress(10)
        assert_equals_replay(cluster, reader, load, tmp_path)


def test_a_crash_of_postgresql_loses_nothing(cluster, reader, postgres, tmp_path):
    with Load(cluster.mqtt_ports[0], "crash") as load:
        load.wait_for_progress(10)
        postgres.crash()
        time.sleep(2)
        postgres.start()
        load.wait_for_progress()
        assert_equals_replay(cluster, reader, load, tmp_path)
    assert all(worker.is_running for worker in cluster.pair)


@pytest.mark.parametrize("stream", ["input", "mqtt"])
def test_a_killed_nats_node_loses_nothing_that_has_a_receipt(cluster, reader, tmp_path, stream):
    victim = leaders(cluster)[stream]
    with Load(cluster.mqtt_ports[victim - 1], stream) as load:
        load.wait_for_progress(10)
        cluster.nodes[victim].kill()
        load.wait_for_progress(10)
        load.stop()
        for subject, sent in load.sent.items():
            receipted = {sent[seq - 1]["time"] for seq in load.receipted[subject]}
            assert receipted <= {one.time for one in reader.samples(subject, "glucose")}
        for _ in range(10):  # as a device does
            for record in load.unreceipted():
                load.publish(record)
            time.sleep(3 * bool(load.unreceipted()))
        assert_equals_replay(cluster, reader, load, tmp_path, in_order=False)
    assert all(worker.is_running for worker in cluster.pair)
    cluster.nodes[victim].start()
    hang_up(connected(cluster.mqtt_ports[victim]))  # it is back
