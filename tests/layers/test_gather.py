"""What is special to a layer whose argument is a large array."""

import pickle

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets


@pytest.mark.parametrize("run", [1, 4])
def test_a_million_repeats_add_up_accurately(run):
    layer, vol = jn.Gather(np.tile(np.arange(run), 10**6)).build(run), jn.Vol(1, 1, run)
    layer.forward(vol).dw[:] = 0.1
    layer.backward()
    np.testing.assert_allclose(vol.dw, 1e5, rtol=1e-7)


def test_many_indices_print_shortly_and_are_kept_compactly(rng, tmp_path):
    net = jn.Net(5, [jn.Gather(rng.integers(-1, 5, (100, 100, 50)))])
    x, path = rng.normal(size=(2, 5)), tmp_path / "net.safetensors"
    y = net.predict(x)
    assert "Gather(<indices of shape (100, 100, 50)>)" in net.summary()
    jn.save(net, path)
    for content, again in (
        (path.read_bytes(), jn.load(path)),
        (p := pickle.dumps(net), pickle.loads(p)),
    ):
        assert len(content) < 4.01 * 500_000
        np.testing.assert_array_equal(again.predict(x), y)
        assert not again.layers[0].indices.flags.writeable


def test_it_keeps_its_own_indices():
    indices = np.int32([1, 0])
    net = jn.Net(2, [jn.Gather(indices)])
    indices[0] = 99
    assert net.predict([3, 4]).tolist() == [4, 3]


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        ([0, 6], ValueError, r"layer 0\): it has the index 6, but .* only 6 values"),
        ([-2], ValueError, "each index must be at least -1"),
        (np.uint64([2**32]), ValueError, "each index must be at most"),
        ([0.0], TypeError, "whole numbers"),
        ([True], TypeError, "whole numbers"),
        ([], ValueError, "shaped as its output"),
        ([[0, 1]], ValueError, "shaped as its output"),
        (0, ValueError, "shaped as its output"),
    ],
)
def test_bad_indices(indices, error, message):
    with pytest.raises(error, match=message):
        jn.Net((1, 2, 3), [jn.Gather(indices)])


@pytest.mark.parametrize("bad", [np.int32([3]), np.int64([-7]), np.int64([2**32]), np.float32([0])])
def test_bad_indices_in_a_file(tmp_path, bad):
    jn.save(jn.Net(3, [jn.Gather([2])]), path := tmp_path / "net.safetensors")
    nets.rewrite(path, lambda _, tensors: tensors.update({"arguments.0": bad}))
    with pytest.raises(jn.FormatError, match="Gather"):
        jn.load(path)


def test_a_file_cannot_have_one_tensor_copied_for_many_layers(tmp_path):
    jn.save(jn.Net(2, [jn.Gather([1, 0])]), path := tmp_path / "net.safetensors")
    nets.rewrite(path, lambda file, _: file["net"].update(layers=file["net"]["layers"] * 2))
    with pytest.raises(jn.FormatError, match="twice"):
        jn.load(path)
