import asyncio
import random
import socket
import sys
from contextlib import suppress

import aiomqtt
import pytest
from amqtt.mqtt.disconnect import DisconnectPacket
from amqtt.mqtt.pingreq import PingReqPacket
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.puback import PubackPacket
from amqtt.mqtt.pubcomp import PubcompPacket
from amqtt.mqtt.pubrec import PubrecPacket
from amqtt.mqtt.pubrel import PubrelPacket
from amqtt.mqtt.unsubscribe import UnsubscribePacket
from mqtt_support import TOPICS, Authority, hear, numbered, running, until, wire
from support import free_port

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.client import connect
from physiostream.adapters.mqtt.embedded.broker import EmbeddedBroker
from physiostream.adapters.mqtt.embedded.session import IN_FLIGHT

ROUTING = "physiostream.adapters.mqtt.embedded.routing"
SESSION = "physiostream.adapters.mqtt.embedded.session"
ACCOUNTS = {
    "p01": {"password": "secret"},
    "watch-7": {"password": "secret", "subject": "p02", "topics": ["vendor/7/glucose"]},
    "dashboard": {"password": "secret", "role": "reader"},
    "gateway": {"password": "secret", "role": "full"},
}


@pytest.fixture
def settings():
    return MqttSettings(listen=f"127.0.0.1:{free_port()}")


@pytest.fixture
async def engine(settings):
    async with running(EmbeddedBroker(settings, TOPICS)) as recorder:
        yield recorder


@pytest.fixture
async def guarded(settings):
    async with running(EmbeddedBroker(MqttSettings(listen=settings.listen, accounts=ACCOUNTS), TOPICS)) as recorder:
        recorder.account = lambda name, password="secret": MqttSettings(
            listen=settings.listen, username=name, password=password
        )
        yield recorder


async def nothing_waits_for(client):
    await asyncio.sleep(0.02)
    client.send(PingReqPacket())
    return isinstance(await client.next(), PingRespPacket)


@pytest.mark.parametrize(("qos", "answer"), [(1, PubackPacket), (2, PubrecPacket)])
async def test_answers_wait_for_the_commit_and_keep_their_order(settings, engine, qos, answer):
    engine.acknowledges = False
    async with wire(settings) as device:
        device.publish("physio/in/p01", *numbered(100), qos=qos)
        await until(lambda: engine.messages)
        assert len(engine.batches[0]) == 100
        engine.transport.acknowledge(engine.messages[1:])
        assert await nothing_waits_for(device)
        engine.transport.acknowledge(engine.messages[:1])
        assert [(type(p), p.packet_id) for p in await device.take(100)] == [(answer, i) for i in range(1, 101)]


async def test_a_fault_in_the_listener_hangs_up_so_that_the_device_resends(settings, engine):
    engine.on_messages = lambda _messages: 1 / 0
    async with wire(settings) as device:
        device.publish("physio/in/p01", b"")
        assert await device.next() is None


@pytest.mark.parametrize(
    "sent",
    [
        b"\x32\xff\xff\xff\x7f",  # announces 256 MB
        b"\x32\xff\xff\xff\xff\xff",
        b"\x32\x0f\x00\x0bphysio/in/\xff\x00\x01",
        b"\x32\x0f\x00\x0bphysio/in/#\x00\x01",
        b"\x36\x0f\x00\x0bphysio/in/a\x00\x01",
        b"\x32\x0d\x00\x0bphysio/in/a",
        b"\xf0\x00",
    ],
)
async def test_a_huge_or_malformed_packet_ends_only_its_connection(settings, engine, caplog, sent):
    async with wire(settings, "good") as good, wire(settings, "bad") as bad:
        bad.writer.write(sent)
        assert await bad.next() is None
        assert await nothing_waits_for(good)
    assert engine.messages == []
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_garbage_fills_no_log(settings, engine, caplog):
    rng = random.Random(1)
    for first in range(256):
        body = bytes(rng.choices(b"\x00\x00\x01\x02a/\xff", k=rng.randrange(12)))
        async with wire(settings) as client:
            client.writer.write(bytes([first, len(body)]) + body)
            client.writer.write_eof()
            with suppress(ConnectionError):
                await client.reader.read()
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize("version", [aiomqtt.ProtocolVersion.V5, aiomqtt.ProtocolVersion.V31])
async def test_another_protocol_version_is_refused_as_such(settings, engine, caplog, version):
    with pytest.raises(aiomqtt.MqttError, match="protocol version"):
        async with connect(settings, "device", protocol=version):
            pass
    assert "only MQTT 3.1.1" in caplog.text


