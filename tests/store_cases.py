"""These cases test a store on any database. A subclass supplies the `database` fixture, migrated and empty."""

import random

import msgspec
import numpy as np
import pytest
from support import START

from physiostream.adapters.errors import UserError
from physiostream.adapters.store import schema
from physiostream.adapters.store.outbox import Outbox
from physiostream.adapters.store.store import Store
from physiostream.monitor.alerts.transitions import AlertFormat
from physiostream.monitor.events import Alert
from physiostream.monitor.readings import TIME, ReadingKind, Readings, number
from physiostream.monitor.samples.sample import Sample, parse_sample
from physiostream.monitor.state.log import Provenance
from physiostream.monitor.state.memory_log import MemoryLog
from physiostream.monitor.times import END, stamp, to_datetime

ALL_TABLES = (*schema.PER_SUBJECT, "facts", "makers", "chunks", "tails", "requests")
PACE = ReadingKind("pace", {"value": number()})
FIRST = Provenance("walk", 1, "{}", "aaa")
SECOND = Provenance("walk", 2, "{}", "ccc")
LOW = AlertFormat("low", "glucose", "Glucose is low", "level", "mg/dL", ())


def sample(offset, value=1.0, device="", subject="p01"):
    return Sample(subject, "leptin", START + offset, value, device)


def paces(*pairs, kind=PACE):
    return Readings("p01", kind, np.array([(START + offset, 0, *rest) for offset, *rest in pairs], float))


def alert(name, offset=0):
    time = to_datetime(START + offset)
    return Alert(name, "e", "p01", "low", "firing", "info", time, "message", "summary", time, "hsi")


def chunk_count(store):
    return sum(store.database.read(f"SELECT count(*) FROM {table}")[0][0] for table in ("chunks", "tails"))


