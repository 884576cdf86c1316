"""Notice when an outside broker has lost the engine's session, and with it any input that was queued there."""

import logging
from contextlib import suppress

from physiostream.adapters.live.processor import Processor
from physiostream.adapters.store.schema import StoreError, metadata, set_metadata
from physiostream.monitor.outcome import Outcome

log = logging.getLogger(__name__)

_KEY = "broker_session"


class SessionRecord:
    """This record keeps in the store which broker last gave the engine a session."""

    def __init__(self, processor: Processor) -> None:
        self._processor, self._broker = processor, str(processor.config.mqtt.endpoint())
        self._had_session = metadata(processor.store.database, _KEY) == self._broker

    def on_accepted(self, is_present: bool) -> None:
        """Take the Session Present flag of a new connection, and log a session that should have been there."""
        if self._had_session and not is_present:
            log.warning(
                "%s has lost the engine's session, so samples sent while the engine was away may be missing;"
                " check its session expiry and its persistence",
                self._broker,
            )
        self._had_session = True
        with suppress(StoreError):  # the service reports that, and the next connection tries again
            self._processor.transact(self._save)

    def _save(self, _now: int) -> Outcome:
        set_metadata(self._processor.store.database, _KEY, self._broker)
        return Outcome()
