import asyncio
import getpass
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from brokers import Mosquitto
from engines import Device, EngineProcess
from support import START, program, wait_until

from physiostream import Client, UserError
from physiostream.monitor import RefusedError

pytestmark = pytest.mark.timeout(280)


def weight(step, value=70.0):
    return {"signal": "weight", "time": START + 60_000 * step, "value": value, "unit": "kg"}


def glucose(value):
    return {"signal": "glucose", "time": time.time(), "value": value, "unit": "mg/dL"}


def default_mosquitto(folder, *lines):
    broker = Mosquitto(folder)
    lines = lines or ["allow_anonymous true"]
    listener = f"listener {broker.port} 127.0.0.1"
    (folder / "mosquitto.conf").write_text("\n".join([listener, f"user {getpass.getuser()}", *lines, ""]))
    return broker


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with default_mosquitto(folder / "broker") as broker, EngineProcess(folder / "engine", broker) as engine:
        yield broker, engine


def stored(engine, subject):
    return [sample["value"] for sample in engine.export("samples") if sample["subject"] == subject]


async def test_5000_of_5000_on_default_mosquitto_with_the_engine_down_and_the_broker_killed(site, tmp_path):
    broker, engine = site
    values = [50 + step / 100 for step in range(5000)]
    engine.kill()
    with Device(broker.port) as onlooker:
        async with Client(broker.url, spool=tmp_path) as client:
            for step in range(2500):
                await client.send("many", weight(step, values[step]))
            await asyncio.to_thread(wait_until, lambda: onlooker.heard("in/many"))
    broker.kill()  # with messages that it has acknowledged
    async with Client(broker.url, spool=tmp_path) as client:  # the device has restarted too
        await client.send("many", *(weight(step, values[step]) for step in range(2500, 5000)))
        assert client.pending == 5000
        broker.start()
        starting = asyncio.create_task(asyncio.to_thread(engine.start))
        while client.pending == 5000:
            await asyncio.sleep(0.001)
        broker.kill()  # and again in mid-stream
        assert client.pending
        broker.start()
        assert await client.flush() == []
        assert client.pending == 0
        await starting
    assert stored(engine, "many") == values


async def test_a_killed_sender_loses_nothing_and_its_spool_is_private(site, tmp_path):
    broker, engine = site
    script = f"""
import asyncio, os
from physiostream import Client
async def main():
    async with Client({broker.url!r}, spool={str(tmp_path / "spool")!r}) as client:
        await client.send("killed", {weight(1)})
        os._exit(9)
asyncio.run(main())"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert {file.stat().st_mode & 0o077 for file in (tmp_path / "spool").iterdir()} == {0}
    async with Client(broker.url, spool=tmp_path / "spool") as client:
        assert client.pending == 1
        await client.flush()
    assert stored(engine, "killed") == [70]


async def test_refusals_come_back_with_their_samples_even_past_the_engines_limit_on_rejects(site, tmp_path):
    async with Client(site[0].url, spool=tmp_path) as client:
        await client.send("twice", *(weight(step) for step in range(150)))
        await client.send("twice", *(weight(step, 71) for step in range(151)), weight(0) | {"device": "scale"})
        refusals = await client.flush()
        assert [refusal.sample["time"] for refusal in refusals] == [weight(step)["time"] for step in range(150)]
        assert refusals[0].reason == "conflict"
        assert (client.pending, client.refusals()) == (0, [])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"unit": "mmol/L"}, "unknown_unit"),
        ({"value": np.nan}, "not_a_number"),
        ({"note": "x" * 2**18}, "too_large"),
        ({"note": object()}, "malformed"),
        ({"note": json.loads("[" * 220 + "]" * 220)}, "malformed"),
        ({"subject": "other"}, "bad_subject"),
    ],
)
async def test_a_wrong_sample_is_refused_at_once_and_uses_no_number(site, tmp_path, fault, reason):
    with Device(site[0].port) as onlooker:
        async with Client(site[0].url, spool=tmp_path) as client:
            with pytest.raises(RefusedError) as refused:
                await client.send("wrong", weight(1), weight(2) | fault)
            assert (refused.value.reason, client.pending) == (reason, 0)
            await client.send("wrong", weight(np.int64(3), np.float32(70)))
            assert await client.flush() == []
        assert wait_until(lambda: onlooker.heard("receipts/wrong"))[0]["stored"] == [[1, 1]]


async def test_readings_are_typed_and_stray_messages_are_ignored(site, tmp_path):
    with Device(site[0].port) as stranger:
        stranger.client.publish("physio/out/typed/junk", b"[", qos=1, retain=True).wait_for_publish()
    async with Client(site[0].url, spool=tmp_path) as client:
        await client.send("typed", sent := glucose(123))
        reading = await anext(one async for one in client.readings("typed") if one.name == "glucose_forecast")
    assert (reading.subject, reading.value, reading.quality) == ("typed", 123, "warming_up")
    assert reading.time.timestamp() == pytest.approx(sent["time"], abs=0.001)
    assert [point["minutes"] for point in reading.fields["points"]] == [15, 30, 60]


async def test_a_subscriber_gets_each_alert_once_across_its_own_restart_and_the_brokers(site, tmp_path):
    broker, heard = site[0], []

    async def listen(client):
        async for alert in client.alerts("low"):
            if alert.rule == "glucose_low":
                heard.append((alert.state, alert.severity))

    async def until_heard(count):
        await asyncio.to_thread(wait_until, lambda: len(heard) >= count)

    async with Client(broker.url, spool=tmp_path / "device") as device:

        async def send(minutes_ago, *values):
            samples = [glucose(value) for value in values]
            await device.send(
                "low", *(one | {"time": one["time"] - 60 * (minutes_ago - at)} for at, one in enumerate(samples))
            )
            assert await device.flush() == []

        async with Client(broker.url, spool=tmp_path / "subscriber") as client:
            listening = asyncio.create_task(listen(client))
            await send(28, 50)
            await until_heard(1)
            listening.cancel()
        await send(27, *[120] * 25)
        async with Client(broker.url, spool=tmp_path / "subscriber") as client:
            listening = asyncio.create_task(listen(client))
            await until_heard(2)
            broker.kill()
            broker.start()
            await send(0, 45)
            await until_heard(3)
            listening.cancel()
    assert heard == [("firing", "urgent"), ("resolved", "urgent"), ("firing", "urgent")]


async def test_a_refused_password_is_an_error_and_the_samples_stay(tmp_path):
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", tmp_path / "passwords", "p01", "right"], check=True)
    with default_mosquitto(tmp_path, f"password_file {tmp_path / 'passwords'}") as broker:
        async with Client(broker.url, spool=tmp_path, username="p01", password="wrong") as client:
            await client.send("p01", weight(1))
            with pytest.raises(UserError, match="refused the username or password"):
                await client.flush()
            with pytest.raises(UserError, match="refused"):
                await anext(client.alerts())
            assert client.pending == 1


async def test_sending_needs_a_spool(site):
    async with Client(site[0].url) as client:
        with pytest.raises(UserError, match="spool=FOLDER"):
            await client.send("p01", weight(1))
