"""Adapters: their arithmetic, what they freeze, and how they are merged, saved and resumed."""

import copy
import pickle

import numpy as np
import pytest

import jitnet as jn
from jitnet.net.adapters import without_adapters
from tests.engine.plans import calls_of, plan_of
from tests.formats.nets import rewrite
from tests.nets import blobs

pytestmark = pytest.mark.filterwarnings("error")
IDS = [[3, 1, 4, 1, 5], [9, 2, 6], [5, 3, 5, 8]]
NEXT = [[1, 4, 1, 5, 9], [2, 6, 5], [3, 5, 8, 9]]


def pretrained(inputs, layers, **options):
    net = jn.Net(inputs, layers, seed=0, **options)
    net.params += np.random.default_rng(1).normal(0, 0.1, net.params.size)
    return net


def writer():
    words = jn.Embedding(12)
    blocks = [
        jn.TransformerBlock(2, hidden=7, causal=True, dropout=0.1),
        jn.Residual([jn.RMSNorm(), jn.Attention(2, kv_heads=1, causal=True, rotary=True)]),
        jn.Residual([jn.RMSNorm(), jn.GatedDense(5)]),
    ]
    layers = [words, *blocks, jn.Dense(12), jn.Unembedding(words)]
    return pretrained(jn.Input(ids=11, sequence=True), layers, loss="cross_entropy")


def mlp():
    layers = [jn.Dense(7, activation="relu"), jn.Dense(3)]
    return pretrained(5, layers, loss="cross_entropy", classes=["a", "b", "c"])


def named(net, kind="params"):
    return {
        f"{number}.{name}": array.copy()
        for number, layer in enumerate(net.layers)
        for name, array in getattr(layer, kind).items()
    }


def adapted_products(net):
    return [name.removesuffix(".adapter.A") for name in named(net) if name.endswith(".adapter.A")]


def as_if_tuned(net):
    rng = np.random.default_rng(2)
    for layer in net.layers:
        for name, array in layer.params.items():
            if name.endswith("adapter.B"):
                array[...] = rng.normal(0, 0.3, array.shape)
    return net


def changed_by_fit(net, x=IDS, y=NEXT):
    before = named(net)
    jn.Trainer(net, jn.AdamW(0.01, weight_decay=0.1), l2=0.1).fit(x, y, epochs=2)
    return {name for name, array in named(net).items() if not np.array_equal(array, before[name])}


def joined(outputs):
    return np.concatenate(list(outputs))


