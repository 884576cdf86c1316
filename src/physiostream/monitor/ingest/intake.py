"""Intake turns messages into samples and rejects. MQTT, HTTP and `validate` all come this way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from physiostream.monitor.engine import Engine
from physiostream.monitor.events import Record, Reject
from physiostream.monitor.ingest.clockless import Clockless, UptimeResolver
from physiostream.monitor.ingest.decode import decode_fast, parse_payload
from physiostream.monitor.ingest.formats import FORMATS
from physiostream.monitor.ingest.formats.items import Untimed
from physiostream.monitor.ingest.formats.mapping import DeviceMapping, mapped_items
from physiostream.monitor.ingest.receipts import receipts
from physiostream.monitor.ingest.store_samples import is_corrected_otherwise
from physiostream.monitor.ingest.untimed import UntimedMessage, UntimedPlacer
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import SUBJECT_ID, RefusedError, Sample, checked_subject, parse_sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.topics import Topics

MAX_SAMPLES_A_MESSAGE = 100_000


class IncomingMessage(Protocol):
    """A message as a broker hands it over."""

    topic: str
    payload: bytes
    retained: bool


@dataclass(slots=True)
class _Batch:
    samples: list[Sample] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    clockless: list[tuple[str, Clockless, Record]] = field(default_factory=list)
    untimed: list[UntimedMessage] = field(default_factory=list)
    skipped: int = 0
    payload: bytes = b""
    is_retained: bool = False
    """These two are of the message that is being decoded."""


class Intake:
    """Decodes batches of messages, and feeds their samples to the engine."""

    def __init__(self, engine: Engine, prefix: str = "physio", devices: Sequence[DeviceMapping] = ()) -> None:
        self._engine, self._topics, self._devices = engine, Topics(prefix), devices
        self._boots = UptimeResolver(engine)
        self.topics = list(dict.fromkeys([self._topics.samples("#"), *(device.topic for device in devices)]))

    def take(self, messages: Iterable[IncomingMessage], now: int, arrived: int | None = None) -> Outcome:
        """Feed the engine. Bad input becomes rejects, and affects no other sample.

        `arrived` is for messages that were kept from earlier. An uptime or a relative time counts from then.
        """
        batch, sent = _Batch(), now if arrived is None else arrived
        for message in messages:
            if message.payload:  # an empty one clears a retained message
                batch.payload, batch.is_retained = message.payload, message.retained
                self._decode(message.topic, message.payload, sent, batch)
        if batch.clockless:
            times = self._boots.times([(subject, clockless) for subject, clockless, _ in batch.clockless], sent)
            for (subject, _, record), time in zip(batch.clockless, times, strict=True):
                _parse([record | {"time": time}], subject, batch)
        if placer := UntimedPlacer(self._engine, sent) if batch.untimed else None:
            batch.samples += placer.place(batch.untimed, batch.samples)
        if arrived is not None:
            self._refuse_second_corrections(batch)
        outcome = self._engine.feed(batch.samples, now)
        outcome.events[:0], outcome.skipped = batch.rejects, batch.skipped
        if batch.clockless:
            self._boots.save(outcome)
        if placer:
            placer.save()
        outcome.events += list(receipts(self._engine.log, batch.samples, outcome.events))
        self._engine.refusals.observe(outcome, now)
        return outcome

    def _refuse_second_corrections(self, batch: _Batch) -> None:
        """Refuse a retried message's correction where a newer one is stored."""
        samples, batch.samples = batch.samples, []
        for sample in samples:
            if is_corrected_otherwise(self._engine.log, sample):
                advice = "another correction was stored while this one was kept; send it again if it should stand"
                batch.rejects.append(sample.reject("conflict", advice))
            else:
                batch.samples.append(sample)

    def _decode(self, topic: str, payload: bytes, now: int, batch: _Batch) -> None:
        subject: str | None = None
        try:
            if self._devices and (items := mapped_items(self._devices, topic, payload)) is not None:
                _parse(items, None, batch)
                return
            if (named := self._topics.parse_input(topic)) is None:  # a session keeps earlier configs' subscriptions
                expected = self._topics.samples("SUBJECT")
                raise RefusedError("unknown_topic", f"{topic[:200]!r} is not {expected} or a device's topic")
            subject, standard = checked_subject(named.subject), named.standard
            samples = None if standard else decode_fast(payload, subject)
            if samples and len(samples) <= MAX_SAMPLES_A_MESSAGE:
                batch.samples += samples
            else:
                _parse(_records(payload, standard, now), subject, batch)
        except RefusedError as error:
            batch.rejects.append(Reject(subject, error.reason, str(error)))


def _records(payload: bytes, standard: str, now: int) -> list[Any]:
    if standard in FORMATS:
        return list(FORMATS[standard](parse_payload(payload), now))
    if standard:
        raise RefusedError("unknown_topic", f"after the subject, a topic has nothing or one of {', '.join(FORMATS)}")
    document = parse_payload(payload)
    records = document if isinstance(document, list) else [document]
    # From a standard format, None is a measurement that we do not use. Here it is a fault.
    return [_NULL if record is None else record for record in records] if None in records else records


_NULL = RefusedError("malformed", "a sample is a JSON object, not null")


def _parse(records: list[Any], subject: str | None, batch: _Batch) -> None:
    if len(records) > MAX_SAMPLES_A_MESSAGE:
        raise RefusedError("too_large", f"the payload has {len(records)} samples; the limit is {MAX_SAMPLES_A_MESSAGE}")
    untimed: list[Sample] = []
    for index, record in enumerate(records):
        try:
            (untimed if type(record) is Untimed else batch.samples).append(parse_sample(record, subject))
        except RefusedError as error:
            _set_aside(record, subject, error, f"sample {index + 1}" if len(records) > 1 else None, batch)
    if untimed:
        batch.untimed.append(UntimedMessage(untimed, batch.payload, batch.is_retained))


def _set_aside(record: Any, subject: str | None, error: RefusedError, where: str | None, batch: _Batch) -> None:
    """Deal with a record that is not a plain sample: skip it, keep it until it has a time, or refuse it."""
    if record is None:
        batch.skipped += 1
        return
    if not isinstance(record, dict):
        error = record if isinstance(record, RefusedError) else error
        batch.rejects.append(Reject(subject, error.reason, str(error), where))
        return
    named = record.get("subject")
    subject = subject or (named if isinstance(named, str) and SUBJECT_ID.fullmatch(named) else None)
    if subject and "uptime" in record and "time" not in record:
        try:
            if batch.is_retained:
                raise RefusedError("bad_time", "the broker kept this from some time ago, so its uptime gives no time")
            batch.clockless.append((subject, Clockless.of(record), record))
            return
        except RefusedError as its_error:
            error = its_error
    device, boot = (text[:128] if isinstance(text := record.get(key), str) else "" for key in ("device", "boot"))
    seq = number if type(number := record.get("seq")) is int and 0 <= number <= 2**53 else None
    signal = name if isinstance(name := record.get("signal"), str) and name in SIGNALS else ""
    batch.rejects.append(Reject(subject, error.reason, str(error), where, device, boot, seq, signal))
