"""Alerts wait in the store for each subscriber of the embedded broker, until that subscriber confirms them."""

import json
import tomllib
from contextlib import asynccontextmanager

import pytest
from amqtt.mqtt.disconnect import DisconnectPacket
from amqtt.mqtt.pingreq import PingReqPacket
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.puback import PubackPacket
from engines import EngineProcess
from mqtt_support import until, wire
from subscribers import alert
from support import free_port

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.mqtt.embedded import durable, routing, session
from physiostream.adapters.notify.delivery_check import try_all
from physiostream.adapters.notify.status import deliveries, problems
from physiostream.adapters.runtime.runner import live_engine
from physiostream.adapters.store.broker_queues import SESSIONS
from physiostream.adapters.store.outbox import MQTT
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.outcome import Outcome

ALERTS, WARD = "physio/alerts/#", "physio/notify/ward"
SUBSCRIPTION = f'[subscriptions.ward]\ntopic = "{WARD}"\ntimeout = "0.2 s"\n'


class Ward:
    """This runs one engine after another on the same store and port."""

    def __init__(self, folder):
        self.folder, self.settings = folder, MqttSettings(listen=f"127.0.0.1:{free_port()}")

    @asynccontextmanager
    async def running(self, more=""):
        text = f'mqtt.listen = "{self.settings.listen}"\nhttp.listen = "off"\n{more}'
        self.config = Config.model_validate(tomllib.loads(text))
        async with live_engine(self.config, self.folder, "wall", warm=False) as self.service:
            self.processor = self.service.processor
            yield

    def commit(self, write=lambda: None):
        self.processor.transact(lambda now: write() or Outcome())

    def alert(self, *numbers, topic="physio/alerts/p01/low", subject="p01", severity="urgent"):
        def write():
            for number in numbers:
                body = json.dumps({"id": number, "severity": severity}, separators=(",", ":"))
                self.processor.outbox.add(MQTT, subject, topic, body.encode())

        self.commit(write)

    def change(self, name, **fields):
        """Commit and publish an alert of p01, and then a `recent` that names it."""
        self.service._commit_ack_publish(lambda now: Outcome(events=[alert(name, **fields)]))
        self.service._transport.publish("physio/recent/p01", b'{"id": "up to %b"}' % name.encode(), retain=True)

    def shown(self, column="waiting"):
        self.commit()
        return {one["subscription"]: one[column] for one in deliveries(self.processor.store) if one[column]}

    def pager(self, name="pager", *, clean=False, account=None):
        return wire(MqttSettings(listen=self.settings.listen, username=account, password=account), name, clean=clean)

    async def subscribe_and_leave(self, name="pager", topic_filter=ALERTS, **options):
        async with self.pager(name, **options) as client:
            code = await client.subscribe(topic_filter)
            await leave(client)
        return code


@pytest.fixture
def ward(tmp_path):
    return Ward(tmp_path)


async def leave(client):
    client.send(DisconnectPacket())
    await client.reader.read()


async def sent_to(client):
    """Return what the broker has for the client now. A ping is answered before the sender's turn, so it takes two."""
    packets = []
    for _ in range(2):
        client.send(PingReqPacket())
        while not isinstance(packet := await client.next(), PingRespPacket):
            packets.append(packet)
    return packets


async def confirm(client, packets):
    client.send(*(PubackPacket.build(packet.packet_id) for packet in packets))
    return await sent_to(client)


def ids(packets):
    return [json.loads(packet.data)["id"] for packet in packets]


async def test_a_killed_engine_keeps_a_pagers_session_and_its_unconfirmed_alert(tmp_path):
    with EngineProcess(tmp_path, config=SUBSCRIPTION) as engine:
        settings = MqttSettings(listen=f"127.0.0.1:{engine.port}")

        async def go_low(subject):
            async with wire(settings, subject) as device:
                sample = {"signal": "glucose", "time": clock.now(), "value": 45, "unit": "mg/dL"}
                device.publish(f"physio/in/{subject}", json.dumps(sample).encode())
                await device.next()

        async with wire(settings, "pager", clean=False) as pager:
            await pager.subscribe("physio/alerts/+/glucose_low")
            await go_low("p01")
            unconfirmed = await pager.next()
            engine.kill()
        engine.start()
        await go_low("p02")
        async with wire(settings, "pager", clean=False) as pager:
            assert pager.connack.session_parent
            first, second = await pager.take(2)
    assert (first.packet_id, first.data) == (unconfirmed.packet_id, unconfirmed.data)
    assert json.loads(second.data)["subject"] == "p02"


