"""Use paho's client as a state machine over bytes, so that asyncio can own the socket.

This is the only module that touches paho's private names. paho still frames, encodes and decodes every packet, and
keeps the connection alive. Left out is what it builds around each message for threads and for MQTT 5 (a lock, a
condition, a reason code, properties), with which a publish costs about four times as much.
"""

from collections.abc import Callable
from io import BytesIO
from typing import Any

from paho.mqtt import _packet, client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

SUCCESS = MQTTErrorCode.MQTT_ERR_SUCCESS


class _NoSocket:
    def setblocking(self, flag: bool) -> None: ...

    def close(self) -> None: ...


class PahoCodec(client.Client):
    """A codec speaks MQTT 3.1.1 for one connection of a persistent session.

    Bytes go in through `feed`, and come out in `output`.
    """

    def __init__(
        self, client_id: str, on_input: Callable[[str, bytes, bool, int], None], on_puback: Callable[[int], None]
    ) -> None:
        """`on_input` takes the topic, payload, retained flag and message id, which is 0 at QoS 0."""
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, clean_session=False, reconnect_on_failure=False, manual_ack=True
        )
        self.output = bytearray()
        self._on_input = on_input
        self._on_puback = on_puback

    def feed(self, data: memoryview) -> bool:
        """Handle the bytes that arrived, and return whether the connection can go on."""
        stream, size = BytesIO(data), len(data)

        def receive(bufsize: int) -> bytes:
            if part := stream.read(bufsize):
                return part
            raise BlockingIOError

        self._sock_recv = receive  # type: ignore[method-assign]
        while stream.tell() < size:
            if self._packet_read() > 0:
                return False
        return True

    def send(self, topic: str, payload: bytes, retain: bool) -> int:
        """Publish once at QoS 1, and return the message id. The caller keeps fewer than 65,535 in flight."""
        mid = self._mid_generate()
        self._send_publish(mid, topic.encode(), payload, 1, retain)
        return mid

    def _create_socket(self) -> Any:
        return _NoSocket()

    def _packet_queue(
        self, command: int, packet: bytes | bytearray, mid: int, qos: int, info: Any = None
    ) -> MQTTErrorCode:
        self.output += packet
        return SUCCESS

    def _handle_publish(self) -> MQTTErrorCode:
        packet = _packet.decode_publish(self._in_packet["command"], self._in_packet["packet"], self._protocol)
        self._on_input(packet.topic.decode(errors="replace"), bytes(packet.payload), packet.retain, packet.mid)
        return SUCCESS

    def _handle_pubackcomp(self, cmd: str) -> MQTTErrorCode:
        self._on_puback(int.from_bytes(self._in_packet["packet"]))
        return SUCCESS
