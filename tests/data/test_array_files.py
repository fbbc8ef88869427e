import gzip
import io
import mmap
import struct
import tracemalloc

import numpy as np
import pytest

from dslc_runtime.data import storage
from dslc_runtime.data.array_files import read_array, read_npz_array
from dslc_runtime.errors import DslcError
from tests.data.helpers import features, load_data, write

IDX_CODES = {"u1": 0x08, "i1": 0x09, ">i2": 0x0B, ">i4": 0x0C, ">f4": 0x0D, ">f8": 0x0E}


def idx_header(code, *shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def npy_bytes(values):
    content = io.BytesIO()
    np.save(content, values)
    return content.getvalue()


def is_mapped(values):
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", IDX_CODES)
def test_idx_of_each_type(tmp_path, dtype, pack):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    path = write(tmp_path, pack(idx_header(IDX_CODES[dtype], 2, 3, 4) + values.tobytes()), "a")
    np.testing.assert_array_equal(read_array(path), values)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "f2", "u8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_any_npy_reaches_the_trainer_contiguous_and_native(tmp_path, order, dtype, pack):
    values = np.asarray(np.arange(12).reshape(4, 3) % 5, dtype, order=order)
    path = write(tmp_path, pack(npy_bytes(values)), "a.npy")
    found = load_data({"x": path}, target=None).splits["train"].entries["x"].values
    np.testing.assert_array_equal(found, values)
    assert found.flags.c_contiguous
    assert found.dtype.isnative


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_members(tmp_path, save):
    arrays = {"first": np.arange(7, dtype="u1"), "层": np.arange(6.0).reshape(2, 3)}
    save(tmp_path / "a.npz", **arrays)
    for key, values in arrays.items():
        found = read_npz_array(tmp_path / "a.npz", key)
        np.testing.assert_array_equal(found, values)
        assert is_mapped(found) == (save is np.savez)
    with pytest.raises(DslcError, match="did you mean 'first'"):
        read_npz_array(tmp_path / "a.npz", "frist")


@pytest.mark.parametrize("name", ["x.npy", "x.npy.gz"])
def test_a_large_array_is_split_and_measured_without_being_loaded(tmp_path, monkeypatch, name):
    monkeypatch.setattr(storage, "LARGEST_IN_MEMORY", 1 << 20)
    content = npy_bytes(np.tile(np.arange(10_000, dtype="f4")[:, None], 1000))
    path = write(tmp_path, gzip.compress(content, 1) if name.endswith("gz") else content, name)
    tracemalloc.start()
    data = load_data({"x": path}, [features(normalize="standard")], target=None, test=0.2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(is_mapped(split.entries["x"].values) for split in data.splits.values())
    assert peak < len(content) / 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an .npy or IDX file"),
        (b"a,b\n1,2\n", "not an .npy or IDX file"),
        (idx_header(8, 4) + b"abc", "promises 4 bytes, and 3 follow"),
        (idx_header(8, 4) + b"abcde", "promises 4 bytes, and 5 follow"),
        (idx_header(8, *[1] * 200) + b"a", "200 axes"),
        (gzip.compress(idx_header(8, 2**32 - 1, 2**32 - 1)), "fewer follow"),
        (gzip.compress(idx_header(8, 400) + bytes(range(200)) * 2)[:-20], "cut short"),
        (npy_bytes(np.array([{}])), "save an array of numbers"),
        (npy_bytes(np.zeros(2, complex)), "complex128"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(tmp_path, content, message):
    with pytest.raises(DslcError, match=message):
        read_array(write(tmp_path, content, "a.idx"))


def test_a_gzip_is_not_unpacked_past_its_header(tmp_path):
    """Twenty gigabytes follow, and then damage that unpacking them would run into."""
    zeros = gzip.compress(bytes(20 << 20))
    path = write(tmp_path, gzip.compress(idx_header(8, 100)) + zeros * 1000 + b"damage", "a.gz")
    with pytest.raises(DslcError, match="expands past the 100 bytes"):
        read_array(path)


def mutated(content, random):
    changed = bytearray(content)
    for _ in range(random.integers(1, 4)):
        place = random.integers(min(len(changed), random.choice([4, 16, 1000])) + 1)
        new = random.bytes(random.integers(3)) if random.random() < 0.7 else b"\xff" * 4
        changed[place : place + random.choice([0, len(new), len(new), 1000])] = new
    return bytes(changed)


@pytest.mark.filterwarnings("ignore")  # NumPy parses a damaged header as Python
@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_fuzzed_files_give_an_array_or_an_error(tmp_path, count):
    random = np.random.default_rng(count)
    archive = io.BytesIO()
    np.savez(archive, x=np.ones(3))
    idx = [
        idx_header(8, 2, 3) + bytes(6),
        idx_header(0x0D, 3) + bytes(12),
        idx_header(0x0B) + b"ab",
    ]
    seeds = [*idx, npy_bytes(np.ones((2, 2))), gzip.compress(idx[0], mtime=0), archive.getvalue()]
    outcomes = set()
    for number in range(count):
        seed = seeds[number % len(seeds)]
        content = mutated(seed, random)
        path = write(tmp_path, gzip.compress(content) if number % 7 == 0 else content, "fuzzed")
        try:
            values = read_npz_array(path, "x") if seed is seeds[-1] else read_array(path)
        except DslcError as error:
            assert str(path) in str(error)
            outcomes.add("error")
        else:
            assert len(values.tobytes()) == values.nbytes
            outcomes.add("array")
        path.unlink()
    assert outcomes == {"error", "array"}
