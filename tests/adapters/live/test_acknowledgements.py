"""Subscribers acknowledge over MQTT. The first tests drive a service by hand, and the rest use real brokers."""

import asyncio
import json
import subprocess

import pytest
from brokers import Mosquitto
from engines import EngineProcess
from support import ROOT, START, program

from physiostream import Client
from physiostream.adapters import clock
from physiostream.adapters.client import client as client_module
from physiostream.adapters.client.catch_up import CatchUp
from physiostream.adapters.client.decoding import decode_alert, decode_recent_alerts
from physiostream.adapters.config.load import Config
from physiostream.adapters.config.mqtt import Account
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.requests import Erase, Respond, carry_out
from physiostream.adapters.live.service import Service
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.mqtt.embedded.access import Rights
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor.times import HOUR, MINUTE
from physiostream.monitor.topics import Topics


def glucose(value, time):
    return {"signal": "glucose", "time": time, "value": value, "unit": "mg/dL"}


class Site:
    """A service on a clock that the test moves, which is also its transport."""

    can_publish = True

    def __init__(self, database):
        self.now, self.published, self.phases_at_puback = START, [], []
        self.database = database

    def start(self):
        self.service = Service(Processor(Config(), Store(self.database)), self)

    def acknowledge(self, messages):
        self.phases_at_puback += [self.phase() for _ in messages]

    def publish(self, topic, payload, *, retain=False, on_sent=None):
        self.published.append((topic, payload))
        if on_sent:
            on_sent()

    def heard(self, kind):
        return [json.loads(payload) for topic, payload in self.published if payload and f"/{kind}/" in topic]

    def lows(self):
        return [alert for alert in self.heard("alerts") if alert["rule"] == "glucose_low"]

    def measure(self, *values):
        for value in values:
            self.now += 5 * MINUTE
            self.service.on_messages([Incoming("physio/in/p01", json.dumps(glucose(value, self.now)).encode())])
            self.service.tick()
        return self.lows()[-1]

    def ack(self, body, topic="physio/ack/p01"):
        self.service.on_messages([Incoming(topic, body if isinstance(body, bytes) else json.dumps(body).encode())])

    def ask(self, request):
        self.service.processor.transact(lambda now: carry_out(self.service.processor, [request], now)[0])

    def phase(self):
        found = self.service.processor.engine.alerts.open.get("p01", {}).get("glucose_low/glucose")
        return found and found.phase

    def reasons(self):
        return [reject["reason"] for reject in self.heard("rejects")]


@pytest.fixture
def site(tmp_path, monkeypatch):
    with open_exclusive(tmp_path) as database:
        site = Site(database)
        monkeypatch.setattr(clock, "now", lambda: site.now)
        site.start()
        yield site


def test_the_alerts_own_json_acknowledges_it_after_mere_repeats_and_a_restart(site):
    seen = site.measure(50)
    assert site.measure(49, 52, 48)["cause"] == "repeat"
    site.start()
    site.ack(seen)
    assert site.phases_at_puback[-1] == "acknowledged" and site.reasons() == []
    assert [alert["phase"] for alert in site.heard("recent")[-1]["firing"] if alert["rule"] == "glucose_low"] == [
        "acknowledged"
    ]
    site.start()
    assert site.phase() == "acknowledged"


@pytest.mark.parametrize("values", [(65, 50), (53, 30, 30), (53, 30, 30, 52, 52), (44, "Low", "Low")])
def test_a_late_acknowledgement_does_not_silence_a_worse_change(site, values):
    seen = site.measure(values[0])
    newest = site.measure(*values[1:])
    site.ack(seen)
    assert (site.phase(), site.reasons()) == ("firing", ["outdated_alert"])
    site.ack({"id": newest["id"]})
    assert site.phase() == "acknowledged"


def test_a_redelivery_silences_no_reminder_or_new_episode_and_ends_no_snooze(site):
    site.ack(seen := site.measure(50))
    while site.measure(50).get("reason") != "reminder":
        site.ack(seen)
        assert site.now < START + 3 * HOUR
    site.ack(seen)
    assert site.phase() == "firing"
    site.ask(Respond("p01", snooze_ms=HOUR))
    site.ack(site.lows()[-1])
    assert site.phase() == "snoozed"
    site.measure(120, 50)
    site.ack(seen)
    assert (site.phase(), site.reasons()) == ("firing", ["outdated_alert"])


def test_a_bad_acknowledgement_is_named_and_is_no_refused_sample(site):
    seen = site.measure(50)
    for body in (b"{oops", [seen], {"episode": seen["episode"]}, {"id": "\0"}, {"id": "nothing"}, b""):
        site.ack(body)
    for topic in ("physio/ack/p02", "physio/ack/p 1", "physio/ack/p01/glucose_low"):
        site.ack(seen, topic)
    assert site.reasons() == [*["malformed"] * 4, "unknown_alert", "unknown_alert", "bad_subject", "unknown_topic"]
    for _ in range(10):
        site.now += 5 * MINUTE
        site.ack(b"{oops")
        site.service.tick()
    assert site.phase() == "firing" and "sensor_refused" not in {alert["rule"] for alert in site.heard("alerts")}


