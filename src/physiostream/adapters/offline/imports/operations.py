"""Carry out each form of the `import` command on a store."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from physiostream.adapters.config.load import load_config
from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.imports.batching import Answers, finish_rebuilds, load, new_name
from physiostream.adapters.offline.imports.dry_run import dry_run
from physiostream.adapters.offline.imports.history import past_imports, undo
from physiostream.adapters.runtime.engine_access import engine_at
from physiostream.adapters.store.location import StoreLocation, open_shared
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.sqlite import FILE_NAME
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import Sample

log = logging.getLogger(__name__)


def load_files(samples: Iterable[Sample], location: StoreLocation, config: Path | None) -> Answers:
    """Import samples under a new name, yield the engine's answers, and then bring the readings up to date."""
    name, changed = new_name(), set[str]()
    with engine_at(location, config, create=True) as ask, _reader(location) as reader:
        for subject, answer in load(samples, name, ask):
            if answer.count:
                if not changed:  # now, in case the import is cut short
                    log.info("importing into %s; --undo %s takes it back", location, name)
                changed.add(subject)
            yield subject, answer
        finish_rebuilds(changed, reader, ask)


def dry_run_files(samples: Iterable[Sample], location: StoreLocation, config: Path | None) -> Answers:
    """Yield the answers that `load_files` would get, and change nothing."""
    limits = load_config(config).limits
    if not isinstance(location, Path) or (location / FILE_NAME).is_file():
        with _reader(location) as reader:
            yield from dry_run(samples, reader, limits)
    else:
        yield from dry_run(samples, None, limits)


def list_imports(location: StoreLocation, name: str | None = None) -> list[Record]:
    """Return a summary of every past import, or only of the one called `name`."""
    with _reader(location) as reader:
        found = [summary for summary in past_imports(reader) if name in (None, summary["name"])]
    if name is not None and not found:
        raise UserError(f"no import is named {name!r}; --list shows them")
    return found


def undo_import(name: str, location: StoreLocation, config: Path | None) -> int:
    """Undo the import called `name`, and return how many samples were removed."""
    list_imports(location, name)
    with engine_at(location, config) as ask, _reader(location) as reader:
        return undo(name, reader, ask)


@contextmanager
def _reader(location: StoreLocation) -> Iterator[Reader]:
    with closing(open_shared(location)) as database:
        yield Reader(database)