@pytest.mark.parametrize("rows", [1, 3, 37])
@pytest.mark.parametrize("by_step", [False, True])
def test_gradients_are_those_of_the_formula(rng, rows, by_step):
    base = pretrained(13, [jn.Dense(7, activation="tanh"), jn.Dense(5)], loss="mse")
    net = as_if_tuned(jn.lora(base, rank=3, alpha=7.5, targets="dense"))
    x, y = rng.normal(size=(rows, 13)), rng.normal(size=(rows, 5))
    p = {name: array.astype(np.float64) for name, array in named(net).items()}
    w = [p[f"{n}.W"] + 2.5 * p[f"{n}.adapter.A"] @ p[f"{n}.adapter.B"] for n in (0, 1)]
    h = np.tanh(x @ w[0] + p["0.b"])
    dz = 2 * (h @ w[1] + p["1.b"] - y) / y.size
    dws = x.T @ (dz @ w[1].T * (1 - h**2)), h.T @ dz
    if by_step:
        jn.Trainer(net, jn.SGD(0.1)).step(x, y)
    else:
        net.gradient_and_score(x, y)
    grads = named(net, "grads")
    for n, dw in enumerate(dws):
        a, b = f"{n}.adapter.A", f"{n}.adapter.B"
        np.testing.assert_allclose(grads[a], 2.5 * dw @ p[b].T, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(grads[b], 2.5 * p[a].T @ dw, rtol=1e-4, atol=1e-5)
        assert grads[f"{n}.W"].any() != by_step


def test_a_step_takes_no_gradient_that_the_adapters_do_not_need():
    net = jn.lora(pretrained(13, [jn.Dense(11), jn.Dense(9), jn.Dense(7)]), rank=6, targets="1")
    products = [
        (call.kernel.name, call.arguments["inputs"], call.arguments["units"])
        for call in calls_of(plan_of(net, 16)[0].backward_actions)
        if call.kernel.name.startswith("dense")
    ]
    assert products == [
        ("dense_backward_input", 9, 7),
        ("dense_backward_weights", 6, 9),
        ("dense_backward_input", 6, 9),
        ("dense_backward_weights", 11, 6),
    ]


def test_a_gradient_by_layer_is_named_as_the_parameters_are():
    net = as_if_tuned(jn.lora(mlp(), targets="dense"))
    gradient, _ = net.gradient_and_score(blobs()[0][:2], ["a", "c"])
    for by_name, layer in zip(gradient, net.layers, strict=True):
        np.testing.assert_equal(dict(by_name), dict(layer.grads))


def test_a_shared_layer_has_one_adapter_with_the_gradients_of_both_calls():
    a, b, tower = jn.Input(4), jn.Input(4), jn.Dense(3)
    net = jn.Net.from_graph({"a": a, "b": b}, jn.Dot()(tower(a), tower(b)), seed=0)
    net = as_if_tuned(jn.lora(net, rank=2, targets="dense"))
    assert adapted_products(net) == ["0"]
    jn.check_gradients(net)


def test_a_new_adapter_changes_no_output_and_leaves_the_original_alone():
    base = writer()
    base.metadata["origin"] = "here"
    before, net = base.params.copy(), jn.lora(base, targets=["query", "hidden", "output"])
    np.testing.assert_array_equal(joined(net.predict(IDS)), joined(base.predict(IDS)))
    assert (net.metadata, net.seed, repr(net.loss)) == ({"origin": "here"}, 0, repr(base.loss))
    changed_by_fit(net)
    np.testing.assert_array_equal(base.params, before)
    assert not adapted_products(base)
    assert all(layer.trainable for layer in base.layers)


def test_a_starts_uniform_and_alpha_is_by_default_the_rank():
    base = pretrained(400, [jn.Dense(3)])
    net = as_if_tuned(jn.lora(base, rank=16, targets="0"))
    p = net.layers[0].params
    assert 0.99 / 20 < np.abs(p["adapter.A"]).max() <= 1 / 20
    assert p["adapter.A"].std() == pytest.approx(1 / 20 / 3**0.5, rel=0.03)
    merged = without_adapters(net).layers[0].params["W"]
    np.testing.assert_allclose(merged, p["W"] + p["adapter.A"] @ p["adapter.B"], atol=1e-6)


@pytest.mark.parametrize(
    ("targets", "products"),
    [
        (("query", "gate"), ["1.attention.query", "2.layers.1.query", "3.layers.1.gate"]),
        ("attention.output", ["1.attention.output", "2.layers.1.output"]),
        ("output", ["1.attention.output", "1.output", "2.layers.1.output", "3.layers.1.output"]),
        (["1.hidden", "dense", "4"], ["1.hidden", "4"]),
    ],
)
def test_targets(targets, products):
    assert adapted_products(jn.lora(writer(), targets=targets)) == products


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["query", "q_proj"]}, r"named 'q_proj'.*'query', 'key'.*'gate'.*such as '4'"),
        ({"targets": "0"}, "no product named '0'"),
        ({"targets": ()}, "targets must be names"),
        ({"targets": 4}, "targets must be names"),
        ({"rank": 0}, "lora: rank"),
        ({"alpha": 0}, "lora: alpha"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jn.lora(writer(), **options)


def test_bad_nets():
    with pytest.raises(TypeError, match="lora takes a Net, got str"):
        jn.lora("model")
    with pytest.raises(ValueError, match="no Dense layer"):
        jn.lora(jn.Net(4, [jn.LayerNorm()]))


def reloaded(net, path):
    jn.save(net, path / "net.safetensors")
    return jn.load(path / "net.safetensors")


COPIES = {
    "itself": lambda net, _: net,
    "native": reloaded,
    "pickled": lambda net, _: pickle.loads(pickle.dumps(net)),
    "copied": lambda net, _: copy.deepcopy(net),
    "as a row": lambda net, _: jn.Net(net.inputs, net.layers, loss=net.loss),
}


@pytest.mark.parametrize("copied", COPIES.values(), ids=list(COPIES))
def test_only_adapters_learn(copied, tmp_path):
    first = as_if_tuned(jn.lora(writer(), rank=2, alpha=5, targets=["query", "gate", "dense"]))
    expected, net = joined(first.predict(IDS)), copied(first, tmp_path)
    np.testing.assert_array_equal(joined(net.predict(IDS)), expected)
    assert changed_by_fit(net) == {name for name in named(net) if ".adapter." in name}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda parts: parts.pop(), "describes 9 parts of a layer that has 10"),
        (lambda parts: parts[1].update(parts[3]), "LayerNorm has an adapter"),
        (lambda parts: parts[3]["adapter"].update(rank=10**9), "the limit|more than the file"),
    ],
)
def test_a_damaged_description_of_adapters_is_refused(damage, message, tmp_path):
    jn.save(jn.lora(writer()), path := tmp_path / "net.safetensors")
    rewrite(path, lambda description, _: damage(description["net"]["layers"][1]["parts"]))
    with pytest.raises(jn.FormatError, match=message):
        jn.load(path)


