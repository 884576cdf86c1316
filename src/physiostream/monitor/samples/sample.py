"""This module turns a JSON object into a checked sample in its stored unit, or refuses it."""

import math
import re
import reprlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from physiostream.monitor.events import Reject
from physiostream.monitor.samples.details.meal import Meal
from physiostream.monitor.samples.signals import SIGNALS, Censored, Signal
from physiostream.monitor.samples.units import spelling
from physiostream.monitor.times import SECOND, stamp

EARLIEST = 946_684_800_000
"""The year 2000. Anything before it comes from a clock that was never set."""
_EPOCH = datetime.fromtimestamp(0, UTC)
_FIRST, _LATEST = float(EARLIEST), 253_370_764_800_000.0  # to the year 9999, where RFC 3339 ends
_LARGEST_UNIX_SECONDS = 1e11  # as seconds this is the year 5138, and as milliseconds 1973

SUBJECT_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_WRITTEN_VALUE = re.compile(r"([<>]?)=? ?([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")

_USUAL_UNITS = ("mmol/L", "mg/dL", "g/dL", "pg/mL", "/uL", "m", "ms", "g")
"""Beside each signal's stored unit, these are the ones that people use and mix up."""

Action = Literal["correct", "retract"]
Label = Annotated[str, Meta(max_length=128)]


class RefusedError(ValueError):
    """The input can never be accepted, and that is the sender's fault. `reason` goes into the reject event."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Message(Struct, gc=False):
    """Holds a sample as it is sent. A signal with several fields has them in place of `value` and `unit`."""

    signal: str
    time: datetime | float
    value: float | str | None = None
    unit: str | None = None
    subject: str | None = None
    device: Label | None = None
    seq: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    boot: Label | None = None
    action: Action | None = None


class Sample(Struct, frozen=True, gc=False):
    """Holds a checked sample. Its identity is its subject, signal, time and device."""

    subject: str
    signal: str
    time: int
    value: float
    """In the signal's stored unit. It is 0 for a signal with `details`, and for a retraction."""
    device: str = ""
    censored: Censored | None = None
    """The true value lies on this side of `value`."""
    details: Any = None
    action: Action | None = None
    seq: int | None = None
    boot: str = ""
    """`seq` and `boot` serve receipts, and are not stored."""
    alert_time: int = 0
    """If its clock was wrong, the time at which the rules on measured values take it. The engine sets this."""

    def reject(self, reason: str, message: str) -> Reject:
        """Return the event that says why this sample was refused."""
        return Reject(self.subject, reason, message, None, self.device, self.boot, self.seq, self.signal)


def parse_sample(record: object, subject: str | None = None) -> Sample:
    """Check `record`, or raise `RefusedError`. `subject` is the sender's, where the topic names one.

    >>> parse_sample({"signal": "leptin", "time": 1798880400, "value": 31200, "unit": "pg/mL"}, "p01").value
    31.2
    """
    try:
        message = msgspec.convert(record, Message)
    except msgspec.ValidationError as error:
        raise _explain(error, record) from None
    subject = sender(message.subject, subject)
    signal = SIGNALS.get(message.signal)
    if signal is None:
        raise RefusedError("unknown_signal", f"{_quote(message.signal)} is none of {', '.join(SIGNALS)}")
    details = _details(record, message, signal.details) if signal.details and message.action != "retract" else None
    return to_sample(message, signal, subject, details)


def to_sample(message: Message, signal: Signal, subject: str, details: Struct | None) -> Sample:
    """Make a sample of a decoded message, checking its time, unit and value, or raise `RefusedError`."""
    time, value, censored, action = _time(message.time), 0.0, None, message.action
    if action == "retract":
        details = None
    elif details is None:
        value, censored = _measurement(message, signal)
    device, boot = message.device or "", message.boot or ""
    return Sample(subject, signal.name, time, value, device, censored, details, action, message.seq, boot)


def sender(named: str | None, subject: str | None) -> str:
    """Return a sample's subject. The one that it names must agree with its topic's, if it has both."""
    if named is not None and subject is not None and named != subject:
        raise RefusedError("bad_subject", f"the sample names {_quote(named)}, but was sent for {subject}")
    return checked_subject(named if subject is None else subject)


@lru_cache(maxsize=4096)
def checked_subject(subject: str | None) -> str:
    """Return `subject` if it is a valid id, or raise `RefusedError`."""
    if subject is None:
        raise RefusedError("bad_subject", "the sample names no subject")
    if not SUBJECT_ID.fullmatch(subject):
        raise RefusedError("bad_subject", f"subject {_quote(subject)} is not 1 to 64 letters, digits, - and _")
    return subject


def by_signal(samples: Sequence[Sample]) -> dict[str, Sequence[Sample]]:
    """Group one subject's samples by signal, keeping their order."""
    if len(samples) == 1 or len({sample.signal for sample in samples}) == 1:
        return {samples[0].signal: samples}
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.signal].append(sample)
    return dict(groups)


def to_record(sample: Sample) -> dict[str, Any]:
    """Return a sample as the JSON object from which `parse_sample` would make it again."""
    record: dict[str, Any] = {"subject": sample.subject, "time": stamp(sample.time), "signal": sample.signal}
    if sample.details is not None:
        record |= msgspec.to_builtins(sample.details)
    elif sample.action != "retract":
        sign = {"below": "<", "above": ">", None: ""}[sample.censored]
        value, unit = _as_accepted(sample)
        record |= {"value": f"{sign}{value}" if sign else value, "unit": unit}
    if sample.device:
        record["device"] = sample.device
    if sample.action:
        record["action"] = sample.action
    return record


