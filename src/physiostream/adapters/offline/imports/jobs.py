"""What the `import` command does."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from physiostream.adapters.config.load import load_config
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.commands import engine_at
from physiostream.adapters.offline.imports.dry_run import rehearse
from physiostream.adapters.offline.imports.history import past_imports, undo
from physiostream.adapters.offline.imports.loading import Answers, load, new_name, settle
from physiostream.adapters.store.location import Place, visit
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.sqlite import FILE_NAME
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import Sample

log = logging.getLogger(__name__)


def load_files(samples: Iterable[Sample], place: Place, config: Path | None) -> Answers:
    name, changed = new_name(), set[str]()
    with engine_at(place, config, create=True) as ask, _reader(place) as reader:
        for subject, answer in load(samples, name, ask):
            if answer.count:
                if not changed:  # now, in case the import is cut short
                    log.info("importing into %s; --undo %s takes it back", place, name)
                changed.add(subject)
            yield subject, answer
        settle(changed, reader, ask)


def dry_run_files(samples: Iterable[Sample], place: Place, config: Path | None) -> Answers:
    limits = load_config(config).limits
    if not isinstance(place, Path) or (place / FILE_NAME).is_file():
        with _reader(place) as reader:
            yield from rehearse(samples, reader, limits)
    else:
        yield from rehearse(samples, None, limits)


def list_imports(place: Place, name: str | None = None) -> list[Record]:
    with _reader(place) as reader:
        found = [summary for summary in past_imports(reader) if name in (None, summary["name"])]
    if name is not None and not found:
        raise UserError(f"no import is named {name!r}; --list shows them")
    return found


def undo_import(name: str, place: Place, config: Path | None) -> int:
    list_imports(place, name)
    with engine_at(place, config) as ask, _reader(place) as reader:
        return undo(name, reader, ask)


@contextmanager
def _reader(place: Place) -> Iterator[Reader]:
    with closing(visit(place)) as database:
        yield Reader(database)
