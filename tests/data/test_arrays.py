import json

import numpy as np
import pytest

from dslc_runtime.data import Input, Need, Preprocessing, load
from dslc_runtime.data.feeding import check_indices
from dslc_runtime.data.shapes import fit_shape
from dslc_runtime.errors import DslcError
from dslc_runtime.plan import IndexLimit
from tests.data.helpers import features, load_data, write

UNIFORM = {"kind": "uniform_seeded", "range": [-1, 1]}


def inline(values):
    return {"kind": "inline", "values": values}


@pytest.mark.parametrize(
    ("have", "want", "fitted", "sizes"),
    [
        ((5, 28, 28), ["batch", 1, 28, 28], (5, 1, 28, 28), {}),
        ((5, 28, 28), ["batch", 1, "h", "w"], (5, 1, 28, 28), {"h": 28, "w": 28}),
        ((5, 28, 28, 1), ["batch", "h", "w"], (5, 28, 28), {"h": 28, "w": 28}),
        ((5, 1, 7), ["batch", "n"], (5, 7), {"n": 7}),
        ((5, 1, 7), ["batch", "c", "n"], (5, 1, 7), {"c": 1, "n": 7}),
        ((5,), ["batch", "n"], (5, 1), {"n": 1}),
        ((1, 4), ["batch", 4], (1, 4), {}),
        ((3, 3), ["n", "n"], (3, 3), {"n": 3}),
        ((5, 784), ["batch", 28, 28], None, {}),
        ((5, 8, 8, 3), ["batch", 3, 8, 8], None, {}),
        ((3, 4), ["n", "n"], None, {}),
        ((), ["batch"], None, {}),
    ],
)
def test_only_axes_of_size_one_may_differ(have, want, fitted, sizes):
    bound = {}
    if fitted is None:
        with pytest.raises(DslcError, match="has the shape"):
            fit_shape(np.zeros(have), want, bound, "x")
    else:
        assert fit_shape(np.zeros(have), want, bound, "x").shape == fitted
    assert bound == sizes


@pytest.mark.parametrize("method", ["standard", "minmax"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((50, 3), (0,)), ((900, 2, 30, 30), (0, 2, 3)), ((50, 4, 5), None)]
)
def test_normalize_measures_the_training_rows_alone(method, shape, axes):
    values = np.random.default_rng(0).normal(1e6, 3, shape)
    values += np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    declared = features(shape=["batch", *shape[1:]], normalize=method)
    splits = load_data({"x": values}, [declared], target=None, test=0.3).splits
    train, test = (values[splits[name].rows] for name in ("train", "test"))
    centre, spread = (np.mean, np.std) if method == "standard" else (np.min, np.ptp)
    expected = (test - centre(train, axes, keepdims=True)) / spread(train, axes, keepdims=True)
    np.testing.assert_allclose(splits["test"].batch()["x"], expected, atol=1e-5)


def test_fixed_scaling_is_by_channel_and_needs_no_data():
    declared = features(shape=["batch", 2, 1, 1], normalize={"mean": [1, 2], "std": [4]})
    data = load_data({"x": np.full((3, 2), 6, np.uint8)}, [declared], target=None)
    assert data.splits["train"].entries["x"].values.dtype == np.uint8
    assert data.splits["train"].batch()["x"][0].ravel().tolist() == [1.25, 1.0]
    assert Preprocessing.unfitted([declared]).scaling("x").mean.tolist() == [[[1]], [[2]]]
    with pytest.raises(DslcError, match="needs training data"):
        Preprocessing.unfitted([features(normalize="standard")])


def generated_data(seed=0, target="values", source=UNIFORM, **settings):
    sources = {"x": UNIFORM, "target": source}
    return load_data(
        sources, [features(shape=["batch", 3])], target, seed=seed, rows=500, **settings
    )


def test_a_generated_target_takes_the_shape_of_the_prediction():
    rows = generated_data().conform({"target": ("batch", 3)}).splits["train"].batch()
    for values in rows.values():
        assert values.shape == (500, 3)
        assert -1 <= values.min() < -0.98 < 0.98 < values.max() < 1
    assert abs(np.corrcoef(rows["x"].ravel(), rows["target"].ravel())[0, 1]) < 0.1


