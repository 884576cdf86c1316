"""These tests check what the service relies on from either transport."""

import asyncio
from functools import partial

import pytest
from brokers import Mosquitto
from mqtt_support import TOPICS, hear, numbered, retained, running, until, wire
from support import free_port

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.live.inbox import BATCH_MESSAGES
from physiostream.adapters.mqtt.client import connect
from physiostream.adapters.mqtt.embedded.broker import EmbeddedBroker
from physiostream.adapters.mqtt.remote.transport import RemoteBroker
from physiostream.monitor.ingest.decode import MAX_PAYLOAD_BYTES


@pytest.fixture(params=["mosquitto", "embedded"])
def settings(request, tmp_path):
    if request.param == "embedded":
        yield MqttSettings(listen=f"127.0.0.1:{free_port()}")
    else:
        with Mosquitto(tmp_path) as broker:
            yield MqttSettings(broker=broker.url)


@pytest.fixture
async def engine(settings):
    transport = RemoteBroker(settings, "engine", TOPICS) if settings.broker else EmbeddedBroker(settings, TOPICS)
    async with running(transport) as recorder:
        yield recorder


@pytest.mark.parametrize("qos", [0, 1, 2])
async def test_input_arrives_at_any_qos_and_only_from_its_topics(settings, engine, qos):
    async with connect(settings) as device:
        for topic in ("physio/in/p01", "elsewhere", "vendor/7/glucose", "physio/in/pé/senml"):
            await device.publish(topic, "é", qos)
    await until(lambda: len(engine.messages) == 3)
    assert [(m.topic, m.payload, m.retained) for m in engine.messages] == [
        (topic, "é".encode(), False) for topic in ("physio/in/p01", "vendor/7/glucose", "physio/in/pé/senml")
    ]
    assert engine.connections == 1


async def test_a_burst_arrives_in_order_in_few_bounded_batches(settings, engine):
    async with wire(settings) as device:
        device.publish("physio/in/p01", *numbered(5000))
        assert [ack.packet_id for ack in await device.take(5000)] == list(range(1, 5001))
    await until(lambda: len(engine.messages) == 5000)
    assert engine.payloads == numbered(5000)
    assert 100 < max(map(len, engine.batches)) <= BATCH_MESSAGES


async def test_a_payload_past_the_limit_reaches_the_service_to_be_rejected(settings, engine):
    payload = b"x" * (MAX_PAYLOAD_BYTES + 2**20)
    async with wire(settings) as device:
        device.publish("physio/in/p01", payload)
        assert (await device.next()).packet_id == 1
    await until(lambda: engine.messages)
    assert engine.payloads == [payload]


async def test_subscribers_get_output_and_input_and_latecomers_the_retained(settings, engine):
    sent = []
    async with connect(settings) as subscriber:
        await subscriber.subscribe("physio/#", 1)
        engine.transport.publish("physio/out/p01/hsi", b"1", retain=True)
        engine.transport.publish("physio/alerts/p01/low", b"2", on_sent=partial(sent.append, 2))
        await until(lambda: sent)
        await subscriber.publish("physio/in/p01", b"3", 1)
        heard = await hear(subscriber, 3)
    assert [(m.payload, m.qos, m.retain) for m in heard] == [(b"1", 1, False), (b"2", 1, False), (b"3", 1, False)]
    assert await retained(settings, "physio/+/p01/#") == b"1"


async def test_an_empty_retained_message_clears_its_topic(settings, engine):
    cleared = asyncio.Event()
    for subject in ("p01", "p02"):
        engine.transport.publish(f"physio/out/{subject}/hsi", subject.encode(), retain=True)
    engine.transport.publish("physio/out/p01/hsi", b"", retain=True, on_sent=cleared.set)
    await cleared.wait()
    assert await retained(settings, "physio/out/#") == b"p02"


async def test_a_pause_holds_input_while_publishing_goes_on(settings, engine):
    engine.transport.pause()
    sent = asyncio.Event()
    async with wire(settings) as device:
        await device.subscribe("physio/in/p01", 0)
        device.publish("physio/in/p01", b"held", qos=0)
        await device.next()
        engine.transport.publish("physio/alerts/p01/low", b"", on_sent=sent.set)
        await sent.wait()
    assert engine.messages == []
    engine.transport.resume()
    await until(lambda: engine.payloads == [b"held"])


async def test_a_long_pause_loses_nothing(settings, engine, monkeypatch):
    monkeypatch.setattr("physiostream.adapters.live.inbox.HELD_MESSAGES", 50)
    engine.transport.pause()
    async with wire(settings) as device:
        device.publish("physio/in/p01", *numbered(500))
        await until(lambda: not engine.transport._inbox.room.is_set())
        await asyncio.sleep(0.05)
        engine.transport.resume()
        await until(lambda: len(engine.messages) >= 500)
    assert len(engine.batches[0]) == 50
    assert engine.payloads == numbered(500)


async def test_stopping_flushes_and_says_offline(settings, engine):
    async with wire(settings) as subscriber:
        await subscriber.subscribe("physio/#", 0)
        for payload in numbered(300):
            engine.transport.publish("physio/out/p01/hsi", payload)
        heard, _ = await asyncio.gather(subscriber.take(301), engine.transport.stop())
    assert [packet.data for packet in heard] == [*numbered(300), b'{"state":"offline"}']
    assert not engine.transport.can_publish
