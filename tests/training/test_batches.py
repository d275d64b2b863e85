"""Training from an iterable of batches, which a thread reads ahead."""

import itertools
import threading

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp, snapshot

X, Y = blobs()
BATCHES = [(X[at : at + 7], Y[at : at + 7]) for at in range(0, 24, 7)]
PATIENCE = 30  # seconds, which only a failing test waits


class Loader:
    def __init__(self, generate):
        self.generate = generate

    def __iter__(self):
        return self.generate()


def new_trainer():
    return jn.Trainer(mlp(jn.Dropout(0.2)), jn.Adam(0.01), batch_size=7)


def reusing_its_arrays():
    x, y = np.empty_like(X[:7]), np.empty_like(Y[:7])
    for batch in BATCHES:
        rows = len(batch[0])
        x[:rows], y[:rows] = batch
        yield x[:rows], y[:rows]


@pytest.mark.parametrize("batches", [BATCHES, Loader(reusing_its_arrays)], ids=["list", "loader"])
def test_batches_train_as_arrays_do(batches):
    by_batch, whole, options = new_trainer(), new_trainer(), {"epochs": 3, "validation": (X, Y)}
    assert by_batch.fit(batches, **options) == whole.fit(X, Y, shuffle=False, **options)
    assert snapshot(by_batch.net) == snapshot(whole.net)


def test_a_pytorch_loader(torch):
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    history = new_trainer().fit(torch.utils.data.DataLoader(rows, batch_size=7), epochs=2)
    assert history == new_trainer().fit(BATCHES, epochs=2)


def test_a_batch_may_bring_weights_and_a_mask(rng):
    weights, mask = rng.random(7), rng.random((7, 3)) < 0.7
    history = new_trainer().fit([(*BATCHES[0], weights, mask)])
    assert history.scores[0] == new_trainer().step(*BATCHES[0], sample_weight=weights, mask=mask)


def test_the_next_batch_is_read_while_this_one_trains():
    second_was_read, waits = threading.Event(), []

    def generate():
        yield BATCHES[0]
        second_was_read.set()
        yield BATCHES[1]

    class Waiting(jn.Callback):
        def on_step_end(self, trainer, score):
            waits.append(second_was_read.wait(PATIENCE))

    new_trainer().fit(generate(), callbacks=[Waiting()])
    assert waits == [True, True]


def test_a_readers_exception_reaches_the_caller_after_the_good_batches():
    def generate():
        yield from BATCHES[:2]
        raise FileNotFoundError("shard 2")

    trainer = new_trainer()
    with pytest.raises(FileNotFoundError, match="shard 2"):
        trainer.fit(generate())
    assert trainer.steps == len(trainer.history.scores) == 2
    assert len(trainer.fit(BATCHES).scores) == 4


def test_stopping_an_endless_stream_ends_its_reader():
    readers = set()

    def generate():
        readers.add(threading.current_thread())
        yield from itertools.cycle(BATCHES)

    class Enough(jn.Callback):
        def on_step_end(self, trainer, score):
            if trainer.steps == 9:
                trainer.stop()

    assert len(new_trainer().fit(generate(), callbacks=[Enough()]).scores) == 9
    (reader,) = readers
    reader.join(PATIENCE)
    assert not reader.is_alive()


def test_no_data_is_explained():
    trainer, generator = new_trainer(), (batch for batch in BATCHES)
    with pytest.raises(ValueError, match=r"No data .* a generator can be read only once"):
        trainer.fit(generator, epochs=2)
    assert trainer.steps == 0
    with pytest.raises(ValueError, match=r"No data came in epoch 2: .* used up"):
        trainer.fit(Loader(lambda: generator), epochs=2)
    with pytest.raises(ValueError, match="No data came in epoch 1: the iterable is empty"):
        trainer.fit([])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X, "fit needs y"),
        (X.tolist(), "Is y missing"),
        ([BATCHES[0], (X[:, :2], Y)], r"batch 1: x has shape \(24, 2\)"),
        ([BATCHES[0], (None, Y)], "batch 1: x is None"),
    ],
)
def test_a_bad_batch_is_named(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        new_trainer().fit(x)


@pytest.mark.parametrize("class_weight", ["balanced", {"kind": "balanced"}])
def test_classes_are_never_balanced_batch_by_batch(class_weight):
    x = jn.Input(X.shape[1])
    net = jn.Net.from_graph(x, {"kind": jn.Dense(3)(x)}, loss="cross_entropy")
    with pytest.raises(ValueError, match="balanced only for arrays"):
        jn.Trainer(net, jn.SGD()).fit([(X, {"kind": Y})], class_weight=class_weight)