async def test_a_persistent_subscriber_gets_what_it_missed_and_what_it_never_confirmed(settings, engine):
    async with wire(settings, clean=False) as subscriber:
        await subscriber.subscribe("physio/alerts/#")
        engine.transport.publish("physio/alerts/p01/low", b"confirmed")
        engine.transport.publish("physio/alerts/p01/low", b"unconfirmed")
        subscriber.send(PubackPacket.build((await subscriber.take(2))[0].packet_id), DisconnectPacket())
        assert await subscriber.next() is None
    engine.transport.publish("physio/alerts/p01/low", b"missed")
    async with wire(settings, clean=False) as subscriber:
        assert subscriber.connack.session_parent
        assert [(p.data, p.dup_flag) for p in await subscriber.take(2)] == [(b"unconfirmed", True), (b"missed", False)]
        async with wire(settings, clean=True) as successor:
            assert await subscriber.next() is None
            engine.transport.publish("physio/alerts/p01/low", b"unwanted")
            assert await nothing_waits_for(successor)


async def test_a_returning_publisher_finds_its_session(settings, engine):
    present = []
    for clean in (False, False, True, False):
        async with wire(settings, clean=clean) as device:
            present.append(device.connack.session_parent)
            device.send(DisconnectPacket())
            await device.next()
    assert present == [0, 1, 0, 0]


@pytest.mark.parametrize(("client_id", "clean", "code"), [("", False, 2), ("", True, 0), ("x" * 513, True, 2)])
async def test_a_client_id_must_suit_its_session(settings, engine, client_id, clean, code):
    async with wire(settings, client_id, clean=clean) as client:
        assert client.connack.return_code == code


async def test_a_qos_2_resend_is_taken_once_and_answered_only_after_the_commit(settings, engine):
    engine.acknowledges = False
    async with wire(settings, clean=False) as device:
        device.publish("physio/in/p01", b"first", qos=2)
        await until(lambda: engine.messages)
    async with wire(settings, clean=False) as device:
        device.publish("physio/in/p01", b"first", qos=2)
        assert await nothing_waits_for(device)
        engine.transport.acknowledge(engine.messages)
        assert isinstance(await device.next(), PubrecPacket)
        device.publish("physio/in/p01", b"first", qos=2)
        device.send(PubrelPacket.build(1))
        assert {type(packet) for packet in await device.take(2)} == {PubrecPacket, PubcompPacket}
        device.publish("physio/in/p01", b"second, with the same id", qos=2)
        await until(lambda: len(engine.messages) > 1)
    assert engine.payloads == [b"first", b"second, with the same id"]


async def test_a_qos_2_message_that_the_listener_lost_is_taken_again(settings, engine):
    engine.on_messages = lambda _messages: 1 / 0
    async with wire(settings, clean=False) as device:
        device.publish("physio/in/p01", b"1", qos=2)
        assert await device.next() is None
    del engine.on_messages
    async with wire(settings, clean=False) as device:
        device.publish("physio/in/p01", b"1", qos=2)
        assert isinstance(await device.next(), PubrecPacket)
    assert engine.payloads == [b"1"]


async def test_a_stalled_subscriber_keeps_only_the_newest_that_fit(settings, engine, monkeypatch, caplog):
    monkeypatch.setattr(f"{SESSION}.QUEUED_BYTES", 50_000)
    async with wire(settings) as subscriber:
        await subscriber.subscribe("physio/out/#", 0)
        for payload in numbered(5000):
            engine.transport.publish("physio/out/p01/hsi", payload)
        heard = [await subscriber.next()]
        while heard[-1].data != b"4999":
            heard.append(await subscriber.next())
    assert 100 < len(heard) < 250
    assert caplog.text.count("too far behind") == 1


