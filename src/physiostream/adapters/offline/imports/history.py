"""Past imports. They are known only by their notes, so one that was cut short is listed and can be undone too."""

from physiostream.adapters.live.requests import Ask, UndoImport
from physiostream.adapters.offline.imports.loading import in_turns, settle
from physiostream.adapters.store.import_copies import ImportedPart, parts_by_import
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Record
from physiostream.monitor.times import stamp

_SAMPLES_A_TURN = 5000
"""The engine bounds its work by the bytes of the requests, and an undo has few."""


def past_imports(reader: Reader) -> list[Record]:
    """Oldest first."""
    return [_summary(name, parts) for name, parts in parts_by_import(reader).items()]


def undo(name: str, reader: Reader, ask: Ask) -> int:
    """Give the number of samples that it removed."""
    notes = parts_by_import(reader).get(name, [])
    sized = ((UndoImport(subject, name, key), ImportedPart.of(key).count) for subject, key in notes)
    removed = sum(answer.count for _, answer in in_turns(sized, _SAMPLES_A_TURN, ask))
    settle((subject for subject, _ in notes), reader, ask)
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
