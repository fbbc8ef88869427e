"""Line and scatter charts, as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.report.markup import Markup, element

_WIDTH, _HEIGHT = 460, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 74, _WIDTH - 22, 12, _HEIGHT - 44
_MOST_POINTS = 1500


@dataclass(frozen=True)
class _Axis:
    """Maps values to pixels. On a logarithmic axis, `low` and `high` are exponents."""

    low: float
    high: float
    start: int
    end: int
    logarithmic: bool = False

    @classmethod
    def around(cls, values: Array, start: int, end: int, logarithmic: bool = False) -> "_Axis":
        spanned = np.log10(values) if logarithmic else values
        low, high = float(spanned.min()), float(spanned.max())
        margin = max((high - low) * 0.04, abs(high) * 1e-9) if low < high else abs(high) * 0.1 or 1
        return cls(low - margin, high + margin, start, end, logarithmic)

    def pixel(self, value: float) -> float:
        place = math.log10(value) if self.logarithmic else value
        return self.start + (place - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self, whole: bool = False) -> list[float]:
        """Up to six round values."""
        least = max((self.high - self.low) / 5.5, float(whole or self.logarithmic))
        power = 10.0 ** math.floor(math.log10(least))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [10 ** (count * step) if self.logarithmic else count * step for count in counts]


def line_chart(quantity: str, curves: Mapping[str, Sequence[tuple[int, float]]]) -> Markup:
    """Curves over the steps, by split. Values that span two decades get a logarithmic axis."""
    points = {split: _drawable(np.array(curve, np.float64)) for split, curve in curves.items()}
    steps, values = np.concatenate(list(points.values())).T
    if len(values) == 0:
        return Markup()
    logarithmic = bool(values.min() > 0 and values.max() > 100 * values.min())
    x, y = _Axis.around(steps, _LEFT, _RIGHT), _Axis.around(values, _BOTTOM, _TOP, logarithmic)
    marks, keys = [], []
    for split, curve in points.items():
        path = _path(curve, x, y)
        marks += [element("polyline", points=path, class_=split), *_dots(curve[-1:], x, y, split)]
        keys.append(element("span", split, class_=f"key {split}"))
    chart = _frame(x, y, "step", quantity, marks, whole_x=True)
    return element("figure", element("figcaption", quantity, *keys), chart)


def residual_chart(predicted: Array, actual: Array) -> Markup:
    points = _drawable(np.stack([predicted, actual - predicted], 1))
    if len(points) == 0:
        return Markup()
    x = _Axis.around(points[:, 0], _LEFT, _RIGHT)
    y = _Axis.around(np.append(points[:, 1], 0), _BOTTOM, _TOP)
    zero = element("line", x1=_LEFT, x2=_RIGHT, y1=y.pixel(0), y2=y.pixel(0), class_="zero")
    chart = _frame(x, y, "prediction", "actual − prediction", [zero, *_dots(points, x, y, "dot")])
    shown = "" if len(points) == len(actual) else f", {len(points):,} of {len(actual):,}"
    return element("figure", element("figcaption", f"residuals{shown}"), chart, id="residuals")


def forecast_chart(
    caption: str, past: Array, actual: Array, predicted: Array, interval: Sequence[Array]
) -> Markup:
    """The forecast and its interval set out from the last value of the past."""

    def curve(values: Array, first_step: int) -> Array:
        return _drawable(np.stack([np.arange(len(values)) + first_step, values], 1))

    history = curve(past, 1 - len(past))
    truth, forecast, *bounds = (
        np.concatenate([history[-1:], curve(each, 1)]) for each in (actual, predicted, *interval)
    )
    steps, values = np.concatenate([history, truth, forecast, *bounds]).T
    if len(values) == 0:
        return Markup()
    x, y = _Axis.around(steps, _LEFT, _RIGHT), _Axis.around(values, _BOTTOM, _TOP)
    marks, keys = [], []
    if bounds:
        outline = np.concatenate([bounds[0], bounds[1][::-1]])
        marks.append(element("polygon", points=_path(outline, x, y), class_="forecast"))
    for name, points in (("history", history), ("actual", truth), ("forecast", forecast)):
        marks.append(element("polyline", points=_path(points, x, y), class_=name))
        keys.append(element("span", name, class_=f"key {name}"))
    chart = _frame(x, y, "steps ahead", "value", marks, whole_x=True)
    return element("figure", element("figcaption", caption, *keys), chart)


def _path(points: Array, x: _Axis, y: _Axis) -> str:
    return " ".join(f"{x.pixel(a):.1f},{y.pixel(b):.1f}" for a, b in points)


def _drawable(points: Array) -> Array:
    """The finite points, thinned evenly if there are many."""
    points = points.reshape(-1, 2)
    finite = points[np.isfinite(points).all(1)]
    chosen = np.linspace(0, len(finite) - 1, min(len(finite), _MOST_POINTS))
    return np.asarray(finite[chosen.round().astype(np.int64)])


def _dots(points: Array, x: _Axis, y: _Axis, style: str) -> list[Markup]:
    return [element("circle", cx=x.pixel(a), cy=y.pixel(b), r=2.5, class_=style) for a, b in points]


def _frame(
    x: _Axis, y: _Axis, x_title: str, y_title: str, marks: list[Markup], whole_x: bool = False
) -> Markup:
    parts = []
    for tick in x.ticks(whole_x):
        at = x.pixel(tick)
        parts.append(element("line", x1=at, x2=at, y1=_TOP, y2=_BOTTOM))
        parts.append(element("text", _tick_label(tick), x=at, y=_BOTTOM + 16))
    for tick in y.ticks():
        at = y.pixel(tick)
        parts.append(element("line", x1=_LEFT, x2=_RIGHT, y1=at, y2=at))
        parts.append(element("text", _tick_label(tick), x=_LEFT - 6, y=at + 4, class_="end"))
    parts.append(element("text", x_title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 8))
    parts.append(element("text", y_title, x=-(_TOP + _BOTTOM) / 2, y=12, transform="rotate(-90)"))
    label = f"{y_title} against {x_title}"
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return element("svg", *parts, *marks, viewBox=box, role="img", aria_label=label)


def _tick_label(value: float) -> str:
    return f"{value:,.7g}"
