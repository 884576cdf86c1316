"""This module defines the requests that other processes can make of the engine, and carries them out.

Requests are stored with their class names as tags, so those names and their fields must not change.
"""

from collections.abc import Callable
from typing import ClassVar

import msgspec
from msgspec import Struct

from physiostream.adapters.errors import UserError
from physiostream.adapters.live.dead_letters import DeadLetters
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.chunks import unpack_samples
from physiostream.adapters.store.import_copies import keep_copy, take_copy
from physiostream.adapters.store.outbox import MQTT
from physiostream.monitor.events import Reject
from physiostream.monitor.ingest.formats import FORMATS
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.topics import RELATIVE


class Answer(Struct, omit_defaults=True):
    """An answer says what a request did, or why it failed."""

    count: int = 0
    """The request changed this many samples, readings, alerts or subjects."""
    duplicates: int = 0
    skipped: int = 0
    rejects: list[Reject] = []
    error: str = ""

    @classmethod
    def of(cls, outcome: Outcome) -> "Answer":
        """Return the answer that summarises what happened to some samples."""
        rejects = [event for event in outcome.events if isinstance(event, Reject)]
        return cls(len(outcome.stored), outcome.duplicates, outcome.skipped, rejects)

    def checked(self) -> "Answer":
        """Return this answer, or raise its error as a `UserError`."""
        if self.error:
            raise UserError(self.error)
        return self


class Request(Struct, tag=True):
    """A request concerns one subject, so that it can be routed to the engine that owns that subject."""

    subject: str
    changes_alerts: ClassVar[bool] = False

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Carry out the request inside the open transaction. Return what to publish, and the caller's answer."""
        raise NotImplementedError


class Post(Request):
    """Submit a message that did not come through the broker. `standard` is "senml", "fhir", "omh" or empty."""

    payload: bytes
    standard: str = ""

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Take in the payload as if it had arrived on the subject's input topic."""
        topic = processor.config.mqtt.topics.samples(self.subject, self.standard)
        return _answered(processor.intake.take([Incoming(topic, self.payload)], now))


class Respond(Request):
    """Acknowledge a subject's open alerts, or snooze them. Setting `rule` or `episode` selects only some of them."""

    rule: str | None = None
    episode: str | None = None
    snooze_ms: int | None = None
    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Respond to each selected alert that is still breaching, and count them."""
        alerts = processor.engine.alerts
        chosen = [
            found
            for found in alerts.open.get(self.subject, {}).values()
            if found.is_breaching
            and self.rule in (None, found.alert.rule)
            and self.episode in (None, found.alert.episode)
        ]
        for found in chosen:
            if self.snooze_ms:
                alerts.snooze(found, now + self.snooze_ms, now)
            else:
                alerts.acknowledge(found, now)
        return Outcome(), Answer(len(chosen))


class EndSnooze(Request):
    """End a subject's snoozes early. Setting `rule` selects only that rule's."""

    rule: str | None = None
    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """End each selected snooze, which sends its alert again if it still breaches, and count them."""
        own, outcome = processor.engine.alerts.open.get(self.subject, {}).values(), Outcome()
        chosen = [found for found in own if found.is_snoozed and self.rule in (None, found.alert.rule)]
        for found in chosen:
            processor.engine.timers.end_snooze(found, now, outcome.events)
        return outcome, Answer(len(chosen))


class Enrol(Request):
    """Add a subject to the roster, or update their entry."""

    enrolment: Enrolment

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Pass the enrolment to the engine."""
        processor.engine.enrol(self.enrolment, now)
        return Outcome(), Answer(1)


class Erase(Request):
    """Delete all of a subject's data, and refuse their samples until they are enrolled again."""

    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Erase the subject if the store knows them, and queue empty messages to clear their retained topics."""
        store, dead_letters = processor.store, DeadLetters(processor)
        names = {*store.series(self.subject, "readings"), *processor.engine.reading_names()}
        was_known = bool(store.newest(self.subject)) or self.subject in processor.engine.roster
        was_known = was_known or self.subject in processor.engine.alerts.open or dead_letters.has(self.subject)
        if was_known:  # a mistyped id must not be barred for good
            dead_letters.drop_unowned()
            processor.engine.erase(self.subject, now)
            inputs = [RELATIVE.samples(self.subject, standard) for standard in ("", *FORMATS)]
            readings = [RELATIVE.event("reading", self.subject, name) for name in sorted(names)]
            for topic in (RELATIVE.event("recent", self.subject), *readings, *inputs, RELATIVE.ack(self.subject)):
                processor.outbox.add(MQTT, self.subject, topic, b"")  # the publisher knows the prefix
        return Outcome(), Answer(int(was_known))


class PublishTest(Request):
    """Publish a test alert on a subscription's topic."""

    topic: str
    body: bytes
    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Put the alert in the outbox, from which it leaves as any other does."""
        processor.outbox.add(MQTT, self.subject, self.topic, self.body)
        return Outcome(), Answer(1)


class Recompute(Request):
    """Compute a subject's readings again from their samples, with the current settings."""

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Rebuild the subject's tracks, and count the readings."""
        outcome = processor.engine.recompute(self.subject, now)
        return outcome, Answer(sum(len(readings.rows) for readings in outcome.readings))


class Settle(Request):
    """Do the subject's waiting rebuilds now."""

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Run the rebuilds without waiting for late samples to pause."""
        return processor.engine.settle(now, self.subject), Answer()


class Import(Request):
    """Add samples from a file, packed by signal. The new ones are recorded under `name`, for `UndoImport`."""

    name: str
    samples: dict[str, bytes]

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Feed the samples to the engine without notifying anybody, and keep a copy of the new ones."""
        samples = [one for signal, data in self.samples.items() for one in unpack_samples(data, self.subject, signal)]
        outcome = processor.engine.feed(samples, now, notify=False)
        for signal in self.samples:
            # An edit is not undone: taking it out would not bring back what it replaced.
            if new := [one for one in outcome.stored if one.signal == signal and one.action is None]:
                keep_copy(processor.store, self.name, new)
        return _answered(outcome)


class UndoImport(Request):
    """Remove one part of the import `name`. `key` identifies the part."""

    name: str
    key: str

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        """Delete the part's copy, and remove the samples that it lists."""
        samples = take_copy(processor.store, self.name, self.subject, self.key)
        return Outcome(), Answer(processor.engine.remove(samples, now))


def _answered(outcome: Outcome) -> tuple[Outcome, Answer]:
    return outcome, Answer.of(outcome)


AnyRequest = Post | Respond | EndSnooze | Enrol | Erase | Recompute | Settle | Import | UndoImport | PublishTest
Ask = Callable[[list[AnyRequest]], list[Answer]]
"""Such a function has an engine carry out requests, and returns an answer for each."""
decode_request = msgspec.msgpack.Decoder(AnyRequest).decode


def carry_out(processor: Processor, requests: list[AnyRequest], now: int) -> tuple[Outcome, list[Answer]]:
    """Apply requests in order inside the open transaction. Return their combined outcome and their answers."""
    together, answers = Outcome(), []
    for request in requests:
        outcome, answer = request.apply(processor, now)
        together.absorb(outcome)
        answers.append(answer)
    return together, answers
