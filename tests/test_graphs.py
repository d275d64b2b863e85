"""Graphs as users meet them. `robustness/test_random_nets.py` checks their arithmetic."""

import copy
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

import jitnet as jn
from tests.nets import snapshot, unsettle
from tests.reference import assert_close
from tests.robustness.random_nets import one_thread

from_graph = jn.Net.from_graph


def two_heads(**options):
    user, facts = jn.Input(ids=5), jn.Input(3)
    joined = jn.Concat()(jn.Embedding(4)(user), facts)
    hidden = jn.BatchNorm()(jn.Dense(6, activation="tanh")(joined))
    outputs = {"kind": jn.Dense(3)(hidden), "price": jn.Dense(1)(hidden)}
    options = {"loss": {"kind": "cross_entropy", "price": "mse"}, "seed": 0} | options
    return from_graph({"user": user, "facts": facts}, outputs, **options)


def data(rows=8):
    rng = np.random.default_rng(1)
    x = {"user": np.arange(rows) % 5, "facts": rng.normal(size=(rows, 3)).astype(np.float32)}
    return x, {"kind": np.arange(rows) % 3, "price": rng.normal(size=rows)}


def by_both_routes(net, x, y):
    """Yield a copy of the net after the plain passes, and one after a training step."""
    plain, fused = copy.deepcopy(net), copy.deepcopy(net)
    plain.gradient_and_score(x, y, train=True)
    jn.Trainer(fused, jn.SGD(0.0)).step(x, y)
    return plain, fused


# Ids


def test_a_table_whose_ids_float32_would_confuse_is_refused():
    with pytest.raises(ValueError, match=r"Input: ids .*16,?777,?216"):
        jn.Input(ids=2**24 + 2)


def test_the_last_two_ids_of_the_largest_table_stay_apart():
    net = jn.Net(jn.Input(ids=2**24), [jn.Embedding(1, init=0)], loss="mse")
    net.params[-2:], ids = (5, 7), np.array([2**24 - 2, 2**24 - 1])
    assert net.predict(ids).tolist() == [[5], [7]]
    with pytest.raises(ValueError, match="16777216"):
        net.predict(ids + 1)
    jn.Trainer(net, jn.SGD(0.25)).step(ids[:1], [1])
    assert net.params[-2:].tolist() == [3, 7]


def test_the_padding_row_gets_no_gradient_from_a_long_batch():
    net = jn.Net(jn.Input(ids=3, pad=0), [jn.Embedding(1, init=0)], loss="half_squared_error")
    ids = np.tile([0, 2, 2, 1], 1000)

    def gradients():  # the targets make each output's gradient 1
        return [each.grads.tolist() for each in by_both_routes(net, ids, np.full(4000, -4000))]

    np.testing.assert_allclose(found := gradients(), [[0, 1000, 2000]] * 2, rtol=1e-6)
    with one_thread():
        assert numba.get_num_threads() == 1 and gradients() == found


def language_model(pad=None):
    table = jn.Embedding(4)
    layers = [table, jn.Dense(4, activation="tanh"), jn.Unembedding(table)]
    return jn.Net(jn.Input(ids=5, pad=pad), layers, loss="cross_entropy", seed=0)


def test_the_padding_row_of_a_tied_table_stays_zero():
    net, ids = language_model(pad=1), np.arange(20) % 5
    before = net.layers[0].params["W"].copy()
    jn.Trainer(net, jn.AdamW(0.1), l1=0.1, l2=0.1).fit(ids, ids[::-1], epochs=3)
    table = net.layers[0].params["W"]
    assert not table[1].any() and (table != before)[[0, 2, 3, 4]].all()


def test_only_the_embedding_decides_whether_its_table_learns():
    net, ids = language_model(), np.arange(5)
    expected = net.gradient_and_score(ids, ids[::-1])[0].flat
    net.layers[2].trainable = False
    assert_close(by_both_routes(net, ids, ids[::-1])[1].grads, expected)
    net.layers[0].trainable, net.layers[2].trainable = False, True
    before = net.layers[0].params["W"].copy()
    jn.Trainer(net, jn.AdamW(0.1)).step(ids, ids)
    assert np.array_equal(net.layers[0].params["W"], before)