def _as_accepted(sample: Sample) -> tuple[float, str]:
    """Return a value and its unit. That is the stored one, unless the number would pass for a mix-up there."""
    signal = SIGNALS[sample.signal]
    if not signal.accepts(sample.value, 1.0, sample.censored):
        for unit, factor in _usual_units(signal):
            if signal.accepts(sample.value, factor, sample.censored):
                return float(f"{sample.value / factor:.15g}"), unit
    return sample.value, signal.unit


def _usual_units(signal: Signal) -> list[tuple[str, float]]:
    first = "g/dL" if signal.unit == "g/L" else signal.unit  # proteins are seldom given in moles
    return [(unit, factor) for unit in (signal.unit, first, *_USUAL_UNITS) if (factor := signal.factor(unit))]


def _time(sent: datetime | float) -> int:
    if isinstance(sent, float):
        time = sent * SECOND if sent < _LARGEST_UNIX_SECONDS else sent
    elif sent.tzinfo is None:
        raise RefusedError("time_without_offset", f"time {sent.isoformat()} has no offset; add Z or one like +01:00")
    else:
        time = (sent - _EPOCH).total_seconds() * SECOND
    if not _FIRST <= time < _LATEST:
        raise RefusedError("time_out_of_range", f"time {sent} is before 2000 or no date; is the device's clock set?")
    return round(time)


def _measurement(message: Message, signal: Signal) -> tuple[float, Censored | None]:
    sent, unit, censored = message.value, message.unit, None
    if sent is None or unit is None:
        raise RefusedError("missing_field", f"a {signal.name} sample needs a {'value' if sent is None else 'unit'}")
    factor = 1.0 if unit == signal.unit else signal.factor(unit)
    if factor is None:
        raise RefusedError("unknown_unit", f"{_quote(unit)} is not a unit of {signal.name}; {signal.unit} is one")
    if isinstance(sent, str):
        word = sent.strip().lower()
        if signal.sensor_range and word in ("low", "lo"):
            return float(signal.sensor_range[0]), "below"
        if signal.sensor_range and word in ("high", "hi"):
            return float(signal.sensor_range[1]), "above"
        sent, censored = _written_value(word)
    value = sent if factor == 1.0 else float(f"{sent * factor:.12g}")  # without the product's rounding error
    if not (signal.low <= value <= signal.high or signal.accepts(value, factor, censored)):
        raise _impossible(sent, unit, signal)
    return value, censored


def _written_value(text: str) -> tuple[float, Censored | None]:
    found = _WRITTEN_VALUE.fullmatch(text.replace("≤", "<").replace("≥", ">")) if len(text) < 64 else None
    if found is None:
        raise RefusedError("not_a_number", f"value {_quote(text)} is not a number, or a bound such as <0.5")
    return float(found[2]), "below" if found[1] == "<" else "above" if found[1] == ">" else None


def _impossible(sent: float, unit: str, signal: Signal) -> RefusedError:
    if not math.isfinite(sent):
        return RefusedError("not_a_number", f"value {sent} is not a finite number")
    message = f"{signal.name} {sent:g} {unit} is outside the usual {signal.low:g} to {signal.high:g} {signal.unit}"
    for other, factor in _usual_units(signal):
        if sent > 0 and signal.low < sent * factor <= signal.high:
            return RefusedError("impossible_value", f"{message}; is the unit {other}?")
    return RefusedError("impossible_value", message)


def _details(record: Any, message: Message, shape: type[Struct]) -> Struct:
    for key in record.keys() - _keys(shape):  # other fields are welcome, but a misspelt one would be lost silently
        if meant := _nearly(key[:64], shape):
            raise RefusedError("bad_field", f"there is no field {_quote(key)}; is it {meant}?")
    try:
        if message.value is not None and shape is Meal and spelling(message.unit or "") == "kcal":
            return msgspec.convert({"energy_kcal": message.value} | record, shape)  # as a long table has it
        details = msgspec.convert(record, shape)
    except msgspec.ValidationError as error:
        raise _explain(error, record) from None
    if message.value is not None and message.unit and not msgspec.to_builtins(details):  # nothing else would be kept
        fields = ", ".join(shape.__struct_fields__)
        raise RefusedError("bad_field", f"a {message.signal} sample has no value; its fields are {fields}")
    return details


@cache
def _keys(shape: type[Struct]) -> frozenset[str]:
    return frozenset(Message.__struct_fields__ + shape.__struct_fields__)


@lru_cache(maxsize=256)
def _nearly(key: str, shape: type[Struct]) -> str | None:
    return next(iter(get_close_matches(key.lower(), shape.__struct_fields__, 1, cutoff=0.82)), None)


def _explain(error: msgspec.ValidationError, record: object) -> RefusedError:
    if not isinstance(record, dict):
        return RefusedError("malformed", f"a sample is a JSON object, not {_quote(record)}")
    if str(error).endswith("`$.time`"):
        return RefusedError("bad_time", f"time {_quote(record['time'])} is neither RFC 3339 nor a Unix time")
    reason = "missing_field" if "missing required field" in str(error) else "bad_field"
    return RefusedError(reason, str(error)[:300])


def _quote(sent: object) -> str:
    return reprlib.repr(sent)  # bounded, so a reject never echoes a huge payload
