"""A track is the unit of extension: it takes blocks of one subject's samples and returns rows of readings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any

import numpy as np
from msgspec import Struct
from pydantic import BaseModel, ConfigDict

from physiostream.estimators.kernel import Floats, Ints, State
from physiostream.estimators.models import Model, shipped_model
from physiostream.monitor.events import Record
from physiostream.monitor.readings import ReadingKind
from physiostream.monitor.samples.sample import Sample

sample_order = attrgetter("time", "signal", "device")


class Block(Struct, gc=False):
    """Holds some of one subject's samples as columns, in order, and all after those of the block before."""

    times: Floats
    """Milliseconds since 1970. Samples of different signals or devices may share a time."""
    channels: Ints
    """Each sample's signal, as an index into the track's `signals`."""
    values: Floats
    samples: Sequence[Sample]
    """For what has no column: `details` and `censored`."""

    @classmethod
    def of(cls, samples: Sequence[Sample], signals: Sequence[str]) -> "Block":
        """Make a block from ordered samples, for a track that takes `signals`."""
        return cls(
            np.array([sample.time for sample in samples], np.float64),
            np.array([signals.index(sample.signal) for sample in samples], np.int64),
            np.array([sample.value for sample in samples], np.float64),
            samples,
        )


class Options(BaseModel):
    """The base class for a table of the config file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Models:
    """Looks up a fitted model by name: the file that the config names, or else the shipped one."""

    def __init__(self, named: Mapping[str, Model] | None = None) -> None:
        self.named = named or {}
        self.unused = set(self.named)

    def __getitem__(self, name: str) -> Model:
        named = self.optional(name)
        return shipped_model(name) if named is None else named

    def optional(self, name: str) -> Model | None:
        """Return the model that the config names, or None. This is for a model that is not shipped."""
        self.unused.discard(name)
        return self.named.get(name)


class Track(ABC):
    """Turns a subject's samples into readings.

    One object serves every subject, so all that it knows of a person is in that person's state. Its rows must depend
    only on the subject's samples: never on where the blocks were cut, or on a clock.
    """

    name: str
    version: int
    """Raise it whenever the same samples would give other readings."""
    signals: tuple[str, ...]
    """The first one's freshness limit is that of the readings."""
    fresh_as: Mapping[str, str] = MappingProxyType({})
    """By a reading's name, another signal whose freshness limit it has."""
    waits_for: tuple[str, ...] = ()
    """If it gives nothing before a sample of one of these, name them. It then costs nothing for people without."""
    hears_standby: bool = False
    """Whether it takes every device of a streamed signal, and not one at a time."""
    readings: tuple[ReadingKind, ...]
    settings: Mapping[str, Any] = MappingProxyType({})
    """Everything else that shapes the readings, as JSON, model weights included. It is stored with them."""

    @abstractmethod
    def start(self) -> State:
        """Return the state of a person who has sent nothing."""

    @abstractmethod
    def update(self, state: State, block: Block) -> Sequence[Floats]:
        """Advance `state` in place, and return rows for each of `readings`. The block may be empty."""

    def warm_up(self) -> None:
        """Load whatever is slow to load. The live engine calls it at its start, so that no sample waits."""
        self.update(self.start(), Block.of([], self.signals))

    def provisional(self, state: State, now: int) -> Sequence[Floats]:
        """Return rows that the wall clock says are overdue, leaving `state` as it is. They are never stored."""
        return ()


RuleTables = Mapping[str, Record]
"""Alert rules by name, each as its table in the config file."""
