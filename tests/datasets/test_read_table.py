import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jitnet.datasets import read_csv, read_table
from jitnet.errors import FormatError
from tests.datasets.test_csv import FORMS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.fixture
def data():
    if not os.environ.get("JITNET_FIXTURES"):
        pytest.skip("JITNET_FIXTURES does not name the folder with the Adult and Beijing data")
    return Path(os.environ["JITNET_FIXTURES"], "data")


def listed(columns):
    return {name: [None if v != v else v for v in c.tolist()] for name, c in columns.items()}


def test_each_kind_of_column(read):
    columns, y = read("n,x,job,none,y\n1,0.1,café,,a\n2,NA,?,null,b\n-3.0,2,,,a\n")
    assert listed(columns) == {
        "n": [1, 2, -3],
        "x": [0.1, None, 2],
        "job": ["café", None, None],
        "none": [None] * 3,
    }
    assert [c.dtype for c in columns.values()] == [np.int64, np.float64, object, np.float64]
    assert y.tolist() == ["a", "b", "a"]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(read, form):
    clean = "length,width,Species\n5.1,-3.5,setosa\n4.9,3,café\n0.75,1e3,setosa\n"
    columns, _ = read(FORMS[form](clean), label=None)
    assert list(listed(columns).values()) == [
        [5.1, 4.9, 0.75],
        [-3.5, 3, 1000],
        ["setosa", "café", "setosa"],
    ]


@pytest.mark.parametrize("label", [-1, "b", [1, 2], None])
def test_labels_are_those_of_read_csv(read, tmp_path, label):
    _, y = read("a,b,c\n1,2.5,3\n4,5,6\n", label=label)
    _, expected = read_csv(tmp_path / "table.csv", label=label)
    assert_array_equal(y, expected, strict=True)


def test_names(read):
    content = "1,a,x\n2,b,x\n"
    assert list(read(content, label=0)[0]) == ["column_1", "column_2"]
    assert list(read(content, drop="column_0")[0]) == ["column_1"]
    columns, y = read(content, names=["n", "k", "y"], label="k")
    assert (listed(columns), y.tolist()) == ({"n": [1, 2], "y": ["x", "x"]}, ["a", "b"])
    assert listed(read("p,q,r\n" + content, names=["n", "k", "y"])[0])["n"] == [1, 2]
    with pytest.raises(TypeError, match="names must be a list of strings"):
        read(content, names="nky")


def test_a_cell_that_equals_a_given_name_is_no_heading(read):
    _, y = read("1,spam\n2,ham\n", names=["links", "spam"], label="spam")
    assert y.tolist() == ["spam", "ham"]


def test_options_settle_a_header_over_text(read):
    content = "colour,size\nred,big\nblue,small\n"
    assert listed(read(content, header=True)[0]) == {"colour": ["red", "blue"]}
    assert listed(read(content, label="size")[0]) == {"colour": ["red", "blue"]}
    assert listed(read(content, header=False)[0]) == {"column_0": ["colour", "red", "blue"]}


@pytest.mark.parametrize(
    ("content", "options", "first"),
    [
        ("k,n,y\na,,\nb,,x\nc,3,z\nd,4,z\n", {}, ["a", "b", "c", "d"]),
        ("k,n,y\n\na,NA,x\n\nb,2,x\n", {}, ["a", "b"]),
        ("a,,\nb,2,x\nc,3,x\n", {"header": False}, ["a", "b", "c"]),
        ("a,NA,x\nb,2,x\nc,3,x\n", {"header": False}, ["a", "b", "c"]),
        (",k,n\n0,a,\n1,b,2\n2,c,3\n", {}, ["a", "b", "c"]),
        ("a;x;1,5\nb;x;2,5\n", {}, ["a", "b"]),
        ("k,y\n1 High St,a\n2 Low St,b\n", {"header": True}, ["1 High St", "2 Low St"]),
        ("mass\n3.5 kg\n4 kg\n", {}, [3.5, 4]),
        ("x\n1,5\n2,25\n", {}, [1.5, 2.25]),
        ("k,pixels\n0,70 80 82\n1,5 6 7\n", {}, [0, 1]),
        ("k\nred\nblue\n", {"header": True}, ["red", "blue"]),
    ],
)
def test_text_and_gaps_cost_no_row(read, content, options, first):
    columns, _ = read(content, label=None, **options)
    assert next(iter(columns.values())).tolist() == first


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12", "NA"], ["007", "12", None]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["9007199254740993", ""], ["9007199254740993", None]),
        (["9" * 50, "1"], ["9" * 50, "1"]),
        (["0", "0.5", "1e20"], [0, 0.5, 1e20]),
    ],
)
def test_codes_keep_their_digits(read, cells, expected):
    columns, _ = read("code,y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert listed(columns) == {"code": expected}


def test_text_columns_are_as_written(read):
    columns, _ = read("k,y\n1,0\n2,0\nNA,0\n,0\n5more,0\n", text_columns="k")
    assert listed(columns) == {"k": ["1", "2", "NA", None, "5more"]}


def column_of(read, cells, **options):
    content = "k,y\n" + "".join(f'"{cell}",{i % 2}\n' for i, cell in enumerate(cells))
    return listed(read(content, label="y", **options)[0])["k"]


@pytest.mark.parametrize(
    "cells",
    [
        ["A123", "B7", "C99"],
        ["1st", "2nd", "3rd"],
        ["12B", "14C", "3A"],
        ["1-5", "6-10", "11-20"],
        ["555-123-4567", "(555) 123-4567"],
        ["3.11.12", "3.9.18", "2.7.18"],
        ["< 1 year", "1 year", "2 years", "3 years", "10+ years"],
        ["6 months", "1 year"] * 5,
        ["+", "-", "+"],
    ],
)
def test_codes_and_choices_stay_text(read, cells):
    assert column_of(read, cells) == cells


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%d %B %Y"),
        *("%b %d, %Y", "%A, %B %d, %Y", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M"),
    ],
)
def test_dates_become_iso_text(read, spelling):
    hours = 13 * np.arange(60) if ":" in spelling else 24 * np.arange(60)
    instants = np.datetime64("2023-12-20T00:00") + hours.astype("m8[h]")
    *dates, gap = column_of(read, [*(t.strftime(spelling) for t in instants.tolist()), "NA"])
    assert_array_equal(np.array(dates, "M8[m]"), instants)
    assert gap is None


