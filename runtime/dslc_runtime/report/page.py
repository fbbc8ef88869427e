"""The page itself."""

import base64
from collections.abc import Sequence

from dslc_runtime.report.charts import line_chart
from dslc_runtime.report.content import Report
from dslc_runtime.report.forecasts import backtest_section
from dslc_runtime.report.importances import importances_section
from dslc_runtime.report.markup import Markup, element, number, table
from dslc_runtime.report.scores import evaluation_section

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5b6575; --rule: #dde2ea; --page: #fff;
  --blue: 31 104 196; --orange: 204 92 16; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ef; --soft: #9aa5b5; --rule: #333b48;
  --page: #14181f; --blue: 96 160 240; --orange: 240 150 70; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .6rem; }
p { color: var(--soft); margin: 1rem 0 .4rem; }
h1 + p { margin: 0; }
.scrolls { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid var(--rule); }
thead th { color: var(--soft); }
th { font-weight: 600; }
th:first-child, #layers :is(td, th):nth-child(-n+3) { text-align: left; }
th:first-child { padding-left: 0; }
#confusion :is(td, thead th) { text-align: center; padding: 1px .3rem; }
#confusion span { display: block; min-width: 2.2rem; padding: .3rem .4rem; border-radius: 3px; }
.right { background: rgb(var(--blue) / calc(.1 + .45 * var(--share))); }
.wrong { background: rgb(var(--orange) / calc(.15 + .5 * var(--share))); }
.empty { color: var(--soft); }
.charts { display: grid; gap: 1rem 2rem; margin-top: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 24rem), 1fr)); }
figure { margin: 0; }
figcaption { font-weight: 600; }
.key { font-weight: 400; margin-left: 1rem; }
.key::before { content: ""; display: inline-block; width: 1rem; margin: 0 .3rem .25rem 0;
  border-top: 2px solid var(--colour); }
.train, .dot, .forecast { --colour: rgb(var(--blue)); }
.validation, .actual { --colour: rgb(var(--orange)); }
figure { --colour: var(--soft); }
line { stroke: var(--rule); }
line.zero { stroke: var(--soft); }
polyline { fill: none; stroke: var(--colour); stroke-width: 1.8; stroke-linejoin: round; }
polygon { fill: var(--colour); opacity: .2; }
circle { fill: var(--colour); }
circle.dot { opacity: .5; }
text { fill: var(--soft); font-size: 11px; text-anchor: middle; }
text.end { text-anchor: end; }
img { max-width: 100%; margin-top: 1.5rem; background: #fff; }
"""


def render(report: Report) -> str:
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("title", report.name),
        element("style", Markup(_STYLE)),
    )
    parameters = sum(layer.parameters for layer in report.layers)
    body = element(
        "body",
        element("h1", report.name),
        element("p", f"Trained by dslc. {parameters:,} parameters."),
        *_metrics(report),
        *_predictions(report),
        *(importances_section(report.importances) if report.importances else ()),
        *_curves(report),
        *_layers(report),
    )
    return f"<!doctype html>\n{element('html', head, body, lang='en')}\n"


def _metrics(report: Report) -> list[Markup]:
    names = list(dict.fromkeys(name for scores in report.metrics.values() for name in scores))
    rows = [
        [split, *(number(scores.get(name)) for name in names)]
        for split, scores in report.metrics.items()
    ]
    notes = [element("p", note) for note in report.notes]
    return [element("h2", "Metrics"), table(["", *names], rows, "metrics"), *notes] if names else []


def _predictions(report: Report) -> list[Markup]:
    if report.backtest:
        return backtest_section(report.backtest)
    return evaluation_section(report.evaluation) if report.evaluation else []


def _curves(report: Report) -> list[Markup]:
    by_quantity: dict[str, dict[str, Sequence[tuple[int, float]]]] = {}
    for name, curve in report.history.items():
        split, _, quantity = name.partition(" ")
        by_quantity.setdefault(quantity, {})[split] = curve
    charts = [line_chart(quantity, curves) for quantity, curves in by_quantity.items()]
    if not any(charts):
        return []
    return [element("h2", "Training"), element("div", *charts, class_="charts", id="curves")]


def _layers(report: Report) -> list[Markup]:
    rows = [
        [layer.name, layer.kind, f"[{', '.join(map(str, layer.shape))}]", f"{layer.parameters:,}"]
        for layer in report.layers
    ]
    parts = [
        element("h2", "Model"),
        table(["layer", "kind", "output", "parameters"], rows, "layers"),
    ]
    if report.model_svg:
        # As an image, the drawing can neither run a script nor restyle the page.
        encoded = base64.b64encode(report.model_svg.encode()).decode()
        source = f"data:image/svg+xml;base64,{encoded}"
        parts.append(element("img", src=source, alt="The layers, and how they connect"))
    return parts