def test_a_tie_leads_to_the_copy_in_a_new_net():
    old, ids = language_model(), np.arange(5)
    new = jn.Net(old.inputs, old.layers, loss="cross_entropy", weights="keep")
    assert new.layers[2].embedding is new.layers[0] is not old.layers[0]
    assert np.array_equal(new.predict(ids), old.predict(ids))


# Sharing


def test_a_layer_used_twice_has_one_weight(tmp_path):
    x, layer = jn.Input(1), jn.Dense(1, init=2, bias=False)
    jn.save(from_graph(x, layer(layer(x)), loss="mse"), tmp_path / "net.safetensors")
    net = jn.load(tmp_path / "net.safetensors")
    jn.Trainer(net, jn.SGD(0.01)).step([[1]], [[0]])
    found = [*net.grads, *net.params, *net.predict([[1]])[0]]
    np.testing.assert_allclose(found, [32, 1.68, 2.8224], rtol=1e-6)


def on_two_inputs(layer, width):
    inputs = {"a": jn.Input(width), "b": jn.Input(width)}
    outputs = {name: layer(x) for name, x in inputs.items()}
    return from_graph(inputs, outputs, loss="half_squared_error", seed=0)


def test_a_shared_batch_norm_learns_from_each_call_in_order():
    net, x = on_two_inputs(jn.BatchNorm(momentum=0.1), 1), {"a": [0, 2], "b": [10, 14]}
    for each in by_both_routes(net, x, x):
        np.testing.assert_allclose(each._state, [1.29, 1.79], rtol=1e-6)
    for vol in net.forward(x, train=True).values():
        np.testing.assert_allclose(vol.w, [-1, 1], rtol=1e-5)


def test_a_shared_batch_norm_that_meets_one_value_has_the_gradient_of_what_it_gave():
    image, flat, norm = jn.Input((2, 2, 1)), jn.Input(1), jn.BatchNorm(momentum=0.5)
    net = from_graph({"a": image, "b": flat}, {"a": norm(image), "b": norm(flat)}, loss="mse")
    x, y = {"a": [[1, 2, 3, 9]], "b": [[5]]}, {"a": np.zeros((1, 2, 2, 1)), "b": [[0]]}
    for each in by_both_routes(net, x, y):  # the loss is gamma² + beta² + (5 gamma + beta)²
        assert_close(each.grads, [52, 10])


def test_each_call_of_a_dropout_has_a_mask_of_its_own():
    net, ones = on_two_inputs(jn.Dropout(0.5), 1000), np.ones(1000, np.float32)
    vols = {name: jn.Vol.from_array(ones.copy()) for name in "ab"}
    outputs = net.forward(vols, train=True)
    net.backward(grad=dict.fromkeys("ab", ones))
    assert all(np.array_equal(vols[name].dw, outputs[name].w) for name in "ab")
    assert 430 < np.sum(outputs["a"].w != outputs["b"].w) < 570


class Gain(jn.CustomLayer):
    def setup(self, input_shape, rng):
        self.add_param("gain", [2.0])
        return input_shape

    def output(self, x, train):
        return x * self.params["gain"]

    def gradient(self, x, y, dy):
        self.grads["gain"] = [(x * dy).sum()]
        return dy * self.params["gain"]


def test_a_layer_of_ones_own_is_shared_between_shapes(tmp_path):
    x, gain = jn.Input((1, 2, 1)), Gain()
    net = from_graph(x, gain(gain(jn.GlobalAvgPool()(gain(x)))), loss="mse")
    jn.save(net, tmp_path / "net.safetensors")
    loaded = jn.load(tmp_path / "net.safetensors", custom={"Gain": Gain})
    for each in (*by_both_routes(net, [[0, 2]], [0]), *by_both_routes(loaded, [[0, 2]], [0])):
        assert each.grads.tolist() == [6 * 2**5]  # the loss is gain ** 6


def test_what_no_loss_reaches_does_not_move():
    x, aside, shared = jn.Input(3), jn.Input(2), jn.Dense(3)
    idle = jn.Block([jn.Dense(3), jn.BatchNorm()])
    outputs = {"y": shared(x), "extra": shared(idle(aside))}
    net = from_graph({"x": x, "aside": aside}, outputs, loss={"y": "mse"}, seed=0)
    before, weights = copy.deepcopy(idle), shared.params["W"].copy()
    rows = np.random.default_rng(0).normal(size=(9000, 3))
    trainer = jn.Trainer(net, jn.AdamW(0.1, weight_decay=0.5), l1=0.1, l2=0.1, batch_size=4000)
    trainer.fit({"x": rows, "aside": rows[:, :2]}, rows)
    trainer.step({"x": rows[:5], "aside": rows[:5, :2]}, rows[:5])
    np.testing.assert_equal([idle.params, idle.state], [before.params, before.state])
    assert (shared.params["W"] != weights).all()


