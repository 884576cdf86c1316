import json
import struct
from contextlib import nullcontext

import pytest
from brokers import Mosquitto
from engines import Device, EngineProcess
from subscribers import NO_TRACKS, Receiver, glucose
from support import wait_until
from typer.testing import CliRunner

from physiostream.adapters import clock
from physiostream.adapters.cli.commands.subjects import app
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.requests import Post
from physiostream.adapters.runtime.engine_access import engine_at
from physiostream.monitor.times import MINUTE

ROSTER = (
    "subject,group,timezone,start,end,signals,more\n"
    "007,'=ward,Europe/Paris,2027-01-02,2027-03-31,glucose leptin,\n"
    "p01,,,,,,\n"
)


def subjects(data, *words, status=0):
    done = CliRunner().invoke(app, ["subjects", *map(str, words), "--data", str(data)], catch_exceptions=False)
    assert done.exit_code == status
    return done.stdout


def records(data, *words):
    return [json.loads(line) for line in subjects(data, *words, "--format", "jsonl").splitlines()]


def test_the_roster_comes_back_and_strangers_and_the_erased_are_flagged(tmp_path):
    def statuses():
        return {one["subject"]: one["status"] for one in records(data, "list")}

    data, file = tmp_path / "data", tmp_path / "roster.csv"
    file.write_text(ROSTER)
    subjects(data, "import", file)
    assert subjects(data, "export", "--format", "csv") == ROSTER
    with engine_at(data, None) as ask:
        ask([Post(name, json.dumps(glucose(45, clock.now())).encode()) for name in ("p01", "pO1")])
    assert statuses() == {"007": "enrolled", "p01": "enrolled", "pO1": "not_on_roster"}
    person = records(data, "export", "p01")
    assert {one["type"] for one in person} == {"note", "sample", "reading", "alert"}
    assert {one["subject"] for one in person} == {"p01"}

    with pytest.raises(UserError, match="give --yes"):
        subjects(data, "erase", "p01")
    with pytest.raises(UserError, match="nothing of subject"):
        subjects(data, "erase", "p1", "--yes")
    assert records(data, "export", "p01") == person
    subjects(data, "erase", "p01", "--yes")
    assert [one["kind"] for one in records(data, "export", "p01")] == ["erased"]
    subjects(data, "import", file, status=1)
    assert statuses()["p01"] == "erased"
    subjects(data, "import", file, "--readmit")
    assert statuses()["p01"] == "enrolled"


@pytest.mark.parametrize("broker_kind", ["embedded", "mosquitto"])
def test_erasing_clears_retained_topics_refuses_resent_samples_and_leaves_no_value(tmp_path, broker_kind):
    def retained():
        with Device(engine.port) as late:
            late.send("marker", b"{}")  # its reject comes after all that is retained
            wait_until(lambda: late.heard("rejects/marker"))
            return {message.topic.split("/", 1)[1] for message in late.messages if message.retain}

    def traces():
        stored = b"".join(file.read_bytes() for file in engine.data.iterdir())
        return [mark for mark in (struct.pack("<d", 47.123), struct.pack(">d", 47.123), b"47.12") if mark in stored]

    samples = [glucose(47.123, clock.now() - minutes * MINUTE) for minutes in range(600)]
    with (
        Mosquitto(tmp_path / "broker") if broker_kind == "mosquitto" else nullcontext() as broker,
        Receiver(500) as dead,
    ):
        config = f"{NO_TRACKS}[subscriptions.dead]\n{dead.webhook}"
        with EngineProcess(tmp_path, broker, config=config) as engine, Device(engine.port) as device:
            device.send("p01", samples)
            device.client.publish("physio/in/p01", json.dumps(samples[0]), qos=1, retain=True)
            device.send("p02", glucose(100, clock.now()))
            own, others = {"out/p01/glucose_forecast", "recent/p01", "in/p01"}, {"status", "out/p02/glucose_forecast"}
            wait_until(lambda: retained() >= own | others and dead.requests)
            assert len(traces()) >= 2

            subjects(engine.data, "erase", "p01", "--yes")
            wait_until(lambda: not any("/p01" in topic for topic in retained()))
            assert retained() >= others
            device.send("p01", samples[:5])
            assert wait_until(lambda: device.heard("rejects/p01"))[0]["reason"] == "erased"
            assert traces() == []
            assert [one["kind"] for one in records(engine.data, "export", "p01")] == ["erased"]
            assert any(one["type"] == "sample" for one in records(engine.data, "export", "p02"))
    assert "47.1" not in engine.log.read_text()
