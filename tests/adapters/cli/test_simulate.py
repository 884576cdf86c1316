"""`simulate` gives a low on demand and plays files, against a real engine on the wall clock."""

import asyncio
from itertools import pairwise

import pytest
from engines import Device, EngineProcess
from file_support import EXAMPLES
from support import cli, wait_until

from physiostream.adapters.cli import simulated_low
from physiostream.adapters.cli.playback import play
from physiostream.adapters.cli.sorted_files import SortedFiles
from physiostream.adapters.clock import now
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import MINUTE


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with EngineProcess(tmp_path_factory.mktemp("engine")) as engine, Device(engine.port) as engine.onlooker:
        yield engine


def lows(engine, subject):
    return [
        (alert["state"], alert["severity"])
        for alert in engine.onlooker.heard(f"alerts/{subject}/glucose_low")
        if alert["rule"] == "glucose_low"
    ]


def give_low(engine, subject, recover_after_s):
    return asyncio.run(simulated_low.simulate_low(MqttSettings(broker=engine.url), subject, recover_after_s))


def play_example(engine, subject):
    with SortedFiles([EXAMPLES / "low.csv"], subject, None, None, lambda *_: None) as read:
        return asyncio.run(play(MqttSettings(broker=engine.url), read, 3000, ""))


def test_a_low_fires_each_time_and_recovers_unless_asked_not_to(engine):
    done = cli("simulate", "--low", "drill", "--no-recover", "--broker", engine.url)
    assert done.returncode == 0, done.stderr
    assert give_low(engine, "drill", 0)
    wait_until(lambda: lows(engine, "drill") == [("firing", "urgent"), ("resolved", "urgent")] * 2, 10)
    assert [(one["value"], one["device"]) for one in engine.export("samples") if one["subject"] == "drill"] == [
        (45, "simulated"),
        (100, "simulated"),
    ]


@pytest.mark.parametrize(("subject", "minutes", "value"), [("quiet", 25, 65), ("long-quiet", 150, 45)])
def test_a_person_with_an_alert_of_their_own_is_refused(engine, monkeypatch, subject, minutes, value):
    monkeypatch.setattr(simulated_low, "REBUILD_S", 0.2)
    # This sensor has been quiet for so long that a normal value from any other would resolve its alert.
    time = now() - minutes * MINUTE
    engine.onlooker.send(subject, {"signal": "glucose", "time": time, "value": value, "unit": "mg/dL"})
    wait_until(lambda: engine.onlooker.heard(f"recent/{subject}"))
    with pytest.raises(UserError, match="has a firing glucose_low alert"):
        give_low(engine, subject, 0)
    with pytest.raises(UserError, match="has a firing glucose_low alert"):
        play_example(engine, subject)
    assert [one["value"] for one in engine.export("samples") if one["subject"] == subject and "value" in one] == [value]
    assert [state for state, _ in lows(engine, subject)] == ["firing"]


def test_the_example_ends_well_and_so_fires_each_time(engine):
    for _ in range(2):
        assert not play_example(engine, "example")
    wait_until(lambda: lows(engine, "example") == [("firing", "urgent"), ("resolved", "urgent")] * 2, 10)


def test_an_old_file_plays_as_if_now_and_its_low_fires(engine, tmp_path):
    rows = [f"02/01/2020 09:{5 * at:02},glucose,{value},mg/dL" for at, value in enumerate([110, 45, 120, "lots"])]
    (file := tmp_path / "old.csv").write_text("\n".join(["time,signal,value,unit", *rows]))
    began, reading = now(), ["--subject", "p07", "--timezone", "Europe/Paris", "--date-order", "dmy"]
    done = cli("simulate", file, *reading, "--id-prefix", "test-", "--speed", 300_000, "--broker", engine.url)
    assert done.returncode == 1 and "played 3 samples; 1 refused" in done.stderr
    wait_until(lambda: lows(engine, "test-p07") == [("firing", "urgent"), ("resolved", "urgent")], 10)
    played = [parse_sample(one) for one in engine.export("samples") if one["subject"] == "test-p07"]
    assert {one.device for one in played} == {"simulated-file"} and began <= played[0].time <= now()
    assert all(later.time > earlier.time for earlier, later in pairwise(played))


def test_an_option_that_would_be_ignored_is_refused():
    done = cli("simulate", "--output", "-", "--no-recover")
    assert done.returncode == 2 and "--no-recover does not go with a cohort; it is for --low" in done.stderr