def test_a_standardize_learns_from_its_own_input():
    a, b, rows = jn.Input(1), jn.Input(1), np.arange(4.0)
    total = jn.Dense(1)(jn.Add()(jn.Standardize()(a), jn.Standardize()(b)))
    net = from_graph({"a": a, "b": b}, total, loss="mse")
    jn.Trainer(net, jn.SGD(0.1)).fit({"a": rows, "b": 10 * rows}, rows)
    assert [layer.state["mean"].item() for layer in net.layers[:2]] == [1.5, 15]


# The Gaussian losses


def test_the_gaussian_losses_are_pytorchs(torch, rng):
    z, t = rng.normal(size=(5, 6)).astype(np.float32), rng.normal(size=(5, 3))
    twin = torch.tensor(z, dtype=torch.float64, requires_grad=True)
    (mean, log_var), Normal = twin.chunk(2, 1), torch.distributions.Normal
    nll = torch.nn.functional.gaussian_nll_loss(mean, torch.tensor(t), log_var.exp())
    kl = torch.distributions.kl_divergence(Normal(mean, (log_var / 2).exp()), Normal(0.0, 1.0))
    (expected := nll + 0.25 * kl.sum(1).mean()).backward()

    x, vol = jn.Input(6), jn.Vol.from_array(z)
    losses = {"nll": "gaussian_nll", "kl": "gaussian_kl"}
    net = from_graph(x, {"nll": x, "kl": x}, loss=losses, loss_weights={"kl": 0.25})
    net.forward(vol)
    assert_close([net.backward(t), net.mean_loss(z, {"nll": t})], [expected.item()] * 2)
    assert_close(vol.dw, twin.grad.numpy())


@pytest.mark.parametrize("named", [False, True])
def test_a_net_whose_only_loss_takes_no_target(named):
    x = jn.Input(1)
    z = jn.Dense(2, init=1, bias=False)(x)
    net = from_graph(x, {"z": z} if named else z, loss="gaussian_kl")
    expected, rows = (np.e - 1) / 2, np.ones((4, 1))
    trainer = jn.Trainer(net, jn.SGD(0.0))
    found = [net.mean_loss(rows, None), trainer.step(rows, None), *trainer.fit(rows, {})["loss"]]
    assert_close(found, [expected] * 3)


# Bad data

USES = {
    "fit": lambda net, x, y: jn.Trainer(net, jn.SGD(0.1), batch_size=2).fit(x, y),
    "step": lambda net, x, y: jn.Trainer(net, jn.SGD(0.1)).step(x, y),
    "predict": lambda net, x, y: net.predict(x),
    "Predictor": lambda net, x, y: jn.Predictor(net).predict(x),
    "forward": lambda net, x, y: net.forward(x, train=True),
    "evaluate": lambda net, x, y: net.evaluate(x, y),
}


def spoiled(array, value):
    array = array.astype(np.result_type(array, np.array(value)))
    array[(6, 2)[: array.ndim]] = value
    return array


def bad_id(value):
    message = rf"x\['user'\]: row 6 .*id {value}; .* 0 to 4"
    return lambda x: x | {"user": spoiled(x["user"], value)}, message


