"""Run the engine against its store, with one transaction for each piece of work."""

import secrets
import time
from collections.abc import Callable

import msgspec

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.transport import StoringBroker
from physiostream.adapters.store.health import Health
from physiostream.adapters.store.outbox import MQTT, Outbox
from physiostream.adapters.store.schema import metadata, set_metadata
from physiostream.adapters.store.store import Store
from physiostream.monitor.engine import Clock, Engine
from physiostream.monitor.events import Alert
from physiostream.monitor.ingest.intake import Intake
from physiostream.monitor.outcome import Outcome

Work = Callable[[int], Outcome]
"""Such a function takes the wall time in milliseconds, and returns what the engine did."""


class Processor:
    """A processor pairs an engine with its store, and keeps the two consistent when work fails."""

    def __init__(self, config: Config, store: Store, wanted_clock: Clock | None = None) -> None:
        """Load the engine from the store. Without `wanted_clock`, it runs on the clock that the store already has."""
        self.config, self.store, self.outbox = config, store, Outbox(store.database)
        self.engine = Engine(config, store, claim_clock(store, wanted_clock))
        self.intake = Intake(self.engine, config.mqtt.prefix, config.devices)
        self.health = Health(clock.now())
        self.store_id = metadata(store.database, "id") or secrets.token_hex(5)
        self.routes: list[Callable[[Alert, int], None]] = [self._post_alert]
        """Each is called inside the transaction with every live alert and the time, to put messages in the outbox."""
        self.broker: StoringBroker | None = None
        self._is_stale = False
        """This is true after a failed transaction, when the engine's memory may be ahead of the store."""
        set_metadata(store.database, "id", self.store_id)
        store.commit()

    def transact(self, work: Work) -> Outcome:
        """Commit all of `work`, or else raise and keep none of it, in the store or in memory.

        Its alerts enter the outbox in the same transaction, so a crash cannot store an alert and lose its delivery.
        """
        try:
            if self._is_stale:
                self.store.rollback()
                self.engine.reload()
                self.engine.silence.listen_from(clock.now())
            self._is_stale = True
            outcome = work(now := clock.now())
            for event in outcome.events:
                if isinstance(event, Alert):
                    for route in self.routes:
                        route(event, now)
            if self.broker:
                self.broker.before_commit(now)
            started = time.perf_counter()
            self.store.commit()
        except Exception:
            self.store.rollback()
            raise
        self._is_stale = False
        if self.broker:
            self.broker.after_commit()
        self.health.count(outcome, now, time.perf_counter() - started)
        return outcome

    def _post_alert(self, alert: Alert, now: int) -> None:
        topic = self.config.mqtt.topics.event("alert", alert.subject, alert.rule)
        self.outbox.add(MQTT, alert.subject, topic, msgspec.json.encode(alert))


def claim_clock(store: Store, wanted: Clock | None) -> Clock:
    """Record and return the store's clock. The first sample fixes it, so that simulated and real data cannot mix."""
    own: Clock = "samples" if metadata(store.database, "clock") == "samples" else "wall"
    if wanted not in (None, own) and store.subject_count():
        raise UserError(f"this store runs on the {own} clock; use --clock {own}, or another --data folder")
    set_metadata(store.database, "clock", wanted or own)
    return wanted or own
