"""What other processes ask of the engine. `ask` leaves a row in the store, whose answer commits with its effects."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct
from zstandard import compress, decompress

from physiostream.adapters.errors import UserError
from physiostream.adapters.live.dead_letters import Failures
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.chunks import pack_samples, unpack_samples
from physiostream.adapters.store.location import Cluster, Place, visit_workers
from physiostream.adapters.store.outbox import MQTT
from physiostream.adapters.store.schema import Database, fact
from physiostream.monitor.alerts.lifecycle import Trigger
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.events import Reject
from physiostream.monitor.ingest.formats import FORMATS
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.times import END

ANSWER_TIMEOUT_S = 120
REQUESTS_AT_ONCE, _BYTES_AT_ONCE = 200, 2**16
IMPORT_NOTE = "import/"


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
        topic = "/".join(filter(None, [processor.config.mqtt.prefix, "in", self.subject, self.standard]))
        return _answered(processor.intake.take([Incoming(topic, self.payload)], now))


class Respond(Request):
    """Acknowledge a subject's open alerts, or snooze them. `rule` or `episode` narrows it."""

    rule: str | None = None
    episode: str | None = None
    snooze_ms: int | None = None
    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        desk = processor.engine.desk
        trigger: Literal[Trigger.ACKNOWLEDGE, Trigger.SNOOZE] = (
            Trigger.SNOOZE if self.snooze_ms else Trigger.ACKNOWLEDGE
        )
        chosen = [
            found
            for found in desk.open.get(self.subject, {}).values()
            if found.is_breaching
            and self.rule in (None, found.alert.rule)
            and self.episode in (None, found.alert.episode)
        ]
        for found in chosen:
            desk.respond(found, trigger, now + self.snooze_ms if self.snooze_ms else END)
        return Outcome(), Answer(len(chosen))


class Enrol(Request):
    enrolment: Enrolment

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        processor.engine.enrol(self.enrolment, now)
        return Outcome(), Answer(1)


class Erase(Request):
    changes_alerts: ClassVar[bool] = True

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        store, failures = processor.store, Failures(processor)
        names = {*store.series(self.subject, "readings"), *processor.engine.reading_names()}
        was_known = bool(store.newest(self.subject)) or self.subject in processor.engine.roster
        was_known = was_known or failures.has(self.subject)
        if was_known:  # a mistyped id must not be barred for good
            failures.drop_unowned()
            processor.engine.erase(self.subject, now)
            inputs = [f"in/{self.subject}", *(f"in/{self.subject}/{standard}" for standard in FORMATS)]
            for topic in (f"recent/{self.subject}", *(f"out/{self.subject}/{name}" for name in sorted(names)), *inputs):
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


class ImportedPart(Struct, array_like=True):
    """The key of a note that holds some of an import's samples. It says enough to list imports without reading them."""

    signal: str
    start: int
    first_device: str
    end: int
    count: int
    compressed: bool = False

    @classmethod
    def of(cls, key: str) -> "ImportedPart":
        return msgspec.json.decode(key, type=cls)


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
                part = ImportedPart(signal, new[0].time, new[0].device, new[-1].time, len(new), compressed=True)
                note = IMPORT_NOTE + self.name, self.subject, msgspec.json.encode(part).decode()
                processor.store.put_note(*note, compress(pack_samples(new)))
        return _answered(outcome)


class UndoImport(Request):
    name: str
    key: str

    def apply(self, processor: Processor, now: int) -> tuple[Outcome, Answer]:
        note = IMPORT_NOTE + self.name, self.subject, self.key
        data, part = processor.store.note(*note), ImportedPart.of(self.key)
        samples = (
            unpack_samples(decompress(data) if part.compressed else data, self.subject, part.signal) if data else []
        )
        processor.store.put_note(*note, None)
        return Outcome(), Answer(processor.engine.remove(samples, now))


