import copy
import json
import math
import warnings

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats.convnetjs import from_defs, load_ensemble
from tests.formats import nets
from tests.formats.nets import convnetjs_layer as layer
from tests.formats.nets import vol
from tests.reference import net as reference


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def loaded(path, model):
    path.write_text(json.dumps(model))
    return jn.load(path)


def exported(path, net):
    jn.save(net, path)
    return json.loads(path.read_text())


def flat(array):
    return np.reshape(array, (len(array), -1)).tolist()


def assert_predicts(net, x, outputs, tolerance=2e-5):
    np.testing.assert_allclose(flat(net.predict(x)), outputs, rtol=tolerance, atol=tolerance)


def linear():
    fc = layer("fc", (1, 1, 2), filters=[vol([1, 2]), vol([3, 4])], biases=vol([10, 20]))
    return {"layers": [layer("input", (1, 1, 2)), fc, layer("regression", (1, 1, 2))]}


def random_defs(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    def trimmings():
        activation = pick({}, *({"activation": a} for a in ("relu", "sigmoid", "tanh", "maxout")))
        return activation | {"group_size": pick(2, 3)} | pick({}, {}, {"drop_prob": pick(0.2, 0.7)})

    sides = {"out_sx": pick(12, 13), "out_sy": pick(11, 14), "out_depth": pick(1, 3)}
    defs = [{"type": "input", **sides}]
    for _ in range(pick(0, 1, 2)):
        size = {"sx": pick(1, 2, 3), "sy": pick(2, 3), "pad": pick(1, 2), "stride": pick(1, 2)}
        defs.append({"type": "conv", "filters": pick(3, 7), **size, **trimmings()})
        pool = {"type": "pool", "sx": pick(2, 3), "sy": 2, "pad": pick(0, 1)}
        lrn = {"type": "lrn", "n": pick(2, 3, 5), "k": pick(1, 2), "alpha": 0.7, "beta": 0.75}
        defs += pick([], [pool], [lrn], [lrn, pool | {"stride": 1}])
    defs += [{"type": "fc", "num_neurons": 7, **trimmings()} for _ in range(pick(0, 1, 2))]
    last = pick("softmax", "svm", "regression", "relu")
    return [*defs, {"type": last, "num_classes": 3, "num_neurons": 2}]


def test_random_nets_come_in_and_go_out_again(convnetjs, path, rng):
    all_defs = [random_defs(rng) for _ in range(40)]
    xs = [nets.inputs(from_defs(defs)) for defs in all_defs]
    jobs = [
        {"defs": defs, "inputs": flat(x), "random_biases": True}
        for defs, x in zip(all_defs, xs, strict=True)
    ]
    originals, returning = convnetjs(jobs), []
    for original, x in zip(originals, xs, strict=True):
        net = loaded(path, original["model"])
        assert_predicts(net, x, original["outputs"])
        returning.append({"model": exported(path, net), "inputs": flat(x)})

    types = set()
    for original, returned in zip(originals, convnetjs(returning), strict=True):
        np.testing.assert_allclose(returned["outputs"], original["outputs"], atol=1e-6)
        kinds = [each["layer_type"] for each in original["model"]["layers"]]
        assert [each["layer_type"] for each in returned["model"]["layers"]] == kinds
        types |= set(kinds)
    assert len(types) == 13


def test_from_defs_builds_what_make_layers_does(convnetjs, path, rng):
    all_defs = [random_defs(rng) for _ in range(20)]
    untouched = copy.deepcopy(all_defs)
    results = convnetjs([{"defs": defs, "inputs": []} for defs in all_defs])
    for defs, result in zip(all_defs, results, strict=True):
        ours, theirs = from_defs(defs, seed=0), loaded(path, result["model"])
        unscaled = [each for each in theirs.layers if not isinstance(each, jn.Rescale)]
        assert type(ours.loss) is type(theirs.loss)
        for one, other in zip(ours.layers, unscaled, strict=True):
            assert repr(one).replace(", init='lecun'", "") == repr(other)
            assert np.array_equal(one.params.get("b"), other.params.get("b"))
    assert all_defs == untouched


def test_from_defs_has_masters_aliases_and_first_weights():
    first = {"type": "input", "width": np.int64(20), "height": 10, "depth": 2}
    net = from_defs([first, {"type": "fc", "filters": 50, "l2_decay_mul": 0.5}], seed=1)
    assert net.input_shape == (10, 20, 2) and net.layers[0].penalty_multiplier == 0.5
    assert net.layers[0].params["W"].std() == pytest.approx(1 / 20, rel=0.03)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"type": "fc", "num_neurons": 2, "activation": "Relu"}, "activation must be one of"),
        ({"type": "softmax", "num_neurons": 2}, "'num_classes' is missing"),
        ({"type": "conv", "sx": 4, "filters": 1}, "4x4 filter does not fit"),
        ({"type": "fc", "num_neurons": 2, "tensor": True}, "quadtransform"),
        ({"type": "lstm"}, "does not know this type"),
    ],
)
def test_bad_definitions(definition, message):
    with pytest.raises(ValueError, match=f"definition 1 .*{message}"):
        from_defs([{"type": "input", "sx": 3, "sy": 3, "depth": 1}, definition])


