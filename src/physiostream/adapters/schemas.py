"""Build JSON Schemas and an AsyncAPI document from the types that the engine itself reads and writes."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from physiostream import __version__
from physiostream.adapters.config.load import Config
from physiostream.monitor.alerts.lifecycle import Phase
from physiostream.monitor.events import Acknowledgement, Alert, Notice, Receipt, Record, Reject, Revised
from physiostream.monitor.ingest.clockless import Clockless
from physiostream.monitor.ingest.formats import FORMATS
from physiostream.monitor.readings import Column, ReadingKind
from physiostream.monitor.samples.sample import SUBJECT_ID, Message
from physiostream.monitor.samples.signals import SIGNALS, Signal
from physiostream.monitor.topics import RELATIVE

_DIALECT = "http://json-schema.org/draft-07/schema#"  # the one that AsyncAPI 3 builds on
_SUBJECT = {"type": "string", "pattern": f"^{SUBJECT_ID.pattern}$"}
_TIME = {"type": "string", "format": "date-time"}
_OUTPUTS = {
    "reading": (RELATIVE.event("reading", "{subject}", "{name}"), "The newest reading of that name. It is retained."),
    "alert": (RELATIVE.event("alert", "{subject}", "{rule}"), "Each live change of an alert, at least once."),
    "recent": (
        RELATIVE.event("recent", "{subject}"),
        "The alerts that are firing, and the last changes. It is retained.",
    ),
    "reject": (RELATIVE.event("reject", "{subject}"), "Why some input was refused."),
    "receipt": (RELATIVE.event("receipt", "{subject}"), "What became of the samples that have a seq."),
    "revised": (RELATIVE.event("revised", "{subject}"), "Late data replaced readings."),
    "notice": (RELATIVE.event("notice", "{subject}"), "Something for whoever runs the engine."),
    "status": (RELATIVE.status, "Whether the engine takes samples. It is retained."),
}
_PARAMETERS = {"subject": "A subject's id.", "name": "A reading's name.", "rule": "An alert rule's name."}


def documents(config: Config) -> dict[str, Record]:
    """Return the documents by name: `asyncapi`, and a self-contained JSON Schema for each kind of message."""
    events = {"alert": Alert, "reject": Reject, "receipt": Receipt, "revised": Revised, "notice": Notice}
    schemas = {
        "sample": _sample(),
        "reading": _reading(kind for track in config.build_tracks().tracks for kind in track.readings),
        **{name: _of(shape) for name, shape in events.items()},
        "ack": _of(Acknowledgement),
        "recent": _recent(),
        "status": _object({"state": {"enum": ["online", "offline", "stalled"]}}, reason={"type": "string"}),
    }
    alone = {name: {"$schema": _DIALECT, **schema, "title": name} for name, schema in schemas.items()}
    return {"asyncapi": _asyncapi(config, schemas), **alone}


def _asyncapi(config: Config, schemas: dict[str, Record]) -> Record:
    sample = {"$ref": "#/components/schemas/sample"}
    inputs = {"sample": (RELATIVE.samples("{subject}"), "One sample, or an array of them.")}
    inputs |= {
        name: (RELATIVE.samples("{subject}", name), f"Samples in the standard format {name}.") for name in FORMATS
    }
    inputs["ack"] = (RELATIVE.ack("{subject}"), "A subscriber acknowledges the change of an alert that it saw.")
    payloads: Record = {name: {"$ref": f"#/components/schemas/{name}"} for name in schemas}
    payloads["sample"] = {"oneOf": [sample, {"type": "array", "items": sample}]}
    channels, operations = {}, {}
    for name, (topic, summary) in (inputs | _OUTPUTS).items():
        channels[name] = {
            "address": config.mqtt.topics.root + topic,
            "summary": summary,
            "parameters": {key: {"description": text} for key, text in _PARAMETERS.items() if f"{{{key}}}" in topic},
            "messages": {name: {"payload": payloads.get(name, {"type": ["object", "array"]})}},
        }
        action = "receive" if name in inputs else "send"
        operations[f"{action}_{name}"] = {
            "action": action,
            "channel": {"$ref": f"#/channels/{name}"},
            "bindings": {"mqtt": {"qos": 1, "retain": name in ("reading", "recent", "status")}},
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "physiostream", "version": __version__, "description": "Topics, as the engine sees them."},
        "defaultContentType": "application/json",
        "servers": {"embedded": {"host": config.mqtt.listen, "protocol": "mqtt", "protocolVersion": "3.1.1"}},
        "channels": channels,
        "operations": operations,
        "components": {"schemas": schemas},
    }


def _sample() -> Record:
    fields = _of(Clockless)["properties"] | _of(Message)["properties"]
    fields |= {"signal": {"enum": list(SIGNALS)}, "subject": {"anyOf": [_SUBJECT, {"type": "null"}]}}
    fields["time"] |= {"description": "RFC 3339 with an offset, or a Unix time in seconds or milliseconds."}
    return {
        "type": "object",
        "properties": fields,
        "required": ["signal"],
        "anyOf": [{"required": ["time"]}, {"required": ["boot", "uptime"]}],
        "if": {"properties": {"action": {"const": "retract"}}, "required": ["action"]},
        "else": {"allOf": [_case("signal", name, _measured(signal)) for name, signal in SIGNALS.items()]},
    }


def _measured(signal: Signal) -> Record:
    if signal.details:
        return _of(signal.details)
    lowest, highest = signal.extremes or (signal.low, signal.high)
    limits = f"From {lowest:g} to {highest:g} {signal.unit}. Other units are converted."
    unit = {"type": "string", "examples": [signal.unit]}
    return _object({"value": {"type": ["number", "string"], "description": limits}, "unit": unit})


def _reading(kinds: Iterable[ReadingKind]) -> Record:
    """Return the schema of readings. An unknown name passes it, so that a new track breaks no subscriber."""
    text = {"type": "string"}
    common = _object({"type": {"const": "reading"}, "subject": _SUBJECT, "name": text, "time": _TIME, "quality": text})
    cases = []
    for kind in kinds:
        fields = {key: _field(node) for key, node in kind.fields.items()}
        cases.append(_case("name", kind.name, _object(fields | {"quality": {"enum": list(kind.qualities)}})))
    return common | ({"allOf": cases} if cases else {})


def _field(node: Any) -> Record:
    if isinstance(node, dict):
        return _object({key: _field(child) for key, child in node.items()})
    if isinstance(node, list):
        return {"type": "array", "items": [_field(child) for child in node], "minItems": len(node)}
    if not isinstance(node, Column):
        return {"const": node}
    shapes: dict[str, Record] = {
        "number": {"type": ["number", "null"]} | ({"description": node.unit} if node.unit else {}),
        "time": _TIME | {"type": ["string", "null"]},
        "flag": {"type": ["boolean", "null"]},
        "label": {"enum": [*node.options, None]},
        "labels": {"type": ["array", "null"], "items": {"enum": list(node.options)}},
    }
    return shapes[node.column]


def _recent() -> Record:
    alert = _of(Alert)
    firing = alert | {"properties": alert["properties"] | {"phase": {"enum": [phase.value for phase in Phase]}}}
    lists = {"firing": {"type": "array", "items": firing}, "changes": {"type": "array", "items": alert}}
    return _object({"type": {"const": "recent"}, "subject": _SUBJECT, **lists}, earlier_urgent=lists["changes"])


def _case(key: str, value: str, schema: Record) -> Record:
    return {"if": {"properties": {key: {"const": value}}}, "then": schema}


def _object(required: Record, **optional: Record) -> Record:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _of(shape: type) -> Record:
    """Return a type's schema with its references written out, so that it can stand anywhere, and draft 7's tuples."""
    (root,), definitions = msgspec.json.schema_components([shape], ref_template="{name}")

    def written_out(node: Any) -> Any:
        if isinstance(node, list):
            return [written_out(child) for child in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return written_out(definitions[node["$ref"]])
        if "prefixItems" in node:
            node = {key: child for key, child in node.items() if key != "prefixItems"} | {"items": node["prefixItems"]}
        return {key: written_out(child) for key, child in node.items()}

    schema: Record = written_out(root)
    for field in msgspec.structs.fields(shape):
        if field.type is datetime:
            schema["properties"][field.encode_name] = _TIME
    return schema
