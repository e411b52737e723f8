"""Results read back exactly, old files survive failures, and damaged files give an InputError."""

import io
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save

from dia.files import (
    check_result_path,
    names_file,
    read_array,
    read_measure,
    read_params,
    read_state,
    replacing,
    write_state,
)
from dia_runtime.errors import InputError
from dia_runtime.state import Measure, State


def saved(function, *arrays, **named):
    stream = io.BytesIO()
    function(stream, *arrays, **named)
    return stream.getvalue()


def awkward(dtype, width):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(7, width)) * 10.0 ** rng.integers(-30, 30, (7, width))
    points[:, 0] = np.arange(7)  # as an index would be
    points[0, -1] = -0.0
    return points.astype(dtype)


@pytest.mark.parametrize("suffix", [".npz", ".csv", ".tsv", ".npy", ".NPZ"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 3])
def test_a_result_reads_back_as_the_same_measure(tmp_path, suffix, dtype, width):
    path, points = tmp_path / f"result{suffix}", awkward(dtype, width)
    weighted = Measure(points, [0, 1e-300, 1, 2, 3, 0.1, 7], np.arange(7) / -3)
    for measure in [Measure(points), weighted][: 1 if suffix == ".npy" else 2]:
        assert write_state(path, State(measure)) == []
        again, notices = read_measure(path)
        assert notices == []
        assert again.points.astype(float).tobytes() == points.astype(float).tobytes()
        assert np.array_equal(again.weights, measure.weights)
        assert np.array_equal(again.positions, measure.positions)
        assert again.points.dtype == dtype or suffix in (".csv", ".tsv")
    assert list(tmp_path.iterdir()) == [path]


def test_queries_are_kept(tmp_path):
    state = State(np.eye(2), [[0.1, 0.2], [0.3, 1 / 3]], [5, 2.5])
    write_state(tmp_path / "r.npz", state)
    again, _ = read_state(tmp_path / "r.npz")
    assert np.array_equal(again.query, state.query)
    assert np.array_equal(again.query_positions, [5, 2.5])
    assert np.array_equal(read_array(tmp_path / "r.npz", name="query")[0], state.query)
    for suffix in "csv", "npy":
        notices = write_state(tmp_path / f"r.{suffix}", state)
        assert f"r.query.{suffix}" in notices[0]
        assert np.array_equal(read_array(tmp_path / f"r.query.{suffix}")[0], state.query)
        assert read_array(tmp_path / f"r.query_positions.{suffix}", 1, "query_positions")[0].tolist() == [5, 2.5]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("r.npy", "weights"), ("r.json", "must end in"), ("nowhere/r.npz", "no folder"), ("folder.csv", "a folder")],
)
def test_a_bad_target_is_refused_before_the_run(tmp_path, name, cause):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match=cause):
        check_result_path(tmp_path / name, State(Measure([1, 2], [1, 3])))
    assert [path.name for path in tmp_path.iterdir()] == ["folder.csv"]


def test_a_file_is_replaced_only_once_the_new_one_is_whole(tmp_path):
    path, link = tmp_path / "old.csv", tmp_path / "link.csv"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    with replacing(link) as stream:
        stream.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o640, True)
    assert sorted(tmp_path.iterdir()) == [link, path]


@pytest.mark.parametrize(
    ("text", "rank", "expected"),
    [
        ("1.5,2,3\n", 1, [1.5, 2, 3]),
        ("1.5\n2\n3\n", 1, [1.5, 2, 3]),
        ("1.5,2,3\n", 2, [[1.5, 2, 3]]),
        ("1.5\n2\n", None, [[1.5], [2]]),
        ("4\n", 0, 4),
        ("1,0\n0,1\n", 1, [[1, 0], [0, 1]]),
    ],
)
def test_a_table_takes_the_expected_rank(tmp_path, text, rank, expected):
    (tmp_path / "a.txt").write_text(text)
    assert read_array(tmp_path / "a.txt", rank)[0].tolist() == expected


def test_a_matrix_has_no_weights(tmp_path):
    (tmp_path / "a.csv").write_text("x,weight\n1,2\n")
    with pytest.raises(InputError, match="column of weights"):
        read_array(tmp_path / "a.csv")


