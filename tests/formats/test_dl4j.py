import io
import json

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats.dl4j.archive import read_array
from tests.formats import nets
from tests.formats.nets import dl4j_layer as layer

MSE = {"@class": "org.nd4j.linalg.lossfunctions.impl.LossMSE"}


def parsed(content):
    return read_array(io.BytesIO(content), len(content))


def recorded(path):
    array = parsed(path.read_bytes())
    return array.transpose(0, 2, 3, 1) if array.ndim == 4 else array


def loaded(path, layers, weights, preprocessors=None, input_shape=None, **conf):
    configuration = nets.dl4j_configuration(layers, preprocessors, **conf)
    path.write_bytes(nets.zipped(nets.dl4j_entries(configuration, weights)))
    return jn.load(path, input_shape=input_shape)


def reshaping(kind, height, width, channels, **fields):
    return {kind: {"inputHeight": height, "inputWidth": width, "numChannels": channels, **fields}}


def in_dl4j_order(views):
    return np.concatenate([part for v in views for part in (v["W"].T.ravel(), v["b"])])


def test_the_synthetic_cnn(fixtures):
    folder = fixtures / "dl4j" / "cnn_synthetic_100b4"
    with pytest.raises(jn.FormatError, match="pass input_shape="):
        jn.load(folder / "SyntheticCNN_100b4.bin")
    net = jn.load(folder / "SyntheticCNN_100b4.bin", input_shape=(28, 28, 1))
    x, y = (recorded(folder / f"SyntheticCNN_{name}_100b4.bin") for name in ("Input", "Output"))
    np.testing.assert_allclose(net.predict(x), y, atol=5e-7, rtol=0)


def test_the_upsampling_cnn_and_its_gradient(fixtures):
    folder = fixtures / "dl4j" / "cnn_upsampling_100a"
    net = jn.load(folder / "net.bin")
    x, y, labels, gradient = (
        recorded(folder / f"{name}.bin") for name in ("in", "out", "labels", "gradient")
    )
    np.testing.assert_allclose(net.predict(x), y, atol=1e-6, rtol=0)
    ours, _ = net.gradient_and_score(x, labels)
    first_layer = np.concatenate([ours[0]["b"], ours[0]["W"].transpose(3, 2, 0, 1).ravel()])
    np.testing.assert_allclose(len(x) * first_layer, gradient[0, :25], atol=2e-6, rtol=0)


def test_the_moon_example_replays(fixtures):
    folder = fixtures / "dl4j" / "mlp_moon_2018"
    (x, y), (x_eval, y_eval) = (
        jn.datasets.read_csv(fixtures / "dl4j" / "data" / f"moon_data_{part}.csv", label=0)
        for part in ("train", "eval")
    )
    net = jn.load(folder / "Model_RANDOM_INIT_UNTRAINED.zip")
    outputs = recorded(folder / "predictions" / "output_1_0.bin")
    np.testing.assert_allclose(net.predict(x_eval[:10]), outputs, atol=2e-7, rtol=0)

    optimizer = jn.Nesterov(0.005, momentum=0.9)
    trainer = jn.Trainer(net, optimizer, batch_size=32, convention="dl4j-0.9")
    scores = np.loadtxt(folder / "trainingCurve.csv", delimiter=",")
    assert len(scores) == 63
    np.testing.assert_allclose(trainer.fit(x, y, shuffle=False).scores, scores, atol=5e-7, rtol=0)
    weights = in_dl4j_order(each.params for each in net.layers)
    np.testing.assert_allclose(weights, recorded(folder / "paramsPostTrain.bin")[0], atol=1e-6)
    assert net.evaluate(x_eval, y_eval).confusion.tolist() == [[383, 114], [105, 398]]


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("050_%s_MLP_1", "[Dense(4, activation='relu'), Dense(5, activation='softmax')]"),
        ("080_%s_MLP_1", "[Dense(4, activation='relu'), Dense(5, activation='softmax')]"),
        (
            "080_%s_MLP_2",
            "[Dropout(0.4), Dense(4, activation='leaky_relu'), Dropout(0.4), Dense(5)]",
        ),
    ],
)
def test_the_oldest_releases(fixtures, name, layers):
    net = jn.load(fixtures / "dl4j/linspace_legacy" / f"{name % 'ModelSerializer_Regression'}.zip")
    assert repr(list(net.layers)) == layers
    weights = in_dl4j_order(each.params for each in net.layers if each.params)
    assert weights.tolist() == list(range(1, 42))


def test_a_real_file_whose_shapes_disagree(fixtures):
    with pytest.raises(jn.FormatError, match=r"layer 2 .* nin is 2028, but .* 2352"):
        jn.load(fixtures / "dl4j/linspace_legacy/080_ModelSerializer_Regression_CNN_1.zip")


