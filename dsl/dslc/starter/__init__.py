"""`--init`: a sound first spec for the user's data."""

from dslc.starter.forecasts import SeriesColumns, write_forecaster
from dslc.starter.tables import write_starter

__all__ = ["SeriesColumns", "write_forecaster", "write_starter"]