async def test_a_session_is_stored_before_its_suback(ward, monkeypatch):
    monkeypatch.setattr("physiostream.adapters.live.service.TICK_S", 60)
    async with ward.running(), ward.pager() as pager:
        await pager.subscribe(ALERTS)
        assert SESSIONS.get(ward.processor.store, "", "_client:pager").filters == {ALERTS: 1}


async def test_an_alert_waits_for_each_subscribers_own_puback_across_restarts(ward):
    async with ward.running():
        for name in ("pager", "desk#2"):
            await ward.subscribe_and_leave(name)
        ward.alert(1, 2, 3)
        assert ward.shown("error") == dict.fromkeys(["_client:pager", "_client:desk%232"], durable.AWAY)
        async with ward.pager() as pager:
            await confirm(pager, (await sent_to(pager))[:1])
            async with ward.pager() as again:
                assert [(ids([one]), one.dup_flag) for one in await sent_to(again)] == [([2], True), ([3], True)]
        assert ward.shown() == {"_client:pager": 2, "_client:desk%232": 3}
    async with ward.running():
        ward.alert(4)
        async with ward.pager() as pager:
            packets = await sent_to(pager)
            assert ids(packets) == [2, 3, 4]
            await confirm(pager, packets)
            assert ward.shown() == {"_client:desk%232": 4}
            assert list(ward.shown("last_delivery")) == ["_client:pager"]


@pytest.mark.parametrize("clean", [True, False])
async def test_alerts_pass_readings_and_are_not_evicted_by_them(ward, monkeypatch, clean):
    monkeypatch.setattr(session, "IN_FLIGHT", 5)
    monkeypatch.setattr(session, "QUEUED_BYTES", 5000)
    async with ward.running(), ward.pager(clean=clean) as pager:
        publish = ward.service._transport.publish
        for number in range(50):
            publish(f"physio/out/p{number}/hsi", b"1", retain=True)
        await pager.subscribe("physio/#")
        assert len(await sent_to(pager)) == 5
        ward.alert(1)
        for _ in range(500):
            publish("physio/out/p01/hsi", b"1")
        assert ids(await sent_to(pager)) == [1]
        if not clean:
            async with ward.pager() as again:
                assert ids([await again.next()]) == [1]


async def test_a_long_queue_arrives_whole_and_in_order_though_packet_ids_wrap(ward, monkeypatch):
    monkeypatch.setattr(durable, "FIRST_ALERT_ID", 64)
    async with ward.running():
        await ward.subscribe_and_leave()
        ward.alert(*range(500))
        heard = []
        async with ward.pager() as pager:
            packets = await sent_to(pager)
            while packets:
                heard += ids(packets)
                packets = await confirm(pager, packets)
        assert (heard, ward.shown()) == ([*range(500)], {})


async def test_a_flood_of_absent_sessions_displaces_no_pager(ward, monkeypatch, caplog):
    for module, name in [(routing, "ABSENT_SESSIONS"), (routing, "ABSENT_QUEUES"), (durable, "ALERT_SESSIONS")]:
        monkeypatch.setattr(module, name, 2)
    async with ward.running():
        await ward.subscribe_and_leave()
        for number in range(5):
            await ward.subscribe_and_leave(f"reader{number}", "physio/out/#")
        assert [await ward.subscribe_and_leave(f"other{number}", "#") for number in range(3)] == [1, 0x80, 0x80]
        ward.alert(1)
        async with ward.pager() as pager:
            assert ids(await sent_to(pager)) == [1]
    assert caplog.text.count("refused 'other") == 1


