"""An engine on a real store, driven by hand on a clock that the test owns."""

import tomllib
from pathlib import Path

import msgspec
from support import START

from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.exports import exported
from physiostream.adapters.store.schema import migrate
from physiostream.adapters.store.sqlite import Sqlite
from physiostream.adapters.store.store import Store
from physiostream.monitor.engine import Engine
from physiostream.monitor.ingest.intake import Intake
from physiostream.monitor.settings import Settings
from physiostream.monitor.times import MINUTE, SECOND


def at(minutes):
    return START + round(minutes * MINUTE)


def glucose(minutes, value, **more):
    return {"signal": "glucose", "time": at(minutes), "value": value, "unit": "mg/dL", **more}


class Timeline:
    """Times are minutes after START. `events` holds everything that it has told the world."""

    def __init__(self, config="", clock="wall"):
        database = Sqlite(Path(":memory:"))
        migrate(database)
        self.store, self.clock, self.now, self.events = Store(database), clock, START, []
        self.restart(config)

    def restart(self, config=None):
        if config is not None:
            self.settings = Settings(**tomllib.loads(config))
        self.store = Store(self.store.database)
        self.engine = Engine(self.settings, self.store, self.clock)
        self.intake = Intake(self.engine)

    def send(self, body, now=None, subject="p01"):
        self.now = self.now if now is None else at(now)
        payload = body if isinstance(body, bytes) else msgspec.json.encode(body)
        return self.keep(self.intake.take([Incoming(f"physio/in/{subject}", payload)], self.now))

    def stream(self, values, start=0, subject="p01", **more):
        """Glucose every five minutes, each sample sent as it is taken."""
        for step, value in enumerate(values):
            self.send(glucose(start + 5 * step, value, **more), start + 5 * step, subject)

    def wait(self, until=None):
        """Let the clock run on, by default just long enough for a rebuild."""
        self.now = self.now + 2 * SECOND if until is None else at(until)
        told = self.keep(self.engine.tick(self.now))
        return told + self.keep(self.engine.settle(self.now))

    def open_alert(self, rule="glucose_low"):
        return next((one for one in self.engine.alerts.all_open() if one.alert.rule == rule), None)

    def acknowledge(self):
        self.engine.alerts.acknowledge(self.open_alert(), self.now)
        self.store.commit()

    def snooze(self, until=1440):
        self.engine.alerts.snooze(self.open_alert(), at(until), self.now)
        self.store.commit()

    def keep(self, outcome):
        self.store.commit()
        self.events += (records := outcome.records())
        return records

    def told(self, kind, **fields):
        return [event for event in self.events if event["type"] == kind and fields.items() <= event.items()]

    def alerts(self, rule="glucose_low"):
        return [(alert["state"], alert["severity"]) for alert in self.told("alert", rule=rule)]

    def stored(self, what, **fields):
        return [record for record in exported(self.store, what) if fields.items() <= record.items()]
