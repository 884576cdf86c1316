"""Make ordinary MQTT clients, which publish samples or subscribe to events."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiomqtt

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError

IN_FLIGHT = 1000
"""This many messages may be unacknowledged. The engine commits them together; paho's 20 would cost a commit per 20."""
_TIMEOUT_S = 300  # a first sample can wait for its kernels to compile


def connect(settings: MqttSettings, identifier: str | None = None, **options: Any) -> aiomqtt.Client:
    """Return a client of the named or embedded broker, for `async with`. `options` go to `aiomqtt.Client`."""
    endpoint = settings.endpoint()
    tuned: dict[str, Any] = {
        "max_inflight_messages": IN_FLIGHT,
        "socket_options": [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    }
    client = aiomqtt.Client(
        endpoint.host,
        endpoint.port,
        identifier=identifier,
        username=endpoint.username,
        password=endpoint.password,
        tls_context=endpoint.tls,
        **tuned | options,
    )
    client.pending_calls_threshold = 2**16  # it would warn of every publish past the tenth in flight
    return client


@asynccontextmanager
async def connected(settings: MqttSettings) -> AsyncIterator[aiomqtt.Client]:
    """Yield a connected client for a command, and turn any MQTT failure into a `UserError`."""
    try:
        async with connect(settings, timeout=_TIMEOUT_S) as client:
            yield client
    except aiomqtt.MqttError as error:
        raise UserError(f"no connection to the broker at {settings.endpoint()}: {error}") from None
