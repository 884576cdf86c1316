"""These tests run a real engine process, on real Mosquitto and on its embedded broker."""

import json
import resource
import subprocess
from contextlib import nullcontext

import pytest
from brokers import Mosquitto
from engines import Device, EngineProcess
from support import COMMAND, cli, printed, program, wait_until

from physiostream.adapters.clock import now
from physiostream.monitor.ingest.decode import MAX_PAYLOAD_BYTES
from physiostream.monitor.times import MINUTE, stamp


def glucose(value, minutes_ago=0, base=None):
    return {"signal": "glucose", "time": (base or now()) - minutes_ago * MINUTE, "value": value, "unit": "mg/dL"}


def stored(engine, subject, what="samples"):
    return [record for record in engine.export(what) if record["subject"] == subject]


@pytest.fixture(scope="module", params=["mosquitto", "embedded"])
def engine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with (
        Mosquitto(folder / "broker") if request.param == "mosquitto" else nullcontext() as broker,
        EngineProcess(folder, broker) as engine,
    ):
        engine.broker = broker
        yield engine


def test_bad_input_is_named_and_sinks_nothing_else(engine):
    good = glucose(100)
    batch = [
        good,
        good | {"value": float("nan")},
        good | {"signal": "mood"},
        good | {"unit": "kg"},
        good | {"value": 5000},
        good | {"time": "2026-01-01T09:00:00"},
        None,
    ]
    with Device(engine.port, ["physio/rejects/#", "physio/out/bad/#"]) as device:
        for body in (b"{oops", b"[" * 100_000, b" " * (MAX_PAYLOAD_BYTES + 1), batch):
            device.send("bad", body)
        device.send("bad", glucose(101, -1), qos=0)
        wait_until(lambda: 101 in [reading["value"] for reading in device.heard("out/bad/glucose_forecast")])
        assert [reject["reason"] for reject in device.heard("rejects/bad")] == [
            *("malformed", "malformed", "too_large", "not_a_number", "unknown_signal"),
            *("unknown_unit", "impossible_value", "time_without_offset", "malformed"),
        ]
    assert [sample["value"] for sample in stored(engine, "bad")] == [100, 101]


def test_a_flood_of_bad_messages_leaves_a_short_log_and_harms_nobody(engine):
    with Device(engine.port, ["physio/rejects/#", "physio/alerts/calm/#"]) as device:
        device.send("noisy", [glucose(7777)] * 20_000)
        for _ in range(2000):
            device.send("noisy", b"7777", wait=False)
        device.send("calm", glucose(60))
        wait_until(lambda: device.heard("alerts/calm/glucose_low"))
        assert any(reject["reason"] == "too_many_rejects" for reject in device.heard("rejects/noisy"))
    assert len(engine.log.read_text().splitlines()) < 12 and "7777" not in engine.log.read_text()


def test_a_late_sample_revises_history_and_leaves_the_newest_reading_retained(engine):
    base = now()
    with Device(engine.port, ["physio/revisions/late", "physio/out/late/#"]) as device:
        device.send("late", glucose(110, 0, base))
        wait_until(lambda: device.heard("out/late"))
        device.send("late", glucose(100, 5, base))
        assert wait_until(lambda: device.heard("revisions"))[0]["from"] == stamp(base - 5 * MINUTE)
    with Device(engine.port, ["physio/out/late/glucose_forecast"]) as device:
        assert wait_until(lambda: device.heard("out"))[0]["time"] == stamp(base)


