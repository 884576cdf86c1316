"""Read samples from JSON files: our own records, Nightscout entries, SenML, FHIR and Open mHealth."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec

from physiostream.adapters import clock
from physiostream.adapters.errors import UserError
from physiostream.adapters.files import json_stream
from physiostream.adapters.files.source import ReadOptions, Source
from physiostream.adapters.files.tables.cgm_exports import is_nightscout, nightscout_entry
from physiostream.adapters.files.tables.numbers import AmbiguousError
from physiostream.adapters.files.tables.zones import TimeReader, WrittenTime
from physiostream.monitor.events import Record, Reject
from physiostream.monitor.ingest.decode import decode_fast, parse_payload
from physiostream.monitor.ingest.formats import fhir, omh, senml
from physiostream.monitor.ingest.formats.items import Owned
from physiostream.monitor.samples.sample import SUBJECT_ID, RefusedError, Sample, parse_sample

_SENML_LABELS = frozenset(["bn", "bt", "bu", "bv", "bver", "n", "v", "vs"])
_OMH_KEYS = frozenset(["header", "effective_time_frame", *omh.MEASURES])
_decode = msgspec.json.Decoder().decode


def read_documents(source: Source, options: ReadOptions) -> Iterator[Sample | Reject]:
    """Yield the samples and rejects of one JSON file, in file order."""
    return _Documents(source, options).samples()


class _Documents:
    """This reads one JSON file, and recognises each document's format by its keys."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source, self.options = source, options
        self.by_line = json_stream.has_one_value_a_line(source)
        self.time_reader = TimeReader(self._times, options)
        self.people: set[str] = set()

    def samples(self) -> Iterator[Sample | Reject]:
        first = next((document for _, document in self._documents()), None)
        if _is_senml(first):
            return self._senml()
        return self._records(None if isinstance(first, dict) and "subject" in first else self.options.subject)

    def _texts(self) -> Iterator[tuple[int, str]]:
        return enumerate((json_stream.lines if self.by_line else json_stream.values)(self.source), 1)

    def _documents(self) -> Iterator[tuple[int, Any]]:
        for number, text in self._texts():
            try:
                yield number, _parse(text)
            except RefusedError:
                continue

    def _records(self, subject: str | None) -> Iterator[Sample | Reject]:
        ours = True
        for number, text in self._texts():
            if ours:  # the quick ways, for a record that the engine accepts as it stands
                if samples := decode_fast(text, subject):
                    yield from samples
                    continue
                try:
                    yield parse_sample(_decode(text), subject)
                    continue
                except (ValueError, RecursionError):
                    pass
            if text.strip():
                try:
                    document = _parse(text.lstrip("\ufeff"))
                    ours = not isinstance(document, dict) or "signal" in document
                    yield from self._read(number, document)
                except RefusedError as refusal:
                    yield Reject(None, refusal.reason, str(refusal), self._where(number))
                except RecursionError:
                    yield Reject(None, "malformed", "the JSON is nested too deeply", self._where(number))

    def _read(self, number: int, document: Any) -> Iterator[Sample | Reject]:
        if isinstance(document, list):
            for item in document:
                yield from self._read(number, item)
        elif not isinstance(document, dict) or "signal" in document:
            yield self._sample(number, document)
        elif "resourceType" in document or "valueQuantity" in document:
            yield from self._standard(number, fhir.owned(document))
        elif is_nightscout(document):
            record = nightscout_entry(document)
            if isinstance(record, str):
                self.source.skipped[record] += 1
            else:
                yield self._sample(number, record)
        elif not _OMH_KEYS.isdisjoint(document):
            yield from self._standard(number, omh.owned(document))
        elif isinstance(document.get("result"), list):  # the envelope of Nightscout's API v3
            yield from self._read(number, document["result"])
        else:
            yield self._sample(number, document)

    def _senml(self) -> Iterator[Sample | Reject]:
        """Read SenML packs whole, since base fields end with their pack. A file has one pack, or one on each line."""
        if self.source.path.stat().st_size > json_stream.MAX_VALUE_CHARACTERS:
            raise UserError(f"{self.source.name} is over {json_stream.MAX_VALUE_CHARACTERS >> 20} MB; split it")
        with self.source.text() as file:
            text = file.read()
        try:
            packs = map(_parse, re.split(r"(?<=\])[ \t]*[\r\n]+(?=\[)", text))
            # Each pack is a millisecond after the one before, so that packs without a time do not conflict.
            items = [item for now, pack in enumerate(packs, clock.now()) for item in senml.records(pack, now)]
        except RefusedError as refusal:
            yield Reject(None, refusal.reason, str(refusal), self.source.name)
            return
        for number, item in enumerate(items, 1):
            yield from self._standard(number, [(None, item)])

    def _standard(self, number: int, owned: Iterable[Owned]) -> Iterator[Sample | Reject]:
        owned = list(owned)
        for index, (person, item) in enumerate(owned, 1):
            where = self._where(number) + (f", measurement {index}" if len(owned) > 1 else "")
            if item is None:
                self.source.skipped["measurements of other kinds, or aggregates"] += 1
            elif isinstance(item, RefusedError):
                yield Reject(self.options.subject, item.reason, str(item), where)
            else:
                yield self._sample(number, item | {"subject": self._subject(person)}, where)

    def _subject(self, person: str | None) -> str:
        if self.options.subject is None:
            return person if person and SUBJECT_ID.fullmatch(person) else self.options.unnamed_subject(self.source.name)
        self.people.update([person] if person else [])
        if len(self.people) > 1:
            raise UserError(f"{self.source.name} is about several people; leave out --subject to keep their own ids")
        return self.options.subject

    def _sample(self, number: int, record: Any, where: str | None = None) -> Sample | Reject:
        subject = record.get("subject") if isinstance(record, dict) else None
        if subject is None:
            subject = self.options.subject
            if subject is None and isinstance(record, dict) and "signal" in record and not self._names_subjects:
                subject = self.options.unnamed_subject(self.source.name)
        subject = subject if isinstance(subject, str) and SUBJECT_ID.fullmatch(subject) else None
        try:
            try:
                return parse_sample(record, subject)
            except RefusedError as refusal:
                is_local = refusal.reason in ("time_without_offset", "bad_time") and isinstance(record["time"], str)
                if not is_local or self.options.timezone is None:
                    raise
                return parse_sample(record | {"time": self.time_reader.read(_written(number, record))}, subject)
        except AmbiguousError as error:
            raise UserError(f"{self._where(number)}: {error}") from None
        except RefusedError as refusal:
            hint = ", or give --timezone" if refusal.reason == "time_without_offset" else ""
            return Reject(subject, refusal.reason, f"{refusal}{hint}", where or self._where(number))

    @cached_property
    def _names_subjects(self) -> bool:
        return any(isinstance(record, dict) and "subject" in record for _, record in islice(self._documents(), 1000))

    def _times(self) -> Iterator[WrittenTime]:
        for number, document in self._documents():
            record = nightscout_entry(document) if isinstance(document, dict) and is_nightscout(document) else document
            if isinstance(record, dict) and isinstance(record.get("time"), str):
                yield _written(number, record)

    def _where(self, number: int) -> str:
        return f"{self.source.name}, {'line' if self.by_line else 'item'} {number}"


def _parse(text: str) -> Any:
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return parse_payload(text.encode())  # it lets NaN through to the engine's own check, or says what is wrong


def _is_senml(first: Any) -> bool:
    return isinstance(first, dict) and "signal" not in first and not _SENML_LABELS.isdisjoint(first)


def _written(number: int, record: Record) -> WrittenTime:
    stream = str(record.get("signal")), str(record.get("device"))
    return WrittenTime(number, record["time"].strip(), "", str(record.get("subject")), stream)
