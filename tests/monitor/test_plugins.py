"""Whatever a plug-in does, the engine starts, stores samples and alerts."""

import asyncio
import sys
from importlib.metadata import EntryPoint, EntryPoints
from types import SimpleNamespace

import numpy as np
import pytest
from timeline import Timeline, at

from physiostream.monitor import tracks
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.readings import TIME, ReadingKind, Readings, label, labels, number
from physiostream.monitor.state.log import Provenance
from physiostream.monitor.track import Options, Track

FIELDS = {"value": number(), "mood": label("calm", "cross"), "signs": labels("pale", "shaky"), "time": TIME}
ECHO = ReadingKind("echo", FIELDS)
URGENT = [("firing", "urgent")]


def rows_at(times):
    return np.array([[time, 0, 1.5, 1, 3, time] for time in times], float).reshape(-1, ECHO.width)


def with_cell(column, cell):
    def spoil(rows):
        rows[:, column] = cell
        return [rows]

    return spoil


def fail(*_):
    raise RuntimeError("out of order")


def cancel(*_):
    raise asyncio.CancelledError


class Echo(Track):
    name, version, signals, readings = "echo", 1, ("glucose",), (ECHO,)

    def start(self):
        return np.zeros(1)

    def update(self, state, block):
        return [rows_at(block.times)]


@pytest.fixture
def install(monkeypatch):
    """Install a plug-in with one track, an `Echo` with these attributes changed."""
    entries = []

    def install(entry="echo", module=None, rules=None, build=None, **changes):
        track = type("Changed", (Echo,), changes)()
        plugin = SimpleNamespace(Settings=Options, RULES=rules or {}, build=build or (lambda *_: [track]))
        monkeypatch.setitem(sys.modules, name := f"plugin_{len(entries)}", plugin)
        entries.append(EntryPoint(entry, module or name, "physiostream.tracks"))
        tracks.plugins.cache_clear()

    monkeypatch.setattr(tracks, "entry_points", lambda group: EntryPoints(entries))
    yield install
    tracks.plugins.cache_clear()


def alerted_with_one_notice(line):
    line.stream([100, 50])
    line.wait()
    assert line.alerts() == URGENT and len(line.stored("readings", name="glucose_forecast")) == 2
    (notice,) = line.told("notice", reason="quarantined")
    return notice


BAD_ROWS = [
    (with_cell(3, 2), "mood"),
    (with_cell(3, -1), "mood"),
    (with_cell(4, 4), "signs"),
    *((with_cell(1, cell), "quality") for cell in (2, np.nan)),
    *((with_cell(0, cell), "sample time") for cell in (np.inf, np.nan, 1e18, at(0) / 1000)),
    *((with_cell(5, cell), "time") for cell in (-np.inf, np.nan, 1e18)),
    (lambda rows: [rows[:, :-1]], "6 columns"),
    (lambda rows: [rows[0]], "6 columns"),
    (lambda rows: [rows.astype(object)], "float64"),
    (lambda rows: [rows.tolist()], "float64"),
    (lambda rows: [np.vstack([rows, rows - [1, 0, 0, 0, 0, 0]])], "time order"),
    (lambda rows: [rows, rows], "one for each"),
    (lambda rows: rows, "one for each"),
    (lambda rows: sys.exit(), "SystemExit"),
    (cancel, "CancelledError"),
]


@pytest.mark.parametrize(("spoil", "cause"), BAD_ROWS)
def test_a_bad_row_quarantines_its_track_for_that_subject(install, spoil, cause):
    install(update=lambda _, __, block: spoil(rows_at(block.times)) if 50 in block.values else [rows_at(block.times)])
    notice = alerted_with_one_notice(line := Timeline())
    assert notice["subject"] == "p01" and "track echo" in notice["message"] and cause in notice["message"]
    line.restart()
    line.wait()
    line.stream([100], start=10, subject="p02")
    assert [reading["subject"] for reading in line.stored("readings", name="echo")] == ["p01", "p02"]


def test_a_bad_provisional_row_does_the_same(install):
    install(provisional=lambda _, state, now: with_cell(3, 7)(rows_at([now])))
    assert "mood" in alerted_with_one_notice(Timeline())["message"]


