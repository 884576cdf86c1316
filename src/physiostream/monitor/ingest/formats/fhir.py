"""This module reads FHIR R4 Observations, alone, in an array or in a Bundle."""

import re
import reprlib
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from physiostream.monitor.events import Record
from physiostream.monitor.ingest.formats.items import Item, Owned, of_one_person, shaped, with_clock
from physiostream.monitor.samples.sample import RefusedError
from physiostream.monitor.samples.signals import SIGNALS

_CODES = {
    "leptin": "21365-2",
    "cortisol": "2143-6 14675-3",
    "glucose": "2339-0 2345-7 15074-8 14749-6 99504-3 105272-9 41653-7 14743-9 1558-6",
    "insulin": "20448-7 14796-7",
    "albumin": "1751-7 61151-7 61152-5",
    "hemoglobin": "718-7 59260-0",
    "platelets": "777-3 26515-7",
    "lymphocytes": "731-0 26474-7",
    "weight": "29463-7 3141-9",
    "height": "8302-2 3137-7",
}
LOINC = {code: signal for signal, codes in _CODES.items() for code in codes.split()}
_LOINC_SYSTEMS = ("http://loinc.org", "https://loinc.org", "urn:oid:2.16.840.1.113883.6.1")
_UCUM_SYSTEMS = (None, "http://unitsofmeasure.org", "https://unitsofmeasure.org")
_ACTIONS = {
    "preliminary": None,
    "final": None,
    "amended": "correct",
    "corrected": "correct",
    "entered-in-error": "retract",
}
_DEEPEST_PANEL = 8
_TYPE_AND_ID = re.compile(r"(?:^|/)([A-Z][A-Za-z]{1,40}/[A-Za-z0-9._-]{1,64})(?:/_history/[^/]*)?$")


class _Coding(Struct):
    system: str | None = None
    code: str | None = None


class _Concept(Struct):
    coding: list[_Coding] = []


class _Quantity(Struct):
    value: float | None = None
    comparator: str | None = None
    system: str | None = None
    code: str | None = None
    unit: str | None = None


class _Reference(Struct):
    reference: str = ""
    identifier: dict[str, Any] = {}
    display: str = ""


class _Period(Struct):
    start: str | None = None


class _Result(Struct, rename="camel"):
    code: _Concept = field(default_factory=_Concept)
    value_quantity: _Quantity | None = None
    modifier_extension: list[Any] = []


class _Observation(_Result, rename="camel"):
    """A DiagnosticReport fits too. It is read only for the time and the subject of its results."""

    status: str | None = None
    subject: _Reference | None = None
    device: _Reference | None = None
    focus: list[Any] = []
    implicit_rules: str | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: _Period | None = None
    component: list[_Result] = []
    has_member: list[_Reference] = []
    result: list[_Reference] = []

    @property
    def time(self) -> str | None:
        return self.effective_date_time or self.effective_instant or (self.effective_period or _Period()).start


class _Entry(Struct, rename="camel"):
    resource: Any = None
    full_url: str = ""
    modifier_extension: list[Any] = []


class _Resource(Struct, rename="camel"):
    resource_type: str
    id: str | None = None


def records(document: Any, now: int) -> list[Item]:
    """Return the measurements in a FHIR document about one person."""
    return of_one_person(owned(document))


def owned(document: Any) -> Iterator[Owned]:
    """Yield each measurement in a FHIR document, with the patient whom it names."""
    top = document if isinstance(document, list) else [document]
    yield from _Bundle([entry for resource in top for entry in _entries(_Entry(resource))]).owned()


def _entries(entry: _Entry) -> Iterator[tuple[_Resource, _Entry]]:
    head = shaped(entry.resource, _Resource, "a FHIR resource")
    if head.resource_type != "Bundle":
        yield head, entry
        return
    for inner in shaped(entry.resource.get("entry", []), list[_Entry], "a FHIR Bundle's entry list"):
        if inner.resource is not None:
            yield from _entries(inner)


