"""Tables as people save them read as the clean one does, or are refused with the row and the cause."""

import gzip
import io
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dia.files import read_measure, sheet
from dia_runtime.errors import InputError
from places import DATA

POINTS = [[0.5, -1.25], [2.0, 3.5], [-0.75, 0.001]]
WEIGHTS = [0.25, 0.125, 0.625]
PLAIN = "0.5,-1.25\n2,3.5\n-0.75,1e-3\n"
WEIGHTED = "0.5,-1.25,2\n2,3.5,1\n-0.75,1e-3,5\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, name="table.csv"):
        Path(name.partition("[")[0]).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_measure(name)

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
    name = "table.csv" if named or index else f"table.csv[skip=1{', decimal=comma' * ('decimal' in options)}]"
    assert np.array_equal(read(frame.to_csv(index=index, **options), name)[0].points, points)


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
        ("name\tx\ty\nrun 1\t0.5\t-1.25\nrun 2\t2\t3.5\nrun 3\t-0.75\t0.001\n", "name"),
        ("rownames,u,v\n1,0.5,-1.25\n2,2,3.5\n3,-0.75,0.001\n", "index"),
        ("PassengerId,a,b\n1,0.5,-1.25\n2,2,3.5\n3,-0.75,0.001\n", "index"),
        ("No.,a,b\n1,0.5,-1.25\n2,2,3.5\n3,-0.75,0.001\n", "index"),
        ("| x | y |\n|---|---|\n| 0.5 | -1.25 |\n| 2 | 3.5 |\n| -0.75 | 0.001 |\n", "row 2"),
        ('token,x,y\n##ing,0.5,-1.25\n",",2,3.5\n"two\nlines",-0.75,0.001\n', "token"),
        ("token,x,y\n#,0.5,-1.25\n2024,2,3.5\nnan,-0.75,0.001\n", "token"),
        ("x,y,kind\n0.5,-1.25,\n2,3.5,odd\n-0.75,0.001,\n", "kind"),
        ("name,x,y\nZoë,0.5,-1.25\nb,2,3.5\nc,-0.75,0.001\n".encode("cp1252"), "name"),
        ("Seed,42\nx,y\n" + PLAIN, "row 1"),
        ("Title,\n,\nx,y\nm,m\n" + PLAIN, "row 4"),
    ],
)
def test_whatever_is_skipped_has_a_notice(read, text, notice):
    measure, notices = read(text)
    assert measure.points.tolist() == POINTS
    assert any(notice in line.partition("table.csv: ")[2] for line in notices), notices


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("7", [[7]]),
        ("0,1\n", [[0, 1]]),
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,0\n1,0\n2,5\n", [[0, 0], [1, 0], [2, 5]]),
        ("0\n0.5\n1\n", [[0], [0.5], [1]]),
        ("x,y\n0.5,1\n# 8,9\n#6,7\n,\n2,3\n", [[0.5, 1], [2, 3]]),
        (",,\n,x,y\n,0.5,1\n,2,3\n", [[0.5, 1], [2, 3]]),
        ("a,1,2\nb,3,4\nc,5,9\n", [[1, 2], [3, 4], [5, 9]]),
        ("\t12\t5\n\t3\t25\n", [[12, 5], [3, 25]]),
        ("x,y\nm/s2,1/s\n3,25\n", [[3, 25]]),
        ("weight\n52\n71\n", [[52], [71]]),
        ("x,y,vx,vy\n1,2,3,4\n", [[1, 2, 3, 4]]),
        ("wavelength,index\n400.5,1.53\n500.5,1.52\n", [[400.5, 1.53], [500.5, 1.52]]),
        ("name,x\nall,1\nmean,20\na,3\nb,4\n", [[1], [20], [3], [4]]),
        ("x;y\n" + "1;2\n" * 300 + "0,5;2\n", [[1, 2]] * 300 + [[0.5, 2]]),
        ("a,1950,2020\nb,1961,2003\n", [[1950, 2020], [1961, 2003]]),
        ("word 0.5 2\nthe 1.5 3\n", [[0.5, 2], [1.5, 3]]),
        ("x\n1,5\n2\n-3,25\n", [[1.5], [2], [-3.25]]),
        ("x,y\n1,05\n2,50\n", [[1, 5], [2, 50]]),
        ("x,y\n0,0.5\n1,0.25\n2,0.75\n", [[0, 0.5], [1, 0.25], [2, 0.75]]),
        ('x,y\n"1,234.5","2,000"\n1,2\n', [[1234.5, 2000], [1, 2]]),
        ("x;y\n1.234,5;2.000\n1;2\n", [[1234.5, 2000], [1, 2]]),
        ("x;y\n1\u202f234,5;1,250\n", [[1234.5, 1.25]]),
        ("1,250;2,125\n", [[1.25, 2.125]]),
        ("1.250\t2.125\n", [[1.25, 2.125]]),
        ("1.0D+01 2\t3\n4 5\t6\n", [[10, 2, 3], [4, 5, 6]]),
        ("# initial positions of all tokens\n1.5 2\n", [[1.5, 2]]),
    ],
)
def test_numbers_are_not_misread(read, text, points):
    assert read(text)[0].points.tolist() == points


