"""Nets and data that several test files share."""

import numpy as np

import jitnet as jn


def mlp(*hidden, inputs=5, outputs=3, loss="cross_entropy", seed=0, **options):
    """A small net, with `hidden` layers after its first."""
    layers = [jn.Dense(7, activation="tanh"), *hidden, jn.Dense(outputs)]
    return jn.Net(inputs, layers, loss=loss, seed=seed, **options)


def blobs(rows=24, *, inputs=5, classes=3, seed=0):
    """Noisy clusters, one for each class in turn."""
    y = np.arange(rows) % classes
    noise = np.random.default_rng(seed).standard_normal((rows, inputs))
    return (noise + 2 * np.eye(classes, inputs)[y]).astype(np.float32), y


def unsettle(model, rng):
    """Move biases, scales and statistics off their first values, which would hide mistakes."""
    for layer in model.layers if isinstance(model, jn.Net) else [model]:
        for name, values in {**layer.params, **layer.state}.items():
            if not name.endswith("W"):
                values += rng.uniform(-0.4, 0.4, values.shape).astype(np.float32)
    return model


def snapshot(net):
    """Every bit that training may change."""
    state = [values.tobytes() for layer in net.layers for values in layer.state.values()]
    return net.params.tobytes(), state, net.classes, net.columns
