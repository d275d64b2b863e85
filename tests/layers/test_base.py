"""What all layers share: arguments, building, arrays and working alone."""

import copy
import pickle

import numpy as np
import pytest

import jitnet as jn


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: jn.Dense(0), ValueError, "Dense: units must be at least 1, got 0"),
        (lambda: jn.Dense(2.0), TypeError, "Dense: units must be a whole number"),
        (lambda: jn.Dense(True), TypeError, "whole number"),
        (lambda: jn.Dense(2, "relu"), TypeError, "positional"),
        (lambda: jn.Dense(2, activation="ReLU"), ValueError, "one of identity, relu.*got 'ReLU'"),
        (lambda: jn.Dense(2, init="glorot"), ValueError, "Dense: init must be one of xavier"),
        (lambda: jn.Dense(2, init=np.nan), ValueError, "finite"),
        (lambda: jn.Dense(2, init=lambda shape: 0), TypeError, r"must take \(shape, rng\)"),
        (lambda: jn.Dense(2, bias=0.5), TypeError, "True or False"),
        (lambda: jn.Conv(2, (3, 3, 3)), ValueError, "Conv: size must be one number or two"),
        (lambda: jn.Conv(2, 3, stride=0), ValueError, "Conv: stride must be at least 1"),
        (lambda: jn.Conv(2, 3, pad=-1), ValueError, "Conv: pad must be at least 0"),
        (lambda: jn.Conv(2, 3, pad="full"), ValueError, "Conv: pad must be one of same"),
        (lambda: jn.MaxPool(0), ValueError, "MaxPool: size"),
        (lambda: jn.Dropout(1), ValueError, "Dropout: rate must be at least 0 and below 1"),
        (lambda: jn.Activation("relu", alpha=0.1), ValueError, "relu takes no alpha"),
        (lambda: jn.BatchNorm(eps=0), ValueError, "BatchNorm: eps must be above 0"),
        (lambda: jn.BatchNorm(eps=1e-60), ValueError, "BatchNorm: eps .* 0 in float32"),
        (lambda: jn.Reshape((1, 2, 3, 4)), ValueError, "Reshape: shape"),
        (lambda: jn.Rescale([[1]]), ValueError, "one number or one for each channel"),
        (lambda: jn.Standardize(mean=0), ValueError, "both mean and std"),
        (lambda: jn.Standardize(mean=0, std=[1, 0]), ValueError, "std must be above 0"),
        (lambda: jn.Residual(jn.Dense(2)), TypeError, "must be a list of layers"),
        (lambda: jn.Residual([jn.Dense]), TypeError, "entry 0 must be a layer"),
    ],
)
def test_a_bad_argument_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("shape", "layer", "message"),
    [
        ((3, 3, 1), jn.Conv(2, 5), "a 5x5 filter does not fit its 3x3 input"),
        ((4, 9, 1), jn.Conv(2, 3, dilation=2), "a 5x5 filter does not fit its 4x9 input"),
        ((3, 3, 4), jn.Conv(3, 1, groups=2), "2 groups must divide"),
        (9, jn.Conv(2, 1), "its input must be an image"),
        ((3, 3, 1), jn.MaxPool(4), "a 4x4 window does not fit"),
        ((3, 3, 1), jn.AvgPool(2, pad=2), "its pad"),
        (9, jn.GlobalAvgPool(), "its input must be an image"),
        (2, jn.Maxout(3), "a group of 3 does not fit in 2 channels"),
        ((4, 9, 1), jn.Crop(2), "cropping .* leaves nothing"),
        (5, jn.Reshape((2, 2)), "its input, .* does not have as many values"),
        (3, jn.Rescale([1, 2]), "scale has 2 values for 3 channels"),
        (3, jn.Residual([jn.Dense(2)]), r"its layers give \(2,\) but its shortcut gives \(3,\)"),
        (3, jn.Residual([], shortcut=[jn.Pad(1)]), r"shortcut: Pad \(layer 0\): its input"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(shape, layer, message):
    with pytest.raises(ValueError, match=rf"^{type(layer).__name__} \(layer 1\): {message}"):
        jn.Net(shape, [jn.Dropout(0), layer])


def test_weights_beyond_the_machine_are_refused_before_they_are_touched():
    with pytest.raises(MemoryError, match="GiB"):
        jn.Dense(2**30).build(2**30)


def test_arguments_cannot_change_and_settings_are_checked():
    layer = jn.Dense(2)
    with pytest.raises(AttributeError, match=r"Dense\.units cannot be changed"):
        layer.units = 3
    with pytest.raises(ValueError, match=r"Dense\.lr_multiplier must be at least 0"):
        layer.lr_multiplier = -1
    with pytest.raises(TypeError, match=r"Dense\.trainable must be True or False"):
        layer.trainable = "False"
    assert (layer.units, layer.lr_multiplier, layer.trainable) == (2, 1, True)


def test_use_in_the_wrong_order_or_shape_is_explained():
    layer = jn.Conv(1, 1)
    with pytest.raises(ValueError, match="Conv is not built"):
        layer.forward(jn.Vol(3, 2, 1))
    layer.build((2, 3, 1))
    with pytest.raises(ValueError, match="backward needs a forward pass first"):
        layer.backward()
    with pytest.raises(ValueError, match=r"\(2, 3, 1\), got \(3, 2, 1\)"):
        layer.forward(jn.Vol(2, 3, 1))
    with pytest.raises(TypeError, match="takes a Vol, got ndarray"):
        layer.forward(np.zeros((2, 3, 1)))
    jn.Net((2, 3, 1), [layer])
    with pytest.raises(ValueError, match="part of a Net"):
        layer.build((2, 3, 1))


def test_writes_to_params_are_seen_and_checked():
    layer, vol = jn.Dense(2).build(3), jn.Vol(1, 1, 3, 1.0)
    layer.params["W"][:] = 1
    layer.params["b"] = [1, 2]
    assert layer.forward(vol).w.tolist() == [4, 5]
    layer.params["W"] *= 2
    assert layer.forward(vol).w.tolist() == [7, 8]
    with pytest.raises(ValueError, match=r"W has shape \(3, 2\), got values of shape \(2, 3\)"):
        layer.params["W"] = np.ones((2, 3))


def test_backward_overwrites_and_goes_with_the_last_forward():
    layer = jn.Dense(1, init=2.0).build(2)
    earlier = layer.forward(jn.Vol(1, 1, 2, 5.0))
    vol = jn.Vol(1, 1, 2, 3.0)
    layer.forward(vol).dw[:] = 1
    vol.w[:] = 100
    for _ in range(2):
        layer.backward()
        assert (vol.dw.tolist(), layer.grads["W"].ravel().tolist()) == ([2, 2], [3, 3])
    assert earlier.w.tolist() == [20]


def test_build_is_seeded_and_starts_afresh():
    layer = jn.Dense(4)
    first = layer.build(3, seed=1).params["W"].copy()
    assert not np.array_equal(layer.build(3, seed=2).params["W"], first)
    assert layer.build(5).params["W"].shape == (5, 4)
    assert np.array_equal(layer.build(3, seed=1).params["W"], first)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_independent(clone):
    block, vol = jn.Residual([jn.Dense(2, init=1.0)]).build(2), jn.Vol(1, 1, 2, 1.0)
    block.forward(vol)
    other = clone(block)
    other.layers[0].params["W"][:] = 0
    assert (block.forward(vol).w.tolist(), other.forward(vol).w.tolist()) == ([3, 3], [1, 1])