BAD_X = {
    "missing": (lambda x: {"user": x["user"]}, "x lacks 'facts'"),
    "unknown": (lambda x: x | {"age": x["user"]}, "x has the unknown key 'age'"),
    "no dict": (lambda x: x["facts"], r"x must be a dict with the keys \['user', 'facts'\]"),
    "lengths": (lambda x: x | {"user": x["user"][:5]}, "'user' has 5, 'facts' has 8"),
    "shape": (lambda x: x | {"facts": x["facts"][:, :2]}, r"x\['facts'\] has shape \(8, 2\)"),
    "text": (lambda x: x | {"user": ["ann"] * 8}, r"x\['user'\]"),
    "NaN": (lambda x: x | {"facts": spoiled(x["facts"], np.nan)}, r"x\['facts'\]: row 6 holds NaN"),
    **{f"id {value}": bad_id(value) for value in (5, -1, 1.5, np.nan, np.inf, 2**40, 1 + 1e-9)},
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("fault", BAD_X)
def test_bad_x_is_named_and_changes_nothing(fault, use):
    net, (x, y), (change, message) = two_heads(), data(), BAD_X[fault]
    before, expected = snapshot(net), net.predict(x)
    with pytest.raises((ValueError, TypeError), match=message):
        USES[use](net, change(x), y)
    assert snapshot(net) == before
    np.testing.assert_equal(net.predict(x), expected)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("value", [3, -1, 1.5])
def test_a_bad_id_of_a_lone_input(value, use):
    net = jn.Net(jn.Input(ids=3), [jn.Embedding(1)], loss="mse")
    before = snapshot(net)
    with pytest.raises(ValueError, match=f"x: row 2 holds the id {value};"):
        USES[use](net, np.array([0, 1, value]), np.zeros(3))
    assert snapshot(net) == before


def test_ids_are_still_checked_in_a_loop_of_steps():
    trainer = jn.Trainer(jn.Net(jn.Input(ids=3), [jn.Embedding(1)], loss="mse"), jn.SGD(0.1))
    for _ in range(3):
        trainer.step(np.array([0, 1]), np.zeros(2))
    with pytest.raises(ValueError, match="row 1 holds the id 3"):
        trainer.step(np.array([0, 3]), np.zeros(2))
    assert trainer.steps == 3


@pytest.mark.parametrize("use", ["fit", "step", "evaluate"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: {"kind": y["kind"]}, "y lacks 'price'"),
        (lambda y: y | {"size": y["kind"]}, "y has the unknown key 'size'"),
        (lambda y: y["kind"], "y must be a dict"),
        (lambda y: y | {"price": y["price"][:5]}, "output 'price'.* 5"),
        (lambda y: y | {"kind": spoiled(y["kind"], 3)}, "output 'kind'.*row 6"),
    ],
)
def test_bad_y_is_named_and_changes_nothing(change, message, use):
    net, (x, y) = two_heads(), data()
    before = snapshot(net)
    with pytest.raises((ValueError, TypeError), match=message):
        USES[use](net, x, change(y))
    assert snapshot(net) == before


# Bad graphs


def twice(layer, *xs):
    return from_graph(dict(zip("ab", xs, strict=True)), jn.Concat()(*map(layer, xs)))


BAD_GRAPHS = {
    "The output 'y' is made of Input.*another graph": lambda x: from_graph(
        x, {"y": jn.Dense(1)(jn.Input(3))}
    ),
    "The output is made of Input.*another graph": lambda x: from_graph(
        x, jn.Add()(x, jn.Dense(3)(jn.Input(2)))
    ),
    "The input 'b' reaches no output": lambda x: from_graph({"a": x, "b": jn.Input(1)}, x),
    "must all differ": lambda x: from_graph({"a": x, "b": x}, x),
    "inputs must be a jn.Input": lambda x: from_graph([x], x),
    "outputs must be the result": lambda x: from_graph(x, jn.Dense(1)),
    "Dense: it takes 1 input, got 2": lambda x: jn.Dense(1)(x, x),
    "Dense: it takes 1 input, got 0": lambda x: jn.Dense(1)(),
    "Subtract: it takes 2 inputs, got 3": lambda x: jn.Subtract()(x, x, x),
    r"Add \(layer 0\): it takes 2 or more inputs, got 1": lambda x: jn.Net(3, [jn.Add()]),
    "Dense: its input is ids": lambda x: jn.Dense(1)(jn.Input(ids=3)),
    "Concat: its input is ids": lambda x: jn.Concat()(x, jn.Input(ids=3)),
    "Embedding: its input must be ids": lambda x: jn.Embedding(1)(x),
    "Unembedding: its embedding must be": lambda x: jn.Unembedding(jn.Embedding(3))(x),
    "not on a ndarray": lambda x: jn.Dense(1)(np.zeros(3)),
    "Add: .*same channels": lambda x: jn.Add()(x, jn.Input(4)),
    "same height and width": lambda x: jn.Add()(jn.Input((2, 3, 1)), jn.Input((3, 2, 1))),
    "Slice: 1:4 is no part": lambda x: jn.Slice(1, 4)(x),
    "3 channels is an odd number": lambda x: jn.GaussianSample()(x),
    r"\(3,\) and \(4,\), which cannot share": lambda x: twice(jn.Dense(1), x, jn.Input(4)),
    "2 and 3 ids, which cannot": lambda x: twice(jn.Embedding(1), jn.Input(ids=2), jn.Input(ids=3)),
    "loss has the unknown key 'z'": lambda x: from_graph(x, {"a": x, "b": x}, loss={"z": "mse"}),
    "loss has the unknown key 'why'": lambda x: from_graph(x, {"y": x}, loss={"why": "mse"}),
    "loss_weights has the unknown key 'c'": lambda x: from_graph(
        x, {"a": x, "b": x}, loss={"a": "mse"}, loss_weights={"c": 2}
    ),
}


