"""These tests check subscriptions and the heartbeat on a whole engine."""

import asyncio
import email
import json
import tomllib

from brokers import is_listening
from engines import Device, EngineProcess
from mqtt_support import until
from subscribers import NO_TRACKS, SECRET, STALL, glucose, notifying
from support import START, free_port, wait_until

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.live import service
from physiostream.adapters.live.requests import Post, Respond, carry_out
from physiostream.adapters.notify import heartbeat
from physiostream.adapters.runtime.engine_access import engine_at
from physiostream.adapters.runtime.runner import live_engine
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.times import HOUR, MINUTE


def test_an_alert_that_was_on_its_way_at_a_sigkill_arrives_with_the_same_id(tmp_path, receiver):
    def lows(device):
        return [alert for alert in device.heard("alerts/p01") if alert["rule"] == "glucose_low"]

    receiver.answer, now = STALL, clock.now()
    config = f'{NO_TRACKS}[subscriptions.ward]\n{receiver.webhook}rules = ["glucose_low"]'
    with EngineProcess(tmp_path, config=config) as engine:
        with Device(engine.port) as device:
            device.send("p01", glucose(50, now - 25 * MINUTE))
            wait_until(lambda: receiver.requests)
            device.send("p01", [glucose(120, now - minutes * MINUTE) for minutes in (20, 15, 10, 5, 0)])
            wait_until(lambda: len(lows(device)) == 2)
            notified = lows(device)
        engine.kill()
        receiver.answer = 204
        engine.start()
        wait_until(lambda: len(receiver.alerts()) == 2)
    assert [alert["state"] for alert in notified] == ["firing", "resolved"]
    assert receiver.alerts() == notified
    assert receiver.requests[0][1]["webhook-id"] == notified[0]["id"]


def test_an_alert_that_a_command_raises_while_the_engine_is_stopped_is_delivered(tmp_path, receiver, monkeypatch):
    hook = f'webhook = "http://{receiver.address}"\nsecret_env = "WARD_SECRET"\nrules = ["glucose_low"]'
    engine = EngineProcess(tmp_path, config=f"{NO_TRACKS}[subscriptions.ward]\n{hook}")
    with engine_at(engine.data, engine.config, create=True) as ask:
        ask([Post("p01", json.dumps(glucose(60, clock.now())).encode())])
    monkeypatch.setenv("WARD_SECRET", SECRET)  # only the engine has it
    with engine:
        notified = wait_until(receiver.alerts)
    assert [(alert["subject"], alert["state"]) for alert in notified] == [("p01", "firing")]


async def test_mail_has_no_value_and_says_when_there_is_no_data(tmp_path, set_clock):
    mails = []

    async def smtp_sink(reader, writer):
        writer.write(b"220 sink\r\n")
        while line := (await reader.readline()).upper():
            if line.startswith(b"DATA"):
                writer.write(b"354 go on\r\n")
                mails.append(email.message_from_bytes((await reader.readuntil(b"\r\n.\r\n"))[:-5]))
            writer.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")
        writer.close()

    set_clock(START)
    async with await asyncio.start_server(smtp_sink, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        url = f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&from=engine@example.org&to=ward@example.org&format=text"
        async with notifying(tmp_path, f'[subscriptions.ward]\napprise = "{url}"') as processor:
            processor.transact(lambda now: processor.engine.feed([parse_sample(glucose(47.5, now), "p01")], now))
            processor.transact(lambda now: carry_out(processor, [Respond("p01", snooze_ms=HOUR)], now)[0])
            set_clock(START + HOUR)
            processor.transact(processor.engine.tick)
            await until(lambda: len(mails) == 2 and "ward" not in processor.outbox.depths())
    first, second = (mail.get_payload(decode=True).decode() for mail in mails)
    assert mails[0]["subject"].startswith("[urgent] p01: ")
    assert "47.5" not in first + second + mails[0]["subject"]
    assert "no recent data" in second and "no recent data" not in first


async def test_a_deferred_alert_reaches_its_topic_when_quiet_hours_end(tmp_path, monkeypatch):
    config = f"""{NO_TRACKS}mqtt.listen = "127.0.0.1:{(port := free_port())}"\nhttp.listen = "off"
        [subscriptions.ward]\ntopic = "physio/notify/ward" """
    monkeypatch.setattr(Subscription, "is_quiet", lambda *_: True)
    async with live_engine(Config.model_validate(tomllib.loads(config)), tmp_path, "wall", warm=False):
        await until(lambda: is_listening(port))
        device = await asyncio.to_thread(Device, port)
        device.send("p01", glucose(60, clock.now()), wait=False)
        await until(lambda: device.heard("alerts/p01"))
        assert not device.heard("notify")
        monkeypatch.setattr(Subscription, "is_quiet", lambda *_: False)
        await until(lambda: device.heard("notify/ward"))
        await asyncio.to_thread(device.__exit__)


async def test_the_heartbeat_stops_while_commits_fail(tmp_path, receiver, monkeypatch):
    for module in (service, heartbeat):
        monkeypatch.setattr(module, "HEALTH_EVERY_MS", 100)
    monkeypatch.setattr(service, "RETRY_S", 0.02)
    config = f"""{NO_TRACKS}mqtt.listen = "127.0.0.1:{free_port()}"\nhttp.listen = "off"
        [heartbeat]\nurl = "http://{receiver.address}"\nevery = "0.02 s" """

    def full(*_):
        raise StoreError("database or disk is full")

    async with live_engine(Config.model_validate(tomllib.loads(config)), tmp_path, "wall", warm=False) as engine:
        await until(lambda: len(receiver.requests) >= 3)
        with monkeypatch.context() as patch:
            put_note = engine.processor.store.put_note
            patch.setattr(
                engine.processor.store,
                "put_note",
                lambda kind, *rest: (full if kind == "health" else put_note)(kind, *rest),
            )
            await asyncio.sleep(0.6)
            count = len(receiver.requests)
            await asyncio.sleep(0.4)
            assert len(receiver.requests) == count
        await until(lambda: len(receiver.requests) > count)