def test_erasure_clears_a_retained_acknowledgement(site):
    site.measure(50)
    site.ask(Erase("p01"))
    site.service.tick(), site.service.tick()
    assert ("physio/ack/p01", b"") in site.published


def test_a_subscriber_that_was_away_for_many_changes_still_learns_of_an_urgent_low(site):
    first = site.measure(45)
    site.measure(120, *[65, 120] * 30)
    recent = site.heard("recent")[-1]
    assert first["episode"] not in {alert["episode"] for alert in recent["changes"]}
    caught_up = decode_recent_alerts(json.dumps(recent).encode())[0]
    assert (caught_up.episode, caught_up.state, caught_up.severity) == (first["episode"], "resolved", "urgent")


def test_a_cause_that_the_client_does_not_know_costs_no_alert(site):
    assert decode_alert(json.dumps(site.measure(45) | {"reason": "new"}).encode())[0].reason == "new"


def test_watch_starts_with_what_is_firing_and_fills_in_what_it_missed(site):
    def shown(event):
        return [alert["id"] for alert in catch_up.news(event) if alert["rule"] == "glucose_low"]

    catch_up, firing = CatchUp(), site.measure(65, 120, 45)
    assert shown(site.heard("recent")[-1]) == [firing["id"]] and shown(firing) == []
    assert shown(firing | {"withdrawn": True}) == []
    catch_up.has_been_away, before = True, len(site.lows())
    site.measure(120, 40, 120)
    assert shown(site.heard("recent")[-1]) == [alert["id"] for alert in site.lows()[before:]]


def test_history_is_not_shown_after_a_newer_live_change(site):
    site.measure(50, 120)
    stale, catch_up = site.heard("recent")[-1], CatchUp()
    assert catch_up.news(low := site.measure(35)) == [low]
    for recent in (stale, site.heard("recent")[-1]):
        assert [alert for alert in catch_up.news(recent) if alert["rule"] == "glucose_low"] == []


async def test_the_client_yields_no_history_after_a_newer_live_change(site, monkeypatch):
    async def arrive(decoders):
        for topic, event in [("alerts/+/+", low), ("recent/+", stale), ("alerts/+/+", site.measure(120))]:
            for one in decoders[f"physio/{topic}"](json.dumps(event).encode()):
                yield one

    site.measure(50, 120)
    stale, low = site.heard("recent")[-1], site.measure(35)
    monkeypatch.setattr(client_module.Connection, "run", lambda _: asyncio.Event().wait())
    async with Client() as client:
        monkeypatch.setattr(client, "_listen", arrive)
        assert [alert.value async for alert in client.alerts() if alert.rule == "glucose_low"] == [35, 120]


@pytest.mark.parametrize(
    ("account", "allowed"),
    [
        ({"topics": ["#", "physio/ack/p01"]}, []),
        ({"role": "reader"}, []),
        ({"role": "pager"}, ["p01", "p02"]),
        ({"role": "pager", "subject": "p02"}, ["p02"]),
        ({"role": "full"}, ["p01", "p02"]),
    ],
)
def test_only_a_role_lets_an_account_acknowledge(account, allowed):
    rights = Rights("p01", Account(**account), Topics("physio"), ["physio/in/#", "physio/ack/#"])
    assert [subject for subject in ("p01", "p02") if rights.may_write(f"physio/ack/{subject}")] == allowed
    assert rights.may_write("physio/in/p01") == (account.get("role", "device") in ("device", "full"))


async def first_low(client, subject):
    return await anext(alert async for alert in client.alerts(subject) if alert.rule == "glucose_low")


async def test_on_the_shipped_access_list_only_a_pager_acknowledges(tmp_path, monkeypatch):
    passwords = tmp_path / "passwords"
    passwords.write_text("".join(f"{name}:secret\n" for name in ("engine", "p01", "dashboard", "pager")))
    subprocess.run([program("mosquitto_passwd"), "-U", passwords], check=True, capture_output=True)
    acl = tmp_path / "acl"
    acl.write_text("topic read physio/status\n" + (ROOT / "deploy" / "mosquitto.acl").read_text())
    with (
        Mosquitto(tmp_path / "broker", extra=f"password_file {passwords}\nacl_file {acl}") as broker,
        EngineProcess(tmp_path, broker, config='[mqtt]\nusername = "engine"\npassword = "secret"'),
    ):

        def signed_in(name):
            return Client(broker.url, spool=tmp_path / name, username=name, password="secret")

        async with asyncio.timeout(60), signed_in("p01") as device, signed_in("dashboard") as reader:
            await device.send("p01", glucose(45, clock.now()))
            alert = await first_low(reader, "p01")
            with monkeypatch.context() as patch:
                patch.setattr(client_module, "ACK_WAIT_S", 0.1)
                assert [await device.acknowledge(alert), await reader.acknowledge(alert)] == [False, False]
            async with signed_in("pager") as pager:
                assert await pager.acknowledge(alert)