@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_a_bad_graph_is_refused(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD_GRAPHS[message](jn.Input(3))


def test_layers_are_still_free_after_a_refusal():
    x, layer = jn.Input(3), jn.Dense(1)
    with pytest.raises(ValueError, match="cannot share"):
        twice(layer, x, jn.Input(4))
    assert from_graph(x, layer(x)).layers[0] is layer


# Forms of data


def test_a_frame_stands_for_a_dict():
    pandas = pytest.importorskip("pandas")
    a, b = jn.Input(ids=4), jn.Input(1)
    net = from_graph({"a": a, "b": b}, jn.Add()(jn.Embedding(1)(a), b), loss="mse", seed=0)
    x, twin = {"b": np.linspace(0, 1, 4), "a": np.arange(4)}, copy.deepcopy(net)
    frame = pandas.DataFrame(x | {"note": list("wxyz")}, index=[9, 8, 7, 6])
    jn.Trainer(net, jn.SGD(0.1)).fit(frame, frame["b"])
    jn.Trainer(twin, jn.SGD(0.1)).fit(x, x["b"])
    assert np.array_equal(net.predict(frame), twin.predict(x))
    with pytest.raises(ValueError, match="x lacks 'a'"):
        net.predict(frame[["b"]])
    facts = pandas.DataFrame(spoiled(data()[0]["facts"], np.nan), columns=["age", "size", "rank"])
    with pytest.raises(ValueError, match=r"x\['facts'\]: row 6, column 'rank'"):
        two_heads().predict(data()[0] | {"facts": facts})


def test_class_weights_of_the_one_head_with_a_loss_need_no_name():
    (x, y), found = data(), []
    for weights in ({0: 3}, {"kind": {0: 3}}, None):
        trainer = jn.Trainer(two_heads(loss={"kind": "cross_entropy"}), jn.SGD(0.1))
        found += trainer.fit(x, y["kind"], class_weight=weights)["loss"]
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64, np.float16, np.float64, bool])
def test_ids_of_any_type(dtype):
    net = jn.Net(jn.Input(ids=3000), [jn.Embedding(2)], loss="mse", seed=0)
    ids, twin = np.arange(5000) % 2, copy.deepcopy(net)
    assert np.array_equal(net.predict(ids.astype(dtype)), net.layers[0].params["W"][ids])
    for each, x in ((net, ids.astype(dtype)), (twin, ids)):
        jn.Trainer(each, jn.SGD(0.1), batch_size=999).fit(x, np.ones((5000, 2)))
    assert np.array_equal(net.params, twin.params)


def test_one_sample_and_none():
    net, (x, y) = two_heads(), data()
    one, batch = {"user": 2, "facts": x["facts"][2]}, net.predict(x)
    for server in (net, jn.Predictor(net)):
        for name, found in server.predict(one).items():
            np.testing.assert_allclose(found, batch[name][2], atol=1e-6, strict=True)
        assert server.classify(one) == {"kind": batch["kind"][2].argmax()}
        assert server.predict({name: v[:0] for name, v in x.items()})["kind"].shape == (0, 3)
    rows = [{name: v[2:3] for name, v in each.items()} for each in (x, y)]
    assert net.mean_loss(one, {"kind": 2, "price": y["price"][2]}) == net.mean_loss(*rows)


