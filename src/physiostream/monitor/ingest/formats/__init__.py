"""Standard wire formats, as functions from a parsed payload and the time now to the records that it holds."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from physiostream.monitor.ingest.formats import fhir, omh, senml
from physiostream.monitor.ingest.formats.items import Item

FORMATS: Mapping[str, Callable[[Any, int], Iterable[Item]]] = {
    "senml": senml.records,
    "fhir": fhir.records,
    "omh": omh.records,
}
"""A function raises `RefusedError` to refuse the whole payload, and always before it gives anything."""
