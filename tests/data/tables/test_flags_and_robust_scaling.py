import numpy as np

from dslc_runtime.data import Input, Need, Request, Settings, load, read_inputs, sources_of
from tests.data.helpers import write

TABLE = "a,b,c,target\n1,5,0,1\n2,,0,2\n3,7,0,3\n4,,0,4\n1000,9,8,5\n"


def loaded(tmp_path, **options):
    declared = Input("x", ["batch", "features"], "float32", **options)
    settings = Settings(train=write(tmp_path, TABLE))
    return load(Request([declared], settings, {"target": Need("values")}))


def test_robust_scaling_goes_by_quartiles_or_else_by_the_range(tmp_path):
    x = loaded(tmp_path, normalize="robust").splits["train"].batch()["x"]
    np.testing.assert_allclose(x[:, 0], [-1, -0.5, 0, 0.5, 498.5])
    np.testing.assert_allclose(x[:, 2], [0, 0, 0, 0, 2])


def test_only_a_column_with_gaps_gets_a_flag_however_new_rows_come(tmp_path):
    dataset = loaded(tmp_path, normalize="none", flag_gaps=True)
    expected = [[1, 5, 0, 0], [2, 7, 1, 0]]
    np.testing.assert_array_equal(dataset.splits["train"].batch()["x"][:2], expected)
    rows = [{"a": 1, "b": 5, "c": 0}, {"a": 2, "b": None, "c": 0}]
    for source in (rows, rows * 50, write(tmp_path, "a,b,c\n1,5,0\n2,NA,0\n", "new.csv")):
        given = read_inputs(dataset.preprocessing, sources_of(source, dataset.preprocessing), ["x"])
        np.testing.assert_array_equal(given.batch()["x"][:2], expected)