async def test_a_large_cohorts_retained_readings_all_arrive_a_window_at_a_time(settings, engine, monkeypatch):
    monkeypatch.setattr(f"{SESSION}.QUEUED_BYTES", 50_000)
    for number in range(IN_FLIGHT + 1):
        engine.transport.publish(f"physio/out/p{number}/hsi", b"1", retain=True)
    async with wire(settings) as subscriber:
        await subscriber.subscribe("physio/out/+/hsi")
        assert all(packet.retain_flag for packet in await subscriber.take(IN_FLIGHT))
        assert await nothing_waits_for(subscriber)
        subscriber.send(PubackPacket.build(1))
        assert (await subscriber.next()).topic_name == f"physio/out/p{IN_FLIGHT}/hsi"


async def test_absent_sessions_and_clients_retained_messages_are_bounded(settings, engine, monkeypatch):
    monkeypatch.setattr(f"{ROUTING}.ABSENT_SESSIONS", 1)
    monkeypatch.setattr(f"{ROUTING}.CLIENT_RETAINED_BYTES", 1500)
    for name in ("a", "b"):
        async with wire(settings, name, clean=False) as client:
            await client.subscribe("physio/status")
            client.publish(f"notes/{name}", b"x" * 1000, qos=0, retain=True)
            client.send(DisconnectPacket())
            await client.next()
    async with wire(settings, "b", clean=False) as b, wire(settings, "a", clean=False) as a:
        assert (a.connack.session_parent, b.connack.session_parent) == (0, 1)
        await a.subscribe("notes/#", 0)
        assert (await a.next()).topic_name == "notes/a"
        assert await nothing_waits_for(a)


async def test_overlapping_filters_give_one_copy_until_both_are_dropped(settings, engine):
    async with wire(settings) as client:
        engine.transport.publish("physio/out/p01/hsi", b"")  # to nobody, which the broker must not remember
        filters = {"physio/#": 0, "physio/out/+/hsi": 2, "physio/#/hsi": 1, "physio/o+": 1}
        assert [await client.subscribe(*each) for each in filters.items()] == [0, 1, 0x80, 0x80]
        for topic_filter, qos in [("physio/out/+/hsi", 1), ("physio/#", 0)]:
            engine.transport.publish("physio/out/p01/hsi", b"")
            assert (await client.next()).qos == qos
            client.send(UnsubscribePacket.build([topic_filter], 2))
            await client.next()
        engine.transport.publish("physio/out/p01/hsi", b"")
        assert await nothing_waits_for(client)


async def test_a_client_that_falls_silent_is_dropped_and_its_will_sent(settings, engine):
    async with wire(settings, "watcher") as subscriber:
        await subscriber.subscribe("devices/+", 0)
        async with wire(settings, "polite", will="devices/polite") as polite:
            polite.send(DisconnectPacket())
        async with wire(settings, "silent", keep_alive=1, will="devices/silent") as silent:
            assert await silent.next() is None
        assert (await subscriber.next()).topic_name == "devices/silent"


@pytest.mark.parametrize("topic", ["status", "out/p01/hsi", "alerts/p01/low", "rejects/p01", "receipts/p01"])
async def test_no_client_may_publish_the_engines_output(settings, engine, topic):
    async with wire(settings, "watcher") as subscriber, wire(settings) as client:
        await subscriber.subscribe("#")
        client.publish(f"physio/{topic}", b"1", retain=True)
        assert await client.next() is None
        async with wire(settings, will=f"physio/{topic}") as client:
            assert client.connack.return_code == 5
        assert await nothing_waits_for(subscriber)


@pytest.mark.parametrize(
    ("name", "topic", "allowed"),
    [
        ("p01", "physio/in/p01", True),
        ("p01", "physio/in/p01/senml", True),
        ("p01", "physio/in/p011", False),
        ("p01", "vendor/7/glucose", False),
        ("watch-7", "physio/in/p02", True),
        ("watch-7", "physio/in/watch-7", False),
        ("watch-7", "vendor/7/glucose", True),
        ("dashboard", "physio/in/dashboard", False),
        ("gateway", "physio/in/p09", True),
        ("gateway", "physio/status", False),
    ],
)
async def test_an_account_writes_only_its_own(guarded, name, topic, allowed):
    async with wire(guarded.account(name)) as client:
        client.publish(topic, b"1")
        assert isinstance(await client.next(), PubackPacket) == allowed
    assert guarded.payloads == [b"1"] * allowed


