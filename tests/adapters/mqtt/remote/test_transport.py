import asyncio
import shutil
import signal
import subprocess
from functools import partial

import pytest
from amqtt.mqtt.publish import PublishPacket
from brokers import Mosquitto
from mqtt_support import TOPICS, Authority, hear, numbered, retained, running, until, wire
from support import ROOT, program

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.mqtt.client import connect
from physiostream.adapters.mqtt.remote.paho_codec import PahoCodec
from physiostream.adapters.mqtt.remote.transport import RemoteBroker


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        broker.settings = MqttSettings(broker=broker.url)
        yield broker


def engine_on(settings, **options):
    return running(RemoteBroker(settings, "engine", TOPICS), **options)


async def send(settings, *payloads, retain=False):
    async with wire(settings) as device:
        device.publish("physio/in/p01", *payloads, retain=retain)
        await device.take(len(payloads))


async def test_only_what_was_not_acknowledged_comes_again(broker):
    async with engine_on(broker.settings, acknowledges=False) as first:
        await send(broker.settings, b"a", b"b", b"c")
        await until(lambda: len(first.messages) == 3)
        first.transport.acknowledge(first.messages[:1])
    async with engine_on(broker.settings) as second:
        await until(lambda: len(second.messages) >= 2)
    assert second.payloads == [b"b", b"c"]


async def test_the_shipped_config_keeps_a_long_queue_across_a_restart(broker):
    async with engine_on(broker.settings):
        pass
    await send(broker.settings, *numbered(5000))
    broker.restart()
    async with engine_on(broker.settings) as engine:
        await until(lambda: len(engine.messages) >= 5000)
    assert engine.payloads == numbered(5000)


async def test_a_retained_sample_is_marked(broker):
    await send(broker.settings, b"old", retain=True)
    async with engine_on(broker.settings) as engine:
        await until(lambda: engine.messages)
    assert engine.messages[0].retained


async def test_it_waits_for_a_broker_and_resubscribes_to_one_that_forgot(broker, caplog):
    broker.kill()
    async with engine_on(broker.settings) as engine:
        assert not engine.transport.can_publish
        for life in (1, 2):
            broker.start()
            await until(lambda: engine.connections == life)  # noqa: B023
            await send(broker.settings, b"%d" % life)
            await until(lambda: len(engine.messages) == life)  # noqa: B023
            broker.kill()
    assert engine.payloads == [b"1", b"2"]
    assert f"cannot reach {broker.url}" in caplog.text


async def test_an_old_acknowledgement_does_not_settle_a_new_message_with_its_id(broker):
    async with engine_on(broker.settings, acknowledges=False) as engine:
        await send(broker.settings, b"old")
        await until(lambda: engine.messages)
        broker.kill()
        broker.start()
        await until(lambda: engine.connections == 2)
        await send(broker.settings, b"new")
        await until(lambda: len(engine.messages) == 2)
        assert engine.messages[0].token[1] == engine.messages[1].token[1]
        engine.transport.acknowledge(engine.messages[:1])
    async with engine_on(broker.settings) as engine:
        await until(lambda: engine.payloads == [b"new"])


async def test_a_fault_in_the_listener_leaves_the_will_and_brings_the_batch_again(broker):
    async with engine_on(broker.settings) as engine:

        def fail_once(_messages):
            del engine.on_messages
            raise RuntimeError

        engine.on_messages = fail_once
        await send(broker.settings, b"a")
        await until(lambda: engine.payloads == [b"a"])
        assert await retained(broker.settings, "physio/status") == b'{"state":"offline"}'


async def test_more_messages_than_there_are_ids_are_each_confirmed_once(broker):
    sent = []
    async with engine_on(broker.settings) as engine:
        for number in range(70_000):
            engine.transport.publish("physio/out/p01/hsi", b"", on_sent=partial(sent.append, number))
        assert not engine.transport.can_publish
        await until(lambda: len(sent) == 70_000)
        assert engine.transport.can_publish
    assert sent == list(range(70_000))


async def test_a_broker_that_takes_nothing_is_given_up_and_confirms_nothing(broker, monkeypatch):
    monkeypatch.setattr("physiostream.adapters.mqtt.remote.connection.BACKLOG", 10)
    sent = []
    async with engine_on(broker.settings) as engine:
        for number in range(11_000):
            engine.transport.publish("physio/out/p01/hsi", b"", on_sent=partial(sent.append, number))
        await until(lambda: engine.connections == 2)
    assert sent == []


async def test_pings_keep_a_paused_connection_and_notice_a_frozen_broker(broker):
    async with engine_on(broker.settings) as engine:
        engine.transport._connection._codec._keepalive = 0.7  # only on this side: Mosquitto counts in whole seconds
        engine.transport.pause()
        await asyncio.sleep(1.8)
        assert (engine.connections, engine.transport.can_publish) == (1, True)
        broker.process.send_signal(signal.SIGSTOP)
        await until(lambda: not engine.transport.can_publish)


