"""This module declares the config's `[mqtt]` table."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import AfterValidator, ConfigDict, Field, SecretStr, field_validator, model_validator

from physiostream.adapters.errors import UserError
from physiostream.monitor.samples.sample import SUBJECT_ID
from physiostream.monitor.topics import Topics
from physiostream.monitor.track import Options

PORTS = {"mqtt": 1883, "mqtts": 8883}
OFFLINE = b'{"state":"offline"}'
"""The status topic retains this payload while the engine is not running."""

File = Annotated[Path, AfterValidator(Path.expanduser)]


class Account(Options):
    """An account may connect to the embedded broker. One without a password needs a client certificate."""

    password: SecretStr | None = Field(default=None, min_length=1)
    password_env: str | None = None
    """This names the environment variable that holds the password."""
    role: Literal["device", "reader", "pager", "full"] = "device"
    """A pager is a reader that may also acknowledge alerts."""
    subject: str | None = None
    """A device sends for this subject, by default the account's name. A reader or pager is limited to it."""
    topics: tuple[str, ...] = ()
    """The account may also write to these topic filters, which suits a device with topics of its own."""


class ListenTls(Options):
    """These files let the embedded broker or the web server accept TLS connections."""

    cert_file: File
    key_file: File | None = None
    client_ca_file: File | None = None
    """A client certificate from this authority signs in as the account that its common name gives."""

    def context(self) -> ssl.SSLContext:
        """Load the files into a server's TLS context."""
        context = _tls(ssl.Purpose.CLIENT_AUTH, self.client_ca_file, self.cert_file, self.key_file)
        context.verify_mode = ssl.CERT_OPTIONAL if self.client_ca_file else ssl.CERT_NONE
        return context


@dataclass(frozen=True)
class Endpoint:
    """An endpoint says where a client connects, and as whom. It prints as a URL without credentials."""

    host: str
    port: int
    tls: ssl.SSLContext | None
    username: str | None
    password: str | None = field(repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


class MqttSettings(Options):
    """These settings name an outside broker to connect to, or else set up the embedded one."""

    model_config = ConfigDict(hide_input_in_errors=True)

    prefix: str = "physio"
    broker: str | None = Field(default=None, repr=False)
    """This is an mqtt:// or mqtts:// URL. It may hold a password, so print `endpoint()` instead."""
    username: str | None = None
    password: SecretStr | None = None
    ca_file: File | None = None
    """This file holds the authority behind the broker's certificate, if the system does not know it."""
    cert_file: File | None = None
    key_file: File | None = None

    listen: str = "127.0.0.1:1883"
    listen_tls: ListenTls | None = None
    accounts: dict[str, Account] = Field(default_factory=dict)
    max_connections: int = Field(default=10_000, ge=1, le=1_000_000)
    """The embedded broker refuses any more clients than this. A low hard limit on open files lowers it."""

    @field_validator("prefix")
    @classmethod
    def _plain_topic(cls, prefix: str) -> str:
        if not all(prefix.split("/")) or set(prefix) & set("+#\0") or prefix.startswith("$"):
            raise ValueError("must be a topic such as physio or lab/physio, with no wildcard or empty level")
        return prefix

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        for name, account in self.accounts.items():
            subject = account.subject or name if account.role == "device" else account.subject
            if account.role != "full" and subject is not None and not SUBJECT_ID.fullmatch(subject):
                raise ValueError(f"accounts.{name} needs a subject of 1 to 64 letters, digits, - and _")
        return self

    @property
    def topics(self) -> Topics:
        """Return the topic scheme under this prefix."""
        return Topics(self.prefix)

    def listen_address(self) -> tuple[str, int]:
        """Return the host and port on which the embedded broker listens."""
        advice = f"the address to listen on is HOST:PORT, such as 127.0.0.1:1883, not {self.listen!r}"
        url, host, port = _split(f"mqtt://{self.listen}", advice)
        if not url.port:
            raise UserError(advice)
        return host, port

    def endpoint(self) -> Endpoint:
        """Return how to connect to the named broker, or else to the embedded one.

        Credentials come from the URL first, then from the environment, and then from the config.
        """
        if self.broker:
            url, host, port = _split(self.broker, "the broker is a URL such as mqtt://host:1883 or mqtts://host:8883")
            secure, username, password = url.scheme == "mqtts", unquote(url.username or ""), unquote(url.password or "")
        else:
            host, port = self.listen_address()
            host = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, host)
            secure, username, password = self.listen_tls is not None, "", ""
        if not secure and (self.ca_file or self.cert_file):
            raise UserError("ca_file and cert_file are for TLS, but the broker is not an mqtts:// one")
        tls = _tls(ssl.Purpose.SERVER_AUTH, self.ca_file, self.cert_file, self.key_file) if secure else None
        configured = self.password.get_secret_value() if self.password else None
        return Endpoint(
            host,
            port,
            tls,
            username or os.environ.get("PHYSIOSTREAM_MQTT_USERNAME") or self.username,
            password or os.environ.get("PHYSIOSTREAM_MQTT_PASSWORD") or configured,
        )


def _split(text: str, advice: str) -> tuple[SplitResult, str, int]:
    """Return a broker's parsed URL, host and port. Raise `advice` as a `UserError` if the URL is not valid."""
    try:
        url = urlsplit(text)
        if url.scheme in PORTS and url.hostname and url.path in ("", "/") and not (url.query or url.fragment):
            url.hostname.encode("idna")  # as the resolver will
            return url, url.hostname, PORTS[url.scheme] if url.port is None else url.port
    except ValueError:
        pass  # its message may quote part of a password
    raise UserError(advice)


def _tls(purpose: ssl.Purpose, ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca_file)
    except OSError as error:
        raise UserError(f"cannot load the certificate authority {ca_file}: {error.strerror}") from None
    if cert_file:
        try:
            context.load_cert_chain(cert_file, key_file, password="")  # never prompt
        except OSError as error:
            raise UserError(
                f"cannot load the certificate {cert_file} with the unencrypted key {key_file or cert_file}: "
                f"{error.strerror}"
            ) from None
    return context
