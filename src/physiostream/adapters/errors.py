"""The one error that commands turn into a message and exit status 2."""


class UserError(Exception):
    """Nothing could be done, for a cause that the user can mend. The message names it."""
