"""Buffer the messages that a transport has received, and hand them to its listener in batches."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from physiostream.adapters.live.transport import Incoming

log = logging.getLogger(__name__)

BATCH_MESSAGES = 20_000
BATCH_BYTES = 2 * 2**20
"""A batch ends at either limit, so that one commit holds up the loop for under a second.

Only a backlog reaches the limits, and it drains several times as fast when each subject has a few messages in a batch.
"""

HELD_MESSAGES = 20_000
HELD_BYTES = 32 * 2**20
"""At most this much input may wait during a pause."""


class Inbox:
    """An inbox hands over the messages that have arrived, in order and in batches."""

    def __init__(self, deliver: Callable[[list[Incoming]], None], hang_up: Callable[[], None]) -> None:
        """If `deliver` raises, `hang_up` ends the connections: only then is unacknowledged input sent again."""
        self.paused = False
        self.room = asyncio.Event()
        """This event is set while the inbox is below its limits. The transport must check it before it adds more."""
        self.room.set()
        self._deliver, self._hang_up = deliver, hang_up
        self._held: deque[Incoming] = deque()
        self._bytes = 0
        self._due = False

    def add(self, message: Incoming) -> None:
        """Queue a message for the next batch."""
        self._held.append(message)
        self._bytes += len(message.payload)
        if self._bytes >= HELD_BYTES or len(self._held) >= HELD_MESSAGES:
            self.room.clear()

    def discard(self, unwanted: Callable[[Incoming], bool]) -> None:
        """Drop the waiting messages for which `unwanted` is true."""
        held, self._held, self._bytes = self._held, deque(), 0
        self.room.set()
        for message in held:
            if not unwanted(message):
                self.add(message)

    def resume(self) -> None:
        """End a pause, and hand over whatever arrived during it."""
        self.paused = False
        self.drain_soon()

    def drain_soon(self) -> None:
        """Drain after this turn of the loop, so that other sockets' input shares the commit."""
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self.drain)

    def drain(self) -> None:
        """Hand over every waiting message now, unless the inbox is paused."""
        self._due = False
        while self._held and not self.paused:
            try:
                self._deliver(self._batch())
            except Exception:
                log.exception("a batch of messages could not be handled, and was not acknowledged")
                self._hang_up()

    def _batch(self) -> list[Incoming]:
        batch, size = [], 0
        for _ in range(min(len(self._held), BATCH_MESSAGES)):
            batch.append(message := self._held.popleft())
            size += len(message.payload)
            if size >= BATCH_BYTES:
                break
        self._bytes -= size
        if self._bytes < HELD_BYTES and len(self._held) < HELD_MESSAGES:
            self.room.set()
        return batch