def test_each_head_has_its_own_classes():
    net, (x, y) = two_heads(), data()
    names = np.array(["ant", "bee", "cat"])
    history = jn.Trainer(net, jn.Adam(0.05)).fit(x, y | {"kind": names[y["kind"]]}, epochs=60)
    assert_close(history["loss"], np.add(history["kind_loss"], history["price_loss"]))
    predictor = jn.Predictor(net)
    assert net.classes == predictor.classes == {"kind": ("ant", "bee", "cat")}
    np.testing.assert_equal(predictor.classify(x), {"kind": names[y["kind"]]})
    assert two_heads(classes={"kind": list("xyz")}).classes == {"kind": ("x", "y", "z")}
    with pytest.raises(ValueError, match="output 'kind'"):
        two_heads(classes={"kind": ["a", "b"]})


# Parts of a net


def test_subnets_compose_to_the_whole(rng):
    x, middle = jn.Input(4), jn.Dense(2, activation="tanh")
    code = middle(jn.BatchNorm()(x))
    net = unsettle(from_graph(x, jn.Dense(3)(code), loss="cross_entropy", classes=[7, 8, 9]), rng)
    rows, before = rng.normal(size=(5, 4)), snapshot(net)
    for cut in (code, middle):
        encoder, decoder = net.subnet(x, cut), net.subnet(cut, "output")
        assert_close(decoder.predict(encoder.predict(rows)), net.predict(rows))
        assert (encoder.loss, decoder.classes, decoder.input_shape) == (None, (7, 8, 9), (2,))
        jn.Trainer(decoder, jn.SGD(1)).step(rows[:, :2], [7] * 5)
    assert snapshot(net) == before
    with pytest.raises(ValueError, match="from another graph"):
        net.subnet(jn.Input(4), code)


def test_a_subnet_of_a_loaded_net_goes_by_names():
    net, (x, _) = pickle.loads(pickle.dumps(two_heads())), data()
    part = net.subnet(net.inputs, "kind")
    assert np.array_equal(part.predict(x), net.predict(x)["kind"])
    with pytest.raises(ValueError, match="not among the inputs"):
        net.subnet("user", "kind")


def test_a_subnet_keeps_the_loss_and_weight_of_the_output_that_was_named():
    x = jn.Input(2)
    z = jn.Dense(2)(x)
    net = from_graph(x, {"a": z, "b": z}, loss={"a": "mae", "b": "mse"}, loss_weights={"b": 3})
    assert repr(net.subnet(x, "a").loss) == "MAE()"
    for outputs in ({"a": "a", "b": "b"}, net.outputs):
        part = net.subnet(x, outputs)
        assert (repr(part.loss), part.loss_weights) == (repr(net.loss), net.loss_weights)


def test_a_new_head_on_a_trained_graph():
    net, (x, y) = two_heads(), data()
    jn.Trainer(net, jn.Adam()).fit(x, y)
    before, outputs = snapshot(net), net.outputs
    outputs |= {"z": jn.Dense(2)(outputs["price"])}
    new = from_graph(net.inputs, outputs, loss={"z": "mse"}, weights="keep")
    assert np.array_equal(new.predict(x)["price"], net.predict(x)["price"])
    jn.Trainer(new, jn.SGD(0.1)).fit(x, np.ones((8, 2)))
    assert snapshot(net) == before
    assert not np.array_equal(new.predict(x)["price"], net.predict(x)["price"])


