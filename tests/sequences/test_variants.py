"""Recurrent layers with other activations, or peepholes, against the reference."""

import copy

import numpy as np
import pytest

import jitnet as jn
from jitnet.runtime.jit import KERNELS
from tests.reference import assert_close
from tests.sequences.small import assert_rows_close, net_of, series
from tests.sequences.test_parity import LENGTHS, check

EVERYTHING = {"activation": "softsign", "gate_activation": "hardsigmoid", "peepholes": True}
ONNX_ACTIVATIONS = "elu hardsigmoid identity leaky_relu relu sigmoid softplus softsign tanh".split()  # noqa: SIM905


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "lengths"),
    [
        (jn.LSTM(5, **EVERYTHING), "few"),
        (jn.LSTM(19, sequences=True, bidirectional=True, **EVERYTHING), "many"),
        (jn.LSTM(33, peepholes=True), "many"),
        (jn.LSTM(7, activation="elu", bidirectional=True), "many"),
        (jn.RNN(19, activation="silu", sequences=True, bidirectional=True), "many"),
    ],
    ids=repr,
)
def test_values_and_gradients_by_every_route(rng, layer, lengths):
    layers = [jn.Dense(12), copy.deepcopy(layer), jn.Dense(3)]
    net = jn.Net(jn.Input(5, sequence=True), layers, loss="mse", seed=0)
    check(net, [[3 * rng.normal(size=(steps, 5)) for steps in LENGTHS[lengths]]], rng)


def test_sessions_and_native_files(rng, tmp_path):
    net = net_of(jn.Input(3, sequence=True), jn.LSTM(5, sequences=True, **EVERYTHING))
    jn.save(net, tmp_path / "net.safetensors")
    loaded, x = jn.load(tmp_path / "net.safetensors"), rng.normal(size=(9, 3))
    assert repr(loaded) == repr(net) and loaded.layers[0].params["P"].shape == (15,)
    session = jn.Predictor(loaded).session()
    assert_close(np.concatenate([session.feed(x[:4]), session.feed(x[4:])]), net.predict(x))


@pytest.mark.parametrize(
    "layer",
    [
        jn.LSTM(4, sequences=True, bidirectional=True, **EVERYTHING),
        *(
            pytest.param(
                kind(4, sequences=True, bidirectional=True, activation=name, **options),
                marks=pytest.mark.slow,
            )
            for kind, options in [(jn.RNN, {}), (jn.LSTM, {"gate_activation": "hardsigmoid"})]
            for name in ONNX_ACTIVATIONS
        ),
    ],
    ids=repr,
)
def test_onnx_runtime_agrees(rng, layer):
    runtime = pytest.importorskip("onnxruntime")
    net, x = net_of(jn.Input(3, sequence=True), layer), np.float32(series(rng, lengths=[6, 6]))
    (y,) = runtime.InferenceSession(jn.formats.onnx.write(net)).run(None, {"input": x})
    assert_rows_close(y, net.predict(x))


def test_onnx_refuses_an_activation_that_it_lacks():
    pytest.importorskip("onnx")
    net = net_of(jn.Input(3, sequence=True), jn.LSTM(2, activation="mish"))
    with pytest.raises(ValueError, match=r"LSTM.*no activation mish"):
        jn.formats.onnx.write(net)


def test_a_variant_is_made_when_it_is_first_used():
    before = set(KERNELS)
    for _ in range(2):
        net_of(jn.Input(3, sequence=True), jn.RNN(2, activation="cube"))
    assert {KERNELS[key].name for key in set(KERNELS) - before} == {
        "recurrent_forward.rnn.cube",
        "recurrent_backward.rnn.cube",
    }


@pytest.mark.parametrize(
    "options", [{"activation": "softmax"}, {"gate_activation": "tanh"}, {"peepholes": "yes"}]
)
def test_bad_arguments(options):
    with pytest.raises((TypeError, ValueError), match=f"LSTM: {next(iter(options))}"):
        jn.LSTM(2, **options)
