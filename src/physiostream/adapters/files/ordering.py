"""Sort samples by time in bounded memory."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from operator import attrgetter
from tempfile import TemporaryFile
from typing import IO

import msgspec

from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS

RUN_LENGTH = 250_000
"""This many samples are sorted in memory at once, which takes about 80 MB."""

_PAGE_LENGTH = 1000
_time = attrgetter("time")
_decode_page = msgspec.msgpack.Decoder(list[Sample]).decode


@dataclass(slots=True)
class _Run:
    first: int
    last: int
    pages: list[tuple[int, int]]
    """Each pair says where a page starts in the file, and its size."""


def in_time_order(samples: Iterable[Sample], run_length: int = RUN_LENGTH) -> Iterator[Sample]:
    """Sort samples stably by time. Beyond `run_length` samples, sorted runs wait in an unnamed temporary file."""
    return chain.from_iterable(_stretches(iter(samples), run_length))


def _stretches(samples: Iterator[Sample], run_length: int) -> Iterator[Iterable[Sample]]:
    held = sorted(islice(samples, run_length), key=_time)
    if len(held) < run_length:
        yield held
        return
    with TemporaryFile() as file:
        runs = []
        while held:
            runs.append(_spill(held, file))
            held.clear()
            held = sorted(islice(samples, run_length), key=_time)
        readers = [chain.from_iterable(_pages(run, file)) for run in runs]
        if all(before.last <= after.first for before, after in pairwise(runs)):
            yield from readers
        else:
            yield heapq.merge(*readers, key=_time)


def _spill(samples: list[Sample], file: IO[bytes]) -> _Run:
    pages = (msgspec.msgpack.encode(samples[at : at + _PAGE_LENGTH]) for at in range(0, len(samples), _PAGE_LENGTH))
    return _Run(samples[0].time, samples[-1].time, [(file.tell(), file.write(page)) for page in pages])


def _pages(run: _Run, file: IO[bytes]) -> Iterator[list[Sample]]:
    for start, size in run.pages:
        file.seek(start)
        yield [sample if sample.details is None else _typed(sample) for sample in _decode_page(file.read(size))]


def _typed(sample: Sample) -> Sample:
    return msgspec.structs.replace(sample, details=msgspec.convert(sample.details, SIGNALS[sample.signal].details))
