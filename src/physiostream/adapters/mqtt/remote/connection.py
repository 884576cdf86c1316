"""Manage one connection to an outside broker, from CONNECT until it closes."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, cast

from paho.mqtt.client import ConnectFlags
from paho.mqtt.reasoncodes import ReasonCode

from physiostream.adapters.config.mqtt import OFFLINE, Endpoint
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.inbox import BATCH_BYTES, Inbox
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.mqtt.remote.paho_codec import PahoCodec
from physiostream.monitor.topics import Topics

log = logging.getLogger(__name__)

KEEPALIVE_S = 30
IN_FLIGHT = 10_000
"""This many messages may be published and not yet confirmed, which is well short of the 65,535 message ids."""
RESERVED = 500
"""This many more may be in flight if they go first, so that no alert waits for readings to be confirmed."""
UNCONFIRMED_S = 5.0
"""After this long a message stops counting as in flight. A broker over its quota discards it and says nothing."""
BACKLOG = 200_000
"""This many more may wait, from a caller that had room when its batch began. Past this the connection is given up."""

OnSent = Callable[[], None] | None
_Message = tuple[str, bytes, bool, OnSent]


class BrokerConnection(asyncio.BufferedProtocol):
    """A connection owns its message ids and unconfirmed messages, since they mean nothing on the next one."""

    def __init__(
        self,
        endpoint: Endpoint,
        client_id: str,
        topics: Sequence[str],
        scheme: Topics,
        inbox: Inbox,
        on_accepted: Callable[[bool], None],
    ) -> None:
        """`on_accepted` is told whether the broker still had the session."""
        self._on_accepted = on_accepted
        self._loop = asyncio.get_running_loop()
        self.subscribed: asyncio.Future[None] = self._loop.create_future()
        self.accepted = False
        self.overflowed = False
        """This says that input was dropped for lack of room. The broker sends it again on the next connection."""
        self._endpoint, self._topics, self._inbox = endpoint, topics, inbox
        self._ack_filter = scheme.ack("#")
        self._buffer = memoryview(b"")
        self._in_flight: dict[int, float] = {}
        """This holds roughly when each message was sent, by its id, oldest first."""
        self._on_sent: dict[int, OnSent] = {}
        """A callback outlasts its place in flight, since a slow broker may still confirm it."""
        self._now = time.monotonic()
        self._backlog: deque[_Message] = deque()
        self._first: deque[_Message] = deque()
        self._transport: asyncio.Transport | None = None
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._writable = True
        self._flush_due = False
        self._codec = PahoCodec(client_id, self._on_input, self._on_puback)
        self._codec.on_connect = self._on_connack
        self._codec.on_subscribe = self._on_suback
        self._codec.username_pw_set(endpoint.username, endpoint.password)
        self._codec.will_set(scheme.status, OFFLINE, qos=1, retain=True)

    @property
    def has_room(self) -> bool:
        """Return whether the broker has accepted the connection, and is keeping up with what is published."""
        return self.accepted and self._writable and len(self._in_flight) < IN_FLIGHT

    def publish(self, topic: str, payload: bytes, retain: bool, on_sent: OnSent, *, first: bool = False) -> None:
        """Send a message at QoS 1, or add it to the backlog. It is dropped unless the connection is accepted."""
        if not self.accepted:
            return
        backlog = self._first if first else self._backlog
        if len(self._in_flight) < IN_FLIGHT + RESERVED * first:
            self._send(topic, payload, retain, on_sent)
        elif len(backlog) < BACKLOG:
            backlog.append((topic, payload, retain, on_sent))
        else:
            log.warning("%s is not taking what the engine publishes", self._endpoint)
            self.abort()

    def acknowledge(self, messages: Sequence[Incoming]) -> None:
        """Send a PUBACK for each of these messages that arrived on this connection."""
        for message in messages:
            if message.token and message.token[0] is self:
                self._codec.ack(message.token[1], 1)
        self._flush_soon()

    def keep_alive(self) -> None:
        """Stop counting what was never confirmed, ping if that is due, and abort if the broker is silent."""
        self._now = time.monotonic()
        if self._writable:  # or else those messages have not even left
            for mid in list(takewhile(lambda mid: self._now - self._in_flight[mid] > UNCONFIRMED_S, self._in_flight)):
                del self._in_flight[mid]
            self._send_backlog()
        if self._codec.loop_misc() or not self._codec.socket():
            self.abort()
        self._flush()

    def disconnect(self) -> None:
        """Send DISCONNECT, so that the will is not published. The broker then closes its side."""
        self.accepted = False
        self._codec.disconnect()
        self._flush()

    def abort(self) -> None:
        """Drop the connection at once, which makes the broker publish the will."""
        self._resolve(ConnectionAbortedError("the engine gave up the connection"))
        self.accepted = False
        if self._transport:
            self._transport.abort()

    async def wait_closed(self, seconds: float) -> bool:
        """Wait at most `seconds` for the connection to close, and return whether it has."""
        await asyncio.wait([self._closed], timeout=seconds)
        return self._closed.done()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Send CONNECT as soon as asyncio has opened the socket."""
        self._transport = cast(asyncio.Transport, transport)  # asyncio has set TCP_NODELAY
        self._buffer = memoryview(bytearray(BATCH_BYTES))
        self._codec.connect(self._endpoint.host, self._endpoint.port, KEEPALIVE_S)
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        """Forget everything unconfirmed, and fail `subscribed` if it is still pending."""
        if self._endpoint.tls and not self.accepted:  # TLS 1.3 refuses a client only after the handshake seems done
            self._resolve(UserError(f"{self._endpoint} hung up after the TLS handshake. Check cert_file and key_file"))
        self._resolve(exc or ConnectionResetError())
        self.accepted = False
        self._inbox.discard(lambda message: message.token is not None)  # the broker will send those again
        self._buffer = memoryview(b"")  # tokens may keep this object for a while
        for held in (self._in_flight, self._on_sent, self._first, self._backlog):
            held.clear()
        self._closed.set_result(None)

    def get_buffer(self, sizehint: int) -> memoryview:
        """Return the buffer into which asyncio reads."""
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        """Decode the bytes that asyncio has read, and hand their messages to the listener."""
        if not self._codec.feed(self._buffer[:nbytes]):
            self._resolve(ConnectionError("it does not answer in MQTT 3.1.1"))
            self.abort()
        self._inbox.drain()
        self._flush()

    def pause_writing(self) -> None:
        """Note that the socket's write buffer is full."""
        self._writable = False

    def resume_writing(self) -> None:
        """Note that the socket's write buffer has room again."""
        self._writable = True

    def _on_connack(
        self, _client: Any, _userdata: Any, flags: ConnectFlags, reason: ReasonCode, _properties: Any
    ) -> None:
        if reason == "Server unavailable":
            self._resolve(ConnectionRefusedError("it says that it is unavailable"))
        elif reason.is_failure:
            self._resolve(UserError(f"{self._endpoint} refused the engine: {reason}. Check the username and password"))
        else:
            self.accepted = True
            self._on_accepted(flags.session_present)
            self._codec.subscribe([(topic, 1) for topic in self._topics])

    def _on_suback(self, _client: Any, _userdata: Any, _mid: int, reasons: list[ReasonCode], _properties: Any) -> None:
        refused = [topic for topic, reason in zip(self._topics, reasons, strict=False) if reason.value != 1]
        if self._ack_filter in refused:  # alerts must go out even where they cannot be answered
            log.warning("%s refused %s, so nobody can acknowledge over MQTT", self._endpoint, self._ack_filter)
        denied = ", ".join(topic for topic in refused if topic != self._ack_filter)
        self._resolve(UserError(f"{self._endpoint} refused a QoS 1 subscription to {denied}") if denied else None)

    def _on_input(self, topic: str, payload: bytes, retained: bool, mid: int) -> None:
        # Reading goes on during a pause, because pings and confirmations share the socket with input.
        if not self.overflowed and (not self._inbox.paused or self._inbox.room.is_set()):
            self._inbox.add(Incoming(topic, payload, retained, (self, mid) if mid else None))
        elif not self.overflowed:
            self.overflowed = True
            log.warning("input is being left with the broker until the engine has room; QoS 0 input is lost meanwhile")

    def _on_puback(self, mid: int) -> None:
        self._in_flight.pop(mid, None)
        on_sent = self._on_sent.pop(mid, None)
        if self._backlog or self._first:
            self._send_backlog()
        if on_sent:
            on_sent()

    def _send(self, topic: str, payload: bytes, retain: bool, on_sent: OnSent) -> None:
        mid = self._codec.send(topic, payload, retain)
        self._in_flight.pop(mid, None)  # the id of a discarded message has come round again
        self._in_flight[mid], self._on_sent[mid] = self._now, on_sent
        self._flush_soon()

    def _send_backlog(self) -> None:
        for backlog, limit in ((self._first, IN_FLIGHT + RESERVED), (self._backlog, IN_FLIGHT)):
            while backlog and self.accepted and len(self._in_flight) < limit:
                self._send(*backlog.popleft())

    def _resolve(self, error: Exception | None) -> None:
        """Complete `subscribed` with an error or with success, unless it is already done."""
        if self.subscribed.done():
            return
        if error:
            self.subscribed.set_exception(error)
        else:
            self.subscribed.set_result(None)

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        if self._codec.output:
            output, self._codec.output = self._codec.output, bytearray()
            if self._transport and not self._transport.is_closing():
                self._transport.write(output)
