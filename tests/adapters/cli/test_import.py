import time

import pytest
from engines import Device, EngineProcess
from support import START, cli, printed, wait_until

from physiostream.adapters.live.requests import Erase
from physiostream.adapters.offline.imports import batching, operations
from physiostream.adapters.runtime.engine_access import engine_at
from physiostream.adapters.store.exports import exported
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.sqlite import open_sqlite_shared
from physiostream.monitor import Sample

STEP = 300_000


def glucose(step, value=None, subject="p01", device=""):
    return Sample(subject, "glucose", START + STEP * step, value or 100.0 + step % 37, device)


def tallied(answers):
    total = batching.Tally(None)
    for _, answer in answers:
        total.add(answer)
    return total.new, total.duplicate, total.conflicting, total.refused


def load(samples, folder):
    return tallied(operations.load_files(samples, folder, None))


def contents(folder):
    database = open_sqlite_shared(folder)
    found = [list(exported(Reader(database), what, None)) for what in ("samples", "readings", "alerts")]
    database.close()
    return found


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batching, "SAMPLES_A_BATCH", 41)
    monkeypatch.setattr(batching, "SAMPLES_A_REQUEST", 7)


def test_a_dry_run_foretells_the_import_and_changes_nothing(tmp_path, small_batches):
    load([glucose(0, subject="gone"), *(glucose(step) for step in range(0, 100, 2))], tmp_path)
    with engine_at(tmp_path, None) as ask:
        ask([Erase("gone")])
    file = [glucose(step, 300 if step % 10 == 0 else None) for step in range(200)]
    file += [glucose(step) for step in range(101, 200, 2)] + [glucose(151, 55), glucose(3, subject="gone")]
    file = sorted([*file, glucose(10**8)], key=lambda sample: sample.time)
    before = (tmp_path / "physiostream.db").read_bytes()
    assert tallied(operations.dry_run_files(file, tmp_path, None)) == (150, 40 + 50, 10 + 1, 2)
    assert (tmp_path / "physiostream.db").read_bytes() == before
    assert load(file, tmp_path) == (150, 90, 11, 2)


def test_a_dry_run_makes_no_store(tmp_path):
    assert tallied(operations.dry_run_files([glucose(1), glucose(1)], tmp_path / "new", None)) == (1, 1, 0, 0)
    assert not (tmp_path / "new").exists()


def test_late_history_gives_the_readings_of_one_import_and_undo_takes_back_only_what_it_added(tmp_path, small_batches):
    recent = [glucose(step) for step in range(100, 200)]
    history = [
        glucose(step, 45 if 20 < step < 30 else None, device=device) for step in range(120) for device in ("", "b")
    ]
    load(recent, tmp_path / "two")
    before, (first,) = contents(tmp_path / "two"), operations.list_imports(tmp_path / "two")
    assert load(history, tmp_path / "two") == (220, 20, 0, 0)
    load(history + recent[20:], tmp_path / "one")
    assert contents(tmp_path / "two") == contents(tmp_path / "one") != before
    (second,) = [one for one in operations.list_imports(tmp_path / "two") if one != first]
    assert (second["samples"], second["from"], second["signals"]) == (220, "2026-01-01T09:00:00Z", ["glucose"])
    assert operations.undo_import(second["name"], tmp_path / "two", None) == 220
    assert contents(tmp_path / "two") == before
    assert operations.list_imports(tmp_path / "two") == [first]


def test_an_import_that_was_cut_short_can_be_undone(tmp_path, small_batches):
    answers = operations.load_files([glucose(step) for step in range(100)], tmp_path, None)
    next(answers)
    answers.close()
    (cut,) = operations.list_imports(tmp_path)
    assert operations.undo_import(cut["name"], tmp_path, None) == cut["samples"] == 41
    assert contents(tmp_path) == [[], [], []]


def test_a_running_engine_takes_an_import_and_its_undo_and_notifies_nobody(tmp_path):
    file, now = tmp_path / "Jane Doe.csv", int(time.time())
    rows = [f"{now - 300 * step},glucose,{value},mg/dL" for step, value in enumerate([45, 50, 100, 9000])]
    file.write_text("\n".join(["time,signal,value,unit", *rows]))
    with EngineProcess(tmp_path) as engine, Device(engine.port) as device:
        data = "--data", engine.data
        reject, tally = printed("import", file, "--subject", "p01", *data, status=1)
        assert (reject["reason"], tally["new"], tally["refused"]) == ("impossible_value", 3, 1)
        assert "glucose_low" in {alert["rule"] for alert in engine.export("alerts")}
        device.send("p02", {"signal": "glucose", "time": now, "value": 45, "unit": "mg/dL"})
        assert {alert["subject"] for alert in wait_until(lambda: device.heard("alerts"))} == {"p02"}
        assert not any(b"Jane" in path.read_bytes() for path in engine.data.iterdir())
        (past,) = printed("import", "--list", *data)
        assert "removed 3 samples" in cli("import", "--undo", past["name"], *data).stderr
        assert {one["subject"] for what in contents(engine.data) for one in what} == {"p02"}
        again = cli("import", "--undo", past["name"], *data)
        assert (again.returncode, "no import is named" in again.stderr) == (2, True)


@pytest.mark.parametrize("arguments", [[], ["a.csv", "--list"], ["--undo", "x", "--subject", "p01"]])
def test_options_that_do_not_go_together_are_refused(tmp_path, arguments):
    assert cli("import", *arguments, "--data", tmp_path).returncode == 2