def test_trainable_decides_for_adapters_too():
    base = writer()
    for layer in base.layers:
        layer.trainable = False
    net = jn.lora(base, targets="value")
    net.layers[1].trainable, net.layers[4].trainable = False, True
    adapter = {f"2.layers.1.value.adapter.{factor}" for factor in "AB"}
    assert changed_by_fit(net) == {*adapter, "4.W", "4.b"}


@pytest.mark.parametrize("head_first", [False, True])
def test_a_new_head_learns(head_first):
    def with_head(body):
        return jn.Net(5, [*body.layers, jn.Dense(3)], loss="cross_entropy")

    body = pretrained(5, [jn.Dense(4), jn.LayerNorm()])
    if head_first:
        net = jn.lora(with_head(body), targets="dense")
    else:
        net = with_head(jn.lora(body, targets="dense"))
    assert changed_by_fit(net, *blobs()) == {"0.adapter.A", "0.adapter.B", "2.W", "2.b"}


def test_a_net_that_is_all_new_is_all_frozen():
    net = jn.lora(jn.Net(5, [jn.Dense(4), jn.Dense(3)], loss="cross_entropy"), targets="0")
    assert changed_by_fit(net, *blobs()) == {"0.adapter.A", "0.adapter.B"}


def test_adapting_again_starts_from_what_was_learned():
    first = as_if_tuned(jn.lora(writer()))
    net = jn.lora(first, targets="gate")
    assert adapted_products(net) == ["3.layers.1.gate"]
    np.testing.assert_allclose(joined(net.predict(IDS)), joined(first.predict(IDS)), atol=1e-5)


def test_a_checkpoint_resumes_exactly_and_holds_only_the_adapters_moments(tmp_path):
    trainer = jn.Trainer(jn.lora(writer(), rank=2), jn.Adam(0.01), batch_size=2)
    trainer.fit(IDS, NEXT)
    jn.save(trainer, tmp_path / "run.safetensors")
    resumed = jn.load_trainer(tmp_path / "run.safetensors")
    for each in (trainer, resumed):
        each.fit(IDS, NEXT, epochs=2)
    np.testing.assert_array_equal(resumed.net.params, trainer.net.params)
    adapters = trainer.net.params.size - writer().params.size
    assert resumed._description()["moments"].shape == (2, adapters)


@pytest.mark.parametrize("from_file", [False, True])
def test_a_predictor_merges(from_file, tmp_path):
    base = writer()
    net = as_if_tuned(jn.lora(base, rank=3, alpha=1, targets=["value", "output", "dense"]))
    jn.save(net, path := tmp_path / "net.safetensors")
    predictor, expected = jn.Predictor(path if from_file else net), joined(net.predict(IDS))
    ops = [[type(n.op) for n in p._inference.graph.nodes] for p in (predictor, jn.Predictor(base))]
    assert ops[0] == ops[1]
    np.testing.assert_allclose(joined(predictor.predict(IDS)), expected, atol=1e-5)
    np.testing.assert_allclose(predictor.session().feed(IDS[0]), expected[:5], atol=1e-5)
    np.testing.assert_array_equal(joined(net.predict(IDS)), expected)


@pytest.mark.parametrize("suffix", [".onnx", ".json"])
def test_other_formats_merge(suffix, tmp_path):
    if suffix == ".onnx":
        pytest.importorskip("onnx")
    net, (x, _) = as_if_tuned(jn.lora(mlp(), targets="dense")), blobs()
    jn.save(net, tmp_path / f"net{suffix}")
    loaded = jn.load(tmp_path / f"net{suffix}")
    assert (loaded.params.size, loaded.classes) == (mlp().params.size, mlp().classes)
    np.testing.assert_allclose(loaded.predict(x), net.predict(x), atol=1e-5)