@pytest.mark.parametrize(
    ("cell", "order", "date"),
    [
        ("01/02/2024", "dmy", "2024-02-01"),
        ("01/02/2024", "mdy", "2024-01-02"),
        ("24/02/13", "ymd", "2024-02-13"),
    ],
)
def test_an_order_of_day_and_month_is_never_guessed(read, cell, order, date):
    with pytest.raises(FormatError, match=f"line 2, column 1: .*'{cell}' may be.*date_order="):
        column_of(read, [cell])
    assert column_of(read, [cell], date_order=order) == [date]
    assert column_of(read, [cell], text_columns="k") == [cell]


@pytest.mark.parametrize("odd", ["01/31/2024", "31/02/2024", "soon"])
def test_a_date_that_does_not_fit_the_others_is_named(read, odd):
    with pytest.raises(FormatError, match=f"line 4, column 1: .*'{odd}' is not a date"):
        column_of(read, ["30/01/2024", "31/01/2024", odd])


@pytest.mark.parametrize(("gap", "written"), [("-", "-"), ("-999", "-999.0"), ("None", "NONE")])
def test_gaps_can_be_named(read, gap, written):
    assert column_of(read, ["1.5", written, "NA"], gaps=gap) == [1.5, None, None]
    assert column_of(read, ["a", written], gaps=[gap]) == ["a", None]


def test_numbers_among_many_dashes_do_not_become_text(read):
    with pytest.raises(FormatError, match=r"line 2, column 1: .*'-'.*gaps="):
        column_of(read, ["-", "-", "-", "1.5"])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("colour,size\nred,big\nblue,small\n", {}, "line 1: this may be a header or data"),
        ("a,NA,x\nb,2,x\nc,3,x\n", {}, "line 1: this may be a header or data"),
        ("a,x\nb,x\n7,x\nc,x\n", {}, "line 1: this may be a header or data"),
        ("a,,\nb,2,x\nc,3,x\n", {}, "line 1: this may be a title or data"),
        ("n,y\n" + "1,0\n" * 5000 + "3O,0\n", {}, "line 5002, column 1: under 'n', '3O' is not a"),
        ("0\n0.5\n1.5\n", {"label": None}, "line 1: this may be a header or data"),
        ("k,a,b\nx,1,2\ny,3,4\nSource: us,,\n", {"label": None}, "line 4.*a note"),
        ("n,y\n1,0\ninf,0\n", {}, "line 3, column 1"),
        ('n,y\n"1,234",0\n', {}, "line 2, column 1.*pass decimal"),
        ("n,k,y\n1,a,0\n2,b\n3,c,1\n", {}, "line 3, column 3.*the row ends"),
        ("n,k,y\n1,a,0\n2,b,\n", {}, "line 3, column 3.*empty"),
        ("n,n,y\n1,2,0\n", {}, "column 2: a second column is named 'n'"),
        ("1,2,0\n", {"names": ["a", "b"]}, "2 names, but the table has 3"),
        ("n,y\n1,0\n", {"text_columns": "k"}, "no column is named 'k'"),
        ("", {}, "empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(FormatError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("file", "header"),
    [("adult-train.csv", None), ("adult-test.csv", None), ("beijing_pm25.csv", 0)],
)
def test_real_files_read_as_in_pandas(data, file, header):
    pd = pytest.importorskip("pandas")
    frame = pd.read_csv(data / file, header=header, skipinitialspace=True, na_values="?")
    if header is None:
        frame = frame.add_prefix("column_")
    columns, y = read_table(data / file)
    assert y.tolist() == frame.pop(frame.columns[-1]).tolist()
    assert list(columns) == list(frame)
    assert listed(columns) == listed(frame)