def test_generated_classes_are_floored_and_bind_their_count():
    data = generated_data(target="classes", source={"kind": "uniform_seeded", "range": [0, 4]})
    assert data.preprocessing.sizes == {"classes": 4}
    labels = data.conform({"target": ("batch",)}).splits["train"].stored("target")
    np.testing.assert_allclose(np.bincount(labels), 125, rtol=0.25)


def test_normal_sources():
    data = generated_data(source={"kind": "normal_seeded", "mean": 5, "std": 2})
    values = data.conform({"target": ("batch", 20)}).splits["train"].stored("target")
    np.testing.assert_allclose([values.mean(), values.std()], [5, 2], atol=0.06)


def test_the_seed_draws_the_training_rows_and_never_the_test_rows():
    test = {"x": UNIFORM, "target": UNIFORM}
    first, again, other = (generated_data(seed, test=test).splits for seed in (1, 1, 2))
    assert np.array_equal(first["train"].stored("x"), again["train"].stored("x"))
    assert not np.array_equal(first["train"].stored("x"), other["train"].stored("x"))
    assert np.array_equal(first["test"].stored("x"), other["test"].stored("x"))
    assert not np.array_equal(
        first["test"].stored("x"), generated_data().splits["train"].stored("x")
    )


def test_resampling_depends_on_the_epoch_alone():
    data = generated_data(resample=True).conform({"target": ("batch", 1)})
    third, fourth = data.for_epoch(3), data.for_epoch(4)
    for name in ("x", "target"):
        assert np.array_equal(third[name], data.for_epoch(3)[name])
        assert (third[name] != fourth[name]).all()
    assert not generated_data().varies_by_epoch


def test_inline_values_are_flat_or_nested():
    for x, y in [([1, 2, 3, 4, 5, 6], [1, 2, 3, 4]), ([[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4]])]:
        data = load_data({"x": inline(x), "target": inline(y)}, [features(shape=["batch", 3])])
        rows = data.conform({"target": ("batch", 2)}).splits["train"].batch()
        assert rows["x"].tolist() == [[1, 2, 3], [4, 5, 6]]
        assert rows["target"].tolist() == [[1, 2], [3, 4]]


def test_whole_inputs_and_masks(tmp_path):
    graph = {"x": np.eye(4), "edges": [[0, 1, 2], [1, 2, 3]], "target": [0, 1, 2, 1]}
    np.savez(tmp_path / "graph.npz", **graph, seen=[1, 1, 0, 0], unused=[0])
    inputs = [features(shape=["nodes", 4]), Input("edges", [2, "links"], "int32")]
    needs = {"target": Need("classes"), "seen": Need("mask")}
    data = load_data(tmp_path / "graph.npz", inputs, needs=needs).conform({"target": (4,)})
    assert data.preprocessing.sizes == {"nodes": 4, "links": 3, "classes": 3}
    assert len(data.splits["train"]) == 1
    assert data.splits["train"].batch()["seen"].tolist() == [True, True, False, False]
    check_indices(data.splits["train"], [IndexLimit("edges", 4, "layer 'conv'")])
    with pytest.raises(DslcError, match="'edges' holds the value 3, but layer 'conv' takes 0 to 2"):
        check_indices(data.splits["train"], [IndexLimit("edges", 3, "layer 'conv'")])


@pytest.mark.parametrize("transform", ["standard", "log1p"])
def test_a_transformed_target_maps_back(transform):
    target = np.random.default_rng(0).uniform(0, [10, 1e6], (20, 2))
    data = load_data({"x": np.ones((20, 1)), "target": target}, target_transform=transform)
    seen = data.splits["train"].batch()["target"]
    expected = (
        np.log1p(target) if transform == "log1p" else (target - target.mean(0)) / target.std(0)
    )
    np.testing.assert_allclose(seen, expected, atol=1e-5)
    np.testing.assert_allclose(data.preprocessing.restore_target(seen), target, rtol=1e-5)


def test_classes_given_as_text_keep_their_names():
    data = load_data({"x": np.eye(4), "target": ["10", "9", "10", "-1"]}, target="classes")
    assert data.preprocessing.class_names == ["-1", "9", "10"]
    assert data.splits["train"].stored("target").tolist() == [2, 1, 2, 0]


