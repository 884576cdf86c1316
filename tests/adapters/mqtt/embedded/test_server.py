"""No number of connections may use up the engine's open files, or fill its log."""

import asyncio
import json
import resource
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from amqtt.mqtt.puback import PubackPacket
from mqtt_support import TOPICS, Authority, running, wire
from support import free_port

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.mqtt.embedded.broker import EmbeddedBroker

SERVE = """
import asyncio, os, resource, sys, types
from physiostream.adapters.mqtt.embedded import server
from physiostream.adapters.mqtt.embedded.broker import EmbeddedBroker, MqttSettings

def take(messages):
    for file in [open(os.devnull) for _ in range(100)]:  # as the store and the webhooks would
        file.close()
    broker.acknowledge(messages)

async def main():
    await broker.start(types.SimpleNamespace(on_connect=print, on_messages=take))
    await asyncio.sleep(120)

resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]), int(sys.argv[3])))
server.CROWDED_SILENCE_S = 0.1
broker = EmbeddedBroker(MqttSettings.model_validate_json(sys.argv[1]), ["physio/in/#"])
asyncio.run(main())
"""


@asynccontextmanager
async def limited(table, soft, hard, log):
    line = sys.executable, "-uc", SERVE, json.dumps(table, default=str), str(soft), str(hard)
    with log.open("w") as errors:
        child = await asyncio.create_subprocess_exec(*line, stdout=-1, stderr=errors)
    try:
        await child.stdout.readline()
        async with AsyncExitStack() as clients:
            yield clients
    finally:
        child.kill()
        await child.wait()


async def is_served(device):
    device.publish("physio/in/p01", b"1")
    return isinstance(await device.next(), PubackPacket)


async def test_a_low_soft_limit_is_raised(tmp_path):
    table, hard = {"listen": f"127.0.0.1:{free_port()}"}, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    async with limited(table, 128, hard, tmp_path / "log") as clients:
        devices = [await clients.enter_async_context(wire(MqttSettings(**table), f"d{n}")) for n in range(300)]
        assert {device.connack.return_code for device in devices} == {0}
        assert await is_served(devices[-1])


@pytest.mark.parametrize("tls", [False, True])
async def test_under_a_low_hard_limit_it_keeps_a_reserve_and_refuses_quietly(tmp_path, tls):
    table, authority = {"listen": f"127.0.0.1:{free_port()}"}, Authority(tmp_path)
    table |= {"listen_tls": authority.issue("server"), "ca_file": authority.file} if tls else {}
    settings = MqttSettings(**table)
    async with limited(table, 256, 256, tmp_path / "log") as clients:
        first = await clients.enter_async_context(wire(settings, "first"))
        for _ in range(300):  # these never send a byte
            clients.callback((await asyncio.open_connection(*settings.listen_address()))[1].close)
        assert await is_served(first)
        devices = [await clients.enter_async_context(wire(settings, f"d{n}")) for n in range(105)]
        assert [device.connack.return_code for device in devices] == [0] * 95 + [3] * 10
        assert await is_served(first)
    log = (tmp_path / "log").read_text()
    assert "room for 96 connections" in log and "takes 96 connections" in log
    assert len(log.splitlines()) < 10


async def test_a_full_broker_lets_a_client_replace_its_own_connection():
    settings = MqttSettings(listen=f"127.0.0.1:{free_port()}", max_connections=1)
    async with running(EmbeddedBroker(settings, TOPICS)), wire(settings, "a"), wire(settings, "b") as other:
        assert other.connack.return_code == 3
        async with wire(settings, "a") as again:
            assert await is_served(again)
