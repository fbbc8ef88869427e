"""A column of free text, from --init to each way of predicting."""

import csv
import io
import json
import random
import sys
import unicodedata

import numpy as np
import pytest

import dslc
from tests.emit.c.building import assert_predicts_alike, assert_same_text, built
from tests.training.support import REFERENCE, command, process

TOPICS = {
    "food": ["pizza", "crème brûlée", "soup", "寿司", "hungry"],
    "travel": ["train", "Straße", "flight", "여행", "don't fly"],
    "sport": ["goal!", "tennis", "ΣΚΟΡ", "⚽", 'the "cup"'],
}
FILLERS = ["the", "a", "please", "what about", "my", "today,", "is\nit", "12", "really"]


def some_rows(count, seed, others=0):
    chance = random.Random(seed)
    for _ in range(count):
        topic = chance.choice(list(TOPICS))
        words = [*chance.sample(TOPICS[topic], 2), *chance.sample(FILLERS, 4)]
        chance.shuffle(words)
        numbers = {f"n{n}": round(chance.gauss(0, 1), 2) for n in range(others)}
        yield {"note": " ".join(words), **numbers, "topic": topic}


def write(path, rows):
    rows = list(rows)
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def started(folder, rows, target="topic"):
    table, spec = write(folder / "rows.csv", rows), folder / "spec.json"
    command("--init", table, "--target", target, "--out", spec).succeeded()
    return spec


def predicted(model, table, *options):
    printed = command("--predict", model, "--input", table, *options).succeeded().out
    return [row["prediction"] for row in csv.DictReader(io.StringIO(printed))]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("text")
    spec = started(home, some_rows(61, 0, others=1))
    command("--run", spec, "--out", home / "run", *REFERENCE).succeeded()
    return home / "run"


@pytest.fixture
def odd_rows(tmp_path):
    known = " ".join(word for words in TOPICS.values() for word in words)
    texts = [
        *(row["note"] for row in some_rows(5, 1)),
        *("", "NA", "?!", "жж 😀", "ＰＩＺＺＡ\u200b ﬂight", "x" * 99, "soup " * 300),
        known.upper() + " ".join(FILLERS),  # more than a bag holds
        unicodedata.normalize("NFD", known),
    ]
    return write(tmp_path / "odd.csv", ({"note": text, "n0": 0.5} for text in texts))


def test_new_texts_are_classified(run, tmp_path):
    rows = list(some_rows(23, 1, others=1))
    expected = [row["topic"] for row in rows]
    assert predicted(run, write(tmp_path / "new.csv", rows)) == expected
    assert dslc.load(run, backend="reference").classify(rows[0]).tolist() == expected[:1]


def test_c_reads_texts_alike(run, odd_rows, tmp_path):
    assert_predicts_alike(built(run, tmp_path / "c", "predict"), run, odd_rows)


def test_an_export_and_a_python_project_predict_alike(run, odd_rows):
    expected = command("--predict", run, "--input", odd_rows, *REFERENCE).succeeded().out
    command("--export", run, "--out", "m.onnx").succeeded()
    found = command("--predict", "m.onnx", "--input", odd_rows, *REFERENCE).succeeded()
    assert_same_text(found.out, expected)
    command("--emit", run, "--out", "project").succeeded()
    found = process(sys.executable, "project/predict.py", "--input", odd_rows).succeeded()
    assert_same_text(found.out, expected)


@pytest.mark.parametrize(("gain", "texts_lead"), [(4, True), (1.5, False)])
def test_a_text_and_numbers_both_count(tmp_path, gain, texts_lead):
    def priced(rows):
        for row in rows:
            yield {**row, "topic": gain * (row["topic"] == "food") + row["n0"]}

    spec = started(tmp_path, priced(some_rows(201, 0, others=2)))
    assert ("ensemble" not in json.loads(spec.read_text())["model"]) == texts_lead
    command("--run", spec, "--out", "run").succeeded()
    new = list(priced(some_rows(50, 1, others=2)))
    found = np.array(predicted("run", write("new.csv", new)), float)
    assert np.square(found - [row["topic"] for row in new]).mean() < 0.25  # half of either's part


@pytest.mark.parametrize(("target", "label"), [("topic", "class {}"), ("label", "{}")])
def test_many_rare_classes_are_classes(tmp_path, target, label):
    rows = enumerate(some_rows(330, 0))
    rows = ({"note": row["note"], target: label.format(n % 110)} for n, row in rows)
    spec = json.loads(started(tmp_path, rows, target).read_text())
    assert spec["loss"]["kind"] == "squared_hinge"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.column_types.n0=text", "a text needs an input of its own"),
        ('data.ngrams={"n0": {}}', 'only to a column of the type "text"'),
        ('data.ngrams={"note": {"characters": [5, 2]}}', "the fewest and then the most"),
        ("inputs.1.normalize=standard", "scaled already"),
        ("layers.0.mode=mean", 'must be "sum"'),
    ],
)
def test_faulty_settings_are_refused(run, setting, message):
    command("--check", run.parent / "spec.json", "--set", setting).failed(message)