def test_an_archive_gives_its_only_array_or_the_named_one(tmp_path):
    np.savez(tmp_path / "one.npz", [[1, 2]])
    np.savez(tmp_path / "two.npz", A=[[1, 2]], B=[3])
    assert read_measure(tmp_path / "one.npz")[0].points.tolist() == [[1, 2]]
    assert read_array(tmp_path / "two.npz", name="B")[0].tolist() == [3]
    with pytest.raises(InputError, match="'A', 'B'"):
        read_measure(tmp_path / "two.npz")


def test_half_precision_params_come_as_float32(tmp_path):
    values = np.array([[1.5, -0.375], [256, 0]])
    kinds = {"b": ml_dtypes.bfloat16, "h": np.float16, "f": np.float32, "d": np.float64}
    (tmp_path / "w.safetensors").write_bytes(save({name: values.astype(kind) for name, kind in kinds.items()}))
    params = read_params(tmp_path / "w.safetensors")
    assert {name: array.dtype.itemsize for name, array in params.items()} == {"b": 4, "h": 4, "f": 4, "d": 8}
    assert all(np.array_equal(array, values) for array in params.values())


@pytest.mark.parametrize("kind", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_float8_params_are_refused_by_their_type(kind, tmp_path):
    (tmp_path / "w.safetensors").write_bytes(save({"W": np.ones(2, kind)}))
    with pytest.raises(InputError, match="'W' in .* is float8"):
        read_params(tmp_path / "w.safetensors")


def test_values_that_name_files():
    assert all(map(names_file, ["a.csv", "my data/A.NPZ", "../w.safetensors", "missing.xlsx", "1.txt"]))
    assert not any(map(names_file, ["0.5", "1.e3", "1.5e-3", "0..steps", "gaussian(9, 2)", "[1.0, 2.0]", "2.0*beta"]))


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(("suffix", "function"), [(".npy", np.save), (".npz", np.savez)])
def test_nothing_is_unpickled(tmp_path, suffix, function):
    function(tmp_path / f"a{suffix}", np.array([Tripwire(tmp_path / "ran")]))
    with pytest.raises(InputError, match="pickled"):
        read_measure(tmp_path / f"a{suffix}")
    assert not (tmp_path / "ran").exists()


def test_a_claimed_size_is_not_allocated(tmp_path):
    header = saved(np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)})
    (tmp_path / "a.npy").write_bytes(header)
    for name, size in ("a.npz", len(header)), ("b.npz", 10**9), ("c.npz", 10**15):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("points.npy", header)
            archive.infolist()[0].file_size = size
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"damaged|GB of memory"):
            read_measure(path)


POINTS = np.arange(12.0).reshape(4, 3) / 7
SAMPLES = {
    "a.csv": b'My title\n,name,x,y,weight\n0,"a, b",0.5,-1e3,2\n1,c,2,3.5,1\n# note\n2,d,4,5,1\n',
    "b.csv": b"x;y\r\n1,5;1.234,5\r\n-2;0,25\r\n",
    "c.txt": b"# x y weight\n1.5 2 3\n4 5 6\n",
    "d.csv": b"0,1\n1,5\n2,5\n",
    "a.npy": saved(np.save, POINTS),
    "a.npz": saved(np.savez, points=POINTS, weights=[1, 2, 3, 4]),
    "b.npz": saved(np.savez_compressed, points=POINTS, weights=[1, 2, 3, 4]),
    "a.safetensors": save({"W": POINTS}),
}


def mutations(data, count):
    rng = random.Random(0)
    yield from (data[:length] for length in range(0, len(data), 1 + len(data) // 80))
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            place, byte = rng.randrange(len(changed)), rng.choice([rng.randrange(256), *b',;\t "\n#-.0e'])
            changed[place : place + rng.choice([0, 1, 1, 1, 3])] = bytes([byte] * rng.choice([0, 1, 1, 1]))
        yield changed


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_gives_a_result_or_an_input_error(tmp_path, name):
    path, refused = tmp_path / name, 0
    for data in mutations(SAMPLES[name], 250):
        path.write_bytes(data)
        try:
            result = read_params(path) if name.endswith("safetensors") else read_measure(path)
        except InputError as error:
            refused += 1
            assert name in error.message
        else:
            if name.endswith("npz"):  # it has checksums
                assert np.array_equal(result[0].points, POINTS)
    assert refused > 20
