"""Keep copies of an import's samples, so that it can be undone. They are notes, with one kind for each import."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from zstandard import compress, decompress

from physiostream.adapters.store.chunks import pack_samples, unpack_samples
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.store import Store
from physiostream.monitor.samples.sample import Sample

_KIND = "import/"
"""The import's name follows. These notes hold packed samples and not JSON, so they have no `NoteKind`."""


class ImportedPart(Struct, array_like=True):
    """This is the key of a note with some of an import's samples.

    It says enough to list imports without reading them.
    """

    signal: str
    start: int
    first_device: str
    end: int
    count: int
    compressed: bool = False

    @classmethod
    def of(cls, key: str) -> "ImportedPart":
        """Read a note's key."""
        return msgspec.json.decode(key, type=cls)


def keep_copy(store: Store, name: str, samples: Sequence[Sample]) -> None:
    """Record that the import `name` added these ordered samples of one subject and signal."""
    first = samples[0]
    part = ImportedPart(first.signal, first.time, first.device, samples[-1].time, len(samples), compressed=True)
    store.put_note(_KIND + name, first.subject, msgspec.json.encode(part).decode(), compress(pack_samples(samples)))


def take_copy(store: Store, name: str, subject: str, key: str) -> list[Sample]:
    """Delete one part of an import's copy, and return the samples that it held."""
    data, part = store.note(_KIND + name, subject, key), ImportedPart.of(key)
    store.put_note(_KIND + name, subject, key, None)
    return unpack_samples(decompress(data) if part.compressed else data, subject, part.signal) if data else []


def parts_by_import(reader: Reader) -> dict[str, list[tuple[str, str]]]:
    """Return the subject and key of each part of each import, in the order of the imports' names."""
    parts = defaultdict(list)
    sql = "SELECT kind, subject, key FROM notes WHERE kind LIKE ? ORDER BY kind, subject"
    for kind, subject, key in reader.database.read(sql, f"{_KIND}%"):
        parts[kind.removeprefix(_KIND)].append((subject, key))
    return dict(parts)
