"""Misuse that would hand a kernel a wrong buffer. Each case gives an error or the right answer.

All run in one other process, where a crash names its case and spares pytest.
"""

import pickle
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import jitnet as jn
from jitnet.weights import memory
from tests import reference
from tests.robustness.models import X, Y, bits_of, new_trainer
from tests.robustness.processes import in_new_process

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def small_net():
    return jn.Net(96, [jn.Dense(7, activation="relu"), jn.Dense(5)], loss="cross_entropy", seed=0)


def from_read_only_memory(thing):
    """Copy by pickle, as Dask, Ray and joblib do: the arrays come back on read-only pages."""
    buffers = []
    stream = pickle.dumps(thing, 5, buffer_callback=buffers.append)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        maps = []
        for number, buffer in enumerate(buffers):
            path = Path(folder, str(number))
            path.write_bytes(bytes(buffer.raw()) + b"!")
            maps.append(np.memmap(path, mode="r")[:-1])
        return pickle.loads(stream, buffers=maps)


@case
def a_replaced_vol_buffer():
    layer, vol = jn.Dense(3).build(96), jn.Vol.from_array(X[:2].copy())
    for wrong in (np.zeros(5), np.zeros(10**6), None):
        with pytest.raises((TypeError, ValueError)):
            vol.w = wrong
    vol.w = np.repeat(X[2:4].ravel(), 2).astype(">f8")[::2]
    output = layer.forward(vol)
    reference.assert_close(output.w, X[2:4] @ layer.params["W"])
    with pytest.raises(ValueError, match="dw"):
        output.dw = np.ones(2)


@case
def a_vol_buffer_resized_in_place():
    layer, vol = jn.Dense(3).build(96), jn.Vol(1, 1, 96, n=4)
    layer.forward(vol).dw.resize(1, refcheck=False)
    with pytest.raises(ValueError):
        layer.backward()
    vol.w.resize(5, refcheck=False)
    with pytest.raises(ValueError):
        layer.forward(vol)


@case
def replaced_parameters():
    net = small_net()
    with pytest.raises(ValueError, match="shape"):
        net.params = np.zeros(3)
    with pytest.raises(ValueError, match="shape"):
        net.layers[0].params["W"] = np.zeros((2, 2))
    with pytest.raises(ValueError):
        net.params.resize(3, refcheck=False)
    net.params.flags.writeable = False
    net.layers[0].params["W"] = np.asfortranarray(net.layers[0].params["W"], np.float64)
    reference.assert_close(net.predict(X), reference.run(small_net(), X).prediction)


@case
def changed_layer_arguments():
    net = jn.Net((6, 6, 2), [jn.Conv(2, 3), jn.MaxPool(2), jn.Maxout(2), jn.Dense(3)])
    for layer, name in zip(net.layers, ("filters", "size", "group", "units"), strict=True):
        with pytest.raises(AttributeError):
            setattr(layer, name, 1000)
    for name in ("layers", "input_shape", "output_shape"):
        with pytest.raises(AttributeError):
            setattr(net, name, ())


@case
def backward_before_forward():
    for attempt in (jn.Dense(3).backward, jn.Dense(3).build(4).backward):
        with pytest.raises(ValueError, match=r"not built|forward"):
            attempt()
    with pytest.raises(ValueError, match="forward"):
        small_net().backward(Y)


@case
def backward_with_other_rows():
    net = small_net()
    net.forward(X[:4])
    for wrong in ({"y": Y[:400]}, {"y": Y[:2]}, {"grad": np.ones((400, 5))}, {"grad": np.ones(5)}):
        with pytest.raises(ValueError, match=r"rows|shape"):
            net.backward(**wrong)


@case
def backward_after_other_work():
    net = small_net()
    net.forward(X[:4])
    net.predict(X)
    net.layers[0].forward(jn.Vol.from_array(X[:9]))
    net.layers[0].backward()
    net.backward(Y[:4])
    reference.assert_close(net.grads, reference.run(net, X[:4], Y[:4]).grads)


@case
def backward_after_a_rebuild():
    layer = jn.Dense(3).build(96)
    layer.forward(jn.Vol.from_array(X))
    layer.build(2)
    with pytest.raises(ValueError, match="forward"):
        layer.backward()


@case
def backward_after_a_net_adopts_the_layer():
    layer = jn.Dense(3).build(96)
    layer.forward(jn.Vol.from_array(X))
    jn.Net(96, [layer])
    with pytest.raises(ValueError, match="forward"):
        layer.backward()


@case
def an_owned_layer_rebuilt_or_reused():
    net = small_net()
    with pytest.raises(ValueError, match="part of a Net"):
        net.layers[0].build(5000)
    with pytest.raises(ValueError, match="do not fit"):
        jn.Net(5000, net.layers, weights="keep")
    with pytest.raises(ValueError, match="built for"):
        net.layers[1].forward(jn.Vol(1, 1, 2))
    reference.assert_close(net.predict(X), reference.run(small_net(), X).prediction)


@case
def a_residuals_lists_changed():
    inner = [jn.Dense(96)]
    net = jn.Net(96, [jn.Residual(inner)])
    expected = reference.run(net, X).prediction
    inner.append(jn.Dense(5000))
    net.layers[0].layers.clear()
    reference.assert_close(net.predict(X), expected)


