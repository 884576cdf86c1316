"""What other processes ask of the engine. `ask` leaves a row in the store, whose answer commits with its effects."""

from collections.abc import Callable
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from physiostream.adapters.errors import UserError
from physiostream.adapters.live.dead_letters import DeadLetters
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.chunks import unpack_samples
from physiostream.adapters.store.import_copies import keep_copy, take_copy
from physiostream.adapters.store.outbox import MQTT
from physiostream.monitor.alerts.lifecycle import Trigger
from physiostream.monitor.events import Reject
from physiostream.monitor.ingest.formats import FORMATS
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.times import END
from physiostream.monitor.topics import RELATIVE


class Answer(Struct, omit_defaults=True):
    count: int = 0
    """How many samples, alerts or subjects it changed."""
    duplicates: int = 0
    skipped: int = 0
    rejects: list[Reject] = []
    error: str = ""

    @classmethod
    def of(cls, outcome: Outcome) -> "Answer":
        rejects = [event for event in outcome.events if isinstance(event, Reject)]
        return cls(len(outcome.stored), outcome.duplicates, outcome.skipped, rejects)

    def checked(self) -> "Answer":
        if self.error:
            raise UserError(self.error)
        return self


class Request(Struct, tag=True):
    """Each is about one subject, so that it can go to the engine that has that subject."""

    subject: str
    changes_alerts: ClassVar[bool] = False

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        raise NotImplementedError


class Post(Request):
    """A message that came by another way than the broker. `standard` is "senml", "fhir", "omh" or none."""

    payload: bytes
    standard: str = ""

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        topic = processor.config.mqtt.topics.samples(self.subject, self.standard)
        return _answered(processor.intake.take([Incoming(topic, self.payload)], now))


class Respond(Request):
    """Acknowledge a subject's open alerts, or snooze them. `rule` or `episode` narrows it."""

    rule: str | None = None
    episode: str | None = None
    snooze_ms: int | None = None
    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        alerts = processor.engine.alerts
        trigger: Literal[Trigger.ACKNOWLEDGE, Trigger.SNOOZE] = (
            Trigger.SNOOZE if self.snooze_ms else Trigger.ACKNOWLEDGE
        )
        chosen = [
            found
            for found in alerts.open.get(self.subject, {}).values()
            if found.is_breaching
            and self.rule in (None, found.alert.rule)
            and self.episode in (None, found.alert.episode)
        ]
        for found in chosen:
            alerts.respond(found, trigger, now + self.snooze_ms if self.snooze_ms else END)
        return Outcome(), Answer(len(chosen))


class Enrol(Request):
    enrolment: Enrolment

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        processor.engine.enrol(self.enrolment, now)
        return Outcome(), Answer(1)


class Erase(Request):
    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        store, dead_letters = processor.store, DeadLetters(processor)
        names = {*store.series(self.subject, "readings"), *processor.engine.reading_names()}
        was_known = bool(store.newest(self.subject)) or self.subject in processor.engine.roster
        was_known = was_known or dead_letters.has(self.subject)
        if was_known:  # a mistyped id must not be barred for good
            dead_letters.drop_unowned()
            processor.engine.erase(self.subject, now)
            inputs = [RELATIVE.samples(self.subject, standard) for standard in ("", *FORMATS)]
            readings = [RELATIVE.event("reading", self.subject, name) for name in sorted(names)]
            for topic in (RELATIVE.event("recent", self.subject), *readings, *inputs):
                processor.outbox.add(MQTT, self.subject, topic, b"")  # the publisher knows the prefix
        return Outcome(), Answer(int(was_known))


class Recompute(Request):
    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        outcome = processor.engine.recompute(self.subject, now)
        return outcome, Answer(sum(len(readings.rows) for readings in outcome.readings))


class Settle(Request):
    """Do the subject's waiting rebuilds now."""

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        return processor.engine.settle(now, self.subject), Answer()


class Import(Request):
    """Samples from a file, packed by signal. Those that are new are noted under `name`, for `UndoImport`."""

    name: str
    samples: dict[str, bytes]

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        samples = [one for signal, data in self.samples.items() for one in unpack_samples(data, self.subject, signal)]
        outcome = processor.engine.feed(samples, now, notify=False)
        for signal in self.samples:
            # An edit is not undone: taking it out would not bring back what it replaced.
            if new := [one for one in outcome.stored if one.signal == signal and one.action is None]:
                keep_copy(processor.store, self.name, new)
        return _answered(outcome)


class UndoImport(Request):
    name: str
    key: str

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        samples = take_copy(processor.store, self.name, self.subject, self.key)
        return Outcome(), Answer(processor.engine.remove(samples, now))


def _answered(outcome: Outcome) -> tuple[Outcome, Answer]:
    return outcome, Answer.of(outcome)


AnyRequest = Post | Respond | Enrol | Erase | Recompute | Settle | Import | UndoImport
Ask = Callable[[list[AnyRequest]], list[Answer]]
decode_request = msgspec.msgpack.Decoder(AnyRequest).decode


def carry_out(processor: Processor, requests: list[AnyRequest], now: int) -> tuple[Outcome, list[Answer]]:
    together, answers = Outcome(), []
    for request in requests:
        outcome, answer = request.apply(processor, now)
        together.absorb(outcome)
        answers.append(answer)
    return together, answers