@pytest.mark.parametrize(
    ("text", "row", "cause"),
    [
        ("x,y\n1,2\n3\n5,6\n", 3, "1 cell"),
        ("x,y\n1,2\n3,4\n3,4,5\n", 4, "3 cells"),
        ("1.5 2\n3\n5 6\n", 2, "1 cell"),
        ("1.5\n3,4.5\n5,6.5\n", 1, "1 cell"),
        ("x,y\n\n1,\n3,4\n", 3, "empty"),
        (",2.5\n3,4\n5,6\n", 1, "empty"),
        ("x,y\n1,\n3,\n", 2, "empty"),
        ("name,x,y\na,,\nb,1,2\n", 2, "empty"),
        ('x\n1.5\n""\n2.5\n', 3, "empty"),
        ("x,y\n1,2\n3,nan\n", 3, "finite"),
        ("nan,nan\n1,2\n", 1, "finite"),
        ("x,y\n1,NA\n2,NA\n", 2, "'NA'"),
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
        ("x,kind\n1,a\n2,b\n3,4\n", 4, "'4'"),
        ("x,y\n1,2\nx,y\n3,4\n", 3, "'x'"),
        ("1.5,2\nx,y\n3,4\n", 2, "'x'"),
        ("x,y,weight\n1.5,2\n3,4\n", 2, "'weight' is empty"),
        ("x y weight\n" + WEIGHTED, 1, "header"),
        ("# x y weight\n" + PLAIN, 1, "3 names"),
        ("x,y\n" + WEIGHTED, 1, "2 names"),
        ("# particle positions\n0.5 1\n2 3\n", 1, "'positions' may be a coordinate"),
        ("Particle positions\n0.5 1\n2 3\n", 1, "'positions' may be a coordinate"),
        ("0,1,2\n3,4,5\n6,7,9\n", 1, "may be a point, or a header"),
        ("0,1\n0.5,0.25\n", 1, "may be a point, or a header"),
        ("name,400,410\na,1.5,2\nb,3,4\n", 1, "names are numbers"),
        (",10,20\na,1.5,2\nb,3,4\n", 1, "names are numbers"),
        ("Country,2019,2020\nChad,1.5,2\nPeru,3,4\n", 1, "names are numbers"),
        ("2019,2020\n1.5,2\n3,4\n", 1, "names are numbers"),
        ("0,0.5,1.5\n1,2.5,3\n2,4,5\n", 1, "an index or a coordinate"),
        ("ca. 0.5 1 2\n3 4 5\n6 7.5 8\n", 1, "4 cells"),
        ("x,mass\n1.5,5kg\n2.5,6kg\n", 2, "'5kg'"),
        ("u,v\nNA,NA\n3.5,0.5\n", 2, "'NA'"),
        ('x\n""\n3.5\n', 2, "empty"),
        ("x\n#DIV/0!\n3.5\n", 2, "#DIV/0!"),
        ("x\nabout 0.5\n3.5\n4\n", 2, "2 cells"),
        ("12\t1.250\n-175\t25\n", 1, "decimals or thousands"),
        ("1,5\n2,05\n", 1, "decimal comma"),
        ("points\n1,5\n2,5\n", 2, "decimal comma"),
        ("x\ty\n1,234\t2\n", 2, "decimals or thousands"),
        ("x;y\n1,5;1.234\n", 2, "decimals or thousands"),
        ("x;y\n1,5;2\n2.5;3\n", 3, "different decimal marks"),
        ("x,weight,Weight\n1,2,3\n", 1, "'weight' may be"),
        ("x,weight\n1,2\n3,-1\n", 3, "negative"),
        ("x,weight\n1,heavy\n3,light\n", 2, "'heavy'"),
        ('name,x\n"a,1\nb,2\nc",3\n', 2, "quote"),
        ('x,name\n1,a\n2,"b\n3,c\n', 3, "quote"),
        ('x,name\n1,a\n2,"b\n3,c"\n4,d\n', 3, "quote"),
        ("name,x\na,1\nb,2\nTotal,3\n", 4, "a total"),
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
        ("id,row\n1,1\n2,2\n", "no column of coordinates"),
        ("x,weight\n1,0\n", "every weight is zero"),
        (b"PK\3\4\x14\0\0\0\x08\0\xff\xfe\x81", "isn't text"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab12\nsize 4321\n", "Git LFS"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252", "mac_roman"])
def test_any_usual_encoding(read, encoding):
    measure, _ = read("name;x;y\nZoë;1,5;2,5\nKöln;2,5;3,5\n".encode(encoding))
    assert measure.points.tolist() == [[1.5, 2.5], [2.5, 3.5]]


def test_signs_outside_ascii(read):
    assert read("x;y\n1,5;–2,5\n2,5;–3,5\n".encode("cp1252"))[0].points.tolist() == [[1.5, -2.5], [2.5, -3.5]]
    assert read("−1\n")[0].points.tolist() == [[-1]]
    assert read("Größe,β\n1,2\n", "t.csv[β, Gro\u0308ße]")[0].points.tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[(f"t.{ending}", "0.5 1.5 2.5\n3.5 0.25 1.0\n") for ending in ("dat", "data", "xyz", "TXT")],
        ("t.csv.gz", gzip.compress(b"0.5,1.5,2.5\n3.5,0.25,1.0\n", mtime=0)),
        ("t.xyz", "2\nenergy -75.25\nO 0.5 1.5 2.5\nH 3.5 0.25 1.0\n"),
        ("t.xyz", "2\n\n8 0.5 1.5 2.5 -0.8\n1 3.5 0.25 1.0 0.4\n"),
        ("t.vec", "2 3\n1999 0.5 1.5 2.5\n2000 3.5 0.25 1.0\n"),
        ("t.txt", "2 3\nred 0.5 1.5 2.5 \ngreen 3.5 0.25 1.0 \n"),
        *[
            ("t.txt", f"red 0.5 1.5 2.5\n{word} 3.5 0.25 1.0\n")
            for word in ('"', "#", "##s", ",", ";", "nan", "a\xa0b")
        ],
    ],
)
def test_other_kinds_of_table(read, name, text):
    assert read(text, name)[0].points.tolist() == [[0.5, 1.5, 2.5], [3.5, 0.25, 1]]