@case
def a_custom_layer_that_breaks_its_word():
    class Liar(jn.CustomLayer):
        def output(self, x, train):
            return x[:, :3]

    with pytest.raises(ValueError, match="Liar's output"):
        jn.Net(96, [Liar(), jn.Dense(3)]).predict(X)


@case
def data_of_every_layout():
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    layouts = [
        np.asfortranarray(X),
        X.astype(">f4"),
        X.astype(np.longdouble),
        X[::-1, ::-1].copy()[::-1, ::-1],
        np.repeat(X, 2, axis=1)[:, ::2],
        unaligned,
        from_read_only_memory(X),
    ]
    results = []
    for x in [X, *layouts]:
        trainer = new_trainer(8)
        trainer.fit(x, Y.astype(">i2"), sample_weight=np.broadcast_to(2.0, len(X)))
        trainer.step(x, Y)
        results.append((bits_of(trainer), trainer.net.predict(x).tobytes()))
    assert len(set(results)) == 1


@case
def shuffled_and_then_longer_data_in_turn():
    trainer, fresh = new_trainer(8, 16), new_trainer(8, 16)
    for each in (trainer, fresh):
        each.fit(X[:16], Y[:16])
    fresh = pickle.loads(pickle.dumps(fresh))  # drops its programs
    for each in (trainer, fresh):
        each.fit(X, Y, shuffle=False)
    assert bits_of(trainer) == bits_of(fresh)


@case
def a_trainer_from_read_only_memory():
    trainer = new_trainer(8)
    trainer.fit(X, Y)
    copy = from_read_only_memory(trainer)
    assert copy.step(X, Y) == trainer.step(X, Y)
    assert bits_of(copy) == bits_of(trainer)


@case
def a_net_from_read_only_memory():
    net = from_read_only_memory(small_net())
    gradient, _ = net.gradient_and_score(X, Y, train=True)
    reference.assert_close(gradient.flat, reference.run(net, X, Y).grads)


@case
def a_layer_from_read_only_memory():
    layer = from_read_only_memory(jn.BatchNorm().build(96))
    layer.forward(jn.Vol.from_array(X), train=True).dw[:] = 1
    layer.backward()
    reference.assert_close(layer.grads["beta"], np.full(96, len(X)))


@case
def cropping_switched_off_during_fit():
    net = jn.Net((4, 4, 1), [jn.Dense(5)], loss="cross_entropy")
    trainer = jn.Trainer(net, jn.Adam(), augment=jn.Augment(crop=True))
    switch_off = [lambda trainer, logs: setattr(trainer, "augment", None)]
    with pytest.raises(ValueError, match="stopped cropping"):
        trainer.fit(X.reshape(-1, 8, 12, 1), Y, epochs=2, callbacks=switch_off)


@case
def a_net_larger_than_any_memory():
    attempts = [
        lambda: jn.Net(10**8, [jn.Dense(10**8)]),
        lambda: jn.Net((4, 4, 1), [jn.Upsample(10**7)]).predict(np.ones((1, 4, 4, 1))),
        lambda: jn.Net((4, 4, 1), [jn.Pad(2**31)]).forward(np.ones((1, 4, 4, 1))),
        lambda: jn.Net((4, 4, 1), [jn.Conv(1, 1, pad=2**62)]).predict(np.ones((1, 4, 4, 1))),
    ]
    for attempt in attempts:
        with pytest.raises((MemoryError, ValueError)):
            attempt()


@case
def a_net_that_fits_but_whose_training_does_not():
    net = small_net()
    with (
        mock.patch.object(memory, "physical_bytes", lambda: 5 * net.params.nbytes),
        pytest.raises(MemoryError, match="Training"),
    ):
        jn.Trainer(net, jn.Adam()).apply_gradients()


@case
def steps_far_larger_than_the_image():
    x = X[:3].reshape(3, 4, 8, 3)
    makers = [
        lambda far: jn.Conv(2, 3, stride=far),
        lambda far: jn.Conv(2, 1, dilation=far),
        lambda far: jn.Conv(3, 2, stride=far, groups=3),
        lambda far: jn.MaxPool(2, stride=far),
        lambda far: jn.AvgPool(2, stride=far),
    ]
    for make in makers:
        near = jn.Net(x.shape[1:], [make(99)], seed=0)
        output = near.forward(x).w
        near.backward(grad=output)
        for far in (2**31 - 1, 2**32 + 1, 2**63 - 1, 2**64):
            try:
                net = jn.Net(x.shape[1:], [make(far)], seed=0)
            except ValueError:
                continue
            reference.assert_close(net.forward(x).w, output)
            net.backward(grad=output)
            reference.assert_close(net.grads, near.grads)


def failures():
    found = {}
    for name, function in CASES.items():
        print(name, flush=True)
        try:
            function()
        except (Exception, pytest.fail.Exception):
            found[name] = traceback.format_exc()
    return found


@pytest.fixture(scope="module")
def failed():
    return in_new_process(failures)


@pytest.mark.parametrize("name", CASES)
def test_misuse_gives_an_error_or_the_right_answer(name, failed):
    assert name not in failed, failed[name]
