"""Measures and states from what Python users hold: frames, Series, masked arrays, small floats, large positions."""

import io
import math
import pickle
import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import dia
from dia import InputError, Measure, State

POINTS = [[0.5, -1.25], [2.0, 3.5], [-0.75, 0.001]]
WEIGHTS = [0.25, 0.125, 0.625]


def test_a_data_frame_is_read_as_its_table_is():
    frame = pd.DataFrame(POINTS, columns=["x", "y"], index=[7, 3, 5])
    for plain in frame, frame.astype("Float64"), frame.astype(object):
        assert Measure(plain).points.tolist() == POINTS
    assert Measure(frame.astype("float32")).points.dtype == np.float32
    measure = Measure(frame.assign(Weight=[2, 1, 5], position=[4, 4, 9]))
    assert (measure.points.tolist(), measure.weights.tolist()) == (POINTS, WEIGHTS)
    assert measure.positions.tolist() == [4, 4, 9]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda frame: Measure(frame.assign(name=["1", "2", "3"])), "'name'"),
        (lambda frame: Measure(frame.assign(name=pd.Series(["a", 2, 3], dtype=object))), "'name' holds text"),
        (lambda frame: Measure(frame.assign(kind=pd.Categorical([1, 2, 1]))), "'kind'"),
        (lambda frame: Measure(pd.read_csv(io.StringIO(frame.to_csv()))), "is an index"),
        (lambda frame: Measure(frame.reset_index()), "'index' is an index"),
        (lambda frame: Measure(frame.assign(ID=[7, 3, 5])), "'ID' is an index"),
        (lambda frame: Measure(frame.assign(weight=1), weights=[1, 2, 3]), "twice"),
        (lambda frame: State(np.eye(3), frame.assign(position=1)), "'position'"),
    ],
)
def test_other_columns_of_a_data_frame_are_never_coordinates(build, cause):
    with pytest.raises(InputError, match=cause):
        build(pd.DataFrame(POINTS, columns=["x", "y"]))


def test_lists_arrays_of_any_layout_and_tensors_are_points():
    torch = pytest.importorskip("torch")
    whole = [[1, 2], [3, 4], [5, 7]]
    wide = np.repeat(whole, 2, axis=1)
    tensor = torch.tensor(whole, dtype=torch.float64, requires_grad=True)
    for points in whole, np.array(whole, np.uint8), wide[:, ::2], np.asfortranarray(whole), tensor, tensor.T.clone().T:
        assert (Measure(points).points.tolist(), Measure(points).points.dtype) == (whole, np.float64)


def test_a_polars_frame_is_read_as_one_of_pandas_is():
    frame = pl.DataFrame({"x": [0, 4], "y": [2.0, -2.0], "weight": [3, 1]})
    assert Measure(frame).mean().tolist() == Measure(frame.lazy()).mean().tolist() == [1, 1]


def test_an_array_imports_no_library_of_frames():
    script = "import dia, sys; dia.prelude.center.push([[1.0]]); assert not {'narwhals', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", "import dia.prelude; " + script], check=True)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    "names", [("height", "weight"), ("position", "velocity"), ("x", "y", "sample_weight"), ("x", "y", "label")]
)
def test_a_column_with_two_readings_is_refused(library, names):
    frame = library.DataFrame({name: [1.5, 2.0 + place] for place, name in enumerate(names)})
    with pytest.raises(InputError, match=r"(?s)may be a coordinate.*to_numpy.*weights="):
        Measure(frame)


def test_columns_without_names_may_repeat_and_have_weights():
    frame = pd.DataFrame(POINTS)
    assert Measure(pd.concat([frame, frame], axis=1)).points.tolist() == [row * 2 for row in POINTS]
    assert Measure(frame.assign(weight=[2, 1, 5])).weights.tolist() == WEIGHTS


TOWNS = pd.DataFrame({"lon": [0.0, 2], "lat": [10.0, 20]}, index=["a", "b"])
SWAPPED = TOWNS[["lat", "lon"]]
SHIFT = "memory m : P(R^2)  map main(μ, x) = x - mean(m)"
CENTERED = [[-1, -5], [1, 5]]


def test_columns_are_matched_by_name():
    center, shift = dia.expr("center"), dia.loads(SHIFT)
    for other in SWAPPED, SWAPPED.rename(columns=str.upper), pl.DataFrame(SWAPPED.to_dict("list")):
        assert dia.wasserstein(TOWNS, other) == 0
        assert dia.expr("wasserstein(a, b)", a=Measure(TOWNS), b=Measure(other)) == 0
        assert center(TOWNS, other).tolist() == CENTERED
        assert shift.main.push(TOWNS, memory={"m": other}).points.tolist() == CENTERED
    assert center(TOWNS, SWAPPED.mean()).tolist() == [0, 0]
    assert center(pickle.loads(pickle.dumps(dia.expr("id").push(TOWNS))), SWAPPED).tolist() == CENTERED
    bound = shift.bind(m=SWAPPED).main
    assert bound.push(TOWNS).points.tolist() == CENTERED
    assert bound.push(SWAPPED).points.tolist() == [[-5, -1], [5, 1]]


def test_other_names_go_by_place_and_names_that_overlap_are_refused():
    assert dia.wasserstein(TOWNS, TOWNS.set_axis(["u", "v"], axis=1)) == dia.wasserstein(TOWNS, TOWNS.to_numpy()) == 0
    other = TOWNS.set_axis(["lat", "alt"], axis=1)
    for build in dia.wasserstein, State, lambda first, second: State(first, memory={"m": second}):
        with pytest.raises(InputError, match="lat, alt, and only some of them match lon, lat"):
            build(TOWNS, other)


