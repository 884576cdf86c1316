"""The dashboard and the HTTP API."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from physiostream.adapters.config import Config


@contextmanager
def serving(config: "Config", folder: Path) -> Iterator[None]:
    yield
