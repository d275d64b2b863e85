"""`forward`, `backward` and `apply_gradients`, against `step` and float64 PyTorch."""

import pickle

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp, snapshot, unsettle
from tests.reference import assert_close
from tests.training.test_parity import OPTIMIZERS

X, Y = blobs(23)
BATCHES = np.split(np.arange(23), [5, 6, 11, 18])
SHAPING = {"l1": 0.02, "l2": 0.2, "clip_value": 0.1, "clip_norm": 0.3}


def own_step(trainer, x, y):
    trainer.net.forward(x, train=True)
    loss = trainer.net.backward(y)
    trainer.apply_gradients()
    return loss


@pytest.mark.parametrize("settings", [{}, SHAPING], ids=["plain", "shaped"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS[:10], ids=str)
def test_every_optimizer_with_a_schedule_and_a_thaw(torch, Twin, rng, name, options, settings):
    net = unsettle(mlp(jn.LayerNorm()), rng)
    twin, rate = Twin(net), jn.schedules.Cosine(0.05, 10)
    options = options | {"lr": rate, "weight_decay": 0.1 * bool(settings)}
    trainer = jn.Trainer(net, getattr(jn, name)(**options), **settings)
    if name == "Nesterov":
        name, options = "SGD", options | {"momentum": 0.9, "nesterov": True}
    theirs = getattr(torch.optim, name)(twin.parameters, **options | {"lr": 1})
    for step, rows in enumerate(BATCHES * 2):
        net.layers[0].trainable = learns = step not in (0, 1, 5)
        for array in twin.arrays[net.layers[0]].values():
            array.requires_grad_(learns)
        theirs.zero_grad()
        loss = torch.nn.functional.cross_entropy(twin(X[rows]), torch.tensor(Y[rows]))
        (loss + twin.penalty(trainer.l1, trainer.l2)).backward()
        if settings:
            torch.nn.utils.clip_grad_value_(twin.parameters, trainer.clip_value)
            torch.nn.utils.clip_grad_norm_(twin.parameters, trainer.clip_norm)
        theirs.param_groups[0]["lr"] = rate(step)
        theirs.step()
        assert own_step(trainer, X[rows], Y[rows]) == pytest.approx(loss.item(), rel=2e-5)
    assert trainer.steps == 10
    assert_close(net.params, twin.params)


@pytest.mark.parametrize("convention", ["standard", "dl4j-0.9"])
def test_own_steps_may_take_turns_with_step(convention):
    def trained(own):
        net = mlp(jn.BatchNorm())
        net.layers[1].lr_multiplier, net.layers[2].penalty_multiplier = 0.5, 3
        optimizer = jn.SGD(0.1, momentum=0.5)
        trainer = jn.Trainer(net, optimizer, batch_size=5, convention=convention, **SHAPING)
        for step, rows in enumerate(np.split(np.arange(20), 4)):
            (own_step if step in own else jn.Trainer.step)(trainer, X[rows], Y[rows])
        return np.concatenate([net.params, *net.layers[1].state.values()])

    assert_close(trained({0, 2, 3}), trained(()))


@pytest.mark.parametrize("frozen", [False, True])
def test_accumulated_parts_give_the_whole_batchs_gradient(torch, Twin, rng, frozen):
    net, dy = unsettle(mlp(jn.LayerNorm(), loss=None), rng), rng.normal(size=(23, 3))
    twin = Twin(net)
    twin(X).backward(torch.tensor(dy))
    net.forward(X)
    net.backward(grad=5 * dy)  # leaves something stale in every layer
    net.layers[0].trainable = not frozen  # which only the update heeds
    for number, rows in enumerate(BATCHES):
        net.forward(X[rows], train=True)
        assert net.backward(grad=dy[rows], accumulate=number > 0) == 0
    assert_close(net.grads, twin.grads)


@pytest.mark.parametrize("settings", [{}, {"clip_value": 1}, {"clip_norm": 1}], ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(bad, settings):
    trainer, untroubled = (jn.Trainer(mlp(), jn.Adam(0.1), **settings) for _ in range(2))
    for each in (trainer, untroubled):
        own_step(each, X, Y)
    trainer.net.grads[-1] = bad
    with pytest.raises(jn.DivergenceError, match="step 1"):
        trainer.apply_gradients()
    assert (snapshot(trainer.net), trainer.steps) == (snapshot(untroubled.net), 1)
    for each in (trainer, untroubled):
        own_step(each, X, Y)
    assert snapshot(trainer.net) == snapshot(untroubled.net)


def test_a_backward_pass_that_overflows_keeps_what_was_accumulated():
    net = jn.Net(5, [jn.Dense(3)], seed=0)
    net.forward(X)
    net.backward(grad=np.ones((23, 3)))
    with pytest.raises(jn.DivergenceError):
        net.backward(grad=np.full((23, 3), 3e38), accumulate=True)
    assert_close(net.layers[0].grads["b"], [23] * 3)
    net.forward(0 * X[0])
    net.backward(grad=[3e38] * 3)
    with pytest.raises(jn.DivergenceError):  # only the sum overflows
        net.backward(grad=[3e38] * 3, accumulate=True)
    assert_close(net.layers[0].grads["b"], [3e38] * 3)


@pytest.mark.parametrize("how", ["file", "pickle"])
def test_a_trainer_without_a_loss_resumes_exactly(how, tmp_path):
    def advance(trainer):
        for rows in BATCHES[2:]:
            output = trainer.net.forward(X[rows], train=True).to_array()
            trainer.net.backward(grad=output - np.eye(3)[Y[rows]])
            trainer.apply_gradients()
        return snapshot(trainer.net), trainer.steps

    net = mlp(jn.BatchNorm(), jn.Dropout(0.3), loss=None)
    trainer = jn.Trainer(net, jn.Adam(jn.schedules.Cosine(0.1, 9)), l2=0.1)
    advance(trainer)
    if how == "file":
        jn.save(trainer, tmp_path / "run.safetensors")
        resumed = jn.load_trainer(tmp_path / "run.safetensors")
    else:
        resumed = pickle.loads(pickle.dumps(trainer))
    assert advance(resumed) == advance(trainer)
    with pytest.raises(ValueError, match="has no loss"):
        resumed.step(X, Y)


def two_by_two(**options):
    """p = f(a) * f(b), and q = g(p)."""
    a, b, f = jn.Input(5), jn.Input(5), jn.Dense(4)
    p = jn.Multiply()(f(a), f(b))
    return jn.Net.from_graph({"a": a, "b": b}, {"p": p, "q": jn.Dense(3)(p)}, seed=0, **options)


@pytest.mark.parametrize("vols", ["both", "a", "one for both"])
def test_a_graph_takes_dicts_of_vols_and_of_gradients(torch, rng, vols):
    net = unsettle(two_by_two(), rng)
    for rows, names, train in [(6, "pq", True), (1, "q", False), (6, "p", True), (6, "q", True)]:
        a, b = rng.normal(size=(2, rows, 5))
        given = {"a": jn.Vol.from_array(a), "b": b if vols == "a" else jn.Vol.from_array(b)}
        a, b = (torch.tensor(x, requires_grad=True) for x in (a, b))
        if vols == "one for both":
            given["b"], b = given["a"], a
        f, g = (
            [torch.tensor(v.astype(float), requires_grad=True) for v in layer.params.values()]
            for layer in (net.layers[0], net.layers[-1])
        )
        p = (a @ f[0] + f[1]) * (b @ f[0] + f[1])
        expected = {"p": p, "q": p @ g[0] + g[1]}
        grad = {name: rng.normal(size=expected[name].shape) for name in names}
        total = sum((y * torch.tensor(grad.get(name, 0.0))).sum() for name, y in expected.items())
        total.backward()

        outputs = net.forward(given, train)
        net.backward(grad=grad)
        for name, y in expected.items():
            assert_close(outputs[name].to_array(), y.detach())
        assert_close(net.grads, torch.cat([array.grad.ravel() for array in f + g]))
        assert_close(given["a"].dw, a.grad)
        if vols != "a":
            assert_close(given["b"].dw, b.grad)


def test_the_losses_of_several_heads_give_steps_gradient(rng):
    options = {"loss": {"p": "mse", "q": "cross_entropy"}, "loss_weights": {"p": 0.3}}
    x, y = {"a": X, "b": X[::-1]}, {"p": rng.normal(size=(23, 4)), "q": Y}
    own, other = (jn.Trainer(two_by_two(**options), jn.SGD(0.1)) for _ in range(2))
    assert own_step(own, x, y) == pytest.approx(other.step(x, y), rel=1e-6)
    assert_close(own.net.grads, other.net.grads)
    assert_close(own.net.params, other.net.params)


def test_sizes_modes_vols_and_arrays_may_alternate(torch, Twin, rng):
    net = unsettle(mlp(jn.BatchNorm()), rng)
    twin, earlier = Twin(net), []
    for rows, train, as_vol in rng.integers([2, 0, 0], [5, 2, 2], (24, 3)).tolist():
        x = torch.tensor(rng.normal(size=(3 * rows, 5)), requires_grad=True)
        given = (jn.Vol.from_array if as_vol else np.array)(x.detach().numpy())
        y, output = twin(x, bool(train)), net.forward(given, train)
        loss = torch.nn.functional.cross_entropy(y, torch.tensor(Y[: len(x)]))
        dx, *grads = torch.autograd.grad(loss, [x, *twin.parameters])
        assert net.backward(Y[: len(x)]) == pytest.approx(loss.item(), rel=2e-5)
        assert_close(net.grads, torch.cat([grad.ravel() for grad in grads]))
        earlier += [(output.w, y.detach()), *([(given.dw, dx)] if as_vol else [])]
    for ours, theirs in earlier:  # no later call has written to them
        assert_close(ours, theirs)


@pytest.mark.parametrize("labels", [["a", "b"], [None, 1], [0.5, 1], [-1, 0], [0, 3], [1j, 0]])
def test_backward_refuses_labels_that_are_no_classes(labels):
    net = mlp()
    net.forward(X[:2])
    with pytest.raises((ValueError, TypeError), match=r"^y"):
        net.backward(np.array(labels))


@pytest.mark.parametrize("batch", [(), (1,), (3,)])
@pytest.mark.parametrize("last", [jn.Dense(1), jn.Conv(2, 3), jn.Conv(2, (4, 5))], ids=repr)
def test_to_array_has_predicts_shape(rng, last, batch):
    net, x = jn.Net((4, 5, 2), [last], seed=0), rng.normal(size=(*batch, 4, 5, 2))
    output, predicted = net.forward(x), net.predict(x)
    assert (
        output.shape == np.asarray(output).shape == (output.n, output.sy, output.sx, output.depth)
    )
    for vol in (output, output.clone(), pickle.loads(pickle.dumps(output))):
        assert vol.to_array().shape == predicted.shape
        assert_close(vol.to_array(), predicted)
    net.backward(grad=output.to_array())
    assert_close(output.dw, predicted)
    assert np.shares_memory(output.to_array(), output.w)
    assert jn.Vol.from_array(predicted).to_array().shape == predicted.shape
