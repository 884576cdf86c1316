"""Read samples from files of any supported format."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from physiostream.adapters.errors import UserError
from physiostream.adapters.files.json_files import read_documents
from physiostream.adapters.files.json_stream import is_json
from physiostream.adapters.files.source import ReadOptions, opened
from physiostream.adapters.files.tables.reader import read_tables
from physiostream.monitor.events import Reject
from physiostream.monitor.samples.details.profile import time_zone
from physiostream.monitor.samples.sample import Sample, checked_subject

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]
"""This callback is called now and then with the bytes read so far and the bytes in all the files."""

_BATCH = 10_000  # a file's first batch is read before any of it is yielded, so most faults of a file come first


def read_samples(
    paths: Iterable[Path | str], options: ReadOptions, on_progress: Progress | None = None
) -> Iterator[Sample | Reject]:
    """Yield each file's samples and rejects, in file order. The path "-" is standard input.

    Raise `UserError` for a file that cannot be read or is ambiguous, and if no file holds anything that we use.
    """
    _check(options)
    return chain.from_iterable(_batches([Path(path) for path in paths], options, on_progress))


def _check(options: ReadOptions) -> None:
    try:
        if options.subject is not None:
            checked_subject(options.subject)
        if options.timezone is not None:
            time_zone(options.timezone)
    except ValueError as error:
        raise UserError(str(error)) from None
    if options.date_order not in (None, "dmy", "mdy"):
        raise UserError(f"the date order is dmy or mdy, not {options.date_order!r}")


def _batches(paths: list[Path], options: ReadOptions, on_progress: Progress | None) -> Iterator[list[Sample | Reject]]:
    for path in paths:
        if str(path) != "-" and not path.exists():
            raise UserError(f"cannot read {path}: there is no such file")
    sizes = [path.stat().st_size if path.is_file() else 0 for path in paths]
    done, total, empty = 0, sum(sizes), []
    for path, size in zip(paths, sizes, strict=True):
        with opened(path) as source:
            items = (read_documents if is_json(source) else read_tables)(source, options)
            found = 0
            while batch := list(islice(items, _BATCH)):
                found += len(batch)
                if on_progress:
                    on_progress(done + min(source.position, size), total)
                yield batch
        done += size
        skipped = "; ".join(f"{kind}: {count}" for kind, count in source.skipped.most_common(20))
        if len(source.skipped) > 20:
            skipped += f"; {source.skipped.total()} in all"
        if not found:
            empty.append(f"{source.name} holds no samples that we use" + (f" (skipped {skipped})" if skipped else ""))
        elif skipped:
            log.info("%s: skipped %s", source.name, skipped)
    if empty and len(empty) == len(paths):
        raise UserError("; ".join(empty))
    for message in empty:
        log.warning("%s", message)
    if on_progress:
        on_progress(total, total)