class _Bundle:
    """Resources that refer to each other. A result with no time or subject of its own has its panel's."""

    def __init__(self, entries: list[tuple[_Resource, _Entry]]) -> None:
        self.names = {e.full_url: f"{head.resource_type}/{head.id}" for head, e in entries if e.full_url and head.id}
        self.panels: dict[str, tuple[str, _Observation]] = {}
        self.observations: list[tuple[str, _Observation] | RefusedError] = []
        for head, entry in entries:
            if head.resource_type in ("Observation", "DiagnosticReport"):
                self._add(head, entry)

    def owned(self) -> Iterator[Owned]:
        if not self.observations:
            yield None, None
        for found in self.observations:
            if isinstance(found, RefusedError):
                yield None, found
                continue
            name, observation = found
            lineage = [observation, *self._panels_of(name)]
            time = next((each.time for each in lineage if each.time), None)
            person = next((self._person(each.subject) for each in lineage if each.subject), None)
            results: list[_Result] = [observation, *observation.component]
            for result in results:
                if _signal(result.code) or not (result is observation and (observation.has_member or results[1:])):
                    yield person, _item(observation, result, time)

    def _add(self, head: _Resource, entry: _Entry) -> None:
        try:
            resource = shaped(entry.resource, _Observation, f"a FHIR {head.resource_type}")
        except RefusedError as refusal:
            self.observations.append(refusal)
            return
        resource.modifier_extension += entry.modifier_extension
        name = f"{head.resource_type}/{head.id}" if head.id else entry.full_url
        for member in (*resource.has_member, *resource.result):
            if member.reference:
                self.panels[self._name(member.reference)] = name, resource
        if head.resource_type == "Observation":
            self.observations.append((name, resource))

    def _panels_of(self, name: str) -> Iterator[_Observation]:
        for _ in range(_DEEPEST_PANEL):
            if name not in self.panels:
                return
            name, panel = self.panels[name]
            yield panel

    def _name(self, reference: str) -> str:
        found = _TYPE_AND_ID.search(reference[-256:])
        return self.names.get(reference) or (found[1] if found else reference)

    def _person(self, subject: _Reference) -> str:
        """Return the patient's id. Any other reference gets a "?", so that it tells people apart but is no id."""
        if subject.reference:
            return self._name(subject.reference).removeprefix("Patient/").removeprefix("urn:uuid:")
        return f"?{subject.identifier.get('value') or subject.display}"


def _signal(concept: _Concept) -> str | None:
    loinc = [coding.code for coding in concept.coding if coding.system in _LOINC_SYSTEMS]
    if loinc:  # a local code may say "glucose" where LOINC says that it is urine's
        return next((LOINC[code] for code in loinc if code in LOINC), None)
    local = ((coding.code or "").lower().replace("-", "") for coding in concept.coding)
    return next((code for code in local if code in SIGNALS and SIGNALS[code].details is None), None)


def _item(observation: _Observation, result: _Result, time: str | None) -> Item:
    signal = _signal(result.code)
    if signal is None or observation.focus:  # with a focus, it is about someone or something else
        return None
    if observation.modifier_extension or result.modifier_extension or observation.implicit_rules:
        return RefusedError("unsupported", f"a modifierExtension or implicitRules may change what this {signal} means")
    if observation.status not in _ACTIONS:
        status = reprlib.repr(observation.status) if observation.status else "missing"
        return RefusedError("no_result", f"this {signal} Observation holds no result: its status is {status}")
    if time is None:
        return RefusedError("missing_field", f"this {signal} Observation has no effective time")
    record: Record = {"signal": signal, "time": with_clock(time)}
    if observation.device and observation.device.reference:
        record["device"] = observation.device.reference[-128:]
    if action := _ACTIONS[observation.status]:
        record["action"] = action
    if action == "retract":
        return record
    quantity = result.value_quantity
    if quantity is None or quantity.value is None:
        return RefusedError("missing_field", f"this {signal} Observation has no valueQuantity with a value")
    unit = quantity.code if quantity.code and quantity.system in _UCUM_SYSTEMS else quantity.unit
    value = f"{quantity.comparator}{quantity.value}" if quantity.comparator else quantity.value
    return record | {"value": value, "unit": unit}
