"""Read the wall clock."""

from time import time_ns


def now() -> int:
    """Return the time in Unix milliseconds."""
    return time_ns() // 1_000_000
