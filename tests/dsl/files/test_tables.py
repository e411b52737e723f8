"""Tables as people save them read as the clean one does, or are refused with the row and the cause."""

import io

import numpy as np
import pandas as pd
import pytest

from dia.files import read_measure
from dia_runtime.errors import InputError
from dia_runtime.state import Measure, State
from places import DATA

POINTS = [[0.5, -1.25], [2.0, 3.5], [-0.75, 0.001]]
WEIGHTS = [0.25, 0.125, 0.625]
PLAIN = "0.5,-1.25\n2,3.5\n-0.75,1e-3\n"
WEIGHTED = "0.5,-1.25,2\n2,3.5,1\n-0.75,1e-3,5\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_measure(path)

    return read


def german(text):
    return text.replace(",", ";").replace(".", ",")


def spaced(text):
    return text.replace(",", "  ")


def tabbed(text):
    return text.replace(",", "\t")


DIALECTS = {
    "commas": str,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": german,
    "tabs": tabbed,
    "tabs, decimal commas": lambda text: tabbed(text).replace(".", ","),
    "spaces": spaced,
    "spaces, decimal commas": lambda text: spaced(text).replace(".", ","),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "unicode minus": lambda text: text.replace("-", "−"),
    "sep line": lambda text: "sep=|\n" + text.replace(",", "|"),
}
WRAPPINGS = {
    "bare": str,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r").rstrip(),
    "blank rows": lambda text: text.replace("\n", "\n\n  \n"),
    "comments": lambda text: "# made by run 7, twice\n#\n" + text + "# the end\n",
    "titles": lambda text: "Particles after the long run\nSaved on 2024-03-01 by the lab\n\n" + text,
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_measure(read, dialect, wrapping):
    for text, weights in (PLAIN, None), ("x,y\n" + PLAIN, None), ("x,y,WEIGHT\n" + WEIGHTED, WEIGHTS):
        text = DIALECTS[dialect](text)
        first = "sep=|\n" * text.startswith("sep=")
        measure, _ = read(first + WRAPPINGS[wrapping](text.removeprefix(first)))
        assert measure.points.tolist() == POINTS
        assert measure.weights.tolist() == (weights or [1 / 3] * 3)


@pytest.mark.parametrize("width", [1, 2, 3, 40])
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"sep": " "}, {"quoting": 1}])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("index", [False, True])
def test_pandas_output(read, width, options, named, index):
    points = np.random.default_rng(width).normal(size=(6, width))
    frame = pd.DataFrame(points, columns=[f"x{i}" for i in range(width)] if named else None)
    assert np.array_equal(read(frame.to_csv(index=index, **options))[0].points, points)


def test_pandas_indexes_and_extra_columns(read):
    frame = pd.DataFrame(POINTS).assign(Weight=[2, 1, 5], position=[0, 1, 2], label=["a b", "7", "#c"])
    twice = pd.read_csv(io.StringIO(frame.to_csv())).to_csv()
    for text in frame.to_csv(), frame.set_axis([9, 4, 7]).to_csv(), frame.reset_index().to_csv(index=False), twice:
        measure, notices = read(text)
        assert (measure.points.tolist(), measure.weights.tolist()) == (POINTS, WEIGHTS)
        assert any("index" in notice for notice in notices)
        assert any("'label'" in notice for notice in notices)
    assert read(pd.DataFrame(POINTS).to_string())[0].points.tolist() == POINTS
    assert read(pd.DataFrame([[3, 4], [5, 7]]).to_csv())[0].points.tolist() == [[3, 4], [5, 7]]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("header", ["x y weight", "x,y,weight", "run 3\nx_1, x_2, Weight", "columns: x y weights"])
