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
from physiostream.adapters.live.transport import Incoming, Listener
from physiostream.adapters.mqtt.embedded.access import Accounts, Filters
from physiostream.adapters.mqtt.embedded.connection import (
    CHUNK_BYTES,
    MALFORMED,
    BrokerState,
    ClientConnection,
    RefusalError,
)
from physiostream.adapters.mqtt.embedded.routing import Message, Router

log = logging.getLogger(__name__)

STOP_TIMEOUT_S = 2
WARNING_INTERVAL_S = 10
"""A refused client tries again and again, and must not fill the log."""


class EmbeddedBroker:
    """This transport is itself the broker. A PUBACK waits for `acknowledge`; until then the device holds the input."""

    def __init__(self, settings: MqttSettings, topics: Sequence[str]) -> None:
        self._settings = settings
        self._inbox = Inbox(lambda messages: self._listener.on_messages(messages), self._hang_up)
        self._router = Router()
        self._broker = BrokerState(Accounts(settings, topics), Filters(topics), self._inbox, self._router, {})
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()
        self._quiet_until = 0.0

    @property
    def can_publish(self) -> bool:
        """Return whether the broker is running."""
        return self._server is not None

    async def start(self, listener: Listener) -> None:
        """Listen for clients, and begin handing their input to `listener`."""
        self._listener = listener
        host, port = self._settings.listen_address()
        tls = self._settings.listen_tls.context() if self._settings.listen_tls else None
        try:
            self._check_exposure(host)
            self._server = await asyncio.start_server(
                self._accept, host, port, ssl=tls, limit=CHUNK_BYTES, backlog=1024
            )
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise UserError(
                    f"{self._settings.listen} is already in use. If a broker runs there, pass "
                    f"--broker mqtt://{self._settings.listen}; otherwise choose another port with --listen"
                ) from None
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise UserError(f"cannot listen on {self._settings.listen}: {cause}") from None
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
        """Queue a message for its subscribers. `on_sent` is called then, without waiting for them to receive it."""
        if self._server is None:
            return
        message = Message(topic, payload, 1)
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
        if self._server is None:
            return
        self.pause()
        self.publish(self._settings.topics.status, OFFLINE, retain=True)
        self._server.close()
        self._server = None
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while time.monotonic() < deadline and not all(client.is_idle for client in self._broker.connections.values()):
            await asyncio.sleep(0.01)
        self._hang_up()
        await asyncio.gather(*self._connections, return_exceptions=True)
        await asyncio.sleep(0)  # the sockets close in the loop's next turn

    def _hang_up(self) -> None:
        for connection in self._connections:
            connection.cancel()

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

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await ClientConnection(self._broker, reader, writer).serve()
        except (OSError, EOFError):
            pass  # the client has gone, or has outstayed its keep-alive
        except (RefusalError, *MALFORMED) as error:
            cause = error if isinstance(error, RefusalError) else "it sent a packet that is not MQTT 3.1.1"
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + WARNING_INTERVAL_S
                log.warning("closed the connection from %s: %s", writer.get_extra_info("peername", "?")[0], cause)
        finally:
            if writer.transport.get_write_buffer_size():
                writer.transport.abort()  # closing would wait for a client that may never read
            writer.close()
