"""The client that feeds and watchers use."""

import socket
from typing import Any

import aiomqtt

from physiostream.adapters.config.mqtt import MqttSettings

IN_FLIGHT = 1000
"""Unacknowledged messages. The engine commits these together; paho's 20 would cost a commit for every 20."""


def connect(settings: MqttSettings, identifier: str | None = None, **options: Any) -> aiomqtt.Client:
    """A client of the named broker, else of the embedded one, for `async with`. `options` go to `aiomqtt.Client`."""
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
