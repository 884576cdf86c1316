"""These tests run a whole engine in their own process, with a fault planted in it."""

import asyncio
import json
import tomllib
from contextlib import asynccontextmanager

import httpx
import pytest
from engines import Device
from mqtt_support import until
from subscribers import NO_TRACKS, glucose
from support import cli, free_port, printed

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.live import dead_letters
from physiostream.adapters.runtime.runner import live_engine
from physiostream.adapters.store.schema import StoreError
from physiostream.adapters.store.store import Store
from physiostream.monitor.ingest.intake import Intake
from physiostream.monitor.times import MINUTE

GATEWAY = """
[[devices]]
topic = "ward/gateway"
subject = "$.who"
signal = "glucose"
time = "$.at"
value = "$.level"
unit = "mg/dL"
"""


@pytest.fixture
def mend(monkeypatch):
    """Until this is called, the engine fails on any message that holds 111.5, once it has taken it."""
    take = Intake.take

    def faulty(intake, messages, *times):
        outcome = take(intake, messages, *times)
        if any(b"111.5" in message.payload for message in messages):
            raise ZeroDivisionError
        return outcome

    monkeypatch.setattr(Intake, "take", faulty)
    return lambda: monkeypatch.setattr(Intake, "take", take)


@asynccontextmanager
async def running(folder, http="off"):
    config = f'{NO_TRACKS}mqtt.listen = "127.0.0.1:{(port := free_port())}"\nhttp.listen = "{http}"\n{GATEWAY}'
    async with live_engine(Config.model_validate(tomllib.loads(config)), folder, "wall", warm=False) as service:
        device = await asyncio.to_thread(Device, port)
        try:
            yield device, service.processor.store
        finally:
            await asyncio.to_thread(device.__exit__)


def kept(store):
    return sorted(subject for subject, _, _ in store.notes("failed"))


def values(folder):
    return sorted((one["subject"], one["value"]) for one in printed("export", "samples", "--data", folder))


async def test_a_failed_message_is_kept_until_a_start_can_take_it_and_is_erased_with_its_subject(
    tmp_path, mend, caplog
):
    now = clock.now()
    pair = [{"who": who, "at": now, "level": 111.5} for who in ("p03", "p04")]
    async with running(tmp_path) as (device, store):
        sent = [device.send("p01", glucose(value, now - ago), wait=False) for value, ago in ((100, MINUTE), (111.5, 0))]
        sent += [device.send("p02", glucose(111.5, now), wait=False) for _ in range(2)]
        sent += [device.client.publish("ward/gateway", json.dumps(pair), qos=1)]
        await until(lambda: all(one.is_published() for one in sent) and len(device.heard("rejects")) == 4)
        assert kept(store) == ["p01", "p02", "p03", "p04"]
    assert values(tmp_path) == [("p01", 100)]
    assert cli("subjects", "erase", "p03", "--yes", "--data", tmp_path).returncode == 0

    async with running(tmp_path) as (device, store):
        await until(lambda: caplog.text.count("still cannot be handled") == 3)
        await until(device.send("p03", glucose(111.5, now), wait=False).is_published)
        assert kept(store) == ["p01", "p02", "p04"]
    mend()
    async with running(tmp_path) as (device, store):
        await until(lambda: not kept(store))
    assert values(tmp_path) == [("p01", 100), ("p01", 111.5), ("p02", 111.5), ("p04", 111.5)]


async def test_only_so_many_are_kept_and_the_reject_says_so(tmp_path, mend, monkeypatch):
    monkeypatch.setattr(dead_letters, "MOST_KEPT", 2)
    async with running(tmp_path) as (device, store):
        for name in ("p01", "p02", "p03"):
            device.send(name, glucose(111.5, clock.now()), wait=False)
        await until(lambda: len(device.heard("rejects")) == 3)
        assert ["could not be kept" in one["message"] for one in device.heard("rejects")] == [False, False, True]
        assert kept(store) == ["p01", "p02"]


async def test_one_that_comes_while_the_disk_is_full_is_acknowledged_only_once_it_is_kept(tmp_path, mend, monkeypatch):
    def full(*_):
        raise StoreError("the disk is full")

    async with running(tmp_path) as (device, store):
        with monkeypatch.context() as patch:
            patch.setattr(Store, "put_note", full)
            sent = device.send("p01", glucose(111.5, clock.now()), wait=False)
            await until(lambda: device.status() == "stalled")
            assert not sent.is_published()
        await until(sent.is_published)
        assert kept(store) == ["p01"]


async def test_a_post_is_answered_as_stored_only_if_it_is_and_a_failed_one_sinks_no_other(tmp_path, mend, monkeypatch):
    def full(_):
        raise StoreError("the disk is full")

    async def post(name, value):
        return (await client.post(f"/api/subjects/{name}/samples", json=glucose(value, now))).status_code

    now, address, levels = clock.now(), f"127.0.0.1:{free_port()}", [100, 101, 111.5, 103] * 5
    client = httpx.AsyncClient(base_url=f"http://{address}", timeout=60, trust_env=False)
    async with running(tmp_path, address), client:
        statuses = await asyncio.gather(*(post(f"p{number:02}", level) for number, level in enumerate(levels)))
        assert statuses == [200, 200, 503, 200] * 5
        monkeypatch.setattr(Store, "commit", full)
        assert await post("unlucky", 100) == 503
    assert values(tmp_path) == [(f"p{number:02}", level) for number, level in enumerate(levels) if level != 111.5]
