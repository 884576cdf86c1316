"""Serve one client's connection to the embedded broker.

amqtt parses every packet except PUBLISH and PUBACK, which come by the thousand.
"""

import asyncio
import re
import struct
from collections import deque
from dataclasses import dataclass
from io import BytesIO
from typing import Any
from uuid import uuid4

from amqtt.adapters import BufferReader
from amqtt.errors import AMQTTError, CodecError, MQTTError, NoDataError
from amqtt.mqtt import connack, packet, packet_class
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.puback import PubackPacket
from amqtt.mqtt.pubcomp import PubcompPacket
from amqtt.mqtt.pubrec import PubrecPacket
from amqtt.mqtt.suback import SubackPacket
from amqtt.mqtt.unsuback import UnsubackPacket

from physiostream.adapters.live.inbox import Inbox
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.mqtt.embedded.access import Accounts, Filters
from physiostream.adapters.mqtt.embedded.quiet_log import QuietLog
from physiostream.adapters.mqtt.embedded.routing import Router
from physiostream.adapters.mqtt.embedded.server import CHUNK_BYTES, SIGN_IN_TIMEOUT_S, Server
from physiostream.adapters.mqtt.embedded.session import Message, PendingAck, Session
from physiostream.monitor.ingest.decode import MAX_PAYLOAD_BYTES

MAX_PACKET_BYTES = 4 * MAX_PAYLOAD_BYTES
"""Up to this size an oversized payload gets its reject and its PUBACK. Past it the connection is closed unread."""
MAX_CONTROL_BYTES = 2**17
"""This limits every packet but a PUBLISH, and so all that a client can send before it has signed in."""
MAX_TOPIC_LENGTH = 512
MAX_CLIENT_ID_BYTES = 512
"""A session is stored and listed under its id."""
UNANSWERED = 65_535
"""A client has no more message ids than this."""
SUBSCRIPTION_REFUSED = 0x80
ACK_HEADERS = {1: PubackPacket.build(1).to_bytes()[:2], 2: PubrecPacket.build(1).to_bytes()[:2]}
TOPIC = re.compile(r"[^+#\0]+")
TOPIC_FILTER = re.compile(r"((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)")
MALFORMED = (AMQTTError, MQTTError, CodecError, NoDataError, ValueError, struct.error)


class RefusalError(Exception):
    """The broker closes the connection, for a cause that belongs in the operator's log."""


@dataclass(frozen=True)
class BrokerState:
    """This holds what all of the broker's connections share."""

    accounts: Accounts
    inputs: Filters
    inbox: Inbox
    router: Router
    server: Server
    log: QuietLog
    connections: dict[tuple[str, str], "ClientConnection"]


