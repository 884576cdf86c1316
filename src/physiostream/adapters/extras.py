"""Libraries that only some installs have."""

from collections.abc import Iterator
from contextlib import contextmanager

from physiostream.adapters.errors import UserError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Put this around the imports of an extra's libraries."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"this needs {error.name}; install it with: pip install 'physiostream[{extra}]'") from None
