"""`--init`: a sound first spec for the user's data."""

from dslc.starter.tables import write_starter

__all__ = ["write_starter"]
