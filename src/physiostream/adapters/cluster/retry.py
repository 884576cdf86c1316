"""Keep trying, and know when to stop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from nats.errors import Error as NatsError

log = logging.getLogger(__name__)

RETRY_S = 0.25
Result = TypeVar("Result")


class LogOnce:
    """Logs a fault once, however often it is met."""

    def __init__(self, what: str) -> None:
        self._what, self._last = what, ""

    def report(self, error: BaseException) -> None:
        if (cause := str(error) or type(error).__name__) != self._last:
            log.warning("%s: %s; trying again", self._what, cause)
        self._last = cause

    def clear(self) -> None:
        self._last = ""


async def retry_forever(what: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
    """JetStream answers nothing while it elects a leader."""
    trouble = LogOnce(what)
    while True:
        try:
            return await attempt()
        except (NatsError, TimeoutError) as error:
            trouble.report(error)
            await asyncio.sleep(RETRY_S)


async def cancel_all(tasks: Collection[asyncio.Task[None]]) -> None:
    """Cancel until they are done: both clients can swallow a cancellation that comes together with an answer."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=RETRY_S)
    await asyncio.gather(*tasks, return_exceptions=True)  # how they ended no longer matters