@pytest.mark.parametrize("step", [1, 2, 7, 1000])
def test_packets_may_be_cut_anywhere(step):
    messages = [("a/b", b"x" * 300, True, 513), ("c", b"", False, 0)]
    stream = b"".join(PublishPacket.build(t, p, i or None, False, min(i, 1), r).to_bytes() for t, p, r, i in messages)
    stream += b"\x40\x02\x01\x02"
    heard = []
    codec = PahoCodec("engine", lambda *message: heard.append(message), heard.append)
    assert all(codec.feed(memoryview(stream[at : at + step])) for at in range(0, len(stream), step))
    assert heard == [*messages, 258]


@pytest.fixture
def secure(tmp_path):
    """Prepare the shipped secure Mosquitto, and `settings` for any of its accounts."""
    authority = Authority(tmp_path, "clients-ca")
    authority.issue("server")
    shutil.copy(ROOT / "deploy" / "mosquitto.acl", tmp_path)
    (tmp_path / "passwords").write_text("".join(f"{name}:{name}-secret\n" for name in ("engine", "p01", "dashboard")))
    subprocess.run([program("mosquitto_passwd"), "-U", tmp_path / "passwords"], check=True)

    def make(*, certificates=False):
        lines = (ROOT / "deploy" / "mosquitto-secure.conf").read_text().replace("/etc/mosquitto", str(tmp_path))
        uncommented = [line[1:] for line in lines.splitlines() if line[:1] == "#" and line[1:2].isalpha()]
        broker = Mosquitto(tmp_path, "mosquitto-secure.conf", "\n".join(uncommented) if certificates else "")
        broker.authority = authority
        broker.settings = partial(MqttSettings, broker=f"mqtts://127.0.0.1:{broker.port}", ca_file=authority.file)
        broker.account = lambda name: broker.settings(username=name, password=f"{name}-secret")
        return broker

    return make


async def test_the_shipped_access_list_confines_devices_and_readers(secure):
    with secure() as broker:
        async with engine_on(broker.account("engine")) as engine, connect(broker.account("dashboard")) as reader:
            await reader.subscribe("#", 1)
            await reader.publish("physio/in/dashboard", b"", 1)
            async with connect(broker.account("p01"), "engine") as device:  # the engine's client id gains it nothing
                await device.subscribe("#", 1)
                for topic in ("in/p02", "alerts/p01/low", "status", "in/p01", "in/p01/senml"):
                    await device.publish(f"physio/{topic}", b"", 1)
                await until(lambda: len(engine.messages) == 2)
                outputs = [f"physio/{t}" for t in ("out/p01/hsi", "rejects/p02", "rejects/p01", "receipts/p01")]
                for topic in outputs:
                    engine.transport.publish(topic, b"")
                assert [message.topic.value for message in await hear(device, 2)] == outputs[2:]
            assert [message.topic.value for message in await hear(reader, 4)] == outputs
    assert [message.topic for message in engine.messages] == ["physio/in/p01", "physio/in/p01/senml"]
    assert engine.connections == 1


async def test_a_wrong_password_or_authority_is_the_users_to_mend(secure):
    with secure() as broker:
        for settings, cause in [
            (broker.settings(username="engine", password="hunter2"), "username and password"),
            (broker.settings(), "username and password"),
            (broker.settings(ca_file=None), "Check ca_file"),
            (broker.settings(broker=f"mqtts://localhost:{broker.port}"), "Hostname mismatch"),
        ]:
            with pytest.raises(UserError, match=cause) as caught:
                await RemoteBroker(settings, "engine", TOPICS).start(None)
            assert "hunter2" not in str(caught.value)


async def test_a_client_certificate_signs_in_and_a_strangers_does_not(secure, tmp_path):
    with secure(certificates=True) as broker:
        async with engine_on(broker.settings(**broker.authority.issue("engine"))) as engine:
            await send(broker.settings(**broker.authority.issue("p01")), b"a")
            await until(lambda: engine.payloads == [b"a"])
        for files in ({}, Authority(tmp_path, "other").issue("engine")):
            with pytest.raises(UserError, match="cert_file"):
                await RemoteBroker(broker.settings(**files), "engine", TOPICS).start(None)


async def test_a_broker_that_refuses_only_acknowledgements_still_serves_the_engine(caplog):
    async def serve(reader, writer):
        await reader.read(4096)
        writer.write(b"\x20\x02\x00\x00")  # CONNACK
        packet_id = (await reader.read(4096))[2:4]
        writer.write(b"\x90\x04" + packet_id + b"\x01\x80")  # SUBACK: the first is granted, and the second is not
        await reader.read(4096)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        settings = MqttSettings(broker=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with running(RemoteBroker(settings, "engine", ["physio/in/#", "physio/ack/#"])):
            assert "nobody can acknowledge" in caplog.text
