"""Send and receive MQTT on raw sockets. Packets are built beforehand, so this takes almost no processor time."""

import socket
import struct
import threading
import time
from collections.abc import Iterable


def _packet(kind: int, body: bytes) -> bytes:
    length, size = bytearray(), len(body)
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([kind, *length, size]) + body


def _text(text: str) -> bytes:
    return struct.pack("!H", len(text)) + text.encode()


def publishes(messages: Iterable[tuple[str, bytes]]) -> list[bytes]:
    return [
        _packet(0x32, _text(f"physio/in/{subject}") + struct.pack("!H", number % 65535 + 1) + payload)
        for number, (subject, payload) in enumerate(messages)
    ]


class Wire:
    """This class holds one MQTT 3.1.1 connection."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=300)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb")
        self.socket.sendall(_packet(0x10, _text("MQTT") + b"\x04\x02\x00\x00" + _text("")))
        self._file.read(4)

    def send(self, packets: list[bytes], window: int = 500) -> None:
        """Publish at QoS 1, with two windows of messages in flight, and return once all are acknowledged."""
        owed = 0
        for start in range(0, len(packets), window):
            self.socket.sendall(b"".join(some := packets[start : start + window]))
            self._file.read(4 * owed)
            owed = len(some)
        self._file.read(4 * owed)

    def listen(self, topic: str) -> list[tuple[float, bytes]]:
        """Subscribe, and return a list that grows with each payload and the time when it came."""
        self.socket.sendall(_packet(0x82, b"\x00\x01" + _text(topic) + b"\x00"))
        heard: list[tuple[float, bytes]] = []
        threading.Thread(target=self._hear, args=(heard,), daemon=True).start()
        return heard

    def _hear(self, heard: list[tuple[float, bytes]]) -> None:
        try:
            while kind := self._file.read(1):
                size = shift = 0
                while (byte := self._file.read(1)[0]) >= 128:
                    size, shift = size | (byte & 127) << shift, shift + 7
                body = self._file.read(size | byte << shift)
                if kind[0] >> 4 == 3:
                    heard.append((time.perf_counter(), body[2 + int.from_bytes(body[:2]) :]))
        except OSError:
            pass  # the broker has gone, as it does after each run