def test_a_kill_loses_nothing_acknowledged_and_an_absent_subscriber_catches_up(engine):
    base = now()
    with Device(engine.port) as device:
        device.send("kept", glucose(60, 0, base), retain=True)
        fired = wait_until(lambda: device.heard("alerts/kept/glucose_low"))[0]
        sent = [device.send("many", glucose(100, 5 * step, base), wait=False) for step in range(3000, 0, -1)]
        wait_until(sent[200].is_published)
        engine.kill()
        acknowledged = sum(one.is_published() for one in sent)
        if engine.broker:
            wait_until(lambda: device.status() == "offline")
    engine.start()
    with Device(engine.port) as device:
        recent = wait_until(lambda: device.heard("recent/kept"))[-1]
        assert fired["id"] in [alert["id"] for alert in recent["firing"]]
        assert wait_until(lambda: device.heard("out/kept/glucose_forecast"))[-1]["value"] == 60
    wait_until(lambda: len(stored(engine, "many")) >= acknowledged)
    assert len(stored(engine, "kept")) == 1
    assert [alert["id"] for alert in stored(engine, "kept", "alerts") if alert["rule"] == "glucose_low"] == [
        fired["id"]
    ]


def test_a_full_disk_stops_acknowledgement_and_says_why(engine):
    unlimited = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    with Device(engine.port, ["physio/status", "physio/out/full/#"]) as device:
        resource.prlimit(engine.process.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        try:
            sent = device.send("full", glucose(100), wait=False)
            wait_until(lambda: device.status() == "stalled")
            assert "disk" in device.heard("status")[-1]["reason"]
            assert not stored(engine, "full") and (engine.broker or not sent.is_published())
        finally:
            resource.prlimit(engine.process.pid, resource.RLIMIT_FSIZE, unlimited)
        wait_until(lambda: device.heard("out/full") and device.status() == "online" and sent.is_published())
    assert len(stored(engine, "full")) == 1 and "nothing is acknowledged" in engine.log.read_text()


def test_a_second_engine_is_refused_and_a_backup_is_not(engine, tmp_path):
    with Device(engine.port, ["physio/out/saved/#"]) as device:
        device.send("saved", glucose(100))
        wait_until(lambda: device.heard("out"))
    second = cli("run", "--data", engine.data, "--broker", engine.url, "--http", "off")
    assert second.returncode == 2 and "another engine" in second.stderr
    assert cli("backup", tmp_path / "copy", "--data", engine.data).returncode == 0
    assert printed("export", "samples", "--data", tmp_path / "copy", "--subject", "saved") == stored(engine, "saved")


def test_after_the_broker_restarts_with_nothing_the_engine_subscribes_again(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker, EngineProcess(tmp_path, broker) as engine:
        broker.kill()
        broker.start()
        with Device(broker.port) as device:
            wait_until(lambda: device.status() == "online")
            line = ["-p", str(broker.port), "-q", "1", "-t", "physio/in/p01", "-m", json.dumps(glucose(60))]
            subprocess.run([program("mosquitto_pub"), *line], check=True)
            wait_until(lambda: device.heard("alerts/p01/glucose_low"))
            assert engine.stop() == 0
            wait_until(lambda: device.status() == "offline")
        mixed = cli("run", "--data", engine.data, "--broker", broker.url, "--clock", "samples", "--http", "off")
        assert mixed.returncode == 2 and "wall clock" in mixed.stderr


def test_an_accelerated_feed_alerts_an_outside_subscriber_and_stores_what_a_replay_gives(tmp_path):
    with EngineProcess(tmp_path, clock="samples") as engine:
        line = [*COMMAND, "watch", "--broker", engine.url, "--only", "alert", "--count", "3", "--format", "jsonl"]
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
            try:
                assert "watching" in watcher.stderr.readline()
                feed = ["--broker", engine.url, "--kind", "leptin", "--subjects", 3, "--days", 4, "--speed", 0]
                assert cli("simulate", *feed, "--faults").returncode == 0
                alerts = [json.loads(line) for line in watcher.communicate(timeout=60)[0].splitlines()]
            finally:
                watcher.kill()
        assert len(alerts) == 3 and {alert["rule"] for alert in alerts} <= {"low_satiety", "high_satiety"}
        (samples := tmp_path / "samples.csv").write_text(
            cli("export", "samples", "--data", engine.data, "--format", "csv").stdout
        )

        def readings(events):
            return {(one["subject"], one["name"], one["time"], one["value"]) for one in events if "name" in one}

        replayed = readings(printed("replay", samples))
        assert len(replayed) > 1500
        wait_until(lambda: readings(engine.export("readings")) == replayed, 30)
