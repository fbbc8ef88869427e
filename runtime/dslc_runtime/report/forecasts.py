"""How forecasts went, beside the seasonal naive forecast."""

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.report.charts import forecast_chart
from dslc_runtime.report.content import Backtest
from dslc_runtime.report.markup import Markup, element, number, table


def backtest_section(backtest: Backtest) -> list[Markup]:
    counted = ~np.isnan(backtest.actual) & ~np.isnan(backtest.naive)
    if not counted.any():
        return []
    actual = backtest.actual[counted]
    scales = np.broadcast_to(backtest.scales[:, None], counted.shape)[counted]

    def row(name: str, forecast: Array) -> list[str]:
        errors = np.abs(forecast[counted] - actual)
        scaled = errors[scales > 0] / scales[scales > 0]
        mase = scaled.mean() if len(scaled) else None
        return [name, *map(number, (errors.mean(), np.sqrt(np.square(errors).mean()), mase))]

    season = backtest.season
    naive = f"seasonal naive, with a season of {season}" if season > 1 else "naive: the last value"
    rows = [row("this model", backtest.predicted), row(naive, backtest.naive)]
    note = (
        f"From {len(counted):,} windows. mase divides each error by its series' mean change over "
        f"{'a season' if season > 1 else 'a step'} until then."
    )
    if backtest.interval:
        lower, upper = (bound[counted] for bound in backtest.interval)
        note += (
            f" The interval held {np.mean((lower <= actual) & (actual <= upper)):.0%} of values."
        )
    charts = [
        forecast_chart(
            caption,
            past,
            backtest.actual[window, :, 0],
            backtest.predicted[window, :, 0],
            [bound[window, :, 0] for bound in backtest.interval],
        )
        for window, caption, past in backtest.drawn
    ]
    return [
        element("h2", f"Forecasts of the {backtest.split} rows"),
        table(["", "mae", "rmse", "mase"], rows, "baseline"),
        element("p", note),
        element("div", *charts, class_="charts", id="forecasts"),
    ]
