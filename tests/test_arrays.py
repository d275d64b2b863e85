import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from jitnet.support.arrays import as_numeric, require_finite


@pytest.mark.parametrize("dtype", ["?", "u1", ">i4", "f2", ">f4", "f8", "g"])
def test_real_arrays_pass_untouched(dtype):
    array = np.ones((3, 4), dtype, order="F")[::-1]
    assert as_numeric(array, "x") is array
    require_finite(array, "x")


def test_a_memmap_is_not_copied(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(3, 2))
    assert np.shares_memory(as_numeric(mapped, "x"), mapped)


def test_frames():
    pd = pytest.importorskip("pandas")
    values = np.ones((3, 2), np.float32)
    assert np.shares_memory(as_numeric(pd.DataFrame(values, copy=False), "x"), values)

    mixed = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [True, False], "c": [0.5, 2]})
    np.testing.assert_array_equal(as_numeric(mixed, "x"), [[1, 1, 0.5], [np.nan, 0, 2]])
    np.testing.assert_array_equal(as_numeric(mixed[["a"]], "x"), [[1], [np.nan]])
    assert as_numeric(pd.Series([np.ones(2), np.zeros(2)]), "x").tolist() == [[1, 1], [0, 0]]
    with pytest.raises(TypeError, match="row 0, column 'd', holds the text '1'"):
        as_numeric(mixed.fillna(0).assign(d=["1", "2"]), "x")


def test_objects_that_are_numbers_are_converted():
    array = np.array([[1, Decimal("0.5")], [Fraction(1, 4), np.True_]], object)
    assert as_numeric(array, "x").tolist() == [[1, 0.5], [0.25, 1]]


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (None, TypeError, "is None"),
        ([[1, 2], [3, None]], TypeError, "row 1 holds None"),
        (np.array([1j]), TypeError, "complex"),
        (np.array([1, 1j], object), TypeError, "row 1 holds the complex"),
        (np.ma.masked_array([1, 2], [0, 1]), TypeError, "masked"),
        (["1", "2"], TypeError, "text"),
        (np.array([1, "2"], object), TypeError, "row 1 holds the text '2'"),
        (np.array(["2020-01-01"], "M8[D]"), TypeError, "dates"),
        (np.zeros(2, "f4,f4"), TypeError, "records"),
        (iter([1]), TypeError, "list_iterator"),
        ([[1, 2], [3, 4], [5]], ValueError, r"ragged: row 2 has shape \(1,\)"),
        (np.array([[1, 2], [3]], object), ValueError, "ragged: row 1"),
        ([10**400], ValueError, "too large"),
    ],
)
def test_refusals_name_the_argument_and_the_cause(x, error, message):
    with pytest.raises(error, match=f"^images.*{message}"):
        as_numeric(x, "images")


def test_sparse_is_refused():
    sparse = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match="sparse"):
        as_numeric(sparse.csr_matrix(np.eye(2)), "x")


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("f4", np.nan, "NaN, which is not finite"),
        ("f2", np.inf, "inf, which is not finite"),
        (">f8", -np.inf, "-inf, which is not finite"),
        ("f8", -1e39, r"-1e\+39, which is too large for float32"),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_first_bad_row_is_named(dtype, value, message, order):
    array = np.zeros((50_000, 2, 3), dtype, order)
    array[40_000, 1, 2] = array[40_001, 0, 0] = value
    with pytest.raises(ValueError, match=f"x: row 40007 holds {message}"):
        require_finite(array, "x", first_row=7)


def test_the_limit_is_where_float32_overflows():
    require_finite(np.array([3.4028235e38, -3.4028235e38]), "x")
    require_finite(np.zeros((0, 3)), "x")
    with pytest.raises(ValueError, match="row 0"):
        require_finite(np.array(3.4028236e38), "x")


def test_the_check_takes_little_memory():
    array = np.broadcast_to(np.ones(1000), (20_000, 1000))
    tracemalloc.start()
    require_finite(array, "x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
