import copy
import itertools
import json
import pickle

import numpy as np
import pytest

from jitnet.vol import Vol


def counting(sx=3, sy=2, depth=4, n=1):
    return Vol(sx, sy, depth, data=np.arange(n * sy * sx * depth), n=n)


def assert_fit_for_kernels(vol):
    for buffer in (vol.w, vol.dw):
        assert type(buffer) is np.ndarray
        assert buffer.dtype == np.dtype("=f4")
        assert buffer.shape == (vol.n * vol.sy * vol.sx * vol.depth,)
        assert buffer.flags.c_contiguous and buffer.flags.aligned and buffer.flags.writeable


def cells(sx, sy, depth):
    return list(itertools.product(range(sx), range(sy), range(depth)))


def test_index_is_c_order_with_rows_sx_wide():
    vol = counting(n=2)
    expected = np.arange(48).reshape(2, 2, 3, 4)
    for x, y, d in cells(3, 2, 4):
        assert vol.index(x, y, d) == ((3 * y) + x) * 4 + d
        assert vol.get(x, y, d, sample=1) == expected[1, y, x, d]


@pytest.mark.parametrize("side", [1, 2, 5])
def test_the_sy_form_of_the_index_agrees_on_squares(side):
    vol = Vol(side, side, 3)
    for x, y, d in cells(side, side, 3):
        assert vol.index(x, y, d) == ((vol.sy * y) + x) * 3 + d


def test_the_sy_form_collides_or_overruns_on_other_shapes():
    def slots(vol):
        return [(vol.sy * y) + x for x, y, _ in cells(vol.sx, vol.sy, 1)]

    wide, tall = Vol(3, 2, 1), Vol(2, 3, 1)
    assert len(set(slots(wide))) < wide.w.size
    assert max(slots(tall)) >= tall.w.size
    for vol in (wide, tall):
        assert sorted(vol.index(*cell) for cell in cells(vol.sx, vol.sy, 1)) == list(range(6))


def test_initial_values():
    assert Vol(2, 1, 1).w.tolist() == [0, 0]
    assert Vol(2, 1, 1, 0.5).w.tolist() == [0.5, 0.5]
    assert np.isnan(Vol(1, 1, 1, float("nan")).w[0])
    noise = Vol(50, 50, 8, std=0.25, seed=1)
    assert noise.w.std() == pytest.approx(0.25, rel=0.02)
    assert noise.w.mean() == pytest.approx(0, abs=0.01)
    assert np.array_equal(noise.w, Vol(50, 50, 8, std=0.25, seed=1).w)
    assert not np.array_equal(noise.w, Vol(50, 50, 8, std=0.25, seed=2).w)
    assert_fit_for_kernels(noise)


def test_data_is_copied():
    data = np.ones((2, 3, 4), np.float32)
    assert not np.shares_memory(Vol(3, 2, 4, data=data).w, data)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Vol(0, 1, 1), ValueError, "sx must be at least 1"),
        (lambda: Vol(1, 1.5, 1), TypeError, "sy must be an integer"),
        (lambda: Vol(1, 1, 1, n=-1), ValueError, "n must be at least 1"),
        (lambda: Vol(1, 1, 2, [1, 2]), TypeError, "data="),
        (lambda: Vol(1, 1, 1, 1.0, std=1), ValueError, "only one"),
        (lambda: Vol(1, 1, 1, std=-1), ValueError, "std"),
        (lambda: Vol(1, 1, 1, 1e39), ValueError, "too large"),
        (lambda: Vol(1, 1, 2, data=[1, 2, 3]), ValueError, r"2 values.*\(3,\)"),
        (lambda: Vol(3, 2, 4, data=np.zeros((3, 2, 4))), ValueError, r"\(1, 2, 3, 4\)"),
        (lambda: Vol.from_array(1.0), ValueError, "1 to 4 axes"),
        (lambda: Vol.from_array([]), ValueError, "depth must be at least 1"),
    ],
)
def test_bad_construction(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ((5,), (1, 1, 1, 5)),
        ((2, 5), (2, 1, 1, 5)),
        ((2, 3, 5), (1, 2, 3, 5)),
        ((4, 2, 3, 5), (4, 2, 3, 5)),
    ],
)
def test_arrays_go_in_and_out_without_a_copy(given, shape):
    array = np.zeros(given, np.float32)
    vol = Vol.from_array(array)
    assert (vol.n, vol.sy, vol.sx, vol.depth) == np.asarray(vol).shape == shape
    assert np.shares_memory(np.asarray(vol), array)
    assert not np.shares_memory(np.array(vol), array)
    assert np.asarray(vol, np.float64).dtype == np.float64


def test_awkward_arrays_are_copied_into_shape():
    plain = np.arange(6, dtype=np.float32).reshape(2, 3)
    read_only = np.frombuffer(plain.tobytes(), np.float32).reshape(2, 3)
    unaligned = np.frombuffer(bytearray(b"\0" + plain.tobytes()), np.float32, offset=1)
    strided = np.repeat(plain, 2, axis=1)[:, ::2]
    for array in (read_only, unaligned, strided, plain.astype(">f4"), np.asfortranarray(plain)):
        vol = Vol.from_array(array)
        assert_fit_for_kernels(vol)
        assert vol.w.tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["w", "dw"])
def test_assignment_copies_into_the_buffer(name):
    vol = Vol(1, 1, 3)
    buffer = getattr(vol, name)
    setattr(vol, name, [1, 2, 3])
    for bad in ([1, 2], 1.0, ["a", "b", "c"], [0, 0, 1e39], None):
        with pytest.raises((TypeError, ValueError)):
            setattr(vol, name, bad)
    assert getattr(vol, name) is buffer
    assert buffer.tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["sx", "sy", "depth", "n"])
