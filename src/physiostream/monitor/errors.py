"""These errors have a file of their own, so that the command line can name them and still start fast."""

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from pydantic import ValidationError


class TrackError(Exception):
    """A track's own code failed. The message says how, in words that follow the track's name."""


class SettingsError(ValueError):
    """A setting is wrong. The message starts with the key at fault."""

    @classmethod
    def of(cls, error: "ValidationError", table: str = "") -> Self:
        """Turn pydantic's first complaint into an error that names its key under `table`."""
        first = error.errors(include_input=False)[0]  # the input may be a secret
        key = ".".join(filter(None, [table, *map(str, first["loc"])]))
        problem = "is not a setting" if first["type"] == "extra_forbidden" else first["msg"]
        return cls(f"{key}: {problem.removeprefix('Value error, ')}")