def test_layouts_against_torch(path, rng):
    """PyTorch keeps channels first too, so takes DL4J's weights nearly as they are stored."""
    torch = pytest.importorskip("torch")
    f, stored = torch.nn.functional, []

    def take(*shape):
        stored.append(rng.normal(size=shape).astype(np.float32) / 3)
        return torch.tensor(stored[-1], dtype=torch.float64)

    x = rng.normal(size=(3, 4))
    y = f.linear(torch.tensor(x), take(60, 4), take(60)).tanh().reshape(3, 2, 5, 6)
    b = take(3)
    y = f.conv2d(y, take(3, 2, 2, 3), b, padding=(1, 2), dilation=(1, 2))
    y = f.leaky_relu(y, 0.3)
    b = take(6)
    y = f.conv2d(y, take(2, 1, 3, 2).permute(2, 3, 0, 1).reshape(6, 1, 2, 1), b, groups=3)
    y = f.conv2d(y, take(2, 6, 1, 2).transpose(0, 1).reshape(12, 1, 1, 2), groups=6)
    y = f.conv2d(y, take(4, 12, 1, 1))
    y = f.pad(f.interpolate(y, scale_factor=(1, 2)), (0, 2, 1, 0))[:, :, :-1, 3:]
    y = f.avg_pool2d(y, 3, 2, padding=1).flatten(1).relu()
    y = f.linear(y, take(2, 60), take(2))

    conv = {"kernelSize": [2, 3], "padding": [1, 2], "dilation": [1, 2], "nin": 2, "nout": 3}
    twice = {"depthMultiplier": 2, "nout": 4}
    layers = [
        layer("DenseLayer", "TanH", nin=4, nout=60),
        layer("ConvolutionLayer", **conv) | {"activationFn": {"LReLU": {"alpha": 0.3}}},
        layer("DepthwiseConvolution2D", kernelSize=[2, 1], nin=3, **twice),
        layer("SeparableConvolution2D", kernelSize=[1, 2], nin=6, hasBias=False, **twice),
        layer("Upsampling2D", size=[1, 2]),
        layer("ZeroPaddingLayer", padding=[1, 0, 0, 2]),
        layer("Cropping2D", cropping=[0, 1, 3, 0]),
        layer("SubsamplingLayer", kernelSize=[3, 3], stride=[2, 2], padding=[1, 1])
        | {"poolingType": "AVG"},
        layer("ActivationLayer", "ReLU"),
        layer("DropoutLayer", "Sigmoid", idropout={"@class": "a.Dropout", "p": 0.8}),
        {"FrozenLayer": {"layer": layer("OutputLayer", nin=60, nout=2, lossFn=MSE)}},
    ]
    steps = {1: reshaping("feedForwardToCnn", 5, 6, 2), 8: reshaping("cnnToFeedForward", 3, 5, 4)}
    net = loaded(path, layers, np.concatenate([part.ravel() for part in stored]), steps)
    np.testing.assert_allclose(net.predict(x), y.numpy(), atol=1e-6)
    assert net.layers[-2].rate == 0.2 and not net.layers[-1].trainable


@pytest.mark.parametrize(
    ("fields", "conf", "expected"),
    [
        ({"poolingType": "MAX"}, {}, -4),
        ({"poolingType": "MAX"}, {"useRegularization": False}, 0),
        ({"poolingType": "AVG"}, {}, -1),
        ({"poolingType": "AVG", "avgPoolIncludePadInDivisor": False}, {}, -4),
    ],
)
def test_what_pools_make_of_padding(path, fields, conf, expected):
    pool = layer("SubsamplingLayer", kernelSize=[2, 2], convolutionMode="Same", **fields)
    net = loaded(path, [pool], [], input_shape=(1, 1, 1), **conf)
    assert net.predict([[-4]]).item() == expected


@pytest.mark.parametrize(("kind", "expected"), [("AVG", [3, 4]), ("MAX", [6, 7])])
def test_global_pooling(path, kind, expected):
    net = loaded(path, [layer("GlobalPoolingLayer", poolingType=kind)], [], input_shape=(2, 2, 2))
    assert net.predict([np.arange(8)]).tolist() == [expected]


@pytest.mark.parametrize(("form", "expected"), [("NCHW", [0, 2, 1, 3]), ("NHWC", [0, 1, 2, 3])])
def test_flattening_follows_the_files_format(path, form, expected):
    steps = {0: reshaping("cnnToFeedForward", 1, 2, 2, format=form)}
    net = loaded(path, [layer("DenseLayer", nin=4, nout=1, hasBias=False)], range(4), steps)
    assert net.input_shape == (1, 2, 2) and net.params.tolist() == expected