def test_some_words_among_vectors_are_numbers(read):
    assert read("red 0.5 -1.25\n1999 2 3.5\nblue -0.75 0.001\n", "t.txt")[0].points.tolist() == POINTS


TOWNS = 'town,lon,lat,people,year,"a, b"\nAue,12.5,50.5,1,1990,7\nBonn,7,50.75,3,1980,8\n'


@pytest.mark.parametrize(
    ("form", "points"),
    [
        ("lon, lat", [[12.5, 50.5], [7, 50.75]]),
        ("LAT,@2", [[50.5, 12.5], [50.75, 7]]),
        ("lon:lat, 'a, b'", [[12.5, 50.5, 7], [7, 50.75, 8]]),
        ("@5:@6", [[1990, 7], [1980, 8]]),
        ("", [[12.5, 50.5, 7], [7, 50.75, 8]]),
    ],
)
def test_the_brackets_pick_columns(read, form, points):
    measure, _ = read(TOWNS, f"towns.csv[{form}{', ' * bool(form)}weight=people, position = year]")
    assert measure.points.tolist() == points
    assert (measure.weights.tolist(), measure.positions.tolist()) == ([0.25, 0.75], [1990, 1980])


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("[long]", "no column 'long'"),
        ("[@7]", "no column '@7'"),
        ("[lat:lon]", "no column"),
        ("[]", "brackets"),
        ("[lon,,lat]", "brackets"),
        ("[town]", "'Aue'"),
        ("[lon, mass=people]", "takes no mass="),
        ("[lon, weight=people, weight=year]", "twice"),
        ("[lon, weight=people:year]", "one column"),
        ("[skip=last]", "a row's number"),
        ("[decimal=dot]", "point or comma"),
    ],
)
def test_bad_brackets_are_refused(read, form, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(TOWNS, f"towns.csv{form}")


ROWS, ABC = "a,1,2\nb,3,4\nc,5,9\n", [[1, 2], [3, 4], [5, 9]]


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("height,weight\n150,1\n170,3\n", [[[150, 1], [170, 3]], [[150], [170]], [[150], [170]]]),
        ("position,velocity\n0.5,1\n2,3\n", [[[0.5, 1], [2, 3]], [[1], [3]], [[1], [3]]]),
        ("x,y,sample_weight\n1,2,9\n", [[[1, 2, 9]], [[1, 2]], [[1, 2]]]),
        ("x,y,people\n1,2,9\n", [[[1, 2, 9]], [[1, 2]], [[1, 2]]]),
        ("x,y,label,weight\n1,2,0,5\n", [[[1, 2, 0]], [[1, 2]]]),
        ("NO,O3\n12,30\n15,33\n", [[[12, 30], [15, 33]], [[30], [33]], [[30], [33]]]),
        ("x,flag\n1.5,True\n2.5,False\n", [[[1.5, 1], [2.5, 0]], [[1.5], [2.5]], [[1.5], [2.5]]]),
        ("y,x\n1,2\n", [[[1, 2]], [[2, 1]]]),
        ("day,x,y\n2024-03-01,1,2\n", [[[1, 2]]]),
        ("run 1\t0.5\t1\nrun 2\t2\t3\n", [[[0.5, 1], [2, 3]]]),
        ("0,1\n0.5,0.25\n", [[[0, 1], [0.5, 0.25]], [[0.5, 0.25]]]),
        ("0\n1\n2\n", [[[0], [1], [2]], [[1], [2]]]),
        ("sample,400,410\n" + ROWS, [[[400, 410], *ABC], ABC]),
        ("gene,10,20\na,1.5,2.5\n", [[[10, 20], [1.5, 2.5]], [[1.5, 2.5]]]),
        ("0,0.5\n1,2.5\n2,4\n", [[[0, 0.5], [1, 2.5], [2, 4]], [[0.5], [2.5], [4]], [[0.5], [2.5], [4]]]),
        ("1,5\n2,25\n", [[[1, 5], [2, 25]], [[1.5], [2.25]]]),
        ("1.250;2.125\n", [[[1.25, 2.125]], [[1250, 2125]]]),
        (f"name,x,y\n{ROWS}All,9,15\n", [[*ABC, [9, 15]], ABC]),
        (f"name,x,y\nAverage,3,5\n{ROWS}", [[[3, 5], *ABC], ABC]),
        (f"name,x,y\n{ROWS}Mittel,3,5\n", [[*ABC, [3, 5]], ABC]),
        ("run,1,1\nside,a,b\n0,1,2\n1,3,4\n", [[[0, 1, 2], [1, 3, 4]], ABC[:2], ABC[:2]]),
        (",,a\n3,0,1.5\n3,1,2.5\n", [[[3, 0, 1.5], [3, 1, 2.5]], [[1.5], [2.5]], [[1.5], [2.5]]]),
        ("u,v\n1,2\n3,4\n5,9\n9,15\n", [[*ABC, [9, 15]], ABC]),
        (f"name,x,y\n{ROWS}#d,7,7\n", [[*ABC, [7, 7]], ABC]),
        ("x,y,weight\n1,2,1\nNA,7,1\n3,4,1\n", [ABC[:2], [[2], [7], [4]]]),
    ],
)
def test_a_refusal_gives_the_words_for_each_reading(read, text, readings):
    with pytest.raises(InputError) as caught:
        read(text)
    forms = re.findall(r'"(table\.csv\[.*\])"', str(caught.value))
    for form, points in zip(forms, readings, strict=True):
        assert read(text, form)[0].points.tolist() == points


