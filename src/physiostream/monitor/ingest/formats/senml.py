"""This module reads SenML in JSON (RFC 8428), with UCUM strings for the concentrations that it has no unit for."""

import re
import reprlib
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from physiostream.monitor.events import Record
from physiostream.monitor.ingest.formats.items import Item, Untimed, shaped
from physiostream.monitor.samples.sample import RefusedError
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import SECOND

_VERSION = 10
_FIRST_ABSOLUTE_TIME = 2**28
_LATEST_SECONDS = 1e11  # past this, the engine would take it for milliseconds
_LONGEST_NAME = 1024  # every record repeats the base name, so a huge one would cost its size many times over
_DEVICE_AND_SIGNAL = re.compile(r"(?:(.*)[:/])?(.*)", re.DOTALL)
_SEGMENT = re.compile(r"[a-z0-9._-]*")


class _Entry(Struct):
    bn: str | None = None
    bt: float | None = None
    bu: str | None = None
    bv: float | None = None
    bver: int = _VERSION
    n: str | None = None
    u: str | None = None
    t: float = 0.0
    v: float | str | None = None
    vs: str | None = None
    vb: bool | None = None
    vd: str | None = None
    s: float | None = None


def records(pack: Any, now: int) -> list[Item]:
    """Return the measurements in a SenML pack. Relative times count from `now`.

    >>> records([{"bn": "patch7/", "bt": 1798880400, "n": "leptin", "v": 31.2, "u": "ng/mL"}], 0)
    [{'signal': 'leptin', 'time': 1798880400.0, 'value': 31.2, 'unit': 'ng/mL', 'device': 'patch7'}]
    """
    return [_item(record) for record in resolve(pack, now)]


def resolve(pack: Any, now: int) -> Iterator[Record]:
    """Yield each record with the base fields applied, and its time in Unix seconds. A relative one is `Untimed`."""
    entries = shaped(pack, list[_Entry], "a SenML pack")
    base_name, base_time, base_unit, base_value = "", 0.0, None, 0.0
    for entry, labels in zip(entries, pack, strict=True):
        _check(entry, labels)
        base_name = base_name if entry.bn is None else entry.bn
        base_time = base_time if entry.bt is None else entry.bt
        base_unit = base_unit if entry.bu is None else entry.bu
        base_value = base_value if entry.bv is None else entry.bv
        if all(field is None for field in (entry.n, entry.v, entry.vs, entry.vb, entry.vd, entry.s)):
            continue  # it only sets base fields
        time = base_time + entry.t
        value = entry.v
        if base_value and value is not None:
            value = float(f"{base_value + value:.12g}") if isinstance(value, float) else None
        is_absolute = time >= _FIRST_ABSOLUTE_TIME
        resolved = {
            "n": base_name + (entry.n or ""),
            "t": time if is_absolute else now / SECOND + time,
            "u": entry.u or base_unit,
            "v": entry.vs if value is None else value,
        }
        yield resolved if is_absolute else Untimed(resolved)


def _check(entry: _Entry, labels: Record) -> None:
    if entry.bver > _VERSION:
        raise RefusedError("unsupported", f"SenML version {entry.bver} is newer than {_VERSION}")
    if entry.bn and len(entry.bn) > _LONGEST_NAME:
        raise RefusedError("too_large", f"a SenML base name has over {_LONGEST_NAME} characters")
    for label in labels:
        if label.endswith("_"):
            raise RefusedError("unsupported", f"SenML label {reprlib.repr(label)} must be understood, and is not")


def _item(resolved: Record) -> Item:
    parts = _DEVICE_AND_SIGNAL.fullmatch(resolved["n"])
    assert parts is not None
    device, signal = parts[1], parts[2].lower()
    if not _SEGMENT.fullmatch(signal) or not resolved["n"]:
        return RefusedError("bad_field", f"{reprlib.repr(resolved['n'])} is not a SenML name")
    if signal not in SIGNALS:
        return None
    if SIGNALS[signal].details is not None:
        return RefusedError("unsupported", f"a {signal} has several fields, which SenML cannot carry")
    if resolved["t"] >= _LATEST_SECONDS:
        return RefusedError("bad_time", f"SenML times are in seconds, and {resolved['t']:.14g} is not")
    record = {"signal": signal, "time": resolved["t"], "value": resolved["v"], "unit": resolved["u"]}
    if device:
        record["device"] = device
    return Untimed(record) if isinstance(resolved, Untimed) else record
