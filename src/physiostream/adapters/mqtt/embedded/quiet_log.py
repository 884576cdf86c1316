"""Log what clients can cause by the thousand, without filling the log."""

import logging
import time
from collections import Counter

log = logging.getLogger(__name__)

INTERVAL_S = 10
"""Each kind of warning is logged at most this often. A refused client tries again and again."""


class QuietLog:
    """A quiet log gives the first warning of each kind at once, and counts those that follow it closely."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}
        self._skipped: Counter[str] = Counter()

    def warning(self, template: str, *values: object) -> None:
        """Log a warning, unless one with the same template has just been logged."""
        if (now := time.monotonic()) < self._quiet_until.get(template, 0):
            self._skipped[template] += 1
            return
        self._quiet_until[template] = now + INTERVAL_S
        skipped = self._skipped.pop(template, 0)
        log.warning(template + (f" (and {skipped} more like this since the last)" if skipped else ""), *values)
