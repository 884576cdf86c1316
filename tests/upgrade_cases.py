"""These cases start today's engine on a released store. A subclass supplies the `open_database` fixture."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from stand_ins import Site
from subscribers import SECRET, glucose
from support import START

from physiostream.adapters.store.exports import exported
from physiostream.adapters.store.listings import open_alerts
from physiostream.adapters.store.sqlite import FILE_NAME
from physiostream.monitor.times import MINUTE

DUMP = Path(__file__).with_name("released_store.sql")
CONFIG = f"""
tracks.meals.enabled = false
subscriptions.ward = {{ webhook = "http://hooks.invalid/ward", secret = "{SECRET}" }}
subscriptions.pager = {{ topic = "physio/notify/pager", severity = "urgent" }}
"""
LISTED = [
    ("firing", "glucose_low", "firing", "urgent", None, "19b78bfe2c0f926655b0986"),
    ("acknowledged", "glucose_low", "acknowledged", "urgent", None, "19b78bfe2c07efd56f10cfd"),
    ("waiting", "glucose_low", "firing", "urgent", None, "19b78c90a80a43837ae635f"),
    ("firing", "glucose_low_predicted", "firing", "warning", None, "19b78bfe2c08342a1ec5e60"),
    ("snoozed", "glucose_low", "snoozed", "warning", "2026-01-01T11:00:00Z", "19b78bfe2c0e57fd95d9411"),
]
"""The release itself listed these."""
EPISODES = {subject: episode for subject, rule, *_, episode in LISTED if rule == "glucose_low"}
WAITING = ["19b78bfe2c0a578ccc95990-resolved", "19b78c90a80a43837ae635f-urgent"]
"""The alerts with these ids were in the outbox, for each of the three receivers."""


def restore(folder):
    with closing(sqlite3.connect(folder / FILE_NAME)) as database:
        database.executescript(DUMP.read_text())
    return folder


def listed(site):
    columns = "subject", "rule", "phase", "severity", "snoozed_until", "episode"
    return {tuple(alert[name] for name in columns) for alert in open_alerts(site.service.processor.store)}


def take_heard(site):
    """Return and forget the alerts that the alert topics, the pager's topic and the webhook have been given."""
    pager = site.broker.heard.pop("physio/notify/pager", [])
    topics = [alert for alerts in site.broker.heard.values() for alert in alerts]
    site.broker.heard.clear()
    return topics, pager, site.webhooks.heard.pop("ward", [])


def send_to_all(site, value_by_subject):
    site.broker.send(*((subject, glucose(value, site.now), None) for subject, value in value_by_subject.items()))
    site.wait(MINUTE // 2)


class UpgradeCases:
    @pytest.fixture
    def site(self, open_database):
        with closing(Site(CONFIG, open_database, START + MINUTE)) as site:
            site.start()
            site.wait(MINUTE)
            yield site

    def test_open_alerts_keep_their_phases_and_episodes(self, site):
        assert listed(site) == set(LISTED)
        send_to_all(site, {"firing": 46, "acknowledged": 49, "snoozed": 61, "waiting": 44})
        assert listed(site) == set(LISTED)
        assert all(alert["id"] in WAITING or alert["cause"] == "repeat" for alert in take_heard(site)[0])
        site.wait(5 * MINUTE)
        send_to_all(site, dict.fromkeys(EPISODES, 120))
        topics, _, ward = take_heard(site)
        for heard in (topics, ward):
            ends = [alert for alert in heard if (alert["rule"], alert["state"]) == ("glucose_low", "resolved")]
            assert sorted((alert["subject"], alert["episode"]) for alert in ends) == sorted(EPISODES.items())

    def test_waiting_messages_are_delivered_once_and_unchanged(self, site):
        site.stop()
        site.start()
        site.wait(MINUTE)
        for heard in take_heard(site):
            old = [alert for alert in heard if alert.get("cause") != "repeat"]
            assert sorted(alert["id"] for alert in old) == WAITING
            for alert in old:
                assert json.dumps(alert, separators=(",", ":")).encode().hex().upper() in DUMP.read_text()
        assert not site.service.processor.outbox.depths()

    def test_unanswered_urgent_alerts_start_to_repeat(self, site):
        site.wait(21 * MINUTE, turns=42)
        for heard in take_heard(site):
            repeats = {alert["id"]: alert["episode"] for alert in heard if alert.get("cause") == "repeat"}
            assert set(repeats.values()) == {EPISODES["firing"], EPISODES["waiting"]}
            assert len(repeats) >= 4

    def test_the_rebuild_that_was_waiting_is_done(self, site):
        readings = exported(site.service.processor.store, "readings", ["late"])
        assert [one["value"] for one in readings if one["name"] == "glucose_forecast"] == [110, 105, 100]