def _answered(outcome: Outcome) -> tuple[Outcome, Answer]:
    return outcome, Answer.of(outcome)


AnyRequest = Post | Respond | Enrol | Erase | Recompute | Settle | Import | UndoImport
Ask = Callable[[list[AnyRequest]], list[Answer]]
decode_request = msgspec.msgpack.Decoder(AnyRequest).decode


def ask(database: Database, requests: list[AnyRequest], timeout_s: float = ANSWER_TIMEOUT_S) -> list[Answer]:
    """Have the running engine carry out `requests`, in order. Those that it has not reached in time are withdrawn."""
    if [request.subject for request in requests] == [COHORT] and (partitions := fact(database, "partitions")):
        # In a cluster, each partition has its own notices about the cohort.
        sql = "INSERT INTO requests (subject, body, part) SELECT ?, ?, generate_series(1, ?::INT) - 1 RETURNING number"
        rows = database.write(sql, COHORT, msgspec.msgpack.encode(requests[0]), partitions)
        return [Answer(sum(answer.count for answer in _answers(database, [number for (number,) in rows], timeout_s)))]
    sql = "INSERT INTO requests (subject, body) VALUES (?, ?) RETURNING number"
    numbers = [database.write(sql, request.subject, msgspec.msgpack.encode(request))[0][0] for request in requests]
    return _answers(database, numbers, timeout_s)


def _answers(database: Database, numbers: list[int], timeout_s: float) -> list[Answer]:
    database.commit()
    answers: list[Answer] = []
    try:
        for number in numbers:
            deadline, pause = time.monotonic() + timeout_s, 0.002
            while (answer := database.read("SELECT answer FROM requests WHERE number = ?", number)[0][0]) is None:
                if time.monotonic() > deadline:
                    raise unanswered(timeout_s)
                time.sleep(pause := min(1.3 * pause, 0.05))
            answers.append(msgspec.msgpack.decode(answer, type=Answer))
    finally:
        database.write_many("DELETE FROM requests WHERE number = ?", [(number,) for number in numbers])
        database.commit()
    return [answer.checked() for answer in answers]


def unanswered(timeout_s: float) -> UserError:
    return UserError(f"the engine did not answer within {timeout_s:.0f} s; see its log")


def how_many(bodies: Iterable[bytes]) -> int:
    """Of these requests, for one commit that does not hold up the engine for long."""
    sizes = [0, *accumulate(map(len, islice(bodies, REQUESTS_AT_ONCE)))]
    return sum(before < _BYTES_AT_ONCE for before in sizes[:-1])


def carry_out(processor: Processor, requests: list[AnyRequest], now: int) -> tuple[Outcome, list[Answer]]:
    together, answers = Outcome(), []
    for request in requests:
        outcome, answer = request.apply(processor, now)
        together.absorb(outcome)
        answers.append(answer)
    return together, answers


@contextmanager
def engine_at(place: Place, config_file: Path | None, *, create: bool = False) -> Iterator[Ask]:
    """Reach the store's engine if it is running, and else be its engine for the while."""
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.notify.notifier import queue_for_subscriptions
    from physiostream.adapters.store.sqlite import BusyError, own_store, visit_store
    from physiostream.adapters.store.store import Store

    with ExitStack() as stack:
        if isinstance(place, Cluster):
            yield partial(ask, stack.enter_context(closing(visit_workers(place))))
            return
        if not create:
            visit_store(place).close()
        try:
            processor = Processor(load_config(config_file), Store(stack.enter_context(own_store(place))))
        except BusyError:
            database = stack.enter_context(closing(visit_store(place)))
            yield partial(ask, database)
            return
        queue_for_subscriptions(processor)

        def ask_directly(requests: list[AnyRequest]) -> list[Answer]:
            answers: list[Answer] = []

            def work(now: int) -> Outcome:
                outcome, answers[:] = carry_out(processor, requests, now)
                return outcome

            processor.transact(work)
            return answers

        yield ask_directly