def conv_and_norm(**options):
    return [
        jn.Rescale(1 / 3, -0.5),
        jn.Conv(4, 3, **options),
        jn.BatchNorm(),
        jn.Activation("relu"),
    ]


# Each has its layers, and what they should become between the input and the last dense layer.
EXPORTS = {
    "the usual row": (
        lambda: [*conv_and_norm(), jn.Dropout(0.3), jn.MaxPool(2)],
        "conv relu pool",
    ),
    "a shift before padding": (lambda: conv_and_norm(pad=1), "conv conv relu"),
    "forward through a pool": (lambda: [jn.Standardize(), jn.MaxPool(3, stride=2, pad=1)], "pool"),
    "back through a pool": (
        lambda: [jn.Conv(2, 2), jn.MaxPool(2), jn.Rescale([2, 3], -1), jn.Activation("tanh")],
        "conv pool tanh",
    ),
    "a scale through relu": (lambda: [jn.Rescale(3), jn.Activation("relu")], "relu"),
    "a falling scale before a pool": (
        lambda: [jn.Activation("tanh"), jn.Rescale([1, -2], 1), jn.MaxPool(2)],
        "tanh conv pool",
    ),
    "a norm of flat cells": (lambda: [jn.Reshape(112), jn.BatchNorm()], ""),
    "the same, blocked": (
        lambda: [jn.Reshape(112), jn.BatchNorm(), jn.Activation("sigmoid")],
        "fc sigmoid",
    ),
    "a reshaped input": (lambda: [jn.Rescale(2), jn.Reshape((4, 7, 4)), jn.Conv(2, 3)], "conv"),
    "an odd convolution": (
        lambda: [jn.Conv(4, (2, 3), stride=2, pad="same", dilation=(3, 1), groups=2, bias=False)],
        "conv",
    ),
    "a pool with the odd cell last": (lambda: [jn.MaxPool(2, pad="same")], "pool"),
    "a pool along one axis": (lambda: [jn.Conv(2, (7, 1)), jn.MaxPool((1, 2))], "conv pool"),
    "borders and averages": (
        lambda: [jn.Pad(((2, 0), (1, 3))), jn.Crop((1, 2)), jn.AvgPool(2), jn.GlobalAvgPool()],
        "conv conv conv conv",
    ),
    "a softmax inside": (lambda: [jn.Dense(4, activation="softmax")], "fc softmax"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_predict_the_same(convnetjs, path, name):
    layers, kinds = EXPORTS[name]
    net = nets.randomized(jn.Net((7, 8, 2), [*layers(), jn.Dense(3)], seed=0))
    x, model = nets.inputs(net), exported(path, net)
    assert [each["layer_type"] for each in model["layers"][1:-1]] == kinds.split()
    (result,) = convnetjs([{"model": model, "inputs": flat(x)}])
    np.testing.assert_allclose(result["outputs"], reference.run(net, x).prediction, atol=2e-6)
    assert_predicts(jn.load(path), flat(x), result["outputs"])


@pytest.mark.parametrize(
    ("loss", "activation", "ending"),
    [
        ("cross_entropy", None, ["softmax"]),
        ("cross_entropy", "softmax", ["softmax"]),
        ("binary_cross_entropy", None, ["sigmoid", "regression"]),
        ("binary_cross_entropy", "sigmoid", ["sigmoid", "regression"]),
        ("svm", None, ["svm"]),
        ("mae", "tanh", ["tanh", "regression"]),
    ],
)
def test_losses_end_the_export(convnetjs, path, loss, activation, ending):
    net = jn.Net(4, [jn.Dense(3, activation=activation)], loss=loss, classes=["a", "b", "c"])
    x, model = nets.inputs(net), exported(path, net)
    assert [each["layer_type"] for each in model["layers"][2:]] == ending
    assert_predicts(net, x, convnetjs([{"model": model, "inputs": flat(x)}])[0]["outputs"])
    assert jn.load(path).classes == ("a", "b", "c")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([jn.Residual([jn.Conv(2, 1)])], r"Residual \(layer 0\)"),
        ([jn.Conv(2, 1), jn.LayerNorm()], r"LayerNorm \(layer 1\)"),
        ([jn.Upsample(2)], "Upsample"),
        ([jn.Upsample(2, mode="bilinear")], "Upsample"),
        ([jn.ConvTranspose(2, 1)], "ConvTranspose"),
        ([jn.Dense(2, activation="gelu")], "Dense .* gelu"),
        ([jn.Conv(2, 2, stride=(1, 2))], "one stride"),
        ([jn.MaxPool(3, pad=(1, 0))], "pads all sides alike"),
        ([jn.AvgPool(3, pad=1)], "AvgPool .* padding"),
        ([jn.LRN(2)], "even size"),
        ([jn.Dense(8), jn.Reshape((2, 2, 2)), jn.Conv(1, 1)], "the Reshape"),
        ([jn.Activation("softmax")], "softmax for each pixel"),
        ([jn.Standardize()], "no mean and std yet"),
    ],
)
def test_what_convnetjs_lacks_is_refused_by_name(path, layers, message):
    with pytest.raises(ValueError, match=message):
        jn.save(jn.Net((6, 6, 2), layers), path)
    assert not path.exists()


