"""How one split's predictions went, beside those of a model that learnt nothing."""

from collections.abc import Sequence

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.report.charts import residual_chart
from dslc_runtime.report.content import Evaluation
from dslc_runtime.report.markup import Markup, element, number, table

_MOST_CLASSES_SHOWN = 30


def evaluation_section(evaluation: Evaluation) -> list[Markup]:
    if evaluation.actual.size == 0 or evaluation.train_actual.size == 0:
        return []
    heading = element("h2", f"Predictions on the {evaluation.split} rows")
    if evaluation.class_names is None:
        return [heading, *_quantities(evaluation)]
    return [heading, *_classes(evaluation, evaluation.class_names)]


def _quantities(evaluation: Evaluation) -> list[Markup]:
    actual = np.asarray(evaluation.actual, np.float64)
    predicted = np.asarray(evaluation.predicted, np.float64).reshape(actual.shape)
    train = evaluation.train_actual
    by_column = train.ndim > 1 and train.shape[1:] == actual.shape[1:]
    mean = train.mean(0 if by_column else None, dtype=np.float64)

    def row(name: str, errors: Array) -> list[str]:
        return [name, number(np.abs(errors).mean()), number(np.sqrt(np.square(errors).mean()))]

    guess = f"the training mean, {number(mean.item())}" if mean.size == 1 else "the training means"
    rows = [row("this model", actual - predicted), row(f"always {guess}", actual - mean)]
    chart = residual_chart(predicted.ravel(), actual.ravel())
    return [table(["", "mae", "rmse"], rows, "baseline"), element("div", chart, class_="charts")]


def _classes(evaluation: Evaluation, known_names: Sequence[str]) -> list[Markup]:
    predicted, actual, train = (
        np.ravel(values).round().astype(np.int64)
        for values in (evaluation.predicted, evaluation.actual, evaluation.train_actual)
    )
    count = max(len(known_names), *(int(each.max()) + 1 for each in (predicted, actual, train)))
    names = [*known_names, *map(str, range(len(known_names), count))]
    commonest = int(np.bincount(train).argmax())
    rows = [
        ["this model", number(np.mean(predicted == actual))],
        [
            f"always the commonest class, {_shown(names[commonest])}",
            number(np.mean(actual == commonest)),
        ],
    ]
    return [table(["", "accuracy"], rows, "baseline"), *_confusion(predicted, actual, names)]


def _confusion(predicted: Array, actual: Array, names: Sequence[str]) -> list[Markup]:
    """Of many classes, the commonest are shown, and the rest share a last row and column."""
    sizes = np.bincount(actual, minlength=len(names))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES_SHOWN])
    labels = [_shown(names[each]) for each in shown]
    if len(shown) < len(names):
        labels.append(f"{len(names) - len(shown)} others")
    places = np.full(len(names), len(labels) - 1)
    places[shown] = np.arange(len(shown))
    counts = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(counts, (places[actual], places[predicted]), 1)

    rows = []
    for place, (label, row) in enumerate(zip(labels, counts, strict=True)):
        cells = [_cell(count, row.sum(), column == place) for column, count in enumerate(row)]
        is_a_class = place < len(shown)
        rows.append(
            [label, *cells, number(row[place] / row.sum() if is_a_class and row.any() else None)]
        )
    note = "Each row is an actual class, and each column a predicted one."
    return [element("p", note), table(["", *labels, "recall"], rows, "confusion")]


def _cell(count: int, row_total: int, is_right: bool) -> Markup:
    style = "empty" if count == 0 else "right" if is_right else "wrong"
    share = count / max(row_total, 1)
    return element("span", f"{count:,}", class_=style, style=f"--share:{share:.2f}")


def _shown(name: str) -> str:
    """A class of a text model may be a space or a line break."""
    return name if name.strip() else repr(name)