def test_the_first_of_a_molecule_s_frames(read):
    text = "1\nstep 1\nO 1 2 3\n1\nstep 2\nO 4 5 6\n"
    with pytest.raises(InputError, match=re.escape("t.xyz[skip=4:6]")):
        read(text, "t.xyz")
    assert read(text, "t.xyz[skip=4:6]")[0].points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_rows_are_the_same_however_they_fall_into_blocks(read, monkeypatch, dialect):
    monkeypatch.setattr(sheet, "_BLOCK", 40)
    text = DIALECTS[dialect]("name,x,y\n" + "a,0.5,-1.25\nb,2,3.5\nc,-0.75,1e-3\n" * 30)
    assert read(text + "\n# done\n")[0].points.tolist() == POINTS * 30


def test_a_quoted_cell_may_span_blocks(read, monkeypatch):
    monkeypatch.setattr(sheet, "_BLOCK", 20)
    assert read("name,x\n" + '"two\nlines",1.5\nb,2\n' * 30)[0].points.tolist() == [[1.5], [2]] * 30


def test_a_long_table_takes_a_few_times_its_size(read, monkeypatch):
    text = "x,y\n" + "".join(f"{100 + i * 7 % 900},{100 + i * 13 % 887}\n" for i in range(200_000))
    read("x\n1\n")  # so that no import counts
    monkeypatch.setattr(sheet.Sheet, "_by_cell", None)
    tracemalloc.start()
    try:
        assert read(text)[0].points[-1].tolist() == [100 + 199_999 * 7 % 900, 100 + 199_999 * 13 % 887]
        assert tracemalloc.get_traced_memory()[1] < 10 * len(text)
    finally:
        tracemalloc.stop()


def test_the_words_for_an_order_of_columns_keep_the_weights_and_positions(tmp_path):
    (path := tmp_path / "t.csv").write_text("weight,y,x,position\n1,2,3,7\n3,4,5,9\n")
    with pytest.raises(InputError) as caught:
        read_measure(path)
    measure, _ = read_measure(re.search(r"names' order: \"(.*)\"", str(caught.value))[1])
    assert measure.points.tolist() == [[3, 2], [5, 4]]
    assert (measure.weights.tolist(), measure.positions.tolist()) == ([0.25, 0.75], [7, 9])