@pytest.mark.parametrize(
    "name", ["mnist_snapshot", "cifar10_snapshot", "rldemo", "furniture_odd_shapes"]
)
def test_real_models_predict_and_export(fixtures, path, name):
    folder = fixtures / "convnetjs"
    expected = json.loads((folder / "expected_outputs.json").read_text())["outputs"][f"{name}.json"]
    net = jn.load(folder / f"{name}.json")
    x = [np.arange(math.prod(net.input_shape)) * 37 % 101 / 101 - 0.5]
    assert_predicts(net, x, [expected], 1e-5)
    jn.save(net, path)
    assert np.array_equal(jn.load(path).params, net.params)


def test_dropout_scales_as_in_convnetjs_and_the_net_trains_on(path):
    model = linear()
    model["layers"].insert(1, layer("dropout", (1, 1, 2), drop_prob=0.2))
    net = loaded(path, model)
    assert_predicts(net, [[1, 10]], [[14.2, 28.6]])
    x, y = np.ones((8, 2)), np.zeros((8, 2))
    jn.Trainer(net, jn.SGD(0.1)).fit(x, y, epochs=60)
    assert net.mean_loss(x, y) < 0.1

    model["layers"][1]["drop_prob"] = 0
    with pytest.warns(UserWarning, match="ignore the input"):
        assert_predicts(loaded(path, model), [[1, 10]], [[10, 20]])


