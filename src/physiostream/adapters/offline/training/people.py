"""This module reads files of samples for training, and groups the samples by person."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from physiostream.adapters.errors import UserError
from physiostream.adapters.files import ReadOptions, read_samples
from physiostream.monitor.events import Reject
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.times import MINUTE
from physiostream.monitor.track import Block, sample_order

log = logging.getLogger(__name__)

FEWEST_PEOPLE = 3
MOST_SAMPLES = 10_000_000
_REJECTS_SHOWN = 10


class Cohort:
    """A cohort holds each person's samples of `signals`, with repeats, corrections and retractions resolved."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions, signals: Collection[str]) -> None:
        self.rejected = 0
        found: dict[str, dict[tuple[int, str, str], Sample]] = defaultdict(dict)
        for count, item in enumerate(_read(paths, options)):
            if count == MOST_SAMPLES:
                raise UserError(f"there are more than {MOST_SAMPLES:,} samples, which is the limit for training")
            if isinstance(item, Reject):
                self.rejected += 1
                if self.rejected <= _REJECTS_SHOWN:
                    log.warning("%s: %s", item.where, item.message)
            elif item.signal in signals and (item.action or sample_order(item) not in found[item.subject]):
                found[item.subject][sample_order(item)] = item
        if self.rejected:
            log.warning("Samples rejected, and left out: %d", self.rejected)
        self._people = {name: list(_usable(sorted(found[name].values(), key=sample_order))) for name in sorted(found)}

    def blocks(self, signals: Sequence[str]) -> dict[str, Block]:
        """Return a block of these signals for each subject."""
        return {
            name: Block.of([sample for sample in samples if sample.signal in signals], signals)
            for name, samples in self._people.items()
        }


def _read(paths: Sequence[Path], options: ReadOptions) -> Iterator[Sample | Reject]:
    """Yield every file's samples. A file that names no subject, such as a device's export, is one person."""
    for number, path in enumerate(dict.fromkeys(paths), 1):
        yield from read_samples([path], replace(options, placeholder_subject=f"unnamed-file-{number}"))


def _usable(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Yield the samples, without retractions, and without a second sensor's while the first still streams."""
    last: dict[str, Sample] = {}
    for sample in samples:
        before = last.get(sample.signal, sample)
        other_device = before.device != sample.device and sample.time - before.time <= 20 * MINUTE
        if sample.action != "retract" and not (other_device and SIGNALS[sample.signal].streams):
            last[sample.signal] = sample
            yield sample
