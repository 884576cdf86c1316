"""From the bytes of one message to its records."""

from codecs import BOM_UTF8
from typing import Any

from pydantic_core import from_json

from physiostream.monitor.samples import RefusedError

MAX_PAYLOAD_BYTES = 4 * 2**20
"""About 50,000 samples: half a year of a glucose sensor in one message."""


def parse_payload(payload: bytes) -> Any:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise RefusedError("too_large", f"the payload has {len(payload)} bytes; the limit is {MAX_PAYLOAD_BYTES}")
    try:
        # NaN is let through, so that it sinks one sample and not the whole batch. Nesting stops at 200 levels.
        return from_json(payload.removeprefix(BOM_UTF8), allow_inf_nan=True)
    except ValueError as error:
        raise RefusedError("malformed", f"the payload is not JSON: {error}") from None