def test_the_quirks_of_real_files(path):
    model = linear()
    first, second = model["layers"][1]["filters"]
    first["w"] = {"length": 2, "1": None, "0": 1, "buffer": {"0": 0}, "BYTES_PER_ELEMENT": 8}
    second["w"] = [None, 4]
    with pytest.warns(UserWarning, match="model.json: 2 weights are null") as caught:
        assert_predicts(loaded(path, model), [[1, 10]], [[11, 60]])
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("twice", [False, True])
def test_files_as_editors_and_pages_save_them(path, encoding, twice):
    text = json.dumps(linear(), indent=1)
    path.write_text("\r\n" + (json.dumps(text) if twice else text), encoding)
    assert jn.load(path).params.tolist() == [1, 3, 2, 4, 10, 20]


def test_a_softmax_of_one_class(path):
    net = loaded(path, {"layers": [layer("input", (1, 1, 1)), layer("softmax", (1, 1, 1))]})
    assert_predicts(net, [[5]], [[1]])


def test_a_missing_pad_is_0(path):
    model = {"layers": [layer("input", (2, 4, 1)), layer("pool", (1, 2, 1), sx=2, stride=2)]}
    assert_predicts(loaded(path, model), [np.arange(8)], [[5, 7]])


def test_the_oldest_files_centre_their_windows(convnetjs, path, rng):
    weights = {"filters": [vol(rng.normal(size=9).tolist(), 3, 3)], "biases": vol([0.5])}
    conv = layer("conv", (5, 6, 1), sx=3, sy=3, stride=1, in_depth=1, **weights)
    pool = layer("pool", (2, 3, 1), sx=2, sy=2, stride=2, in_depth=1)
    first = layer("input", (5, 6, 1))
    with pytest.warns(UserWarning, match="centred its windows"):
        net = loaded(path, {"layers": [first, conv, pool]})
    x = nets.inputs(net)
    centred = {"layers": [first, conv | {"pad": 1}, pool | {"pad": 1}]}
    for result in convnetjs(
        [{"model": m, "inputs": flat(x)} for m in (centred, exported(path, net))]
    ):
        assert_predicts(net, x, result["outputs"])


def test_ensembles(path):
    other = linear()
    other["layers"][1]["biases"] = vol([0, 0])
    path.write_text(json.dumps({"nets": [linear(), other]}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [net.predict([1, 1]).tolist() for net in load_ensemble(path)] == [[13, 27], [3, 7]]
    with pytest.raises(jn.FormatError, match="load_ensemble"):
        jn.load(path)
    path.write_text('{"nets": []}')
    with pytest.raises(jn.FormatError, match="no nets"):
        load_ensemble(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"biases": vol([1e39, 0])}, "beyond float32's range"),
        ({"biases": vol([10**400, 0])}, "beyond float32's range"),
        ({"biases": vol([math.nan, 0])}, "NaN"),
        ({"biases": vol(["1", 0])}, "other than numbers"),
        ({"biases": vol([1, 2, 3])}, "depth is 3"),
        ({"biases": {"w": {"0": 1, "length": 2}}}, "exactly 2 weights"),
        ({"biases": {"w": [1, 2, 3]}}, "exactly 2 weights"),
        ({"biases": None}, "'biases' is missing"),
        ({"num_inputs": 3}, "num_inputs is 3"),
        ({"out_depth": 5}, "out_depth is 5"),
        ({"layer_type": "quadtransform"}, "quadtransform.*does not know"),
        ({"layer_type": "pool", "sx": 1, "stride": 1, "out_sx": 3}, "out_sx is 3"),
    ],
)
def test_bad_layers_are_named(path, fields, message):
    model = linear()
    model["layers"][1].update(fields)
    with pytest.raises(jn.FormatError, match=f"model.json: layer 1 .*{message}"):
        loaded(path, model)