class Stream:
    """A stream serves small reads from one large chunk, so that only the reads that wait need a timeout."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self.timeout_s: float | None = None
        self._reader = reader
        self._chunk = BytesIO()

    async def read(self, n: int) -> bytes:
        """Return exactly `n` bytes, or raise `EOFError` if the client hangs up first."""
        data = self._chunk.read(n)
        if len(data) == n:
            return data
        whole = bytearray(data)
        while len(whole) < n:
            async with asyncio.timeout(self.timeout_s):
                chunk = await self._reader.read(CHUNK_BYTES)
            if not chunk:
                raise EOFError
            self._chunk = BytesIO(chunk)
            whole += self._chunk.read(n - len(whole))
        return bytes(whole)


class ClientConnection:
    """A connection reads one client's packets, while a second task sends its acknowledgements and messages."""

    session: Session

    def __init__(self, broker: BrokerState, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._broker, self._stream, self._writer = broker, Stream(reader), writer
        self._acks: deque[PendingAck] = deque()
        self._will: tuple[Message, bool] | None = None
        self._has_output = asyncio.Event()
        self._known_topics: dict[str, bool] = {}
        self._replaced = False

    async def serve(self) -> None:
        """Sign the client in, and handle its packets until it disconnects."""
        async with asyncio.timeout(SIGN_IN_TIMEOUT_S):
            await self._connect()
        sender = asyncio.create_task(self._send_forever())
        try:
            while await self._handle(await self._header()):
                pass
        finally:
            sender.cancel()
            self._leave()

    @property
    def is_idle(self) -> bool:
        """Return whether everything for this client has been sent and confirmed."""
        return self.session.is_idle and not self._has_output.is_set()

    async def _header(self) -> Any:
        first, digit = await self._stream.read(2)
        size, shift = digit & 127, 7
        while digit > 127:
            if shift > 21:
                raise ValueError("the length has over four bytes")
            (digit,) = await self._stream.read(1)
            size, shift = size | (digit & 127) << shift, shift + 7
        header = packet.MQTTFixedHeader(first >> 4, first & 15, size)
        limit = MAX_PACKET_BYTES if header.packet_type == packet.PUBLISH else MAX_CONTROL_BYTES
        if header.remaining_length > limit:
            raise RefusalError(f"it sent a packet of {header.remaining_length} bytes; the limit is {limit}")
        return header

    async def _body(self, header: Any) -> bytes:
        body = await self._stream.read(header.remaining_length)
        if self._replaced:
            raise EOFError
        return body

    async def _decode(self, header: Any) -> Any:
        return await packet_class(header).from_stream(BufferReader(await self._body(header)), header)

    async def _connect(self) -> None:
        header = await self._header()
        if header.packet_type != packet.CONNECT:
            raise RefusalError("it did not begin with an MQTT CONNECT")
        request = await self._decode(header)
        if (request.proto_name, request.proto_level) != ("MQTT", 4):
            raise self._refuse(connack.UNACCEPTABLE_PROTOCOL_VERSION, "the embedded broker speaks only MQTT 3.1.1")
        certificate = self._writer.get_extra_info("peercert")
        rights = self._broker.accounts.sign_in(request.username, request.password, certificate)
        if rights is None:
            raise self._refuse(connack.NOT_AUTHORIZED, "its username, password or certificate fits no account")
        if request.will_flag:
            if not _fits(TOPIC, request.will_topic) or not rights.may_write(request.will_topic):
                raise self._refuse(connack.NOT_AUTHORIZED, "its will is for a topic that it may not write")
            will = Message(request.will_topic, bytes(request.will_message or b""), min(request.will_qos, 1))
            self._will = (will, request.will_retain_flag)
        has_id, persistent = not request.payload.client_id_is_random, not request.clean_session_flag
        if persistent and not has_id:
            raise self._refuse(connack.IDENTIFIER_REJECTED, "a persistent session needs a client id")
        if len(request.client_id.encode()) > MAX_CLIENT_ID_BYTES:
            raise self._refuse(connack.IDENTIFIER_REJECTED, f"its client id has over {MAX_CLIENT_ID_BYTES} bytes")
        session = Session(rights, request.client_id if has_id else uuid4().hex, persistent, self._broker.log)
        self._require_room(session)
        self._stream.timeout_s = 1.5 * request.keep_alive or None
        self._join(session)

    def _require_room(self, new: Session) -> None:
        """Refuse the client if the broker is full. One that replaces its own connection needs no room."""
        broker, old = self._broker, self._broker.router.sessions.get(new.key)
        others = 0 if new.key in broker.connections else len(broker.connections)
        if not broker.server.admit(others, takes_alerts=bool(old and old.alerts)):
            self._writer.write(connack.ConnackPacket.build(0, connack.SERVER_UNAVAILABLE).to_bytes())
            broker.log.warning("refused a client: the embedded broker takes %d connections", broker.server.cap)
            raise EOFError

    def _refuse(self, code: int, cause: str) -> RefusalError:
        self._writer.write(connack.ConnackPacket.build(0, code).to_bytes())
        return RefusalError(cause)

    def _join(self, new: Session) -> None:
        """Start or resume the client's session, closing any earlier connection that has it."""
        if earlier := self._broker.connections.get(new.key):
            earlier._replaced = True
            earlier._leave()
            earlier._writer.transport.abort()
        self.session = self._broker.router.join(new)
        self.session.wake = self._has_output.set
        self._broker.connections[new.key] = self
        self._writer.write(connack.ConnackPacket.build(self.session is not new, connack.CONNECTION_ACCEPTED).to_bytes())
        self._writer.write(b"".join(self.session.unconfirmed()))
        self._has_output.set()

    def _leave(self) -> None:
        if self._broker.connections.get(self.session.key) is self:
            del self._broker.connections[self.session.key]
            self._broker.router.leave(self.session)
            if self._will:
                message, retain = self._will
                self._accept(message, retain, None, message.topic in self._broker.inputs)

    async def _handle(self, header: Any) -> bool:
        """Handle one packet, and return whether the connection goes on."""
        if header.packet_type == packet.PUBLISH:
            await self._on_publish(header)
            return True
        if header.packet_type == packet.PUBACK and header.remaining_length == 2:
            self.session.confirm(int.from_bytes(await self._body(header)))
            self._has_output.set()
            return True
        request = await self._decode(header)
        match header.packet_type:
            case packet.PUBREL:
                self.session.unreleased.pop(request.packet_id.to_bytes(2), None)
                await self._reply(PubcompPacket.build(request.packet_id))
            case packet.SUBSCRIBE:
                codes = [self._subscribe(topic_filter, min(qos, 1)) for topic_filter, qos in request.payload.topics]
                await self._broker.router.save_subscriptions()
                await self._reply(SubackPacket.build(request.variable_header.packet_id, codes))
            case packet.UNSUBSCRIBE:
                for topic_filter in request.payload.topics:
                    self._broker.router.unsubscribe(self.session, topic_filter)
                await self._reply(UnsubackPacket.build(request.variable_header.packet_id))
            case packet.PINGREQ:
                await self._reply(PingRespPacket.build())
            case packet.DISCONNECT:
                self._will = None
                return False
            case _:
                raise RefusalError("it sent a packet that the protocol does not allow there")
        self._has_output.set()
        return True

    async def _on_publish(self, header: Any) -> None:
        if not self._broker.inbox.room.is_set():  # the socket fills, and so TCP pushes back on the client
            async with asyncio.timeout(self._stream.timeout_s):
                while not self._broker.inbox.room.is_set():
                    await self._broker.inbox.room.wait()
        qos, retain = header.flags >> 1 & 3, bool(header.flags & 1)
        if qos > 2 or len(self._acks) >= UNANSWERED:
            raise RefusalError("it sent a PUBLISH that the protocol does not allow")
        topic, packet_id, payload = _split_publish(await self._body(header), qos)
        is_input, ack = self._is_input(topic), None
        if qos == 2 and (first := self.session.unreleased.get(packet_id)):  # a resend, which is only answered
            first.wake = self._has_output.set
            self._acks.append(first)
            self._has_output.set()
            return
        if qos:
            self._acks.append(ack := PendingAck(ACK_HEADERS[qos] + packet_id, self._has_output.set, not is_input))
            if qos == 2:
                self.session.unreleased[packet_id] = ack
            if ack.ready:
                self._has_output.set()
        if is_input is not None:
            self._accept(Message(topic, payload, min(qos, 1)), retain, ack, is_input)

    def _is_input(self, topic: str) -> bool | None:
        """Return whether the topic is the engine's input, or None if its message must be confirmed and ignored.

        A topic that this client may not write closes the connection, since a PUBACK would say that it was stored.
        An acknowledgement does not: a pager would resend it at each reconnection, and so lose its own alerts.
        """
        if topic not in self._known_topics:
            rights = self.session.rights
            if rights.is_ack(topic) and not rights.may_write(topic):
                self._broker.log.warning("ignored %.100r: the account %r may not acknowledge it", topic, rights.name)
                return None
            if not _fits(TOPIC, topic) or not rights.may_write(topic):
                raise RefusalError(f"it may not publish to {topic[:100]!r}")
            if len(self._known_topics) >= 10_000:
                self._known_topics.clear()
            self._known_topics[topic] = topic in self._broker.inputs
        return self._known_topics[topic]

    def _accept(self, message: Message, retain: bool, ack: PendingAck | None, is_input: bool) -> None:
        if is_input:
            self._broker.inbox.add(Incoming(message.topic, message.payload, token=ack))
            self._broker.inbox.drain_soon()
        if retain:
            self._broker.router.retain(message, from_client=True)
        self._broker.router.route(message)

    def _subscribe(self, topic_filter: str, qos: int) -> int:
        granted = _fits(TOPIC_FILTER, topic_filter) and self._broker.router.subscribe(self.session, topic_filter, qos)
        return qos if granted else SUBSCRIPTION_REFUSED

    async def _reply(self, reply: Any) -> None:
        self._writer.write(reply.to_bytes())
        async with asyncio.timeout(self._stream.timeout_s):
            await self._writer.drain()

    async def _send_forever(self) -> None:
        while await self._has_output.wait() and not self._writer.is_closing():
            output = bytearray()
            while self._acks and self._acks[0].ready:
                output += self._acks.popleft().packet
            while len(output) < CHUNK_BYTES and (outgoing := self.session.next_packet()):
                output += outgoing
            if len(output) < CHUNK_BYTES:
                self._has_output.clear()
            self._writer.write(output)
            try:
                await self._writer.drain()
            except OSError:
                return  # the reading side meets the same error


def _split_publish(body: bytes, qos: int) -> tuple[str, bytes, bytes]:
    """Return the topic, message id and payload.

    amqtt would let a topic that is not UTF-8 through under another name.
    """
    topic_end = 2 + int.from_bytes(body[:2])
    id_end = topic_end + 2 if qos else topic_end
    if id_end > len(body):
        raise ValueError("the packet is cut short")
    return body[2:topic_end].decode(), body[topic_end:id_end], body[id_end:]


def _fits(pattern: re.Pattern[str], topic: str | None) -> bool:
    return topic is not None and 0 < len(topic) <= MAX_TOPIC_LENGTH and pattern.fullmatch(topic) is not None