async def test_a_subscriptions_alerts_wait_until_some_subscriber_confirms_them(ward):
    async with ward.running(SUBSCRIPTION):
        ward.alert(1, 2, topic=WARD)
        assert ward.shown("error") == {f"_topic:{WARD}": durable.NO_SUBSCRIBER}
        (tested,) = await try_all(ward.config, ["ward"], ward.folder)
        assert tested["error"] == "no subscriber confirmed it in 0.2 s"
    async with ward.running(SUBSCRIPTION):
        for expected in ([1, 2], [2], []):
            assert ward.shown() == ({f"_topic:{WARD}": len(expected)} if expected else {})
            async with ward.pager(clean=True) as pager:
                await pager.subscribe(WARD)
                packets = await sent_to(pager)
                assert ids(packets) == expected
                await confirm(pager, packets[:1])
                await leave(pager)
        assert ward.shown("error") == {}


async def test_a_clean_connection_discards_the_session_and_counts_its_alerts(ward, caplog):
    async with ward.running():
        await ward.subscribe_and_leave()
        ward.alert(1, 2)
        async with ward.pager(clean=True) as pager:
            await pager.subscribe(ALERTS)
            ward.alert(3)
            assert ids(await sent_to(pager)) == [3]
    async with ward.running(), ward.pager() as pager:
        assert not pager.connack.session_parent
        assert (ward.shown(), ward.shown("dropped")) == ({}, {"_broker": 2})
    assert "dropped 2 alerts for _client:pager: it connected with a clean session" in caplog.text


@pytest.mark.parametrize(("role", "heard", "dropped"), [("reader", [1, 2], {}), ("device", [], {"_client:pager@a": 2})])
async def test_a_stored_session_has_the_rights_that_its_account_has_now(ward, role, heard, dropped):
    account = '[mqtt.accounts.{0}]\npassword = "{0}"\nrole = "{1}"'.format
    async with ward.running(account("a", "reader")):
        await ward.subscribe_and_leave(account="a")
        ward.alert(1)
    async with ward.running(account("b", "reader")), ward.pager(account="b") as namesake:
        ward.alert(2)
        assert await sent_to(namesake) == []
        assert ward.shown("error") == {"_client:pager@a": durable.NO_ACCOUNT}
    async with ward.running(account("a", role)), ward.pager(account="a") as pager:
        assert (ids(await sent_to(pager)), ward.shown("dropped")) == (heard, dropped)


async def test_a_pager_that_never_returns_keeps_its_urgent_alerts_longest_and_then_ends(ward, monkeypatch, caplog):
    for name, value in {"URGENT_ALERTS": 3, "OTHER_ALERTS": 5, "TRIM_EVERY": 1, "DAYS_AWAY": 1}.items():
        monkeypatch.setattr(durable, name, value)
    async with ward.running():
        await ward.subscribe_and_leave()
        ward.alert(*range(4))
        ward.alert(*range(10, 30), severity="info")
        assert ward.shown("dropped") == {"_client:pager": 16}
        async with ward.pager() as pager:
            assert ids(await sent_to(pager)) == [1, 2, 3, 25, 26, 27, 28, 29]
            await leave(pager)
    monkeypatch.setattr(durable, "HOUR_S", 0)
    async with ward.running():
        await until(lambda: not ward.shown())
        assert ward.shown("dropped") == {"_broker": 8}
    assert "too many wait" in caplog.text and "has been away" in caplog.text


async def test_erasure_removes_a_persons_alerts_even_if_they_were_sent_once(ward):
    async with ward.running():
        async with ward.pager() as pager:
            await pager.subscribe(ALERTS)
            ward.alert(1)
            ward.alert(2, subject="p02")
            assert ids(await sent_to(pager)) == [1, 2]
        ward.commit(lambda: ward.processor.store.erase("p01"))
        async with ward.pager() as pager:
            assert ids(await sent_to(pager)) == [2]


async def test_a_failed_commit_sends_nothing_and_forgets_no_confirmation(ward, monkeypatch):
    def full():
        raise StoreError("database or disk is full")

    async with ward.running(), ward.pager() as pager:
        await pager.subscribe(ALERTS)
        ward.alert(1)
        packets = await sent_to(pager)
        monkeypatch.setattr("physiostream.adapters.live.service.RETRY_S", 0.02)
        with monkeypatch.context() as patch:
            patch.setattr(ward.processor.store, "commit", full)
            await confirm(pager, packets)
            with pytest.raises(StoreError):
                ward.alert(2)
            assert await sent_to(pager) == []
        assert ward.shown() == {}


