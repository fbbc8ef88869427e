"""The error that users see."""


class DslcError(Exception):
    """A fault that the user can mend. Its message names the cause and the way out."""