def test_the_summary_says_what_each_call_reads():
    lines = on_two_inputs(jn.Block([jn.Dense(2)]), 3).summary().splitlines()
    assert [line.split() for line in lines if line.strip("- ")][1:] == [
        ["a", "(3,)"],
        ["b", "(3,)"],
        ["0", "Block", "(2,)", "0", "a"],
        ["layers.0", "Dense(2)", "(2,)", "8"],
        ["0'", "Block", "(2,)", "shared", "b"],
        ["output", "a", "0"],
        ["output", "b", "0'"],
        ["total", "8"],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("shares", [False, True])
def test_a_graph_of_two_thousand_calls(shares, tmp_path):
    x, step = jn.Input(1), jn.Dense(1, init=0.001)
    y = x
    for _ in range(1000):
        y = jn.Add()(y, (step if shares else jn.Dense(1, init=0.001))(y))
    net = from_graph(x, y, loss="mse")
    jn.save(net, tmp_path / "deep.safetensors")
    loaded, part = jn.load(tmp_path / "deep.safetensors"), net.subnet(x, y)
    for each in (pickle.loads(pickle.dumps(net)), loaded, part):
        assert_close(each.predict([[1]]), [[1.001**1000]])
    assert len(net.summary().splitlines()) > 2000
    assert max(map(len, net.summary().splitlines())) < 100


# Checking gradients


def test_check_gradients_on_a_graph():
    assert jn.check_gradients(two_heads(loss_weights={"price": 0.3}), *data()) < 1e-2
    assert jn.check_gradients(two_heads()) < 1e-2


@pytest.mark.parametrize("kind", [jn.Add, jn.Subtract, jn.Multiply, jn.Dot, jn.Concat])
def test_check_gradients_on_a_merge(kind, rng):
    x = {"image": rng.normal(size=(3, 2, 3, 4)), "flat": rng.normal(size=(3, 4))}
    assert jn.check_gradients(kind(), x) < 1e-2
    inputs = {name: jn.Input(each.shape[1:]) for name, each in x.items()}
    assert jn.check_gradients(from_graph(inputs, kind()(*inputs.values())).layers[0]) < 1e-2


@pytest.mark.parametrize("pad", [None, 1])
def test_check_gradients_on_tables(pad):
    net, ids = language_model(pad), np.arange(5)
    for model, *rest in [(net,), (net, ids, ids), (net.layers[0], ids), (jn.Embedding(3), ids)]:
        assert jn.check_gradients(model, *rest, entries=20) < 1e-2


def test_check_gradients_finds_a_mistake_in_a_branch():
    class Wrong(Gain):
        def gradient(self, x, y, dy):
            return 1.1 * super().gradient(x, y, dy)

    a, b = jn.Input(2), jn.Input(2)
    with pytest.raises(AssertionError, match="the input 'b'"):
        jn.check_gradients(from_graph({"a": a, "b": b}, jn.Multiply()(a, Wrong()(b))))


# Answering


def test_a_predictor_has_its_own_metadata():
    net = two_heads()
    net.metadata["words"] = ["a"]
    predictor = jn.Predictor(net)
    net.metadata["words"].append("b")
    assert predictor.metadata == pickle.loads(pickle.dumps(predictor)).metadata == {"words": ["a"]}


def test_a_predictor_folds_a_norm_into_a_transposed_convolution(rng):
    layers = [jn.ConvTranspose(3, (3, 2), stride=2, pad=1, bias=False), jn.BatchNorm()]
    net, x = unsettle(jn.Net((2, 4, 3), layers), rng), rng.normal(size=(2, 2, 4, 3))
    predictor = jn.Predictor(net)
    assert_close(predictor.predict(x), net.predict(x))
    assert [type(node.op) for _, node in predictor._inference.graph.steps] == [jn.ConvTranspose]


AFTER_WARMING = """
import numpy as np, scipy.sparse, jitnet as jn
from jitnet.runtime.jit import BUILDS

user, words, facts, image = jn.Input(ids=9), jn.Input(300), jn.Input(4), jn.Input((8, 8, 16))
seen = jn.Block([jn.Conv(16, 3, pad=1, activation="relu"), jn.MaxPool(2), jn.Dense(8)])(image)
h = jn.Concat()(jn.Embedding(4)(user), jn.Dense(200, activation="relu")(words), facts, seen)
inputs = {"user": user, "words": words, "facts": facts, "image": image}
predictor = jn.Predictor(jn.Net.from_graph(inputs, jn.Dense(3)(h), loss="cross_entropy")).warm()

built = set(BUILDS)
for rows in [*range(20), 33, 100, 700, 2048, 2500]:
    for dtype in (np.float32, np.float64, np.uint8, np.int64):
        x = {name: np.ones((rows, *each.shape), dtype) for name, each in inputs.items()}
        for names in ([], ["words"], ["facts"], ["words", "facts"]) if rows % 4 < 2 else [[]]:
            predictor.classify(x | {name: scipy.sparse.csr_matrix(x[name]) for name in names})
assert set(BUILDS) == built, set(BUILDS) - built
"""


def test_no_request_needs_a_new_kernel_after_warm():
    pytest.importorskip("scipy")
    done = subprocess.run([sys.executable, "-c", AFTER_WARMING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_net_that_is_called_again_after_freezing_is_frozen():
    body, x = jn.Net(4, [jn.Dense(4)]), jn.Input(4)
    earlier = body(x)
    body.layers[0].trainable = False
    later = body(x)
    assert [jn.Net.from_graph(x, y).layers[0].trainable for y in (earlier, later)] == [True, False]
