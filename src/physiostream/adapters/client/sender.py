"""Send one subject's spooled samples until each has its receipt."""

import asyncio
import logging
from contextlib import suppress

import msgspec

from physiostream.adapters.client.connection import Connection
from physiostream.adapters.client.spool import Spool
from physiostream.monitor.events import Receipt, Reject
from physiostream.monitor.topics import Topics

log = logging.getLogger(__name__)

FIRST_RESEND_S, LONGEST_RESEND_S = 2.0, 60.0


class Sender:
    """A sender publishes one subject's samples, one message at a time.

    So they arrive in order, and an absent engine's queue does not fill.
    """

    def __init__(self, subject: str, topics: Topics, spool: Spool, connection: Connection) -> None:
        self._subject, self._topics, self._spool, self._connection = subject, topics, spool, connection
        self._has_work, self._send_next = asyncio.Event(), asyncio.Event()
        self._last_sent = 0
        self.idle = asyncio.Event()

    def wake(self) -> None:
        """Signal that the spool has new samples."""
        self.idle.clear()
        self._has_work.set()

    def resend_now(self) -> None:
        """Stop waiting for the receipt, and send the message again."""
        self._send_next.set()

    async def run(self) -> None:
        """Send whenever samples wait, until this task is cancelled."""
        handlers = {"receipt": self._on_receipt, "reject": self._on_reject}
        with self._connection.listening({self._topics.event(kind, self._subject): on for kind, on in handlers.items()}):
            while True:
                await self._has_work.wait()
                await self._drain()
                self._has_work.clear()
                self.idle.set()

    async def _drain(self) -> None:
        timeout_s = FIRST_RESEND_S
        while self._spool.oldest(self._subject) is not None:
            payload, self._last_sent = self._spool.message(self._subject)
            self._send_next.clear()
            self._connection.publish(self._topics.samples(self._subject), payload)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._send_next.wait()
            if not self._send_next.is_set() and timeout_s == 2 * FIRST_RESEND_S:
                log.warning("%s: no receipt yet; is the engine running, and may this account write?", self._subject)
            timeout_s = FIRST_RESEND_S if self._send_next.is_set() else min(2 * timeout_s, LONGEST_RESEND_S)

    def _on_receipt(self, payload: bytes) -> None:
        if count := self._spool.apply_receipt(msgspec.json.decode(payload, type=Receipt)):
            log.warning("%s: the engine refused %d samples", self._subject, count)
        oldest = self._spool.oldest(self._subject)
        if oldest is None or oldest > self._last_sent:
            self._send_next.set()

    def _on_reject(self, payload: bytes) -> None:
        reject = msgspec.json.decode(payload, type=Reject)
        if self._spool.refuse(reject):
            log.warning("%s: the engine refused a sample: %s", self._subject, reject.reason)
