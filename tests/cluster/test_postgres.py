import json
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest
from local_cluster import program
from store_cases import FIRST, LOW, MigrationCases, StoreCases, alert, lows, paces, sample
from support import START, cli, wait_until

from physiostream.adapters.cluster.processor import PartitionProcessor, partitions_for
from physiostream.adapters.config.load import Config
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.dead_letters import DeadLetters
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.requests import Erase
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.exports import COLUMNS, exported
from physiostream.adapters.store.outbox import Outbox
from physiostream.adapters.store.postgres.database import Postgres, create_postgres, open_postgres_shared
from physiostream.adapters.store.postgres.leases import ClusterState, Lease, Membership
from physiostream.adapters.store.postgres.move import move
from physiostream.adapters.store.postgres.partitions import divide, partition_of
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.schema import SNAPSHOT, StoreError
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.ingest.formats.mapping import DeviceMapping
from physiostream.monitor.outcome import Outcome


@pytest.fixture
def whole(url):
    with closing(create_postgres(url)) as database:
        divide(database, 8)
        yield database


@pytest.fixture
def take(url, whole):
    taken = []

    def take(partition, worker="first"):
        taken.append(Lease.take(url, worker, 8000, partition))
        return taken[-1]

    yield take
    for lease in filter(None, taken):
        lease.close()


class TestPostgres(StoreCases, MigrationCases):
    @pytest.fixture
    def database(self, url):
        with closing(create_postgres(url)) as database:
            yield database


class TestPartition(StoreCases):
    @pytest.fixture
    def database(self, take):
        return take(3)


def test_python_and_sql_hash_as_published(whole):
    assert [partition_of(text, 2**32) for text in ("", "a", "foobar")] == [0x811C9DC5, 0xE40C292C, 0xBF9CF968]
    for name in ("", "p01", "Zoë", "x" * 64, *map(str, range(30))):
        assert whole.read("SELECT partition_of(?)", name) == [(partition_of(name, 8),)]


def test_a_partition_sees_its_own_rows_and_a_shared_connection_sees_all(whole, take):
    stores = {subject: Store(take(partition_of(subject, 8))) for subject in ("p01", "p02")}
    for subject, store in stores.items():
        store.append_samples([sample(0, subject=subject)])
        store.put_note("roster", subject, "", b"{}")
        store.commit()
        Outbox(whole).add("mail", subject, "topic", b"from outside")
        whole.commit()
    for subject, store in stores.items():
        assert store.subjects() == [who for who, _, _ in store.notes("roster")] == [subject]
        assert [message.subject for message in Outbox(store.database).due("mail", 0, 10)] == [subject]
    assert Reader(whole).subjects() == ["p01", "p02"]


def test_each_partition_keeps_its_own_note_about_the_cohort(whole, take):
    stores = [PartitionProcessor(Config(), take(partition)).store for partition in (1, 2)]
    for store, data in zip(stores, (b"one", b"two"), strict=True):
        store.put_note("alert", COHORT, "silent", data)
        store.commit()
    assert [store.notes("alert") for store in stores] == [[(COHORT, "silent", data)] for data in (b"one", b"two")]
    stores[0].put_note("alert", COHORT, "silent", None)
    stores[0].commit()
    assert [data for _, _, data in Reader(whole).notes("alert")] == [b"two"]


def test_a_roster_in_one_partition_makes_strangers_in_all(whole, take):
    Store(whole).put_note("roster", "p02", "", b'{"subject": "p02"}')
    whole.commit()
    processor = PartitionProcessor(Config(), take(partition_of("p01", 8)))
    outcome = processor.transact(lambda now: processor.engine.feed([sample(0)], now))
    assert [event.reason for event in outcome.events] == ["unknown_subject"]


def test_an_evicted_worker_cannot_commit_and_holds_no_row(url, whole, take):
    paused = Store(take(3))
    paused.put_note("receipt", "p01", "", b"stale")
    assert take(3, "second") is None
    with closing(Membership(url, "second", 60_000)) as long_lease:
        assert not long_lease.evict_expired()
    with closing(Membership(url, "second", 200)) as member:
        assert wait_until(member.evict_expired) == {"first"}
    heir = Store(wait_until(lambda: take(3, "second")))
    heir.put_note("receipt", "p01", "", b"fresh")
    heir.commit()
    for attempt in (paused.commit, lambda: paused.put_note("receipt", "p01", "", b"stale")):
        with pytest.raises(StoreError):
            attempt()
    assert Reader(whole).note("receipt", "p01", "") == b"fresh"


def test_shares_add_up_and_are_even(url, whole):
    members = [Membership(url, f"worker-{index}", 8000) for index in range(5)]
    assert sorted(member.share(ClusterState.of(whole), 8) for member in members) == [1, 1, 2, 2, 2]
    assert [len(member.leave().workers) for member in members] == [4, 3, 2, 1, 0]
    for member in members:
        member.close()