def test_the_input_shape_is_never_guessed(path):
    pool = layer("SubsamplingLayer", kernelSize=[2, 2], stride=[2, 2], poolingType="MAX")
    dense = layer("DenseLayer", nin=6, nout=1)
    steps = {1: reshaping("cnnToFeedForward", 2, 3, 1)}
    with pytest.raises(jn.FormatError, match="height from 4 to 5; pass input_shape="):
        loaded(path, [pool, dense], range(7), steps)
    with pytest.raises(jn.FormatError, match=r"expects an image of \(2, 3, 1\)"):
        loaded(path, [pool, dense], range(7), steps, input_shape=(6, 4))
    strict = pool | {"convolutionMode": "Strict"}
    assert loaded(path, [strict, dense], range(7), steps).input_shape == (4, 6, 1)


def test_flat_rows_of_several_channels_are_taken_as_the_caller_says(path):
    parts = [layer("ActivationLayer", "Identity")], [], {0: reshaping("feedForwardToCnn", 2, 4, 3)}
    with pytest.raises(jn.FormatError, match=r"input_shape=24\..*input_shape=\(2, 4, 3\)"):
        loaded(path, *parts)
    rows = np.arange(48).reshape(2, 24)
    images = np.moveaxis(rows.reshape(2, 3, 2, 4), 1, -1)
    for x in (rows, images):
        assert loaded(path, *parts, input_shape=x.shape[1:]).predict(x).tolist() == images.tolist()


def test_cross_entropy_never_adds_a_softmax(path):
    output = layer("OutputLayer", "Sigmoid", nin=1, nout=2, lossFn={"MCXENT": {}})
    with pytest.warns(UserWarning, match="no loss like MCXENT after sigmoid"):
        net = loaded(path, [output], [0, 0, 100, 100])
    assert net.predict([[1]]).tolist() == [[1, 1]]
    assert jn.Net.from_graph(net.inputs, net.outputs, loss="mse").mean_loss([[1]], [[1, 1]]) == 0


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max": None, "threshold": 0.0}, "Activation('relu')"),
        ({"max": 6.0}, "Activation('relu6')"),
        ({"negativeSlope": 0.1}, "Activation('leaky_relu', alpha=0.1)"),
    ],
)
def test_relus_options(path, fields, expected):
    net = loaded(path, [{"activation": {"activationFn": {"ReLU": fields}}}], [], input_shape=1)
    assert repr(net.layers[0]) == expected


@pytest.mark.parametrize(
    ("only", "count", "message"),
    [
        (layer("Deconvolution2D"), 0, "layer 0 .* type Deconvolution2D"),
        (layer("DenseLayer", "GELU", nin=1, nout=1), 2, "ActivationGELU"),
        ({"dense": {"activationFunction": "rrelu", "nin": 1, "nout": 1}}, 2, "rrelu"),
        ({"dense": {"activationFn": {"ReLU": {"max": 3}}, "nin": 1, "nout": 1}}, 2, "'max': 3"),
        (layer("DenseLayer", nin=1, nout=1, hasLayerNorm=True), 3, "hasLayerNorm"),
        (layer("DenseLayer", nin=2, nout=2), 5, "needs 2 more weights, and 1 remain"),
        (layer("DenseLayer", nin=2, nout=2), 7, "1 more weights than"),
        (layer("DenseLayer", nin=2**20, nout=2**10), 7, "more than the file holds"),
    ],
)
def test_refusals_name_the_cause(path, only, count, message):
    with pytest.raises(jn.FormatError, match=message):
        loaded(path, [only], np.ones(count))


def test_archives(path):
    configuration = nets.dl4j_configuration([layer("DenseLayer", nin=1, nout=1)])
    entries = nets.dl4j_entries(configuration, [2, 3])
    path.write_bytes(nets.zipped({f"model/{name}": entry for name, entry in entries.items()}))
    assert jn.load(path).params.tolist() == [2, 3]
    for change, message in [
        ({"preprocessor.bin": b""}, "Java object, preprocessor.bin"),
        ({"configuration.json": json.dumps({"vertices": {}})}, "'vertexInputs' is missing"),
        ({"coefficients.bin": nets.nd4j([1e39, 0], kind="DOUBLE")}, "beyond float32's range"),
    ]:
        path.write_bytes(nets.zipped(entries | change))
        with pytest.raises(jn.FormatError, match=message):
            jn.load(path)


@pytest.mark.parametrize("mode", ["JAVACPP", "LONG_SHAPE", "MIXED_DATA_TYPES"])
@pytest.mark.parametrize("kind", ["HALF", "FLOAT", "DOUBLE"])
def test_arrays_follow_their_strides(mode, kind):
    array = parsed(nets.nd4j(range(24), (2, 3, 4), (4, 8, 1), mode, kind))
    assert array.tolist() == np.arange(24).reshape(3, 2, 4).transpose(1, 0, 2).tolist()


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((2, 3), (2**30, 1)), ((2, 3), (-3, 1)), ((2, 3), (0, 0)), ((2**30, 3), (3, 1))],
)
def test_arrays_that_would_reach_outside_are_refused(shape, strides):
    with pytest.raises(ValueError, match=r"its (strides|shape)"):
        parsed(nets.nd4j(range(6), shape, strides))
