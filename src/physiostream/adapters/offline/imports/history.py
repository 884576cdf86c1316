"""Past imports. They are known only by their notes, so one that was cut short is listed and can be undone too."""

from itertools import groupby
from operator import itemgetter

from physiostream.adapters.live.commands import IMPORT_NOTE, Ask, ImportedPart, UndoImport
from physiostream.adapters.offline.imports.loading import in_turns, settle
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Record
from physiostream.monitor.times import stamp

_SAMPLES_A_TURN = 5000
"""The engine bounds its work by the bytes of the requests, and an undo has few."""


def past_imports(reader: Reader) -> list[Record]:
    """Oldest first."""
    sql = "SELECT kind, subject, key FROM notes WHERE kind LIKE ? ORDER BY kind"
    found = groupby(reader.database.read(sql, f"{IMPORT_NOTE}%"), itemgetter(0))
    return [_summary(kind.removeprefix(IMPORT_NOTE), [row[1:] for row in rows]) for kind, rows in found]


def undo(name: str, reader: Reader, ask: Ask) -> int:
    """Give the number of samples that it removed."""
    sql = "SELECT subject, key FROM notes WHERE kind = ? ORDER BY subject"
    notes = reader.database.read(sql, IMPORT_NOTE + name)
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