def test_a_series_is_matched_by_label():
    series = pd.Series({"c": 5, "b": 9, "a": 1})
    for points in TOWNS, TOWNS["lon"]:
        measure = Measure(points, series, series)
        assert (measure.weights.tolist(), measure.positions.tolist()) == ([0.1, 0.9], [1, 9])
    assert State(TOWNS, TOWNS, series).query_positions.tolist() == [1, 9]
    assert Measure(TOWNS, pd.Series([1, 3])).weights.tolist() == [0.25, 0.75]
    with pytest.raises(InputError, match="no entry for the row 'a'"):
        Measure(TOWNS, series[:2])


def test_the_torch_module_matches_names_and_labels():
    pytest.importorskip("torch")
    center, shift = dia.expr("center").to_torch(), dia.loads(SHIFT)
    assert center(TOWNS, SWAPPED).tolist() == CENTERED
    assert center(TOWNS, weights=pd.Series({"b": 1, "a": 0}), query=[2, 20]).tolist() == [0, 0]
    assert shift.main.to_torch()(TOWNS, memory={"m": SWAPPED}).tolist() == CENTERED
    assert shift.bind(m=SWAPPED).main.to_torch()(TOWNS).tolist() == CENTERED


def test_masks_are_never_dropped():
    rows = np.ma.masked_equal([[1.0, 2], [3, -9999]], -9999)
    for points in rows, list(rows), tuple(map(list, rows)), [[1.0, 2], rows[1]]:
        with pytest.raises(InputError, match="masked"):
            Measure(points)
    assert Measure(list(rows[:1])).points.tolist() == [[1, 2]]


@pytest.mark.parametrize("kind", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.float16])
def test_small_floats_are_numbers(kind):
    assert Measure(np.array([[1.5, -0.375]]).astype(kind)).points.tolist() == [[1.5, -0.375]]


START = 1_700_000_000_000_000_000  # float64 has a number for each 256 here
CLOSE, APART = [START, START + 100, START + 1000], [START + 1, START + 1001, START + 1001]


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, lambda times: [*times[:2], 0.5]])
def test_positions_that_round_together_are_refused(form):
    for build in (
        lambda: Measure([0, 1, 2], positions=form(CLOSE)),
        lambda: State([0], [[0], [1], [2]], form(CLOSE)),
        lambda: dia.expr("cloud([0, 1, 2], positions=T)", T=form(CLOSE)),
    ):
        with pytest.raises(InputError, match=f"{START} and {START + 100} are one number"):
            build()


def test_positions_that_stay_apart_are_taken():
    context = Measure(pd.DataFrame({"x": [0, 10, 20], "position": APART}))
    moved = dia.expr("causal((μ, x) => mean(μ))").push(context)
    np.testing.assert_allclose(moved.points.ravel(), [0, 10, 10])
    assert State(moved, [0], START + 1001).query_positions == float(START + 1001)
    for build in (
        lambda: State(moved, [0], START + 1000),
        lambda: State(moved, memory={"m": Measure([0], positions=[START])}),
    ):
        with pytest.raises(InputError, match="one number"):
            build()


def test_the_torch_module_refuses_positions_that_round_together():
    torch = pytest.importorskip("torch")
    module = dia.expr("causal((μ, x) => mean(μ))").to_torch()
    points = torch.tensor([[0.0], [10], [20]])
    for positions in CLOSE, torch.tensor(CLOSE), torch.tensor([APART, CLOSE]), list(torch.tensor(CLOSE)):
        with pytest.raises(InputError, match="one number"):
            module(points, positions=positions)
    with pytest.raises(InputError, match="one number"):
        module(points, points[0], positions=APART, query_positions=torch.tensor(START))
    moved = module(points, positions=torch.tensor([APART, [time + 1 for time in APART]]))
    np.testing.assert_allclose(moved[..., 0], [[0, 10, 10]] * 2, rtol=1e-6)


def test_dates_need_a_unit():
    times = np.array(CLOSE, "datetime64[ns]")
    for positions in times, list(times), pd.Series(times), times - times[0]:
        with pytest.raises(InputError, match="dates or durations"):
            Measure([0, 1, 2], positions=positions)


def test_pushing_a_state_points_to_lift():
    with pytest.raises(InputError, match=r"f\.lift\(state\)"):
        dia.expr("center").push(State([1, 2]))


def test_a_sample_is_fresh_unless_it_has_a_seed():
    first, second, third, fourth = (Measure.sample(stats.norm(), 9, *seed).points for seed in ((), (), (0,), (0,)))
    assert not np.isin(first, second).any()
    assert third.ravel().tolist() == fourth.ravel().tolist() == np.random.default_rng(0).standard_normal(9).tolist()


def test_long_means_and_covariances_are_summed_pairwise():
    count, low, high = 2**20, 1000.1, 1000.7
    points = np.tile([[low, low], [high, high]], (count // 2, 1))
    measure = Measure(points)
    mean, variance = (Fraction(low) + Fraction(high)) / 2, ((Fraction(high) - Fraction(low)) / 2) ** 2
    assert np.abs(measure.mean() - float(mean)).max() <= 4 * math.ulp(mean)
    assert np.abs(measure.cov() - float(variance)).max() <= 16 * math.ulp(variance)
