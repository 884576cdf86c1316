import stat
from itertools import islice

import pytest
from store_cases import FIRST, MigrationCases, StoreCases, alert, paces, sample
from support import START
from timeline import Timeline, glucose

from physiostream.adapters.errors import UserError
from physiostream.adapters.store.sqlite import open_exclusive, open_sqlite_shared
from physiostream.adapters.store.store import Store
from physiostream.monitor.samples.sample import Sample


class TestSqlite(StoreCases, MigrationCases):
    first_chunks = "WITHOUT ROWID"

    @pytest.fixture
    def database(self, tmp_path):
        with open_exclusive(tmp_path) as database:
            yield database


def test_the_folder_and_its_files_are_the_owners_alone(tmp_path):
    with open_exclusive(folder := tmp_path / "new" / "data"):
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.iterdir()]} == {0}


def test_erased_values_leave_the_files_once_no_reader_holds_them(tmp_path):
    def is_on_disk():
        return any(b"a telling name" in file.read_bytes() for file in tmp_path.iterdir())

    with open_exclusive(tmp_path) as database:
        (store := Store(database)).append_samples([Sample("p01", "leptin", 1, 1.0, "a telling name")])
        store.commit()
        (reader := open_sqlite_shared(tmp_path)).read("BEGIN")
        reader.read("SELECT * FROM tails")
        store.erase("p01")
        store.commit()
        assert is_on_disk()
        reader.close()
        store.commit()
        assert not is_on_disk()


def test_a_long_history_adds_no_work_to_reading_a_little_of_it(tmp_path):
    def steps_of_sqlite(chunks):
        with open_exclusive(tmp_path / str(chunks)) as database:
            store, steps = Store(database), []
            for start in range(0, 40 * chunks, 40):
                store.append_samples([sample(start + offset) for offset in range(40)])
                store.append_readings(paces(*[(start + offset, 1) for offset in range(40)]), FIRST)
                store.record_alert(alert(str(start), start), notified=True)
            store.commit()
            database._connection.set_progress_handler(lambda: steps.append(1), 1)
            assert store.newest("p01") and store.latest("p01", "pace") and store.recent_alerts("p01", 5)
            assert len(list(store.samples("p01", "leptin", START, START + 1))) == 2
            assert len(list(islice(store.alerts(newest=True), 5))) == 5
            return len(steps)

    assert steps_of_sqlite(2000) < 1.1 * steps_of_sqlite(600)


def test_a_folder_without_a_store_is_not_given_one_by_a_reader(tmp_path):
    with pytest.raises(UserError, match="no store"):
        open_sqlite_shared(tmp_path)
    assert not list(tmp_path.iterdir())


def test_new_settings_rewrite_nothing_until_they_are_asked_to():
    line = Timeline()
    changed = "tracks.forecast.horizons_minutes = [10, 20]\nrules.glucose_low_predicted.enabled = false"
    samples = [glucose(5 * step, 100 + step % 40) for step in range(700)]
    line.send(samples[:600], now=4000)
    before = line.stored("readings", name="glucose_forecast")
    line.restart(changed)
    line.send(samples[600:])
    line.wait()
    fresh = Timeline(changed)
    fresh.send(samples, now=4000)
    after = fresh.stored("readings", name="glucose_forecast")
    assert line.stored("readings", name="glucose_forecast") == before + after[600:]
    assert before[0]["model"] != after[0]["model"]
    line.keep(line.engine.recompute("p01", line.now))
    assert line.stored("readings", name="glucose_forecast") == after


def test_a_damaged_checkpoint_is_rebuilt_from_the_samples():
    line, calm = Timeline(), Timeline()
    samples = [glucose(5 * step, 100 + step % 40) for step in range(700)]
    calm.send(samples, now=4000)
    line.send(samples[:600], now=4000)
    assert line.store.database.write("UPDATE checkpoints SET data = x'00ff' RETURNING 1")
    line.restart()
    line.send(samples[600:])
    assert line.stored("readings") == calm.stored("readings")