def test_a_reader_that_follows_alerts_misses_none_that_commits_late(whole, take):
    slow, quick, reader = Store(take(1)), Store(take(2)), Reader(whole)
    slow.record_alert(alert("slow"), notified=True)
    quick.record_alert(alert("quick"), notified=True)
    quick.commit()
    (seen,) = reader.alerts()
    slow.commit()
    assert [stored.alert.id for stored in reader.alerts(after=seen.number)] == ["slow"]


def test_a_snapshot_stands_still(whole, take):
    writer, reader = Store(take(1)), Reader(whole)
    whole.read(SNAPSHOT)
    assert reader.subjects() == []
    writer.append_samples([sample(0)])
    writer.commit()
    assert reader.subjects() == []
    whole.rollback()
    assert reader.subjects() == ["p01"]


def test_a_shared_connection_reconnects_but_never_commits_half_a_transaction(postgres, url, whole):
    with closing(open_postgres_shared(url)) as idle:
        Store(whole).put_note("kind", "p01", "first", b"")
        postgres.crash()
        postgres.start()
        assert Reader(idle).subjects() == []
    with pytest.raises(StoreError):
        Store(whole).put_note("kind", "p01", "second", b"")
    whole.commit()
    assert Reader(whole).notes("kind") == []


def test_text_that_postgresql_cannot_hold_is_no_failure_of_the_store(whole):
    with pytest.raises(ValueError, match="NUL"):
        Store(whole).put_note("kind", "p01", "\0", b"")


def test_another_number_of_partitions_is_refused(whole):
    with pytest.raises(UserError, match="has 8 partitions"):
        divide(whole, 4)


def test_errors_name_their_cause_and_no_password(url):
    with pytest.raises(UserError, match="no store"):
        open_postgres_shared(url)
    with pytest.raises(StoreError, match="password authentication failed") as refused:
        Postgres(url.replace("@", "hunter2@"))
    with pytest.raises(UserError, match="URL") as malformed:
        Postgres(url.replace("@", "hunter2%zz@"))
    assert "hunter2" not in f"{refused.value} {malformed.value}"


def everything(database):
    return {what: list(exported(Reader(database), what)) for what in COLUMNS}


def test_a_store_moves_whole_and_goes_on(postgres, url, tmp_path):
    with open_exclusive(tmp_path) as file:
        processor = Processor(Config(), store := Store(file), "samples")
        for offset in range(70_000):  # more chunks than one page, and some tails
            store.append_samples([sample(offset, offset / 7, subject=f"p0{offset % 3}")])
        store.record_history("p02", LOW, lows(3))
        store.append_readings(paces((0, 1.5), (1, 2.5)), FIRST)
        store.record_alert(alert("old"), notified=True)
        store.save_checkpoint("p01", "walk", 0, 5, b"\0\xff")
        processor.outbox.add("mail", "p01", "topic", b"waiting")
        processor.transact(lambda now: Outcome())
        before = everything(file)
        with pytest.raises(UserError, match="another engine"):
            move(tmp_path, url)
    assert cli("move", tmp_path, url).returncode == 0
    assert "used already" in cli("move", tmp_path, url).stderr
    with closing(open_postgres_shared(url)) as moved:
        divide(moved, 8)
    move(url, again := postgres.new_database())
    with closing(open_postgres_shared(again)) as moved:
        divide(moved, 3)
        assert everything(moved) == before
    with closing(Lease.take(again, "worker", 8000, partition_of("p01", 3))) as lease:
        processor = Processor(Config(), store := Store(lease))
        assert processor.engine.clock == "samples"
        assert store.checkpoint("p01", "walk", 9) == b"\0\xff"
        assert [message.body for message in processor.outbox.due("mail", 0, 9)] == [b"waiting"]
        store.append_samples([sample(0, subject="new")])
        store.record_alert(alert("new"), notified=True)
        store.commit()
        assert [stored.alert.id for stored in store.alerts("p01")] == ["old", "new"]


def test_a_dump_restores_to_a_store_that_workers_can_use(postgres, url, whole, take):
    store = Store(take(partition := partition_of("p01", 8)))
    store.append_samples([sample(0)])
    store.record_alert(alert("old"), notified=True)
    store.commit()
    dump = subprocess.check_output([program("pg_dump"), "--format=custom", url])
    subprocess.run([program("pg_restore"), "--dbname", again := postgres.new_database()], input=dump, check=True)
    with closing(Lease.take(again, "worker", 8000, partition)) as lease:
        assert everything(lease) == everything(whole)
        (store := Store(lease)).record_alert(alert("new"), notified=True)
        store.commit()
        assert [stored.alert.id for stored in Reader(lease).alerts()] == ["old", "new"]