@pytest.mark.parametrize("entries", [["x"], ["target", "x"]])
def test_text_is_cut_into_runs_whose_target_is_the_next_character(tmp_path, entries):
    path = write(tmp_path, "\ufeffabé\r\nbabae\u0301".encode("utf-16-le"), "a.txt")
    inputs = [Input("x", ["batch", 4], "int32")]
    data = load_data(
        {entry: {"kind": "text", "file": path} for entry in entries}, inputs, "classes"
    )
    alphabet, rows = np.array([*data.preprocessing.alphabet]), data.splits["train"].batch()
    assert data.preprocessing.sizes == {"classes": 4}
    assert ["".join(run) for run in alphabet[rows["x"]]] == ["abé\n", "baba"]
    assert ["".join(run) for run in alphabet[rows["target"]]] == ["bé\nb", "abaé"]


def test_preprocessing_survives_json():
    sources = {"x": inline([[1, 5], [2, 9], [4, 7]]), "target": inline([3, 1, 2])}
    first = load_data(sources, [features(normalize="minmax")], target_transform="standard")
    fitted = Preprocessing.from_json(json.loads(json.dumps(first.preprocessing.to_json())))
    again = load(first.request, fitted)
    assert again.fingerprint() == first.fingerprint()
    assert again.splits["train"].batch()["x"][2].tolist() == [1, 0.5]


def test_the_fingerprint_notices_any_change():
    x, y = np.arange(20.0).reshape(10, 2), np.arange(10.0)

    def fingerprint(x=x, y=y, **settings):
        settings = {"test": 0.2, "target_transform": "standard", **settings}
        return load_data({"x": x, "target": y}, **settings).fingerprint()

    others = [{"x": np.where(x == 7, 8, x)}, {"y": y[::-1]}, {"y": 2 * y}, {"split_seed": 1}]
    assert fingerprint() == fingerprint(x=x.copy())
    assert len({fingerprint(), *(fingerprint(**change) for change in others)}) == 5


X = np.ones((3, 2))


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ({"x": X}, {}, "no source for 'target'"),
        ({"x": X, "traget": X}, {}, "did you mean 'target'"),
        ({"x": X, "target": [1, 2]}, {}, "has 2 rows; the inputs, 3"),
        ({"x": [[1], [np.nan]], "target": [1, 2]}, {}, r"holds nan at index \[1, 0\]"),
        ({"x": [[1], [1e300]], "target": [1, 2]}, {}, "not a valid float32"),
        ({"x": [[1], [2, 3]], "target": [1, 2]}, {}, "rows differ in length"),
        ({"x": [["a"]], "target": [1]}, {}, "holds text"),
        ({"x": X, "target": [0, 1.5, 1]}, {"target": "classes"}, r"1.5 at index \[1\]"),
        ({"x": X, "target": [0, -1, 1]}, {"target": "classes"}, "numbered from 0"),
        ({"x": X, "target": [0, 2, 1]}, {"target": "binary"}, "from 0 to 1"),
        ({"x": X, "target": [0, -2, 1]}, {"target_transform": "log1p"}, "above -1"),
        ({"x": [[2**40]]}, {"inputs": [features(dtype="int32")], "target": None}, "valid int32"),
        ({"x": UNIFORM, "target": UNIFORM}, {}, "set data.rows"),
        ({"x": "absent.npy"}, {}, "absent.npy: no such file"),
        ({"x": "a.npy"}, {"delimiter": ";"}, "data.delimiter: applies only to CSV"),
        ({"x": "a.npy"}, {"rows": 5}, "data.rows: applies only to generated"),
        ({"x": "a.npy"}, {"resample": True}, "no training source is generated"),
        ({"x": "a.npy"}, {"split_seed": 3}, "data.split_seed: applies only"),
        ({"x": "a.npy"}, {"target": "classes", "target_transform": "log1p"}, "never classes"),
        ({"x": "a.npy"}, {"test": "a.csv"}, "the others must be tables"),
    ],
)
def test_refusals(sources, options, message):
    with pytest.raises(DslcError, match=message):
        load_data(sources, **options)


def test_a_target_never_broadcasts():
    data = load_data({"x": X, "target": [1, 2, 3]})
    assert data.conform({"target": ("batch", 1)}).splits["train"].stored("target").shape == (3, 1)
    with pytest.raises(DslcError, match=r"shape \[3\], but the prediction needs \[3, 3\]"):
        data.conform({"target": ("batch", 3)})
