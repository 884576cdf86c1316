"""Keep the engine connected to a broker that runs elsewhere."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Sequence

from physiostream.adapters.config.mqtt import OFFLINE, MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.inbox import Inbox
from physiostream.adapters.live.transport import Incoming, Listener
from physiostream.adapters.mqtt.remote.connection import BrokerConnection

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10
STOP_TIMEOUT_S = 5
TICK_S = 0.25
FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 5.0


class RemoteBroker:
    """This transport has a persistent session, so the broker keeps unacknowledged input while the engine restarts."""

    def __init__(
        self,
        settings: MqttSettings,
        client_id: str,
        topics: Sequence[str],
        on_accepted: Callable[[bool], None] = lambda _: None,
    ) -> None:
        """`on_accepted` is told at each connection whether the broker still had the session."""
        self._on_accepted = on_accepted
        self.endpoint = settings.endpoint()
        self._scheme = settings.topics
        self._client_id = client_id
        self._topics = list(topics)
        self._inbox = Inbox(lambda messages: self._listener.on_messages(messages), self._hang_up)
        self._connection: BrokerConnection | None = None
        self._task: asyncio.Task[None] | None = None
        self._last_error = ""

    @property
    def can_publish(self) -> bool:
        """Return whether there is a connection, and it has room."""
        return self._connection is not None and self._connection.has_room

    async def start(self, listener: Listener) -> None:
        """Try once to connect, and raise if the broker refuses. One that is unreachable is retried until it answers."""
        self._listener = listener
        connected = await self._connect()
        self._task = asyncio.create_task(self._stay_connected())
        if connected:
            listener.on_connect()

    def acknowledge(self, messages: Sequence[Incoming]) -> None:
        """Acknowledge these messages. Any from an earlier connection will come again, as duplicates."""
        if self._connection:
            self._connection.acknowledge(messages)

    def publish(
        self, topic: str, payload: bytes, *, retain: bool = False, on_sent: Callable[[], None] | None = None
    ) -> None:
        """Send a message at QoS 1. Without a connection it is dropped, and `on_sent` is not called."""
        if self._connection:
            self._connection.publish(topic, payload, retain, on_sent, first=on_sent is not None)

    def pause(self) -> None:
        """Stop handing input to the listener. What does not fit in the inbox stays with the broker."""
        self._inbox.paused = True

    def resume(self) -> None:
        """Hand input to the listener again."""
        self._inbox.resume()

    async def stop(self) -> None:
        """Publish the offline status, wait briefly for the broker to confirm it, and disconnect."""
        self.pause()
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if connection := self._connection:
            if connection.accepted:
                # The broker confirms in order, so once it has this it has everything before it.
                connection.publish(self._scheme.status, OFFLINE, True, connection.disconnect)
                await connection.wait_closed(STOP_TIMEOUT_S)
            connection.abort()
            await connection.wait_closed(STOP_TIMEOUT_S)

    async def _stay_connected(self) -> None:
        loop, delay = asyncio.get_running_loop(), FIRST_RETRY_S
        while True:
            if self._connection:
                since = loop.time()
                await self._supervise(self._connection)
                self._connection = None
                if loop.time() - since > LONGEST_RETRY_S:  # a connection that drops at once is no reason to hurry
                    delay = FIRST_RETRY_S
            await asyncio.sleep(delay)
            delay = min(2 * delay, LONGEST_RETRY_S)
            try:
                if await self._connect():
                    loop.call_soon(self._listener.on_connect)  # a fault there must not end this task
            except UserError as error:
                self._report(str(error))

    async def _supervise(self, connection: BrokerConnection) -> None:
        """Keep a connection alive until it ends. After an overflow, end it so that the broker resends the input."""
        while not await connection.wait_closed(TICK_S):
            connection.keep_alive()
            if connection.overflowed and connection.accepted and not self._inbox.paused:
                connection.disconnect()
        self._report(f"the connection to {self.endpoint} has ended")

    async def _connect(self) -> bool:
        """Try once to connect, and return whether it worked. Raise a `UserError` if the config is at fault."""
        try:
            await self._subscribe()
        except ssl.SSLCertVerificationError as error:
            raise UserError(f"cannot trust {self.endpoint}: {error.verify_message}. Check ca_file") from None
        except ConnectionResetError:
            self._report(f"{self.endpoint} hung up. It may be starting, or the URL may have the wrong scheme or port")
            return False
        except OSError as error:
            if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
                raise UserError(f"TLS with {self.endpoint} failed: {error.reason}. Check the certificates") from None
            self._report(f"cannot reach {self.endpoint}: {str(error) or 'no answer'}")
            return False
        if self._last_error:
            log.info("connected to %s", self.endpoint)
        self._last_error = ""
        return True

    async def _subscribe(self) -> None:
        endpoint, loop = self.endpoint, asyncio.get_running_loop()
        # Keep it at once: the session's queued messages come before the subscription is confirmed, and need PUBACKs.
        self._connection = connection = BrokerConnection(
            endpoint, self._client_id, self._topics, self._scheme, self._inbox, self._on_accepted
        )
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await loop.create_connection(lambda: connection, endpoint.host, endpoint.port, ssl=endpoint.tls)
                await connection.subscribed
        except BaseException:
            self._connection = None
            connection.subscribed.cancel()
            connection.abort()
            raise

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.abort()

    def _report(self, error_text: str) -> None:
        if error_text != self._last_error:
            log.warning("%s; trying again", error_text)
        self._last_error = error_text
