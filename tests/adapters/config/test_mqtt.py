import pytest
from pydantic import ValidationError

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError


@pytest.mark.parametrize(
    ("table", "url"),
    [
        ({}, "mqtt://127.0.0.1:1883"),
        ({"listen": "0.0.0.0:1900"}, "mqtt://localhost:1900"),
        ({"broker": "mqtts://Broker.example/"}, "mqtts://broker.example:8883"),
        ({"broker": "mqtt://me:hunter2@[::1]:1900"}, "mqtt://[::1]:1900"),
    ],
)
def test_the_endpoint_prints_as_a_plain_url(table, url):
    assert str(MqttSettings(**table).endpoint()) == url


def test_credentials_come_from_the_url_then_the_environment_then_the_config(monkeypatch):
    def password(broker):
        return MqttSettings(broker=broker, username="me", password="config").endpoint().password

    assert password("mqtt://host") == "config"
    monkeypatch.setenv("PHYSIOSTREAM_MQTT_PASSWORD", "environment")
    assert password("mqtt://host") == "environment"
    assert password("mqtt://me:u%40rl@host") == "u@rl"


def test_no_password_is_printed():
    settings = MqttSettings(broker="mqtt://a:hunter2@h", password="hunter2", accounts={"p01": {"password": "hunter2"}})
    assert "hunter2" not in f"{settings} {settings!r} {settings.endpoint()!r}"
    with pytest.raises(ValidationError) as caught:
        MqttSettings(pasword="hunter2")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"broker": "localhost:1883"}, "a URL such as"),
        ({"broker": "http://host"}, "a URL such as"),
        ({"broker": "mqtt://a..b"}, "a URL such as"),
        ({"broker": "mqtt://me:hunter2/x@host"}, "a URL such as"),
        ({"listen": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"listen": "1883"}, "HOST:PORT"),
        ({"listen": ":1883"}, "HOST:PORT"),
        ({"broker": "mqtt://host", "ca_file": "ca.pem"}, "are for TLS"),
        ({"broker": "mqtts://host", "ca_file": "absent.pem"}, "absent.pem: No such file"),
        ({"broker": "mqtts://host", "cert_file": __file__}, "cannot load the certificate"),
    ],
)
def test_a_wrong_address_or_file_is_named(table, cause):
    with pytest.raises(UserError, match=cause) as caught:
        MqttSettings(**table).endpoint()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "table",
    [{"prefix": "a/#"}, {"prefix": "a/"}, {"prefix": ""}, {"key_file": "k"}, {"accounts": {"+": {"password": "x"}}}],
)
def test_a_wrong_table_is_refused(table):
    with pytest.raises(ValidationError):
        MqttSettings(**table)