def test_a_failed_warm_up_does_the_same_and_the_readings_follow_later(install):
    install(warm_up=fail)
    (line := Timeline()).engine.warm_up()
    assert "RuntimeError" in alerted_with_one_notice(line)["message"]
    line.restart()
    line.wait()
    assert len(line.stored("readings", name="echo")) == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"module": "no_such_module"}, "importing no_such_module failed"),
        ({"module": "math"}, "needs Settings"),
        ({"build": fail}, "out of order"),
        ({"build": cancel}, "CancelledError"),
        ({"name": "echo\udc80"}, "printable"),
        ({"readings": (ReadingKind("e" * 70_000, FIELDS),)}, "printable"),
        ({"readings": (ReadingKind("echo", {"mood": label("\udc80")}),)}, "JSON"),
        ({"rules": {"echo_high": {"on": "echo", "above": 1, "message": "\udc80"}}}, "surrogates"),
        ({"start": fail}, "RuntimeError"),
        ({"start": lambda _: np.zeros(1, [("seen", object)])}, "Python object"),
        ({"start": lambda _: {}}, "Python object"),
        ({"signals": ("mood",)}, "'mood'"),
        ({"settings": {"seen": set()}}, "JSON"),
        ({"readings": (ReadingKind("echo", {"subject": number()}),)}, "every reading has"),
        ({"rules": {"echo_high": {"on": "echo", "field": "size", "above": 1}}}, "no 'size'"),
        ({"rules": {"a/b": {"on": "echo", "above": 1}}}, "a/b"),
        ({"rules": {"glucose_low": {"on": "echo", "above": 1}}}, "already a rule named glucose_low"),
        ({"name": "measured_glucose"}, "already a track"),
        ({"name": "glucose_forecast"}, "already a track"),
        ({"readings": (ReadingKind("glucose", FIELDS),)}, "already a signal or reading"),
        ({"readings": (ReadingKind("hsi", FIELDS),)}, "already a signal or reading"),
    ],
)
def test_a_plugin_that_cannot_run_is_left_out(install, caplog, changes, cause):
    install(**changes)
    notice = alerted_with_one_notice(Timeline())
    assert notice["subject"] is None and "plug-in echo" in notice["message"] and cause in notice["message"]
    assert notice["message"] in caplog.text


def count_in_a_recarray(_, state, block):
    state.seen += len(block.times)
    return [rows_at(block.times)]


@pytest.mark.parametrize(
    "changes",
    [
        *({"version": version} for version in (np.int64(1), 202701040100, "1.0", "2b", (1, 2))),
        {"waits_for": None},
        {"update": lambda _, __, block: rows_at(block.times)[None]},
        {"start": lambda _: np.zeros(1, [("seen", "f8")]).view(np.recarray), "update": count_in_a_recarray},
    ],
)
def test_an_unusual_plugin_runs(install, monkeypatch, changes):
    monkeypatch.setattr("physiostream.monitor.state.track_runner.CHECKPOINT_EVERY", 1)
    install(rules={"acme.high": {"on": "echo", "above": 1}}, **changes)
    (line := Timeline()).stream([100])
    line.restart()
    line.stream([100], start=5)
    assert len(line.stored("readings", name="echo")) == 2 and line.alerts("acme.high") and not line.told("notice")


def test_a_strict_database_is_given_only_a_version_that_fits(install):
    install(version=202701040100)
    (line := Timeline()).store.database.enforces_types = True
    line.stream([100])
    assert line.stored("models", track="echo")[0]["version"] == 0


def test_two_plugins_of_one_name_are_left_out(install):
    install()
    install()
    assert "both installed" in alerted_with_one_notice(Timeline())["message"]


def test_a_config_that_names_a_broken_plugin_still_starts(install):
    install(module="no_such_module")
    line = Timeline("tracks.echo.size = 1\nrules.own = {on = 'echo', above = 1}\nrules.its.above = 2")
    line.stream([50])
    assert line.alerts() == URGENT and len(line.told("notice")) == 3


def test_a_wrong_setting_is_still_an_error(install):
    install()
    with pytest.raises(SettingsError, match=r"tracks\.echo\.size"):
        Timeline("tracks.echo.size = 1")


def test_a_plugin_alters_nothing_that_others_read(install):
    shared_state = np.zeros(1)

    def update(_, state, block):
        state += 1
        rows = rows_at(block.times)
        rows[:, 2], block.times[:], block.values[:] = state, 0, 100
        return [rows]

    install(update=update, start=lambda _: shared_state)
    line = Timeline()
    line.stream([100, 50])
    line.stream([100], start=5, subject="p02")
    assert line.alerts() == URGENT and not line.told("notice")
    assert [reading["value"] for reading in line.stored("readings", name="echo")] == [1, 2, 1]


@pytest.mark.parametrize(("column", "cell"), [(1, 9), (3, 7), (5, 1e18), (5, np.nan)])
def test_a_bad_reading_from_an_earlier_release_can_be_read_and_rebuilt(install, column, cell):
    install()
    line, (rows,) = Timeline(), with_cell(column, cell)(rows_at([at(0)]))
    line.store.append_readings(Readings("p01", ECHO, rows), Provenance("echo", 1, "{}", "0"))
    line.stream([50])
    line.restart()
    assert line.stored("readings", name="echo")
    assert None in ECHO.events("p01", rows)[0].values()
    line.keep(line.engine.recompute("p01", line.now))
    assert [reading["mood"] for reading in line.stored("readings", name="echo")] == ["cross"]