def lows(count):
    """Return rows of transitions: each low of 61 fires at an even offset, and resolves at the next."""
    return np.array(
        [(START + n, 0, 1 - n % 2, START + n // 2 * 2, 1, 61 + n % 2 * 20, 0, 0) for n in range(count)], float
    )


class StoreCases:
    @pytest.fixture
    def store(self, database):
        return Store(database)

    def test_samples_come_back_whole(self, store):
        food = {"grams": 50, "per_100g": {"carb_g": 40}}
        records = [
            {"signal": "meal", "time": START, "foods": [food], "device": 'it\'s; a "phone" ?'},
            {"signal": "glucose", "time": START, "value": "Low", "unit": "mg/dL", "action": "correct"},
            {"signal": "tap", "time": START, "action": "retract"},
        ]
        for one in (parse_sample(record, "p01") for record in records):
            store.append_samples([one])
            store.commit()
            assert list(store.samples("p01", one.signal)) == [one]
        assert store.newest("p01") == dict.fromkeys(["meal", "glucose", "tap"], START)
        assert (store.subjects(), store.subject_count(), store.newest("nobody")) == (["p01"], 1, {})

    def test_any_splices_equal_those_of_a_list(self, store):
        chance, plain = random.Random(1), MemoryLog()
        for step in range(120):
            start = chance.randrange(3000)
            end = start + chance.choice([0, 5, 700])
            times = sorted(chance.sample(range(start, end + 1), chance.randint(0, end + 1 - start)))
            new = [sample(time, step, device) for time in times for device in "ab"[: 1 + time % 2]]
            low, high = sorted(START + chance.randrange(4000) for _ in "ab")
            for log in (store, plain):
                log.replace_samples("p01", "leptin", START + start, START + end, new)
            assert list(store.samples("p01", "leptin", low, high)) == plain.samples("p01", "leptin", low, high)
        assert list(store.samples("p01", "leptin")) == plain.samples("p01", "leptin", 0, END)

    def test_blocks_of_any_size_come_back_in_order_across_restarts_and_cuts(self, database):
        chance, store, times = random.Random(2), Store(database), []
        for _ in range(150):
            start = times[-1] + 1 if times else 0
            new = list(range(start, start + chance.choice([1, 1, 1, 1, 3, 20, 40, 300])))
            store.append_samples([sample(time, time) for time in new])
            store.append_readings(paces(*zip(new, new, strict=True)), chance.choice([FIRST] * 9 + [SECOND]))
            times += new
            if chance.random() < 0.1:
                cut = max(0, times[-1] - chance.choice([0, 2, 50]))
                store.replace_samples("p01", "leptin", START + cut, END, [])
                assert store.drop_readings("p01", "pace", START + cut) == START + cut
                del times[cut:]
            if chance.random() < 0.3:
                store.commit()
                store = chance.choice([store, Store(database)])
                assert store.newest("p01") == ({"leptin": START + times[-1]} if times else {})
        assert [one.value for one in store.samples("p01", "leptin")] == times
        assert [event["value"] for event in store.reading_events("p01", "pace")] == times
        assert store.latest("p01", "pace").events()[0]["value"] == times[-1]

    @pytest.mark.parametrize("order", [range(320), range(319, -1, -1)])
    def test_single_samples_share_chunks(self, store, order):
        for offset in order:
            store.replace_samples("p01", "leptin", START + offset, START + offset, [sample(offset)])
            store.commit()
        assert list(store.samples("p01", "leptin")) == [sample(offset) for offset in range(320)]
        assert chunk_count(store) <= 11

    def test_a_slow_reader_gets_each_sample_once_while_the_tail_grows(self, store):
        store.append_samples([sample(offset) for offset in range(40)])
        store.append_samples([sample(40)])
        reading = store.samples("p01", "leptin")
        seen = [next(reading)]
        store.append_samples([sample(41)])
        store.commit()
        assert [*seen, *reading] == [sample(offset) for offset in range(41)]

    def test_a_subject_whose_samples_were_all_taken_out_is_not_listed(self, store):
        store.append_samples([sample(0)])
        store.replace_samples("p01", "leptin", START, START, [])
        assert (store.subjects(), store.subject_count()) == ([], 0)

    def test_a_rollback_keeps_nothing(self, store):
        store.append_samples([sample(0)])
        store.commit()
        for _ in range(2):
            store.append_samples([sample(1, subject="p02")])
            store.append_readings(paces((1, 5)), FIRST)
            store.put_note("kind", "p01", "key", b"1")
            assert store.newest("p02") and list(store.reading_events("p01", "pace"))
            store.rollback()
            assert (store.subjects(), store.latest("p01", "pace"), list(store.notes("kind"))) == (["p01"], None, [])

    def test_of_two_readings_with_one_time_the_later_stands(self, store):
        store.append_readings(paces((0, 1), (1, 2)), FIRST)
        store.append_readings(paces((1, 3)), FIRST)
        store.append_readings(paces(*[(offset // 2, offset) for offset in range(4, 2000)]), FIRST)
        store.commit()
        assert [event["value"] for event in store.reading_events("p01", "pace")] == [1, *range(3, 2000, 2)]
        assert store.latest("p01", "pace").events()[0]["value"] == 1999

    def test_dropping_readings_cuts_a_block_and_gives_their_earliest_time(self, store):
        onsets = ReadingKind("onset", {"time": TIME})
        store.append_readings(paces((10, 1), (20, 2), (30, 3)), FIRST)
        store.append_readings(paces((10, START + 5), (30, START + 12), kind=onsets), FIRST)
        assert store.drop_readings("p01", "pace", START + 31) is None
        assert store.drop_readings("p01", "pace", START + 15) == START + 20
        assert store.drop_readings("p01", "onset", START + 15) == START + 12
        assert [event["value"] for event in store.reading_events("p01", "pace")] == [1]
        assert [event["time"] for event in store.reading_events("p01", "onset")] == [stamp(START + 5)]

    def test_readings_keep_their_own_layout_and_say_what_made_them(self, store):
        wider = ReadingKind("pace", {"value": number(), "spread": number()})
        store.append_readings(paces((0, 1)), FIRST)
        store.append_readings(paces((1, 2, 0.5), kind=wider), Provenance("walk", 2, '{"a": 1}', "bbb"))
        store.commit()
        old, new = Store(store.database).reading_events("p01", "pace")
        assert (old["model"], "spread" in old, new["model"], new["spread"]) == ("walk/1/aaa", False, "walk/2/bbb", 0.5)

    def test_the_newest_checkpoint_before_a_time(self, store):
        for slot, time in [(1, 10), (2, 20), (1, 30)]:
            store.save_checkpoint("p01", "walk", slot, time, b"at %d" % time)
        assert [store.checkpoint("p01", "walk", before) for before in (20, 30, END)] == [None, b"at 20", b"at 30"]
        store.drop_checkpoints("p01", "walk", 30)
        assert store.checkpoint("p01", "walk", END) == b"at 20"

    def test_a_notified_alert_is_never_rewound(self, store):
        store.record_alert(alert("told"), notified=False)
        store.record_alert(alert("untold"), notified=False)
        store.record_alert(alert("told", 5), notified=True)
        store.record_alert(alert("told", 9), notified=False)
        assert [(one.alert.id, one.notified) for one in store.alerts()] == [("untold", False), ("told", True)]
        store.drop_unnotified_alerts("p01", "low", 0)
        assert [one.alert for one in store.alerts()] == store.notified_alerts("p01", "low", 0) == [alert("told", 5)]

    def test_filed_changes_are_read_as_alerts_and_paged_by_number(self, store):
        store.record_history("p01", LOW, lows(600))
        store.record_alert(alert("live"), notified=True)
        stored = list(store.alerts())
        assert [one.alert.message for one in stored[:2]] == [
            "Glucose is low (61 mg/dL)",
            "Resolved: Glucose is low (81 mg/dL)",
        ]
        assert [one.alert.time for one in stored[:-1]] == [to_datetime(START + n) for n in range(600)]
        assert [one.notified for one in stored] == [False] * 600 + [True]
        assert list(store.alerts("p01", stored[99].number, stored[300].number)) == stored[100:300]
        assert list(store.alerts(before=stored[257].number, newest=True)) == stored[256::-1]
        assert not list(store.alerts("p02"))

    def test_filed_changes_give_way_to_live_ones_and_are_cut_at_a_time(self, store):
        store.record_history("p01", LOW, lows(6))
        filed = [one.alert for one in store.alerts()]
        numbers = [one.number for one in store.alerts()]
        store.record_alert(filed[0], notified=True)
        store.drop_unnotified_alerts("p01", "low", START + 3)
        left = sorted(store.alerts(), key=lambda one: one.alert.time)
        assert [(one.alert, one.notified) for one in left] == [(filed[0], True), (filed[1], False), (filed[2], False)]
        assert [one.number for one in left[1:]] == numbers[1:3]

    def test_erasing_takes_one_subject_from_every_table(self, store):
        outbox = Outbox(store.database)
        for subject in ("p01", "p02"):
            store.append_samples([sample(0, subject=subject)])
            store.put_note("kind", subject, "key", b"1")
            store.save_checkpoint(subject, "walk", 1, 0, b"state")
            outbox.add("pager", subject, "topic", b"body")
        store.append_readings(paces((0, 1)), FIRST)
        store.record_alert(alert("a"), notified=True)
        store.record_history("p01", LOW, lows(1))
        store.erase("p01")
        store.commit()
        for table in schema.PER_SUBJECT:
            assert {row[0] for row in store.database.read(f"SELECT subject FROM {table}")} <= {"p02"}
        assert chunk_count(store) == 1
        assert store.subjects() == ["p02"]

    def test_a_new_migration_runs_once_and_keeps_the_data(self, store, monkeypatch):
        store.append_samples([sample(0)])
        store.commit()
        with monkeypatch.context() as newer:
            newer.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, "CREATE TABLE later (id {serial})"))
            schema.migrate(store.database)
            schema.migrate(store.database)
        assert store.database.read("SELECT count(*) FROM later")[0][0] == 0
        assert list(store.samples("p01", "leptin")) == [sample(0)]
        with pytest.raises(UserError, match="newer physiostream"):
            schema.migrate(store.database)


class MigrationCases:
    first_chunks = ""
    """How the first schema's stores made that table, beyond its columns and key."""

    def test_a_store_of_the_first_schema_opens_whole(self, database, monkeypatch):
        for table in ALL_TABLES:
            database.write(f"DROP TABLE {table}")
        with monkeypatch.context() as older:
            before, key, after = schema.MIGRATIONS[0].partition("PRIMARY KEY (series, time, serial))")
            older.setattr(schema, "MIGRATIONS", [f"{before}{key} {self.first_chunks}{after}"])
            schema.migrate(database)
        ((series,),) = database.write(
            "INSERT INTO series (subject, kind, name) VALUES ('p01', 'samples', 'leptin') RETURNING id"
        )
        rows = msgspec.msgpack.encode([[START, 1.0], [START + 1, 2.0, "patch", None, None, None]])
        database.write("INSERT INTO chunks VALUES (?, ?, 0, NULL, ?)", series, START + 1, rows)
        sql = "INSERT INTO alerts (id, subject, rule, time, notified, body) VALUES ('old', 'p01', 'low', ?, 0, ?)"
        database.write(sql, START, msgspec.json.encode(alert("old")))
        schema.migrate(database)
        (store := Store(database)).append_samples([sample(2)])
        assert list(store.samples("p01", "leptin")) == [sample(0), sample(1, 2.0, "patch"), sample(2)]
        assert [(one.alert, one.notified) for one in store.alerts()] == [(alert("old"), False)]
