"""List and undo past imports. They are known only by their notes, so this works on one that was cut short too."""

from physiostream.adapters.live.requests import Ask, UndoImport
from physiostream.adapters.offline.imports.batching import ask_in_groups, finish_rebuilds
from physiostream.adapters.store.import_copies import ImportedPart, parts_by_import
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Record
from physiostream.monitor.times import stamp

_SAMPLES_PER_GROUP = 5000
"""An undo must limit itself, because the engine bounds its work by the requests' bytes, and an undo has few."""


def past_imports(reader: Reader) -> list[Record]:
    """Return a summary of each import, oldest first."""
    return [_summary(name, parts) for name, parts in parts_by_import(reader).items()]


def undo(name: str, reader: Reader, ask: Ask) -> int:
    """Remove the samples that an import added, and return how many there were."""
    notes = parts_by_import(reader).get(name, [])
    sized = ((UndoImport(subject, name, key), ImportedPart.of(key).count) for subject, key in notes)
    removed = sum(answer.count for _, answer in ask_in_groups(sized, _SAMPLES_PER_GROUP, ask))
    finish_rebuilds((subject for subject, _ in notes), reader, ask)
    return removed


def _summary(name: str, notes: list[tuple[str, str]]) -> Record:
    parts = [ImportedPart.of(key) for _, key in notes]
    return {
        "name": name,
        "samples": sum(part.count for part in parts),
        "subjects": len({subject for subject, _ in notes}),
        "from": stamp(min(part.start for part in parts)),
        "to": stamp(max(part.end for part in parts)),
        "signals": sorted({part.signal for part in parts}),
    }
