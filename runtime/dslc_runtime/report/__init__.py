"""A run's `report.html`: one file, with no scripts, that opens offline."""

from dslc_runtime.report.content import Backtest, Evaluation, Importances, LayerRow, Report
from dslc_runtime.report.page import render

__all__ = ["Backtest", "Evaluation", "Importances", "LayerRow", "Report", "render"]
