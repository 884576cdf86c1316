"""A mapping in the config describes a device that has its own topic and JSON shape."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from physiostream.monitor.events import Record
from physiostream.monitor.ingest.decode import parse_payload
from physiostream.monitor.ingest.formats.items import Item
from physiostream.monitor.samples.sample import RefusedError, checked_subject
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.track import Options

_ROOTS = ("$topic", "$", "@")
_STEP = re.compile(r"""\.([^.\[\]]+)|\[(-?\d{1,9})\]|\['([^']*)'\]|\["([^"]*)"\]""")
_FILTER = re.compile(r"(?:(?:\+|[^/+#\0]*)/)*(?:\+|#|[^/+#\0]*)")


@lru_cache(maxsize=1024)
def _path(source: str) -> tuple[str, tuple[str | int, ...]] | None:
    """Return the root and the steps of a path, or None for a constant."""
    root = next((root for root in _ROOTS if source.startswith(root)), None)
    if root is None:
        return None
    rest = source.removeprefix(root)
    if _STEP.sub("", rest):
        raise ValueError(f"{source!r} is not a path; write it like $.data.value, @.values[0] or $topic[1]")
    return root, tuple(int(step[2]) if step[2] else step[step.lastindex or 0] for step in _STEP.finditer(rest))


def _checked(source: str) -> str:
    _path(source)
    return source


Source = Annotated[str, AfterValidator(_checked)]
"""`$.a.b` in the payload, `@.a` in one item of `each`, `$topic[1]` in the topic, or else a constant."""


class DeviceMapping(Options):
    """Holds one `[[devices]]` table, and finds the samples in that device's messages.

    >>> mapping = DeviceMapping(
    ...     topic="acme/+/cgm", subject="$topic[1]", signal="glucose", time="$.ts", value="$.bg", unit="mg/dL"
    ... )
    >>> list(mapping.records("acme/p01/cgm", {"ts": 1798880400, "bg": 104}))
    [{'subject': 'p01', 'signal': 'glucose', 'time': 1798880400, 'value': 104, 'unit': 'mg/dL'}]
    """

    topic: str
    subject: Source
    signal: Source
    time: Source | None = None
    value: Source | None = None
    unit: Source | None = None
    device: Source | None = None
    each: Source | None = None
    """Where the list is, in a payload with several measurements. A payload that is itself a list needs none."""
    fields: dict[str, Source] = Field(default_factory=dict)
    """Any other field of a sample, such as `seq` or a tap's `rt`."""
    subjects: dict[str, str] = Field(default_factory=dict)
    """From the device's ids to subjects. With it, any other id is refused."""
    signals: dict[str, str] = Field(default_factory=dict)
    """From the device's names to signals. With it, any other name is skipped."""
    optional: bool = False
    """Skip a message that lacks the value, and do not refuse it."""

    @field_validator("topic")
    @classmethod
    def _is_filter(cls, topic: str) -> str:
        if not topic or not _FILTER.fullmatch(topic):
            raise ValueError(f"{topic!r} is not an MQTT filter: + stands for a whole level, and # for the last ones")
        return topic

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for subject in self.subjects.values() if _path(self.subject) else [self.subject]:
            checked_subject(subject)
        for name in self.signals.values() if _path(self.signal) else [self.signal]:
            if name not in SIGNALS:
                raise ValueError(f"signal {name!r} is none of {', '.join(SIGNALS)}; a path starts with $ or @")
            if SIGNALS[name].details is None and (self.value is None or self.unit is None):
                raise ValueError(f"{name} needs both value and unit")
            if self.unit and not _path(self.unit) and not SIGNALS[name].details and not SIGNALS[name].factor(self.unit):
                raise ValueError(f"{self.unit!r} is not a unit of {name}; {SIGNALS[name].unit} is one")
        if self.time is None and "boot" not in self.fields:
            raise ValueError("time is missing; a device without a clock gives its boot and uptime under fields")
        for key, source in (("time", self.time), ("value", self.value), ("each", self.each)):
            if source is not None and not _path(source):
                raise ValueError(f"{key} must be a path, such as $.{source}")
        return self

    def matches(self, topic: str) -> bool:
        """Return whether this mapping's filter matches `topic`."""
        wanted, levels = self.topic.split("/"), topic.split("/")
        if topic.startswith("$") and wanted[0] in ("+", "#"):  # MQTT keeps the broker's own topics from wildcards
            return False
        if wanted[-1] == "#":
            wanted.pop()
            levels = levels[: len(wanted)]
        return len(wanted) == len(levels) and all(a in ("+", b) for a, b in zip(wanted, levels, strict=True))

    def records(self, topic: str, document: Any) -> Iterator[Item]:
        """Yield each measurement in one of the device's messages."""
        for payload in document if isinstance(document, list) and self.each is None else [document]:
            roots = {"$topic": topic.split("/"), "$": payload, "@": payload}
            items = [payload] if self.each is None else _find(self.each, roots)
            if not isinstance(items, list):
                yield None if self.optional else RefusedError("missing_field", f"there is no list at {self.each}")
                continue
            for item in items:
                yield self._item(roots | {"@": item})

    def _item(self, roots: dict[str, Any]) -> Item:
        named = {key: getattr(self, key) for key in ("subject", "signal", "time", "value", "unit", "device")}
        sources = {key: source for key, source in (named | self.fields).items() if source is not None}
        record: Record = {key: found for key, source in sources.items() if (found := _find(source, roots)) is not None}
        if self.signals and "signal" in record:
            record["signal"] = self.signals.get(str(record["signal"]))
            if record["signal"] is None:
                return None
        if self.optional and self.value and "value" not in record:
            return None
        for key in ("subject", "signal", "time", "value", "unit"):
            if key in sources and key not in record:
                return RefusedError("missing_field", f"there is no {key} at {sources[key]}")
        for key in ("subject", "device", "boot"):  # devices often send ids as numbers
            if type(record.get(key)) is int:
                record[key] = str(record[key])
        if isinstance(time := record.get("time"), str) and re.fullmatch(r"\d{9,13}(\.\d{1,9})?", time):
            record["time"] = float(time)
        if self.subjects:
            record["subject"] = self.subjects.get(str(record["subject"]))
        if not isinstance(record["subject"], str):
            return RefusedError("bad_subject", f"the id at {self.subject} is not that of a known subject")
        return record


def mapped_items(devices: Iterable[DeviceMapping], topic: str, payload: bytes) -> list[Item] | None:
    """Return what every mapping that fits the topic finds in a message, or None if none fits."""
    if not (fitting := [device for device in devices if device.matches(topic)]):
        return None
    document = parse_payload(payload)
    return [item for device in fitting for item in device.records(topic, document)]


def _find(source: str, roots: dict[str, Any]) -> Any:
    path = _path(source)
    if path is None:
        return source
    found = roots[path[0]]
    for step in path[1]:
        if isinstance(found, dict):
            found = found.get(step)
        elif isinstance(found, list) and isinstance(step, int) and -len(found) <= step < len(found):
            found = found[step]
        else:
            return None
    return found
