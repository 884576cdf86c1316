"""These helpers retry through a failover, log its errors once, and cancel tasks reliably."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from nats.errors import Error as NatsError

log = logging.getLogger(__name__)

RETRY_S = 0.25
Result = TypeVar("Result")


class LogOnce:
    """This logger reports a fault once, however often it repeats."""

    def __init__(self, what: str) -> None:
        self._what, self._last = what, ""

    def report(self, error: BaseException) -> None:
        """Log the error, unless it is the same as the last one."""
        if (cause := str(error) or type(error).__name__) != self._last:
            log.warning("%s: %s; trying again", self._what, cause)
        self._last = cause

    def clear(self) -> None:
        """Forget the last error, so that it is logged if it comes back."""
        self._last = ""


async def retry_forever(what: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Repeat `attempt` until it succeeds, and return its result. JetStream answers nothing while it elects a leader."""
    error_log = LogOnce(what)
    while True:
        try:
            return await attempt()
        except (NatsError, TimeoutError) as error:
            error_log.report(error)
            await asyncio.sleep(RETRY_S)


async def cancel_all(tasks: Collection[asyncio.Task[None]]) -> None:
    """Cancel tasks until they end. nats-py and aiomqtt can both swallow a cancellation that comes with an answer."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=RETRY_S)
    await asyncio.gather(*tasks, return_exceptions=True)  # how they ended no longer matters