def test_savetxt_output(read, delimiter, header):
    stream = io.StringIO()
    np.savetxt(stream, np.column_stack([POINTS, [2, 1, 5]]), delimiter=delimiter, header=header, footer="done")
    measure, notices = read(stream.getvalue())
    assert (measure.points.tolist(), measure.weights.tolist(), notices) == (POINTS, WEIGHTS, [])


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ('"","x","y"\n"1",0.5,-1.25\n"2",2,3.5\n"3",-0.75,0.001\n', "index"),  # R's write.csv
        ('"x" "y"\n"1" 0.5 -1.25\n"2" 2 3.5\n"3" -0.75 0.001\n', "index"),  # R's write.table
        ('"left" "top"\n"a" 0.5 -1.25\n"b" 2 3.5\n"c" -0.75 0.001\n', "text"),
        ("ID,x,y\n7,0.5,-1.25\n3,2,3.5\n12,-0.75,0.001\n", "index"),
        ("#,x,y\n1,0.5,-1.25\n2,2,3.5\n3,-0.75,0.001\n", "index"),
        ("a,0.5,-1.25\nb,2,3.5\nc,-0.75,0.001\n", "column 1"),
        ("0.5 -1.25 a\n2 3.5 b\n-0.75 0.001 c\n", "column 3"),
        ("run 1\t0.5\t-1.25\nrun 2\t2\t3.5\nrun 3\t-0.75\t0.001\n", "column 1"),
        ('token,x,y\n##ing,0.5,-1.25\n",",2,3.5\n"two\nlines",-0.75,0.001\n', "token"),
        ("token,x,y\n#,0.5,-1.25\n2024,2,3.5\nnan,-0.75,0.001\n", "token"),
        ("x,y,kind\n0.5,-1.25,\n2,3.5,odd\n-0.75,0.001,\n", "kind"),
        ("day;x;y\n01.02.2024;0,5;-1,25\n02.02.2024;2;3,5\n03.02.2024;-0,75;0,001\n", "day"),
        ("name,x,y\nZoë,0.5,-1.25\nb,2,3.5\nc,-0.75,0.001\n".encode("cp1252"), "name"),
        ("Seed,42\nx,y\n" + PLAIN, "row 1"),
        ("Title,\n,\nx,y\nm,m\n" + PLAIN, "row 4"),
        ("x,y\n0.5,-1.25\n# 8,9\n2,3.5\n-0.75,0.001\n", "row 3"),
        ("x,y\n0.5,-1.25\n,\n2,3.5\n-0.75,0.001\n", "row 3"),
        (",,\n,x,y\n,0.5,-1.25\n,2,3.5\n,-0.75,0.001\n", "empty"),
        ("x,Weight (kg)\n" + PLAIN, "as a coordinate"),
        ("y,x\n" + PLAIN, "the file's order"),
    ],
)
def test_whatever_is_skipped_has_a_notice(read, text, notice):
    measure, notices = read(text)
    assert measure.points.tolist() == POINTS
    assert any(notice in line.partition("table.csv: ")[2] for line in notices), notices


def test_a_labelled_first_row_of_whole_numbers_is_a_point_with_a_notice(read):
    measure, notices = read("gene,10,20\na,1,2.5\n")
    assert measure.points.tolist() == [[10, 20], [1, 2.5]]
    assert any("took row 1, 'gene,10,20', for a point" in notice for notice in notices)


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("7", [[7]]),
        ("0,1\n", [[0, 1]]),
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,0\n1,0\n2,5\n", [[0, 0], [1, 0], [2, 5]]),
        ("0,1\n0.5,2\n1,3\n", [[0, 1], [0.5, 2], [1, 3]]),
        ("0\n1\n2\n", [[0], [1], [2]]),
        ("a,1950,2020\nb,1961,2003\n", [[1950, 2020], [1961, 2003]]),
        ("word 0.5 2\nthe 1.5 3\n", [[0.5, 2], [1.5, 3]]),
        ("x\n1,5\n2\n-3,25\n", [[1.5], [2], [-3.25]]),
        ("x,y\n1,05\n2,50\n", [[1, 5], [2, 50]]),
        ("x,y\n0,0.5\n1,0.25\n2,0.75\n", [[0, 0.5], [1, 0.25], [2, 0.75]]),
        ('x,y\n"1,234.5","2,000"\n1,2\n', [[1234.5, 2000], [1, 2]]),
        ("x;y\n1.234,5;2.000\n1;2\n", [[1234.5, 2000], [1, 2]]),
        ("x;y\n1\u202f234,5;1,250\n", [[1234.5, 1.25]]),
        ("1,250;2,125\n", [[1.25, 2.125]]),
        ("1.250;2.125\n", [[1.25, 2.125]]),
        ("1.0D+01 2\t3\n4 5\t6\n", [[10, 2, 3], [4, 5, 6]]),
        ("# initial positions of all tokens\n1.5 2\n", [[1.5, 2]]),
    ],
)
def test_numbers_are_not_misread(read, text, points):
    assert read(text)[0].points.tolist() == points