def test_sizes_are_read_only(name):
    with pytest.raises(AttributeError):
        setattr(Vol(1, 1, 1), name, 2)


def test_single_elements():
    vol = Vol(3, 2, 4, n=2)
    vol.set(2, 1, 3, 5, sample=1)
    vol.add_at(2, 1, 3, 0.5, sample=1)
    vol.set_grad(1, 0, 0, 2)
    vol.add_grad(1, 0, 0, 1)
    assert (vol.w[47], vol.w.sum()) == (5.5, 5.5)
    assert (vol.get_grad(1, 0, 0), vol.dw[4], vol.dw.sum()) == (3, 3, 3)


@pytest.mark.parametrize("cell", [(3, 0, 0), (0, 2, 0), (0, 0, 4), (-1, 0, 0), (0, 0, -1)])
def test_outside_the_vol(cell):
    vol = counting()
    for method in (vol.index, vol.get, vol.get_grad):
        with pytest.raises(IndexError):
            method(*cell)
    for method in (vol.set, vol.add_at, vol.set_grad, vol.add_grad):
        with pytest.raises(IndexError):
            method(*cell, 1.0)
    with pytest.raises(IndexError, match="sample"):
        vol.get(0, 0, 0, sample=1)


def test_small_integer_types_do_not_wrap_in_the_index():
    assert Vol(100, 100, 3).index(*np.array([99, 99, 2], np.uint8)) == 29_999


def test_arithmetic_is_in_place():
    vol, other = Vol(1, 1, 2, data=[1, 2]), Vol(1, 1, 2, data=[10, 20])
    buffer = vol.w
    vol.add(1)
    vol.mul(2)
    vol.add_from(other)
    vol.add_from_scaled(other, -0.5)
    assert buffer.tolist() == [9, 16]
    vol.set_from(other)
    assert buffer.tolist() == [10, 20]
    vol.set_const(7)
    assert buffer.tolist() == [7, 7]
    assert other.w.tolist() == [10, 20]


def test_a_vol_of_another_shape_is_refused_even_at_the_same_size():
    vol, other = Vol(3, 2, 1), Vol(2, 3, 1)
    for method in (vol.set_from, vol.add_from, lambda v: vol.add_from_scaled(v, 1)):
        with pytest.raises(ValueError, match=r"sx=3, sy=2.*sx=2, sy=3"):
            method(other)


@pytest.mark.parametrize(
    "duplicate",
    [
        Vol.clone,
        copy.deepcopy,
        lambda vol: pickle.loads(pickle.dumps(vol)),
        lambda vol: Vol.from_json(json.loads(json.dumps(vol.to_json()))),
    ],
)
def test_copies_are_exact_and_independent(duplicate):
    vol = Vol(3, 2, 4, std=1, n=2, seed=0)
    vol.params["bias"] = Vol(1, 1, 2, 0.1)
    twin = duplicate(vol)
    assert_fit_for_kernels(twin)
    for ours, theirs in ((vol, twin), (vol.params["bias"], twin.params["bias"])):
        assert np.array_equal(np.asarray(ours), np.asarray(theirs))
        assert not np.shares_memory(ours.w, theirs.w)


def test_clones_start_without_gradients():
    vol = Vol(1, 1, 1, 2.0)
    vol.dw = [3]
    vol.params["bias"] = Vol(1, 1, 2, 1.0)
    zeroed = vol.clone_and_zero()
    assert vol.clone().dw.tolist() == zeroed.dw.tolist() == zeroed.w.tolist() == [0]
    assert zeroed.params["bias"].w.tolist() == [0, 0]


def test_json_has_convnetjs_keys():
    assert Vol(2, 1, 1, data=[1, 2]).to_json() == {"sx": 2, "sy": 1, "depth": 1, "w": [1, 2]}


def test_json_as_javascript_writes_it():
    w = {"1": 2.5, "0": 1, "2": None, "BYTES_PER_ELEMENT": 8, "buffer": {"0": 0}}
    with pytest.warns(UserWarning, match="1 null"):
        vol = Vol.from_json({"sx": 1, "sy": 1, "depth": 3, "w": w})
    assert vol.w.tolist() == [1, 2.5, 0]


def test_a_null_within_params_warns_at_the_callers_line():
    one = {"sx": 1, "sy": 1, "depth": 1, "w": [1]}
    with pytest.warns(UserWarning, match="1 null") as caught:
        Vol.from_json(one | {"params": {"bias": one | {"w": [None]}}})
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w": [1]}, "2 values"),
        ({"w": {"0": 1}}, "lacks value '1'"),
        ({"w": {"0": 1}, "sx": 10**15}, "lacks value '1'"),
        ({"sx": 10**15}, "got shape"),
        ({"w": [1, 1e300]}, "too large"),
    ],
)
def test_inconsistent_json(change, message):
    with pytest.raises(ValueError, match=message):
        Vol.from_json({"sx": 1, "sy": 1, "depth": 2, "w": [1, 2]} | change)


def test_over_wraps_buffers():
    w, dw = np.zeros(6, np.float32), np.zeros(6, np.float32)
    vol = Vol._over(w, dw, (1, 2, 3, 1))
    assert vol.w is w and vol.dw is dw and (vol.sy, vol.sx) == (2, 3)


def test_html_is_short_and_escaped():
    vol = Vol(100, 100, 64, 0.25)
    vol.params["<b>"] = Vol(1, 1, 1)
    html = vol._repr_html_()
    assert "120 of 640,000 values" in html and html.count(">0.25<") == 120
    assert "&lt;b&gt;" in html and "<b>" not in html