@pytest.mark.parametrize(
    ("library", "extra", "arguments"),
    [
        ("nats", "cluster", ["worker", "--data", "URL"]),
        ("psycopg", "cluster", ["move", ".", "URL"]),
        ("dask", "dask", ["replay", "examples/data/long.csv", "--workers", "2"]),
    ],
)
def test_a_missing_extra_is_named(library, extra, arguments, url):
    script = f"import sys; sys.modules[{library!r}] = None; from physiostream.adapters.cli import main; main()"
    line = [sys.executable, "-c", script, *(url if one == "URL" else one for one in arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert f"physiostream[{extra}]" in done.stderr


def test_a_partition_keeps_a_failed_message_for_its_next_owner(whole, take):
    payload = b'{"signal": "glucose", "time": "2026-01-01T09:00:00Z", "value": 100, "unit": "mg/dL"}'
    first = PartitionProcessor(Config(), lease := take(partition_of("p01", 8)))
    first.transact(lambda now: DeadLetters(first).keep(Incoming("physio/in/p01", payload), now))
    lease.close()
    second = PartitionProcessor(Config(), wait_until(lambda: take(lease.partition, "second")))
    [kept] = (dead_letters := DeadLetters(second)).waiting()
    second.transact(lambda now: dead_letters.retry(*kept, now))
    assert [one.value for one in Reader(whole).samples("p01", "glucose")] == [100] and not dead_letters.waiting()


GATEWAY = {"topic": "ward", "subject": "$.who", "signal": "glucose", "time": "$.at", "value": "$.bg", "unit": "mg/dL"}
WARD = ["p01", "p02", "p03", "p04"]
FROM_WARD = Incoming("ward", json.dumps([{"who": who, "at": START, "bg": 100} for who in WARD]).encode())


def with_gateway(partitions=8):
    return Config.model_validate({"devices": [GATEWAY], "cluster": {"partitions": partitions}})


@pytest.fixture
def mend_mapping(monkeypatch):
    """Until this is called, the engine's own code fails before it can read who a gateway's message is about."""
    monkeypatch.setattr(DeviceMapping, "records", lambda *_: 1 / 0)
    return monkeypatch.undo


def keep_from_ward(processor):
    processor.transact(lambda now: DeadLetters(processor).keep(FROM_WARD, now))


def test_a_message_that_cannot_be_routed_goes_to_every_partition(mend_mapping):
    assert partitions_for(with_gateway(), FROM_WARD.topic, FROM_WARD.payload) == set(range(8))
    mend_mapping()
    assert partitions_for(with_gateway(), FROM_WARD.topic, FROM_WARD.payload) == {partition_of(who, 8) for who in WARD}
    assert partitions_for(with_gateway(), FROM_WARD.topic, b"not JSON") == {0}


def test_a_message_goes_to_the_subjects_of_every_mapping_that_fits_it():
    config = Config.model_validate({"devices": [GATEWAY, GATEWAY | {"subject": "$.neighbour"}]})
    payload = json.dumps({"who": "p01", "neighbour": "p02", "at": START, "bg": 100}).encode()
    assert partitions_for(config, "ward", payload) == {partition_of("p01", 8), partition_of("p02", 8)}


def test_an_erasure_drops_every_partitions_messages_of_unknown_subjects(whole, take, mend_mapping):
    own, other = (PartitionProcessor(with_gateway(), take(partition_of(who, 8))) for who in ("p01", "p02"))
    own.transact(lambda now: own.engine.feed([sample(0)], now))
    for processor in (own, other):
        keep_from_ward(processor)
    assert len(Reader(whole).notes("failed")) == 2
    own.transact(lambda now: Erase("p01").apply(own, now)[0])
    assert Reader(whole).notes("failed") == []


def test_a_kept_message_of_unknown_subjects_outlasts_moves(postgres, url, tmp_path, mend_mapping):
    with open_exclusive(tmp_path) as file:
        keep_from_ward(Processor(with_gateway(), Store(file)))
    mend_mapping()
    for source, target, partitions in ((tmp_path, url, 8), (url, again := postgres.new_database(), 3)):
        move(source, target)
        with closing(open_postgres_shared(target)) as moved:
            divide(moved, partitions)
    for partition in range(3):
        with closing(Lease.take(again, "worker", 8000, partition)) as lease:
            dead_letters = DeadLetters(processor := PartitionProcessor(with_gateway(3), lease))
            [kept] = dead_letters.waiting()
            processor.transact(partial(dead_letters.retry, *kept))
    with closing(open_postgres_shared(again)) as moved:
        assert (Reader(moved).subjects(), Reader(moved).notes("failed")) == (WARD, [])
