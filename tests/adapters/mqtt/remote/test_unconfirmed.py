"""These tests put a relay before Mosquitto that discards chosen publishes, as a hosted broker does over its quota."""

import asyncio
import json
import tomllib
from contextlib import asynccontextmanager, suppress

import pytest
from brokers import Mosquitto
from mqtt_support import until
from subscribers import NO_TRACKS, alert, commit_alerts, glucose

from physiostream.adapters import clock
from physiostream.adapters.cluster import publisher
from physiostream.adapters.config.load import Config
from physiostream.adapters.live import confirmed_topics, outbox_publisher, service
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.mqtt.remote import connection, transport
from physiostream.adapters.notify.delivery_check import try_all
from physiostream.adapters.runtime.runner import _transport, in_background
from physiostream.adapters.store.delivery_status import status_of
from physiostream.adapters.store.outbox import MQTT
from physiostream.adapters.store.schema import StoreError
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store

PUBLISH = 3


class Relay:
    """A relay records the ids of the alerts that it passes on, and of those that it discards."""

    def __init__(self, broker):
        self.broker, self.passed, self.discarded, self.connections = broker, [], [], 0
        self.discards = lambda body: False

    async def serve(self, reader, writer):
        self.connections += 1
        with suppress(OSError, asyncio.IncompleteReadError):
            answers, upstream = await asyncio.open_connection("127.0.0.1", self.broker.port)
            back = asyncio.create_task(self._copy(answers, writer))
            try:
                while True:
                    upstream.write(await self._next_packet(reader))
            finally:
                back.cancel()
                upstream.close()
        writer.close()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def _next_packet(self, reader):
        head = await reader.readexactly(2)
        while head[-1] & 128:
            head += await reader.readexactly(1)
        body = await reader.readexactly(sum((byte & 127) << 7 * at for at, byte in enumerate(head[1:])))
        is_discarded = head[0] >> 4 == PUBLISH and self.discards(body)
        if head[0] >> 4 == PUBLISH and body[2:].startswith(b"physio/alerts/"):
            name = json.loads(body[4 + int.from_bytes(body[:2]) :])["id"]
            (self.discarded if is_discarded else self.passed).append(name)
        return b"" if is_discarded else head + body


@pytest.fixture
async def relay(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox_publisher, "RESEND_S", 0.05)
    monkeypatch.setattr(transport, "TICK_S", 0.02)
    with Mosquitto(tmp_path / "broker") as broker:
        relay = Relay(broker)
        async with await asyncio.start_server(relay.serve, "127.0.0.1") as server:
            relay.url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield relay


@asynccontextmanager
async def engine(folder, relay):
    with open_exclusive(folder / "data") as database:
        config = Config.model_validate(tomllib.loads(f'{NO_TRACKS}mqtt.broker = "{relay.url}"'))
        processor = Processor(config, Store(database))
        running = service.Service(processor, broker := _transport(processor))
        async with in_background(running.run()):
            await running.started.wait()
            yield processor, broker


async def emptied(processor):
    await until(lambda: not processor.outbox.depths())


def once_each(names):
    return [name for at, name in enumerate(names) if name not in names[at + 1 :]]


async def test_a_discarded_alert_is_sent_again_before_the_next_of_its_rule(tmp_path, relay, caplog):
    relay.discards = lambda body: b'"low"' in body and len(relay.discarded) < 2
    async with engine(tmp_path, relay) as (processor, _):
        commit_alerts(processor, alert("low"), alert("over", state="resolved"), alert("other", "p02"))
        await emptied(processor)
    assert [name for name in once_each(relay.passed) if name != "other"] == ["low", "over"]
    assert (relay.passed[0], relay.connections) == ("other", 1)
    assert "has not confirmed" in caplog.text


async def test_an_alert_that_is_always_discarded_gives_way_to_the_next(tmp_path, relay, caplog):
    relay.discards = lambda body: b'"over"' in body
    async with engine(tmp_path, relay) as (processor, _):
        commit_alerts(processor, alert("over", state="resolved"), alert("low", severity="urgent"))
        await emptied(processor)
        assert status_of(processor.store, MQTT).dropped == 1
    assert set(relay.passed) == {"low"}
    assert "1 before it are given up" in caplog.text


