"""Past imports. They are known only by their notes, so one that was cut short is listed and can be undone too."""

from itertools import groupby
from operator import itemgetter

from physiostream.adapters.imports.loading import settle
from physiostream.adapters.live.requests import IMPORT_NOTE, AnyRequest, Ask, ImportedPart, UndoImport
from physiostream.adapters.store.reader import Reader
from physiostream.monitor.events import Record
from physiostream.monitor.times import stamp

_SAMPLES_AT_ONCE = 5000


def past_imports(reader: Reader) -> list[Record]:
    """Oldest first."""
    sql = "SELECT kind, subject, key FROM notes WHERE kind LIKE ? ORDER BY kind"
    found = groupby(reader.database.read(sql, f"{IMPORT_NOTE}%"), itemgetter(0))
    return [_summary(kind.removeprefix(IMPORT_NOTE), [row[1:] for row in rows]) for kind, rows in found]


def undo(name: str, reader: Reader, ask: Ask) -> int:
    """Give the number of samples that it removed."""
    sql = "SELECT subject, key FROM notes WHERE kind = ? ORDER BY subject"
    notes = reader.database.read(sql, IMPORT_NOTE + name)
    turns: list[list[AnyRequest]] = []
    size = _SAMPLES_AT_ONCE
    for subject, key in notes:  # these requests are short but their work is not, so they go a few at a time
        if size >= _SAMPLES_AT_ONCE:
            turns.append([])
            size = 0
        turns[-1].append(UndoImport(subject, name, key))
        size += ImportedPart.of(key).count
    removed = sum(answer.count for requests in turns for answer in ask(requests))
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
