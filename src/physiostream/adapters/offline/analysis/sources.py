"""Read the samples that an analysis uses, and group them by visit."""

import logging
from collections.abc import Sequence
from pathlib import Path

from physiostream.adapters.files import ReadOptions, read_samples
from physiostream.adapters.offline.analysis.cohort import SIGNALS_USED
from physiostream.adapters.store import listings, location
from physiostream.adapters.store.exports import chosen
from physiostream.monitor.events import Reject
from physiostream.monitor.samples.sample import Sample

log = logging.getLogger(__name__)

_REJECTS_SHOWN = 10


def from_files(files: Sequence[Path], options: ReadOptions, *, visits: bool) -> tuple[dict[str, list[Sample]], int]:
    """Return the samples by visit, and the number of rejects. With `visits`, each file is a visit named after it."""
    stems_differ = len({path.stem for path in files}) == len(files)
    groups = {path.stem if stems_differ else str(path): [path] for path in files} if visits else {"": list(files)}
    samples: dict[str, list[Sample]] = {visit: [] for visit in groups}
    rejected = 0
    for visit, paths in groups.items():
        for item in read_samples(paths, options):
            if isinstance(item, Reject):
                if (rejected := rejected + 1) <= _REJECTS_SHOWN:
                    log.warning("%s: rejected (%s)", item.where, item.reason)
            elif item.signal in SIGNALS_USED:
                samples[visit].append(item)
    if rejected:
        log.warning("samples rejected: %d; `physiostream validate` explains each", rejected)
    return samples, rejected


def from_store(data: str | None, subject: str | None) -> dict[str, list[Sample]]:
    """Return the samples of one snapshot of the store, as one visit, whether or not its engine is running."""
    with listings.snapshot(location.location_of(data)) as reader:
        subjects = chosen(reader, [subject] if subject else None)
        return {"": [sample for who in subjects for signal in SIGNALS_USED for sample in reader.samples(who, signal)]}