async def test_a_device_reads_only_its_own_whether_retained_or_live(guarded):
    topics = [f"physio/{t}" for t in ("out/p01/hsi", "receipts/p02", "rejects/p01", "receipts/p01", "status")]
    for topic in topics:
        guarded.transport.publish(topic, b"1", retain=True)
    async with wire(guarded.account("p01")) as device, wire(guarded.account("dashboard")) as reader:
        await device.subscribe("#", 0)
        await reader.subscribe("#", 0)
        for topic in topics:
            guarded.transport.publish(topic, b"2")
        assert [packet.topic_name for packet in await device.take(6)] == topics[2:] * 2
        assert [packet.topic_name for packet in await reader.take(10)] == topics * 2


async def test_wrong_credentials_are_refused_and_disturb_no_session(guarded, caplog):
    async with wire(guarded.account("p01")) as device:
        for name, password in [("p01", "hunter2"), ("nobody", "secret"), (None, None)]:
            async with wire(guarded.account(name, password)) as stranger:
                assert stranger.connack.return_code == 5
        assert await nothing_waits_for(device)
    assert "hunter2" not in caplog.text


async def test_tls_with_a_password_or_a_client_certificate(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_PASSWORD", "secret")
    authority = Authority(tmp_path)
    shared = {
        "listen": settings.listen,
        "listen_tls": authority.issue("server") | {"client_ca_file": authority.file},
        "ca_file": authority.file,
        "accounts": {"p01": {}, "gateway": {"password_env": "GATEWAY_PASSWORD", "role": "full"}},
    }
    async with running(EmbeddedBroker(MqttSettings(**shared), TOPICS)) as engine:
        async with connect(MqttSettings(**shared, username="gateway", password="secret")) as gateway:
            await gateway.subscribe("physio/in/#")
            async with wire(MqttSettings(**shared, **authority.issue("p01"))) as device:
                device.publish("physio/in/p01", *numbered(50), qos=0)  # and closes at once
            assert len(await hear(gateway, 50)) == 50
        strangers = [{"username": "p01", "password": "guess"}, authority.issue("p02")]
        for stranger in [*strangers, Authority(tmp_path, "other").issue("p01")]:
            async with wire(MqttSettings(**shared, **stranger)) as client:
                assert client.connack is None or client.connack.return_code == 5
    assert engine.payloads == numbered(50)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
async def test_it_refuses_to_face_the_network_without_credentials(host):
    with pytest.raises(UserError, match="needs credentials"):
        await EmbeddedBroker(MqttSettings(listen=f"{host}:{free_port()}"), TOPICS).start(None)


@pytest.mark.parametrize(("account", "cause"), [({}, "needs a password"), ({"password_env": "UNSET_"}, "is not set")])
def test_an_account_needs_a_way_to_sign_in(account, cause):
    with pytest.raises(UserError, match=cause):
        EmbeddedBroker(MqttSettings(accounts={"p01": account}), TOPICS)


async def test_a_port_in_use_is_named(settings):
    with socket.create_server(settings.listen_address()), pytest.raises(UserError, match="already in use"):
        await EmbeddedBroker(settings, TOPICS).start(None)


SERVE = """
import asyncio, sys, types
from physiostream.adapters.mqtt.embedded.broker import EmbeddedBroker, MqttSettings
async def main():
    await EmbeddedBroker(MqttSettings(listen=sys.argv[1]), []).start(types.SimpleNamespace(on_connect=print))
    await asyncio.sleep(60)
asyncio.run(main())
"""


async def test_it_restarts_at_once_on_the_port_of_a_killed_one(settings):
    child = await asyncio.create_subprocess_exec(sys.executable, "-uc", SERVE, settings.listen, stdout=-1)
    await child.stdout.readline()
    async with wire(settings):
        child.kill()
        await child.wait()
        async with running(EmbeddedBroker(settings, TOPICS)), wire(settings) as device:
            assert device.connack.return_code == 0