async def test_a_pager_can_return_to_a_full_broker(ward):
    async with ward.running("mqtt.max_connections = 1"):
        await ward.subscribe_and_leave()
        async with ward.pager("device"), ward.pager("another") as another, ward.pager() as pager:
            assert (another.connack.return_code, pager.connack.return_code) == (3, 0)


@pytest.mark.parametrize("is_retained", [True, False])
async def test_history_that_waits_goes_ahead_of_its_subjects_newer_alert(ward, monkeypatch, is_retained):
    monkeypatch.setattr(session, "IN_FLIGHT", 1)
    async with ward.running(), ward.pager(clean=True) as pager:
        publish = ward.service._transport.publish
        publish("physio/recent/p00", b'{"id": "other"}', retain=True)
        if is_retained:
            publish("physio/recent/p01", b'{"id": "history"}', retain=True)
        await pager.subscribe("physio/recent/+")
        blocking = await sent_to(pager)
        await pager.subscribe(ALERTS)
        if not is_retained:
            publish("physio/recent/p01", b'{"id": "history"}', retain=True)
        ward.change("low")
        ward.change("lower")
        assert ids(await sent_to(pager)) == ["history", "low", "lower"]
        assert ids(await confirm(pager, blocking)) == ["up to lower"]


async def test_unconfirmed_history_is_not_sent_again_after_a_newer_alert(ward):
    async with ward.running():
        async with ward.pager() as pager:
            await pager.subscribe("physio/recent/+")
            await pager.subscribe(ALERTS)
            ward.change("over", state="resolved")
            await confirm(pager, (await sent_to(pager))[:1])
            await leave(pager)
        ward.change("low")
        async with ward.pager() as pager:
            assert ids(await sent_to(pager)) == ["low", "up to low"]


@pytest.mark.parametrize("role", ["pager", "reader"])
async def test_an_account_with_a_subject_reads_only_that_person_and_outlasts_a_denied_ack(ward, role, caplog):
    async with ward.running(f'{SUBSCRIPTION}[mqtt.accounts.a]\npassword = "a"\nrole = "{role}"\nsubject = "p01"'):
        for subject in ("p01", "p02"):
            ward.alert(f"waited {subject}", topic=WARD, subject=subject)
            ward.service._transport.publish(
                f"physio/out/{subject}/hsi", b'{"id": "%b"}' % subject.encode(), retain=True
            )
        async with ward.pager(account="a") as pager:
            await pager.subscribe("#")
            assert ids(one for one in await sent_to(pager) if "status" not in one.topic_name) == ["waited p01", "p01"]
            pager.publish("physio/ack/p02", b'{"id": "x"}')
            assert [type(one) for one in await sent_to(pager)] == [PubackPacket]
            for subject in ("p02", "p01", "_cohort"):
                for topic in (WARD, f"physio/alerts/{subject}/low"):
                    ward.alert(subject, topic=topic, subject=subject)
            assert ids(await sent_to(pager)) == ["p01", "p01", "_cohort", "_cohort"]
        assert ward.shown("dropped") == {} and not ward.processor.health.rejects
    assert "ignored 'physio/ack/p02'" in caplog.text


async def test_abandoned_sessions_share_a_bound_that_costs_no_pager_an_alert(ward, monkeypatch):
    monkeypatch.setitem(durable.IN_ALL, "never confirmed", 12)
    monkeypatch.setattr(durable, "TRIM_EVERY", 1)
    async with ward.running(), ward.pager("present") as present:
        async with ward.pager() as pager:
            await pager.subscribe(ALERTS)
            ward.alert("first")
            await confirm(pager, await sent_to(pager))
            await leave(pager)
        await present.subscribe(ALERTS)
        for number in range(6):
            await ward.subscribe_and_leave(f"tab{number}")
        ward.alert(*range(20))
        assert list(ward.shown().values()) == [20, 20, *[2] * 6]
        (line,) = problems(ward.processor.store)
        assert "8 MQTT clients: 52 waiting, 108 given up" in line
        async with ward.pager("tab0") as tab:
            assert ids(await sent_to(tab)) == [18, 19]
