"""Values that training did not see: in a constant column, far outside a range, or a new id."""

import numpy as np
import pandas as pd
import pytest

from dslc_runtime.data import read_inputs
from tests.data.helpers import features, load_data, small_spec
from tests.training.support import command, load

ROWS = 60


@pytest.fixture
def flats():
    random = np.random.default_rng(0)
    area, age = random.uniform(30, 140, ROWS), random.uniform(0, 60, ROWS)
    return pd.DataFrame({"area": area, "age": age, "target": 200 + 9 * area - 3 * age})


def seen(data, rows):
    return read_inputs(data.preprocessing, {None: rows}, ["x"]).batch()["x"]


@pytest.mark.parametrize("normalize", ["standard", "minmax", "none"])
@pytest.mark.parametrize(
    ("trained", "later"),
    [
        ([1012], [1013, -4e9, None]),
        ([0.3, 0.1 + 0.2], [0.3001, 7, None]),
        ([0, 0.1 + 0.2 - 0.3], [1e-3, 7, None]),
        ([5, None], [6, 1e9, None]),
        (["north"], ["south", "", None]),
        ([True], [False, False, False]),
    ],
)
def test_a_constant_column_has_no_effect(flats, normalize, trained, later, caplog):
    table = flats.assign(odd=(trained * ROWS)[:ROWS])
    data = load_data(table, [features(normalize=normalize)])
    assert "no effect" in caplog.text and "'odd'" in caplog.text
    np.testing.assert_array_equal(seen(data, table[:3].assign(odd=later)), seen(data, table[:3]))


@pytest.mark.parametrize(("first", "step"), [(1e-20, 1e-20), (1e13, 1), (52.52, 1e-6)])
def test_small_differences_are_no_rounding(flats, first, step):
    steps = np.arange(ROWS) % 5
    rows = load_data(flats.assign(odd=first + step * steps)).splits["train"].batch()["x"]
    np.testing.assert_allclose(rows[:, -1], (steps - 2) / steps.std(), atol=1e-4)


@pytest.mark.parametrize("normalize", ["standard", "minmax"])
def test_a_constant_column_of_a_scaled_array_has_no_effect(flats, normalize):
    x = np.float32(flats.assign(target=np.resize([0.3, np.nextafter(np.float32(0.3), 1)], ROWS)))
    data = load_data({"x": x, "target": x[:, 0]}, [features(normalize=normalize)])
    np.testing.assert_array_equal(seen(data, x + np.float32([0, 0, 9])), seen(data, x))


def test_a_cycle_that_the_dates_never_showed_has_no_effect(flats):
    mondays = pd.date_range("2023-05-01 09:30", periods=ROWS, freq="7D")
    data = load_data(flats.assign(day=mondays.astype(str)), column_types={"day": "date"})
    later = mondays + pd.Timedelta(days=3, hours=7)
    change = seen(data, flats.assign(day=later.astype(str))) - data.splits["train"].batch()["x"]
    assert change.any(0).tolist() == [False, False, True, False, False, False, False, True, True]


def test_an_export_ignores_constant_columns_too(flats, tmp_path):
    import onnxruntime

    spec = small_spec(steps=2)
    spec["inputs"][0]["normalize"] = "none"
    model = load(spec)
    model.fit(flats.assign(postcode=12, town="north"))
    model.save(tmp_path / "run")
    command("--export", tmp_path / "run", "--out", tmp_path / "m.onnx").succeeded()
    x = np.float32(flats[["area", "age"]].assign(postcode=9000, town=0))
    [found] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    np.testing.assert_allclose(found, model.predict(flats), rtol=1e-4)


@pytest.mark.parametrize("normalize", ["standard", "none"])
@pytest.mark.parametrize("area", [8e7, -8e7, 1400])
def test_far_values_draw_one_warning_that_names_their_column(flats, normalize, area, caplog):
    table = flats.assign(kind=["a", "b", "c"] * 20)[["kind", "age", "area", "target"]]
    data = load_data(table, [features(normalize=normalize)])
    seen(data, table.assign(area=np.linspace(0, 200, ROWS)))
    assert not caplog.text
    seen(data, table.assign(area=area))
    [record] = caplog.records
    assert f"column 'area' ({area:g}," in record.message and "age" not in record.message


def test_less_is_far_where_predictions_grow_exponentially(flats, caplog):
    data = load_data(flats, target_transform="log1p")
    seen(data, flats.assign(area=np.linspace(0, 170, ROWS)))
    assert not caplog.text
    seen(data, flats.assign(area=250))
    assert "column 'area'" in caplog.text


def test_far_values_of_an_array_are_named_by_place(flats, caplog):
    x = flats.to_numpy()
    data = load_data({"x": x, "target": x[:, 0]}, [features(normalize="standard")])
    seen(data, x * 1.1)
    assert not caplog.text
    seen(data, x * [1, 50, 1])
    assert "column 1 of input 'x'" in caplog.text and "column 0" not in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_an_unseen_id_gets_a_neutral_prediction(seed):
    worth = np.linspace(30, 70, 20)
    table = pd.DataFrame({"user": [f"u{n}" for n in range(20)] * 4, "target": np.tile(worth, 4)})
    user = {"name": "user", "shape": ["batch"], "dtype": "int64", "vocabulary": "users"}
    embedding = {"kind": "embedding", "num_embeddings": "users", "embedding_dim": 8}
    layers = [embedding, {"kind": "linear", "out_features": 1}]
    spec = small_spec(steps=150, inputs=[user], layers=layers)
    spec["training"]["seed"] = seed
    model = load(spec)
    model.fit(table)
    known, new = model.predict(pd.DataFrame({"user": ["u0", "stranger"]})).ravel()
    assert known == pytest.approx(30, abs=1)
    assert new == pytest.approx(worth.mean(), abs=worth.std() / 2)
