"""Define the error that commands turn into a message and exit status 2."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Nothing could be done, for a cause that the user can mend. The message names it."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import in the `with` block into a `UserError` that says to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"this needs {error.name}; install it with: pip install 'physiostream[{extra}]'") from None
