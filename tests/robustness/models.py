"""A net that is large enough to use the thread pool, and has state and randomness."""

import hashlib

import numpy as np

import jitnet as jn

RNG = np.random.default_rng(0)
BATCH = 128
X, Y = RNG.normal(size=(4 * BATCH, 96)).astype(np.float32), RNG.integers(0, 5, 4 * BATCH)


def new_trainer(width=192, batch_size=BATCH):
    layers = [jn.Dense(width), jn.BatchNorm(), jn.Activation("relu"), jn.Dropout(0.2), jn.Dense(5)]
    net = jn.Net(96, layers, loss="cross_entropy", seed=0)
    return jn.Trainer(net, jn.Adam(lr=1e-3), batch_size=batch_size)


def digest(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def bits_of(trainer):
    """Digest all that the next step depends on."""
    return digest(trainer.net.params, trainer.net._state, trainer._learner.state.moments)


def train_and_predict(_=None):
    """Take every route to the kernels, and return a digest of the results."""
    trainer = new_trainer()
    history, net = trainer.fit(X, Y, epochs=2), trainer.net
    gradient, _ = net.gradient_and_score(X, Y)
    return bits_of(trainer), digest(history.scores, net.predict(X), gradient.flat)
