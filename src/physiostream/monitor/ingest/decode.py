"""This module decodes the bytes of one message.

`decode_fast` goes from JSON straight to samples, for the usual message that has only known fields and nothing wrong. It
is about twice as quick as a walk through dicts, and makes the same checks. Any other message goes through
`parse_payload` and then `parse_sample`, which can say what is wrong with each sample.
"""

from codecs import BOM_UTF8
from functools import reduce
from operator import or_
from typing import Any

import msgspec
from msgspec.structs import astuple, fields
from pydantic_core import from_json

from physiostream.monitor.samples.sample import Message, RefusedError, Sample, checked_subject, sender, to_sample
from physiostream.monitor.samples.signals import SIGNALS, Signal

MAX_PAYLOAD_BYTES = 4 * 2**20
"""About 50,000 samples: half a year of a glucose sensor in one message."""


def parse_payload(payload: bytes) -> Any:
    """Return the JSON document in a payload, or raise `RefusedError`."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise RefusedError("too_large", f"the payload has {len(payload)} bytes; the limit is {MAX_PAYLOAD_BYTES}")
    try:
        # NaN is let through, so that it costs one sample and not the whole batch. Nesting stops at 200 levels.
        return from_json(payload.removeprefix(BOM_UTF8), allow_inf_nan=True)
    except ValueError as error:
        raise RefusedError("malformed", f"the payload is not JSON: {error}") from None


def decode_fast(text: bytes | str, subject: str | None) -> list[Sample] | None:
    """Return the samples of one record or an array of them, or None unless all are valid.

    >>> decode_fast(b'{"signal": "leptin", "time": 1798880400, "value": 31.2, "unit": "ng/mL"}', "p01")[0].value
    31.2
    """
    if len(text) > MAX_PAYLOAD_BYTES:
        return None
    samples = []
    try:
        decoded = _decode(text)
        subject = subject and checked_subject(subject)
        for message in decoded if type(decoded) is list else (decoded,):
            signal, own_fields = _SIGNALS[type(message)]
            details = signal.details(*astuple(message)[:own_fields]) if signal.details else None
            whose = subject if subject and message.subject is None else sender(message.subject, subject)
            samples.append(to_sample(message, signal, whose, details))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return samples


def _message_type(signal: Signal) -> type[msgspec.Struct]:
    left_out = ("signal", "value", "unit") if signal.details else ("signal",)
    return msgspec.defstruct(
        signal.name,
        [(one.name, one.type, one.default) for one in fields(Message) if one.name not in left_out],
        bases=(signal.details,) if signal.details else None,
        tag_field="signal",
        tag=signal.name,
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )


_SIGNALS = {_message_type(one): (one, len(fields(one.details)) if one.details else 0) for one in SIGNALS.values()}
"""By a message's type: its signal, and how many of its first fields are that signal's details."""
_AnyMessage = reduce(or_, _SIGNALS)
_decode = msgspec.json.Decoder(_AnyMessage | list[_AnyMessage]).decode  # type: ignore[valid-type]
