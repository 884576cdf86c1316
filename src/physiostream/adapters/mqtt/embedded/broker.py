"""Run a broker inside the engine's process.

It uses amqtt's packets but not its `Broker`, which acknowledges before it checks access, hands over a session before it
checks the password, gives a new client the retained messages of others' subscriptions, and bounds no queue.
"""

import asyncio
import errno
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from ipaddress import ip_address

from physiostream.adapters.config.mqtt import OFFLINE, MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.inbox import Inbox
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming, Listener
from physiostream.adapters.mqtt.embedded.access import Accounts, Filters
from physiostream.adapters.mqtt.embedded.connection import MALFORMED, BrokerState, ClientConnection, RefusalError
from physiostream.adapters.mqtt.embedded.durable import DurableRouter
from physiostream.adapters.mqtt.embedded.quiet_log import QuietLog
from physiostream.adapters.mqtt.embedded.routing import Router
from physiostream.adapters.mqtt.embedded.server import Server
from physiostream.adapters.mqtt.embedded.session import Message

log = logging.getLogger(__name__)

STOP_TIMEOUT_S = 2
RESERVED_FILES, FILES_A_SUBSCRIPTION = 128, 64
"""Clients never get these open files: they are for the store, the web server's socket, and each webhook's requests."""


class EmbeddedBroker:
    """This transport is itself the broker. A PUBACK waits for `acknowledge`; until then the device holds the input."""

    def __init__(self, settings: MqttSettings, topics: Sequence[str], processor: Processor | None = None) -> None:
        """With a `processor`, sessions are kept in its store, and the broker takes the alerts from its outbox."""
        subscriptions = processor.config.subscriptions.values() if processor else ()
        accounts = Accounts(settings, topics, [one.topic for one in subscriptions if one.topic])
        self._settings, self._log, self._under_recent = settings, QuietLog(), settings.topics.event("recent", "")
        self._inbox = Inbox(lambda messages: self._listener.on_messages(messages), self._hang_up)
        self._router = DurableRouter(processor, accounts, self._log) if processor else Router(self._log)
        reserved = RESERVED_FILES + FILES_A_SUBSCRIPTION * len(subscriptions)
        self._server = Server(self._serve, settings.max_connections, reserved, self._log)
        self._broker = BrokerState(accounts, Filters(topics), self._inbox, self._router, self._server, self._log, {})

    @property
    def can_publish(self) -> bool:
        """Return whether the broker is running."""
        return self._server.is_listening

    async def start(self, listener: Listener) -> None:
        """Listen for clients, and begin handing their input to `listener`."""
        self._listener = listener
        host, port = self._settings.listen_address()
        tls = self._settings.listen_tls.context() if self._settings.listen_tls else None
        try:
            self._check_exposure(host)
            await self._server.listen(host, port, tls)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise UserError(
                    f"{self._settings.listen} is already in use. If a broker runs there, pass "
                    f"--broker mqtt://{self._settings.listen}; otherwise choose another port with --listen"
                ) from None
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise UserError(f"cannot listen on {self._settings.listen}: {cause}") from None
        if self._server.cap < self._settings.max_connections:
            log.warning(
                "the hard limit on open files leaves room for %d connections; raise it with `ulimit -n` or LimitNOFILE",
                self._server.cap,
            )
        listener.on_connect()

    def acknowledge(self, messages: Sequence[Incoming]) -> None:
        """Release the acknowledgements that were held back for these messages."""
        for message in messages:
            if ack := message.token:
                ack.ready = True
                ack.wake()

    def publish(
        self, topic: str, payload: bytes, *, retain: bool = False, on_sent: Callable[[], None] | None = None
    ) -> None:
        """Queue a message in memory, and call `on_sent`. Alerts do not come this way: see `DurableRouter`."""
        if not self._server.is_listening:
            return
        message = Message(topic, payload, 1, False, topic.startswith(self._under_recent))
        if retain:
            self._router.retain(message)
        self._router.route(message)
        if on_sent:
            asyncio.get_running_loop().call_soon(on_sent)

    def pause(self) -> None:
        """Stop handing input to the listener. Once the inbox is full, TCP holds the clients back."""
        self._inbox.paused = True

    def resume(self) -> None:
        """Hand input to the listener again."""
        self._inbox.resume()

    async def stop(self) -> None:
        """Publish the offline status, wait briefly for subscribers to catch up, and close every connection."""
        if not self._server.is_listening:
            return
        self.pause()
        self.publish(self._settings.topics.status, OFFLINE, retain=True)
        self._server.stop_listening()
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while time.monotonic() < deadline and not all(client.is_idle for client in self._broker.connections.values()):
            await asyncio.sleep(0.01)
        self._server.hang_up()
        await self._server.wait_closed()

    def _hang_up(self) -> None:
        """Close every connection after input was lost. The QoS 2 messages among it must be taken when they return."""
        for session in self._router.sessions.values():
            session.unreleased = {packet_id: ack for packet_id, ack in session.unreleased.items() if ack.ready}
        self._server.hang_up()

    def _check_exposure(self, host: str) -> None:
        """Refuse an address that other machines can reach unless there are accounts, and warn if it has no TLS."""
        if all(ip_address(address[0]).is_loopback for *_, address in socket.getaddrinfo(host, None)):
            return
        if not self._settings.accounts:
            raise UserError(
                f"{self._settings.listen} can be reached from other machines, so the embedded broker needs "
                "credentials: add an [mqtt.accounts.NAME] table for each client, or listen on 127.0.0.1"
            )
        if not self._settings.listen_tls:
            log.warning("without [mqtt.listen_tls], passwords and samples cross the network unencrypted")

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await ClientConnection(self._broker, reader, writer).serve()
        except (OSError, EOFError):
            pass  # the client has gone, or has outstayed its keep-alive
        except (RefusalError, *MALFORMED) as error:
            cause = error if isinstance(error, RefusalError) else "it sent a packet that is not MQTT 3.1.1"
            address = (writer.get_extra_info("peername") or "?")[0]
            self._log.warning("closed the connection from %s: %s", address, cause)