@pytest.mark.parametrize(
    ("text", "row", "cause"),
    [
        ("x,y\n1,2\n3\n5,6\n", 3, "'y' is empty"),
        ("x,y\n1,2\n3,4,5\n", 3, "3 filled cells"),
        ("1.5 2\n3\n5 6\n", 2, "1 filled cell"),
        ("1.5\n3,4.5\n5,6.5\n", 2, "row 1 has 1"),
        ("x,y\n\n1,\n3,4\n", 3, "empty"),
        (",2.5\n3,4\n5,6\n", 1, "empty"),
        ("x,y\n1,\n3,\n", 2, "empty"),
        ("name,x,y\na,,\nb,1,2\n", 2, "empty"),
        ('x\n1.5\n""\n2.5\n', 3, "empty"),
        ("x,y\n1,2\n3,nan\n", 3, "finite"),
        ("nan,nan\n1,2\n", 1, "finite"),
        ("x,y\n1,NA\n2,NA\n", 2, "finite"),
        ("x,y\n1,2\n#N/A,4\n", 3, "finite"),
        ("x,y\n1,2\n3,1e999\n", 3, "finite"),
        ("1.o,2.5\n3,4\n5,6\n", 1, "'1.o'"),
        ("abc,2.5\n3,4\n5,6\n", 1, "'abc'"),
        ("O.5\n3\n5\n", 1, "'O.5'"),
        ("x,y\nl,2\n3,4\n", 2, "'l'"),
        ("x,y\n1,2\n3,4x\n", 3, "'4x'"),
        ("x,y\n1,1_000\n3,4\n", 2, "'1_000'"),
        ("x,y\n1,10²\n3,4\n", 2, "'10²'"),
        ("x,y\n1,2.5 kg\n3,4.5 kg\n", 2, "'2.5 kg'"),
        ("x,y\n1,20%\n3,45%\n", 2, "'20%'"),
        ("x,y\n1,tensor(2.)\n3,tensor(4.)\n", 2, "tensor"),
        ("x,kind\n1,a\n2,b\n3,4\n", 2, "head it label"),
        ("x,y\n1,2\nx,y\n3,4\n", 3, "'x'"),
        ("1.5,2\nx,y\n3,4\n", 2, "'x'"),
        ("x,y,weight\n1.5,2\n3,4\n", 2, "'weight' is empty"),
        ("x y weight\n" + WEIGHTED, 1, "header"),
        ("# x y weight\n" + PLAIN, 1, "3 names"),
        ("x,y\n" + WEIGHTED, 1, "2 names"),
        ("# particle positions\n0.5 1\n2 3\n", 1, "may be a title"),
        ("Particle positions\n0.5 1\n2 3\n", 1, "may be a title"),
        ("0,1,2\n3,4,5\n6,7,9\n", 1, "may be a point, or a header"),
        ("0,1\n0.5,0.25\n", 1, "may be a point, or a header"),
        ("name,400,410\na,1.5,2\nb,3,4\n", 1, "names are numbers"),
        (",10,20\na,1.5,2\nb,3,4\n", 1, "names are numbers"),
        ("Country,2019,2020\nChad,1.5,2\nPeru,3,4\n", 1, "names are numbers"),
        ("2019,2020\n1.5,2\n3,4\n", 1, "names are numbers"),
        ("0,0.5,1.5\n1,2.5,3\n2,4,5\n", 1, "an index or a coordinate"),
        ("1,5\n2,05\n", 1, "decimal comma"),
        ("points\n1,5\n2,5\n", 2, "decimal comma"),
        ("x\ty\n1,234\t2\n", 2, "decimals or thousands"),
        ("x;y\n1,5;1.234\n", 2, "decimals or thousands"),
        ("x;y\n1,5;2\n2.5;3\n", 3, "different decimal marks"),
        ("x,weight,Weight\n1,2,3\n", 1, "two columns"),
        ("x,weight\n1,2\n3,-1\n", 3, "negative"),
        ("x,weight\n1,heavy\n3,light\n", 2, "not a number"),
        ('name,x\n"a,1\nb,2\nc",3\n', 2, "quote"),
        ('x,name\n1,a\n2,"b\n3,c\n', 3, "quote"),
        ('x,name\n1,a\n2,"b\n3,c"\n4,d\n', 3, "quote"),
        ("name,x\na,1\nb,2\nTotal,3\n", 4, "sum of the rows"),
    ],
)
def test_a_refusal_names_the_file_the_row_and_the_cause(read, text, row, cause):
    with pytest.raises(InputError) as caught:
        read(text)
    assert f"table.csv, row {row}:" in str(caught.value)
    assert cause in str(caught.value).partition("table.csv")[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("weight,position\n1,2\n", "no column of coordinates"),
        ("x,weight\n1,0\n", "every weight is zero"),
        (PLAIN.encode("utf-16"), "UTF-16"),
    ],
)
def test_a_file_without_a_measure_is_refused(read, text, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read(text)


def test_a_fault_far_down_is_found(read):
    with pytest.raises(InputError, match="row 5002: column 'y'"):
        read("x,y\n" + "1.5,2\n" * 5000 + "3,oops\n")


def test_a_spreadsheet_with_labels_weights_and_positions():
    measure, notices = read_measure(DATA / "tokens.csv")
    assert measure.points.tolist() == [[0.5, -1250.25], [-1.75, 2.5], [3.125, 0.001], [12345.5, 7]]
    assert measure.weights.tolist() == [2 / 8, 1 / 8, 4 / 8, 1 / 8]
    assert measure.positions.tolist() == [0, 1, 3, 4]
    assert len(notices) == 1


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
        (lambda frame: Measure(pd.read_csv(io.StringIO(frame.to_csv()))), "saved index"),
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
    import polars as pl

    frame = pl.DataFrame({"x": [0, 4], "y": [2.0, -2.0], "weight": [3, 1]})
    assert Measure(frame).mean().tolist() == Measure(frame.lazy()).mean().tolist() == [1, 1]
