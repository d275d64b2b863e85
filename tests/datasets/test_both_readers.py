"""What both CSV readers must do alike: quantities, indices, and lines that are no samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jitnet.datasets import read_csv, read_table
from jitnet.errors import FormatError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VALUES = np.random.default_rng(0).normal(size=(12, 3)).round(3)
BODY = "".join(f"{a},{b},{c},{'ab'[i % 2]}\n" for i, (a, b, c) in enumerate(VALUES))
HEADER = "p,q,r,kind\n"


@pytest.fixture(params=[read_csv, read_table])
def read(request, tmp_path):
    def read(content, **options):
        (tmp_path / "table.csv").write_text(content, "utf-8")
        x, y = request.param(tmp_path / "table.csv", **options)
        return np.stack(list(x.values()), axis=1) if isinstance(x, dict) else x, y

    return read


def indexed(index, body=BODY):
    return "".join(f"{i},{line}\n" for i, line in zip(index, body.splitlines(), strict=True))


@pytest.mark.parametrize("header", ["a,b\n", ""])
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$250,000", "-$1,200", "$980"], [250000, -1200, 980]),
        (["12%", "0", "7.5 %"], [12, 0, 7.5]),
        (["3.5 kg", "4kg", "12 kg"], [3.5, 4, 12]),
        (["(1,200)", "35.5", "8"], [-1200, 35.5, 8]),
        (["1 234,5 €", "12,25 €", "1.500 €"], [1234.5, 12.25, 1500]),
        (["1 year", "2 years", "30 years"], [1, 2, 30]),
    ],
)
def test_quantities_are_numbers_as_features_and_as_labels(read, header, cells, values):
    x, y = read(header + "".join(f'"{cell}","{cell}"\n' for cell in cells))
    assert x[:, 0].tolist() == y.tolist() == values


@pytest.mark.parametrize("label", ["a", "b"])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3.5 kg", "500 g"], "line 3, column 1: under 'a', '500 g' has another unit"),
        (["12%", "0.5"], "line 3, column 1: under 'a', '0.5' has another unit"),
        (["$5", "$1.2M"], r"line 3, column 1: under 'a', '\$1.2M' is not a number"),
        (["$5", "$6", "free"], "line 4, column 1: under 'a', 'free' is not a number"),
        (["(1,200)", "40"], "line 2, column 1: .*decimal="),
        (["250.000 €", "950 €"], "line 2, column 1: .*decimal="),
    ],
)
def test_unclear_quantities_are_refused(read, label, cells, message):
    with pytest.raises(FormatError, match=message):
        read("a,b\n" + "".join(f'"{cell}",1\n' for cell in cells), label=label)


@pytest.mark.parametrize("heading", ["", "Unnamed: 0"])
@pytest.mark.parametrize(
    "index",
    [
        range(12),
        [40, 3, 17, 8, 99, 5, 61, 2, 30, 11, 7, 23],
        [*range(6), *range(6)],
        [f"car {letter}" for letter in "ABCDEFGHIJKL"],
    ],
)
def test_an_index_is_no_feature(read, heading, index):
    x, _ = read(f"{heading},{HEADER}{indexed(index)}")
    assert_allclose(x, VALUES, rtol=1e-6)


def test_the_index_of_a_frame_that_was_saved_three_times_is_no_feature(read):
    body = indexed(range(12), indexed(range(12), indexed(range(12))))
    assert_allclose(read(f",Unnamed: 0.1,Unnamed: 0,{HEADER}{body}")[0], VALUES, rtol=1e-6)


@pytest.mark.parametrize("width", [2, 3, 12])
@pytest.mark.parametrize("dtype", [int, float])
def test_an_array_saved_through_pandas(read, width, dtype):
    array = np.random.default_rng(1).uniform(0, 5, (20, width)).astype(dtype)
    header, *lines = (",".join(map(str, row)) + "\n" for row in [range(width), *array.tolist()])
    x, y = read(f",{header}" + indexed(range(20), "".join(lines)))
    assert_allclose(np.column_stack([x, y]), array, rtol=1e-6)
    with pytest.raises(FormatError, match=r"line 1: .*header=True"):
        read(header + "".join(lines))


@pytest.mark.parametrize(
    "headings", ["400,410,420", "402.5,431.1,498", "4000,3996,3991", "2019,2020,2021", "0,1,2"]
)
def test_numbers_as_headings_are_never_a_sample(read, headings):
    content = f"{headings},species\n{BODY}"
    with pytest.raises(FormatError, match=rf"line 1: .*'{headings.split(',')[0]}'.*header=True"):
        read(content)
    for options in ({"label": "species"}, {"header": True}):
        assert_allclose(read(content, **options)[0], VALUES, rtol=1e-6)


@pytest.mark.parametrize("headings", ["400 nm,410 nm,420 nm", "2024-01-01,2024-02-01,2024-03-01"])
def test_quantities_and_dates_may_head_numbers(read, headings):
    assert_allclose(read(f"{headings},kind\n{BODY}")[0], VALUES, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "line", "options"),
    [
        (f"{HEADER}cm,cm,kg,-\n{BODY}", 2, {}),
        (f"{HEADER}{BODY}Source: the survey\n", 14, {}),
        (f"{HEADER}{BODY}{','.join(map(str, VALUES.sum(axis=0)))},a\n", 14, {}),
        (f"id,{HEADER}{indexed('ABCDEFGHIJKL')}Average,1,2,3,a\n", 14, {"drop": "id"}),
        (f"id,{HEADER}Total,1,2,3,a\n{indexed('ABCDEFGHIJKL')}", 2, {"drop": "id"}),
        (
            f"id,{HEADER}" + indexed("ABCDEFGHIJKL").replace("C,", "East Total,1,2,3,a\nC,"),
            4,
            {"drop": "id"},
        ),
    ],
    ids=["units", "note", "sums", "average", "total on top", "subtotal"],
)
def test_a_line_that_is_no_sample_is_named_and_can_be_skipped(read, content, line, options):
    with pytest.raises(FormatError, match=rf"line {line},.*skip_lines=\[{line}\]"):
        read(content, **options)
    assert_allclose(read(content, skip_lines=[line], **options)[0], VALUES, rtol=1e-6)


def test_a_sample_that_looks_like_a_total_can_be_kept(read):
    x, _ = read("firm,a,b\nShell,1,2\nTotal,3,4\n", drop="firm", keep_lines=[3])
    assert x.tolist() == [[1], [3]]


@pytest.mark.parametrize("labels", [["a", "b"], [4, 5]])
def test_rows_without_a_label_can_be_skipped(read, labels):
    content = "x,y\n1,\n2,{}\n3,NA\n4,-\n5,{}\n".format(*labels)
    with pytest.raises(FormatError, match=r"line 2, column 2: .*skip_missing_labels=True"):
        read(content, gaps="-")
    x, y = read(content, gaps="-", skip_missing_labels=True)
    assert (x.tolist(), y.tolist()) == ([[2], [5]], labels)
    with pytest.raises(FormatError, match="no row has a label"):
        read("x,y\n1,\n", skip_missing_labels=True)
