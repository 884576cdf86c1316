"""Run a long job until a signal ends it."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


def run_until_stopped(job: Coroutine[Any, Any, None]) -> None:
    """Run `job` to its end. Ctrl-C and SIGTERM both cancel it, so that it can clean up."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for what it runs in the background
    with suppress(KeyboardInterrupt):
        asyncio.run(job)
