"""The report, as a real browser shows it."""

import csv
import shutil

import numpy as np
import pytest

from dslc_runtime.report import Evaluation, LayerRow, Report, render
from tests.training.support import REFERENCE, command

HOSTILE = ["<script>document.title='run'</script>", "=1+1", '"><img src=x onerror=alert(1)>']
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page offline. It must load nothing else, and the browser must have no complaint."""
    page, heard = browser.new_page(offline=True), []
    page.on("console", lambda message: heard.append(message.text))
    page.on("request", lambda request: heard.append(request.url))
    path = tmp_path / "shown.html"

    def open_page(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert [each for each in heard if not each.startswith("data:")] == [path.as_uri()]


def cells(page, table):
    rows = page.locator(f"#{table} tbody tr").all()
    return [row.locator("th, td").all_inner_texts() for row in rows]


def report(**parts):
    return render(Report(**{"name": "m", "history": {}, "metrics": {}, "layers": [], **parts}))


def test_hostile_names_stay_text_from_the_table_to_the_report_and_the_predictions(show, tmp_path):
    table, spec, run = tmp_path / "t.csv", tmp_path / "t.json", tmp_path / "run"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("a", "b"), *((n % 3, HOSTILE[n % 3]) for n in range(60))])
    command("--init", table, "--target", "b", "--out", spec).succeeded()
    changes = ["training.epochs=12", f"model.name={HOSTILE[0]}", f"layers.3.name={HOSTILE[2]}"]
    settings = [word for change in changes for word in ("--set", change)]
    command("--run", spec, "--out", run, *settings, *REFERENCE).succeeded()

    page = show((run / "report.html").read_text(encoding="utf-8"))
    assert page.title() == page.inner_text("h1") == HOSTILE[0]
    assert page.locator("script, [onerror]").count() == 0
    assert [row[0] for row in cells(page, "confusion")] == sorted(HOSTILE)
    assert cells(page, "layers")[3][0] == HOSTILE[2]
    assert page.locator("#curves figure").first.locator("polyline").count() == 2

    printed = command("--predict", run, "--input", table, *REFERENCE).succeeded().out
    rows = list(csv.reader(printed.splitlines()))
    assert [row[0] for row in rows[1:4]] == [HOSTILE[0], "'=1+1", HOSTILE[2]]


def test_the_confusion_matrix_and_its_baseline(show):
    predicted, actual, train = map(np.array, ([0, 1, 1, 1, 0], [0, 0, 0, 1, 1], [1, 1, 0]))
    page = show(report(evaluation=Evaluation("test", predicted, actual, train, ["no", "yes", " "])))
    assert cells(page, "confusion") == [
        ["no", "1", "2", "0", "0.3333"],
        ["yes", "1", "1", "0", "0.5"],
        ["' '", "0", "0", "0", "–"],
    ]
    assert cells(page, "baseline")[1] == ["always the commonest class, yes", "0.4"]


def test_many_classes_fit_a_narrow_screen(show):
    classes = np.arange(5000) % 1000
    names = [f"class {number}" for number in range(1000)]
    page = show(report(evaluation=Evaluation("test", classes, classes, classes, names)))
    page.set_viewport_size({"width": 375, "height": 700})
    assert cells(page, "confusion")[-1][::31] == ["970 others", "4,850"]
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_residuals_lie_on_their_side_of_zero(show):
    predicted, actual, train = map(np.array, ([10.0, 20.0], [13.0, 16.0], [0.0, 20.0]))
    page = show(report(evaluation=Evaluation("test", predicted, actual, train)))
    assert cells(page, "baseline") == [
        ["this model", "3.5", "3.536"],
        ["always the training mean, 10", "4.5", "4.743"],
    ]
    under, over = (dot.bounding_box() for dot in page.locator("#residuals circle").all())
    assert under["y"] < page.locator("line.zero").bounding_box()["y"] < over["y"]
    assert under["x"] < over["x"]


def test_any_curve_stays_inside_its_chart(show):
    history = {
        "train loss": [(step, 0.999**step) for step in range(50_000)],
        "validation loss": [(0, np.inf), (10, 1.0), (20, np.nan)],
        "validation accuracy": [(5, 1.0)],
        "validation r2": [(0, -1e30), (1, 0.0)],
        "validation mae": [(0, 1e12), (1, 1e12 + 1e-3)],
        "validation f1": [(0, np.nan)],
    }
    page = show(report(history=history, metrics={"test": {"loss": np.nan, "r2": None}}))
    assert page.locator("#curves svg").count() == 4
    for chart in page.locator("#curves svg").all():
        outer = chart.bounding_box()
        for mark in chart.locator("polyline, circle, text").all():
            inner = mark.bounding_box()
            assert outer["x"] <= inner["x"] <= outer["x"] + outer["width"] - inner["width"]
            assert outer["y"] <= inner["y"] <= outer["y"] + outer["height"] - inner["height"]


def test_the_drawing_shows_and_cannot_act(show):
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="70" height="20">{HOSTILE[0]}</svg>'
    page = show(report(layers=[LayerRow("fc", "linear", (8, 3), 1200)], model_svg=svg))
    assert page.locator("img").evaluate("image => image.naturalWidth") == 70
    assert page.title() == "m"
    assert cells(page, "layers") == [["fc", "linear", "[8, 3]", "1,200"]]