async def test_discarded_readings_hold_back_no_alert_and_give_up_their_places(tmp_path, relay, monkeypatch):
    monkeypatch.setattr(connection, "IN_FLIGHT", 10)
    monkeypatch.setattr(connection, "UNCONFIRMED_S", 3600)
    relay.discards = lambda body: b"physio/out/" in body
    async with engine(tmp_path, relay) as (processor, broker):
        for _ in range(30):
            broker.publish("physio/out/p01/hsi", b"1")
        commit_alerts(processor, alert("low"))
        await emptied(processor)
        assert not broker.can_publish
        monkeypatch.setattr(connection, "UNCONFIRMED_S", 0.05)
        await until(lambda: broker.can_publish)
    assert relay.connections == 1


async def test_discarded_readings_hold_back_no_alert_in_a_cluster(relay, monkeypatch):
    monkeypatch.setattr(publisher, "_TIMEOUT_S", 3600)
    readings, confirmed = [], asyncio.Event()
    relay.discards = lambda body: b"physio/out/" in body and not readings.append(body)
    sender = publisher.MqttPublisher(Config.model_validate({"cluster": {"mqtt": [relay.url]}}), "worker")
    async with in_background(sender.run(lambda: None)):
        await until(lambda: sender.has_room)
        for number in range(40):
            sender.publish(f"physio/out/p{number}/hsi", b"1", retain=True)
        await until(lambda: len(readings) >= publisher._IN_FLIGHT)
        sender.publish("physio/alerts/p01/glucose_low", b'{"id": "low"}', False, confirmed.set)
        await until(confirmed.is_set)


async def test_a_confirmation_outlasts_a_failed_commit(tmp_path, relay, monkeypatch):
    monkeypatch.setattr(service, "RETRY_S", 0.01)
    async with engine(tmp_path, relay) as (processor, _):
        commit = processor.store.commit

        def fail_at_the_deletion():
            if processor.outbox.depths():
                return commit()
            processor.store.commit = commit
            raise StoreError("database or disk is full")

        commit_alerts(processor, alert("low"))
        processor.store.commit = fail_at_the_deletion
        await until(lambda: processor.store.commit == commit)
        await emptied(processor)


async def test_only_a_session_that_was_there_is_logged_as_lost(tmp_path, relay, caplog):
    for _ in range(2):
        async with engine(tmp_path, relay):
            pass
    assert "session" not in caplog.text
    relay.broker.kill()
    relay.broker.start()
    async with engine(tmp_path, relay):
        assert caplog.text.count("has lost the engine's session") == 1


@pytest.mark.parametrize("topic", [b"physio/status", b"physio/recent/p01"])
async def test_a_discarded_status_or_recent_is_sent_until_it_is_confirmed(tmp_path, relay, monkeypatch, topic):
    monkeypatch.setattr(confirmed_topics, "RESEND_S", 0.02)
    sends = []
    relay.discards = lambda body: body[2:].startswith(topic) and not sends.append(body) and len(sends) < 3
    async with engine(tmp_path, relay) as (_, broker):
        running = broker._listener
        running.on_messages([Incoming("physio/in/p01", json.dumps(glucose(40, clock.now())).encode())])
        await until(lambda: len(sends) >= 3)
        await until(lambda: not (running._publisher._status._waiting or running._publisher._recent_topics._waiting))
        assert b"online" in sends[-1] or b"glucose_low" in sends[-1]


async def test_a_brokers_puback_alone_does_not_count_as_a_test_alert_sent(tmp_path, relay, caplog):
    async with engine(tmp_path, relay):
        config = Config.model_validate({"subscriptions": {"ward": {"topic": "ward/pager"}}})
        (tested,) = await try_all(config, ["ward"], tmp_path / "data")
    assert (tested["result"], tested["error"]) == ("unverified", None)
    assert "only the broker's PUBACK" in caplog.text
