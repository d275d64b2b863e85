"""What lowering decides: gradients, working in place, folded ReLUs and forks."""

import numpy as np
import pytest

import jitnet as jn
from jitnet.engine import PLAIN, SERVING, TRAINING
from jitnet.engine.buffers import buffer_of
from jitnet.engine.tape import PlainKey, PlainPasses
from jitnet.graph import INPUT, OUTPUT, Spec
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.layers.merge import Add
from jitnet.layers.tracing import Parameters, Tracer, store_of
from jitnet.runtime.clock import new_clock
from tests.engine.plans import calls_of, names_of, plan_of
from tests.reference import assert_close


def forward_calls(layers, mode, shape=8):
    return calls_of(plan_of(jn.Net(shape, layers), 16, mode)[0].forward_actions)


def is_in_place(call):
    return buffer_of(call.arguments["y"]) is buffer_of(call.arguments["x"])


def graph_of(build):
    tracer = Tracer()
    outputs = build(tracer, tracer.input(INPUT, Spec((4,))))
    Parameters(tracer.uses, np.random.default_rng(0))
    return tracer.graph(outputs)


def test_a_dense_net_is_a_few_calls_and_its_input_has_no_gradient():
    plan, _ = plan_of(jn.Net(8, [jn.Dense(9, activation="relu"), jn.Dense(9)]), 16)
    assert names_of(plan.forward_actions) == ["dense_forward"] * 2
    assert [call.arguments["epilogue"] for call in plan.forward_actions] == [
        (0, np.inf),
        NO_EPILOGUE,
    ]
    assert names_of(plan.backward_actions) == [
        "dense_backward_weights",
        "dense_backward_input",
        "epilogue_backward",
        "dense_backward_weights",
    ]


@pytest.mark.parametrize(
    "layer",
    [jn.Conv(3, 1), jn.BatchNorm(), jn.MaxPool(1), jn.Rescale(2), jn.Residual([])],
    ids=repr,
)
def test_a_relu_is_applied_by_the_pass_before_it(layer):
    calls = forward_calls([layer, jn.Activation("relu")], SERVING, (4, 4, 3))
    assert calls[-1].arguments["epilogue"] == (0, np.inf)


@pytest.mark.parametrize("mode", [TRAINING, SERVING])
def test_a_clip_is_an_epilogue_only_where_no_gradient_passes_it(mode):
    layers = [jn.Dense(9, activation="relu6"), jn.Dense(9), jn.Clip(None, 2)]
    first, second, *rest = forward_calls(layers, mode)
    assert first.arguments["epilogue"] == (0, 6)
    assert second.arguments["epilogue"] == (NO_EPILOGUE if mode.gradients else (-np.inf, 2))
    assert names_of(rest) == ["clip_forward"] * mode.gradients


@pytest.mark.parametrize("name", ["relu", "relu6", "hardtanh"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_step_through_epilogues_follows_the_plain_passes(rng, name, pooled):
    pool = [jn.MaxPool(3)] * pooled
    layers = [jn.Conv(16, 5), *pool, jn.Activation(name), jn.Dense(9, activation=name), jn.Dense(1)]
    net = jn.Net((13, 13, 2), layers, loss="mse", seed=0)
    x, y = 5 * rng.normal(size=(32, 13, 13, 2)), rng.normal(size=32)
    assert_close(net.predict(x), np.asarray(net.forward(x)).reshape(32, 1))
    gradient, before = net.gradient_and_score(x, y)[0].flat.copy(), net.params.copy()
    jn.Trainer(net, jn.SGD(1.0, momentum=0)).step(x, y)
    assert_close(before - net.params, gradient, scale=abs(gradient).max())


@pytest.mark.parametrize("rows", [1, 40])
def test_an_epilogue_keeps_a_nan(rows):
    net = jn.Net(20, [jn.Dense(20, activation="relu6"), jn.Dense(20), jn.Clip(-1, 1)])
    net.layers[0].params["W"][3, 3] = np.nan
    assert np.isnan(net.predict(np.ones((rows, 20)))).all()


def test_a_plain_plan_folds_and_shares_nothing():
    calls = forward_calls([jn.Dense(9, activation="relu")], PLAIN)
    assert calls[0].arguments["epilogue"] == NO_EPILOGUE
    assert not is_in_place(calls[1])


@pytest.mark.parametrize(
    ("before", "last", "mode", "in_place"),
    [
        (None, "tanh", TRAINING, True),
        (None, "gelu", TRAINING, False),  # its slope needs x
        (None, "gelu", SERVING, True),
        ("tanh", "sigmoid", TRAINING, False),  # the slope before it needs that y
        ("gelu", "sigmoid", TRAINING, True),
        ("tanh", "sigmoid", SERVING, True),
    ],
)
def test_a_value_is_overwritten_only_if_no_backward_pass_reads_it(before, last, mode, in_place):
    layers = [jn.Dense(9, activation=before), jn.Reshape((1, 1, 9)), jn.Activation(last)]
    assert is_in_place(forward_calls(layers, mode)[-1]) == in_place


def test_frozen_layers_at_the_front_have_no_backward_calls():
    net = jn.Net(8, [jn.Residual([jn.Dense(8), jn.BatchNorm()]), jn.Dense(9)])
    net.layers[0].trainable = False
    assert names_of(plan_of(net, 16)[0].backward_actions) == ["dense_backward_weights"]


def test_a_value_with_two_readers_is_neither_overwritten_nor_clamped():
    def build(tracer, x):
        z = tracer.call(jn.Dense(4), x)
        viewed = tracer.call(jn.Reshape(4), z)
        return {"a": tracer.call(jn.Activation("relu"), viewed), "z": z}

    plan, signals = plan_of(graph_of(build), 16, SERVING)
    dense, relu = calls_of(plan.forward_actions)
    assert dense.arguments["epilogue"] == NO_EPILOGUE
    assert not is_in_place(relu)
    assert buffer_of(signals["a"].w) is not buffer_of(signals["z"].w)


def test_a_forks_gradients_are_added(rng):
    def build(tracer, x):
        cubed = tracer.call(jn.Activation("cube"), x)
        return {OUTPUT: tracer.call(Add(), tracer.call(Add(), x, x), cubed), "cubed": cubed}

    x, dy, dcubed = rng.random((3, 3, 4))
    graph = graph_of(build)
    passes = PlainPasses(graph, store_of(graph), PlainKey.of({INPUT: x}, True, True), new_clock())
    passes.forward({INPUT: x})
    passes.set_gradients({OUTPUT: dy, "cubed": dcubed})
    passes.backward()
    assert_close(passes.values[OUTPUT], 2 * x + x**3)
    assert_close(passes.inputs[INPUT].dw, 2 * dy + 3 * x**2 * (dy + dcubed))


def test_a_sum_lends_its_gradient_to_one_input_only():
    block = jn.Residual([jn.Dense(8)], shortcut=[jn.Dense(8)])
    calls = calls_of(plan_of(jn.Net(8, [block]), 16)[0].backward_actions)
    assert names_of(calls) == ["add_backward", *["dense_backward_weights"] * 2]
    assert len({buffer_of(call.arguments["dz"]) for call in calls[1:]}) == 2
