"""Each standard format is a function from a parsed payload and its time of arrival to the records that it holds.

The records are our own JSON, so they are checked like any other sample. `mapping.py` does the same for a device whose
JSON is described in the config.
"""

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
