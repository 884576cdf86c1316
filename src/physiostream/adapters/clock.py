"""The wall clock."""

from time import time_ns


def now() -> int:
    return time_ns() // 1_000_000
