"""A batch's samples are turned into columns once, and all the tracks share them."""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter

import numpy as np
from msgspec import Struct

from physiostream.estimators.kernel import Floats, Ints
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS

_SHORTEST_RUN = 8
_CHANNELS = {name: channel for channel, name in enumerate(SIGNALS)}
_origin = attrgetter("signal", "device", "action")


class SampleColumns(Struct, gc=False):
    """Holds some of a subject's samples in order, both as objects and as columns."""

    samples: Sequence[Sample]
    times: Floats
    channels: Ints
    """Indexes into `SIGNALS`."""
    values: Floats
    is_one_run: bool
    """They are many, and differ only in time and value."""

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "SampleColumns":
        """Make the columns of one subject's ordered samples."""
        return next(columns_of_groups([samples]))


def columns_of_groups(groups: Sequence[Sequence[Sample]]) -> Iterator[SampleColumns]:
    """Yield the columns of each group. They are slices of long arrays, since a new array costs far more."""
    samples, start = list(chain.from_iterable(groups)), 0
    times = np.array([sample.time for sample in samples], np.int64).astype(np.float64)
    channels = np.array([_CHANNELS[sample.signal] for sample in samples], np.int64)
    values = np.array([sample.value for sample in samples], np.float64)
    for group in groups:
        own = slice(start, start := start + len(group))
        is_one_run = len(group) > _SHORTEST_RUN and len(set(map(_origin, group))) == 1
        yield SampleColumns(group, times[own], channels[own], values[own], is_one_run)
