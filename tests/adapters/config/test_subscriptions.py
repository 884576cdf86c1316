import subprocess
import sys
from datetime import datetime

import pytest
from subscribers import SECRET, TOKEN, alert

from physiostream.adapters.config.load import load_config
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.errors import UserError
from physiostream.adapters.notify.notifier import check
from physiostream.adapters.notify.senders import sender_for
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.times import from_datetime

URL = f"http://127.0.0.1/{TOKEN}"


@pytest.mark.parametrize(
    ("filters", "event", "group", "wanted"),
    [
        ({}, {}, None, True),
        ({}, {"severity": "info"}, None, False),
        ({"severity": "info"}, {"severity": "info"}, None, True),
        ({"severity": "urgent"}, {}, None, False),
        ({"rules": ["glucose_high"]}, {}, None, False),
        ({"subjects": ["p02"]}, {}, None, False),
        ({"groups": ["ward"]}, {}, None, False),
        ({"groups": ["ward"]}, {}, "home", False),
        ({"groups": ["ward"], "subjects": ["p02"]}, {}, "ward", True),
        ({"groups": ["ward"], "subjects": ["p01"]}, {}, "home", True),
        ({"groups": ["ward"], "subjects": ["p02"]}, {"subject": "_cohort"}, None, True),
        ({"rules": ["glucose_high"]}, {"subject": "_cohort"}, None, False),
    ],
)
def test_filters(filters, event, group, wanted):
    assert Subscription(topic="t", **filters).wants(alert("a", **event), group) is wanted


@pytest.mark.parametrize(
    ("hours", "last_quiet", "first_loud"),
    [
        ("22:00-07:00", "2027-01-10T05:59Z", "2027-01-10T06:00Z"),
        ("22:00-07:00", "2027-01-10T21:00Z", "2027-01-10T20:59Z"),
        ("22:00-07:00", "2027-03-28T04:59Z", "2027-03-28T05:00Z"),  # the clocks went forward that night
        ("22:00-07:00", "2027-10-31T05:59Z", "2027-10-31T06:00Z"),  # and back
        ("22:00-02:30", "2027-03-28T00:59Z", "2027-03-28T01:00Z"),  # there was no 02:30
        ("9:00 – 24:00", "2027-01-10T22:59Z", "2027-01-10T23:00Z"),
        ("12:00-13:30", "2027-07-10T11:29Z", "2027-07-10T11:30Z"),
    ],
)
def test_quiet_hours_follow_the_subscribers_clock(hours, last_quiet, first_loud):
    subscription = Subscription(topic="t", quiet_hours=hours, timezone="Europe/Paris")
    quiet = [subscription.is_quiet(from_datetime(datetime.fromisoformat(time))) for time in (last_quiet, first_loud)]
    assert quiet == [True, False]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("", "exactly one of"),
        (f'apprise = "{URL}"\ntopic = "t"', "exactly one of"),
        (f'webhook = "{URL}"', "goes with a secret"),
        (f'apprise = "{URL}"\napprise_env = "X"', "both apprise and apprise_env"),
        (f'webhook = "{URL}"\nsecret = "{TOKEN}"', "secret: is not 24 or more bytes"),
        (f'webhook = "ftp://127.0.0.1/{TOKEN}"\nsecret = "{SECRET}"', "webhook: is not an https"),
        (f'webhook = "http://127.0.0.1:{TOKEN}"\nsecret = "{SECRET}"', "webhook: is not an https"),
        (f'webhook = "{URL}"\nsecret_env = "{TOKEN}"', "secret_env: .* is not set"),
        (f'apprise = "nothing://{TOKEN}"', "apprise: is not one URL"),
        (f'apprise = "json://127.0.0.1/a json://127.0.0.1/{TOKEN}"', "apprise: is not one URL"),
        (f'webhok = "{URL}"', "webhok: is not a setting"),
        ('topic = "a/#"', "topic: .*no wildcard"),
        ('topic = "physio/in/p01"', "topic: is in use by the engine"),
        ('topic = "t"\nrules = ["glucose_lo"]', "rules: 'glucose_lo' is none of"),
        ('topic = "t"\nsubjects = []', "subjects: "),
        ('topic = "t"\nquiet_hours = "22:00-07:00"', "needs the subscriber's timezone"),
        ('topic = "t"\nquiet_hours = "10pm-7am"', "quiet_hours: .*24-hour"),
        ('topic = "t"\ntimezone = "Paris"', "timezone: .*IANA"),
    ],
)
def test_a_wrong_subscription_names_its_key_and_no_secret(tmp_path, caplog, table, complaint):
    (file := tmp_path / "config.toml").write_text(f"[subscriptions.ward]\n{table}")
    with pytest.raises((UserError, SettingsError), match=rf"subscriptions\.ward.*{complaint}") as error:
        check(config := load_config(file), "ward")
        sender_for("ward", config.subscriptions["ward"])
    assert TOKEN not in str(error.value) + caplog.text


def test_secrets_come_from_the_environment_and_are_not_printed(monkeypatch):
    monkeypatch.setenv("WARD_SECRET", SECRET)
    subscription = Subscription(webhook=URL, secret_env="WARD_SECRET")
    assert subscription.reveal("secret") == SECRET
    assert TOKEN not in repr(subscription) + subscription.model_dump_json()


def test_no_sending_library_is_imported_until_it_is_used():
    code = "import sys, physiostream.adapters.notify; print(*{'apprise', 'httpx'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
