"""Limits, and seeded mutations: a reader gives a net or a FormatError, and nothing else."""

import copy
import json
import random
import re
import tracemalloc
import warnings

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats import limits
from jitnet.formats.native import models
from tests.formats import nets
from tests.formats.nets import convnetjs_layer, dl4j_layer

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    0.5,
    1e30,
    2**31 - 1,
    10**30,
    "",
    "NaN",
    [],
    [[]],
    {},
    [0, 0],
]


def convnetjs_file(*layers, shape=(1, 1, 2)):
    return json.dumps({"layers": [convnetjs_layer("input", shape), *layers]}).encode()


def native_file(*layers):
    description, tensors = models.describe(jn.Net((2, 2, 1), []))
    description["net"]["layers"] = [layer(kind, **config) for kind, config in layers]
    return nets.packed(description, tensors | {"spare": np.zeros(9, np.float32)})


def graph_file(inputs, calls, *layers):
    description, tensors = models.describe(jn.Net(jn.Input(ids=3), [jn.Embedding(3)]))
    named = [[str(n), {"class": "Input", "config": each}] for n, each in enumerate(inputs)]
    description["net"]["layers"] = list(layers)
    outputs = len(inputs) + len(calls) - 1
    description["net"]["graph"] = {"inputs": {"dict": named}, "calls": calls, "outputs": outputs}
    return nets.packed(description, tensors)


def sequence_file(*layers, **input_):
    calls = [[n, n] for n in range(len(layers))]
    return graph_file([{"shape": 1, "sequence": True} | input_], calls, *layers)


def conv1d_file(**config):
    return sequence_file(layer("Conv1D", filters=1, **config))


def layer(kind, **config):
    settings = {"trainable": True, "lr_multiplier": 1, "penalty_multiplier": 1}
    return {"class": kind, "config": config, **settings}


TOO_MUCH = {
    "a tall table": (
        lambda: graph_file([{"ids": 2**24}], [[0, 0]], layer("Embedding", width=3)),
        "more than the file holds",
    ),
    "a wide table": (
        lambda: graph_file([{"ids": 3}], [[0, 0]], layer("Embedding", width=2**24)),
        "more than the file holds",
    ),
    "more ids than float32 can tell apart": (
        lambda: graph_file([{"ids": 2**40}], [[0, 0]], layer("Embedding", width=1)),
        "Input: ids",
    ),
    "a Table's tall tables": (
        lambda: graph_file(
            [{"shape": 2}], [[0, 0]], layer("TableEmbedding", numbers=0, slots=[2**24] * 2)
        ),
        "more than the file holds",
    ),
    "a Table's many tables": (
        lambda: graph_file(
            [{"shape": 2}], [[0, 0]], layer("TableEmbedding", numbers=0, slots=[1] * 100_000)
        ),
        "limit is 10,000",
    ),
    "many flat values spread over an image": (
        lambda: graph_file(
            [{"shape": [2**13, 2**13, 1]}, {"shape": 1}], [[0, 0, *[1] * 99]], layer("Add")
        ),
        "cells",
    ),
    "Blocks nested by reference": (
        lambda: graph_file(
            [{"shape": 1}],
            [[n, n] for n in range(1200)],
            layer("Flatten"),
            *[layer("Block", layers={"list": [{"same_as": n}]}) for n in range(1199)],
        ),
        "unknown value",
    ),
    "absurd steps": (lambda: sequence_file(steps=2**30), "cells"),
    "more steps than a number holds": (lambda: sequence_file(steps=10**30), "Input: steps"),
    "many positions": (lambda: sequence_file(layer("Positions", steps=2**24)), "the file holds"),
    "a wide LSTM": (lambda: sequence_file(layer("LSTM", units=2**20)), "the file holds"),
    "two matrices of which either fits": (
        lambda: sequence_file(layer("RNN", units=2), shape=3),
        "the file holds",
    ),
    "a wide transformer": (
        lambda: sequence_file(layer("TransformerBlock", heads=1, hidden=2**24)),
        "the file holds",
    ),
    "a long filter": (lambda: conv1d_file(size=2**30, pad="same"), "the file holds"),
    "huge padding of a sequence": (lambda: conv1d_file(size=1, pad=2**30), "cells"),
    "such padding under a huge stride": (
        lambda: conv1d_file(size=1, pad=2**30, stride=2**30),
        "cells",
    ),
    "a huge causal dilation": (lambda: conv1d_file(size=2, pad="causal", dilation=2**30), "cells"),
    "a huge dilation with a stride": (
        lambda: conv1d_file(size=2, pad="same", stride=2, dilation=2**30),
        "cells",
    ),
    "a huge pool": (lambda: sequence_file(layer("MaxPool1D", size=2**30)), "cells"),
    "padding that adds up": (
        lambda: sequence_file(
            layer("Conv1D", filters=1, size=1, pad=2**24), *[layer("Dropout", rate=0.5)] * 9
        ),
        "cells",
    ),
    "many flat values spread over a sequence": (
        lambda: graph_file(
            [{"shape": 1, "steps": 2**26}, {"shape": 1}], [[0, 0, *[1] * 99]], layer("Add")
        ),
        "cells",
    ),
    "a length that changes again and again": (
        lambda: sequence_file(*[layer("MaxPool1D", size=2, stride=1)] * 2000),
        "limit is 250",
    ),
    "deep JSON": (lambda: b"[" * 100_000, "nests deeper"),
    "JSON just too deep": (lambda: b"[" * 101 + b"]" * 101, "nests deeper"),
    "many layers": (lambda: convnetjs_file(*[{"layer_type": "relu"}] * 10_001), "limit is 10,000"),
    "a huge input": (lambda: convnetjs_file(shape=(2**15, 2**15, 3)), "cells for each sample"),
    "many channels": (lambda: convnetjs_file(shape=(1, 1, 2**25)), "channels"),
    "absent weights": (
        lambda: convnetjs_file({"layer_type": "fc", "filters": [0] * 99}, shape=(999, 999, 9)),
        "more than the file holds",
    ),
    "huge upsampling": (lambda: native_file(("Upsample", {"factor": 2**20})), "cells"),
    "huge padding under a huge stride": (
        lambda: native_file(("Conv", {"filters": 1, "size": 1, "pad": 2**20, "stride": 2**30})),
        "cells",
    ),
    "a huge canvas, nearly all cut off": (
        lambda: native_file(
            ("Upsample", {"factor": 2}),
            ("ConvTranspose", {"filters": 1, "size": 1, "stride": 2**20, "pad": 2**19 - 1}),
        ),
        "cells",
    ),
    "huge norms": (
        lambda: native_file(
            ("Upsample", {"factor": 2**11}), ("Reshape", {"shape": 2**24}), ("BatchNorm", {})
        ),
        "more than the file holds",
    ),
    "a zip of zeros": (
        lambda: nets.zipped({"configuration.json": "{}", "coefficients.bin": bytes(30 << 20)}),
        "coefficients.bin",
    ),
    "a huge configuration": (
        lambda: nets.zipped({"configuration.json": bytes(65 << 20), "coefficients.bin": b""}),
        "bytes of configuration",
    ),
}


def assert_refused_cheaply(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(jn.FormatError, match=message):
            jn.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_before_it_is_allocated(path, name):
    content, message = TOO_MUCH[name]
    path.write_bytes(content())
    assert_refused_cheaply(path, message)


@pytest.mark.parametrize("limit", ["MOST_FILE_BYTES", "MOST_UNPACKED_BYTES"])
def test_sizes(path, monkeypatch, limit):
    path.write_bytes(dl4j_sample()[1](dl4j_sample()[0]))
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(jn.FormatError, match="limit is 100"):
        jn.load(path, input_shape=(4, 4, 1))


@pytest.mark.parametrize(("start", "message"), [(b"{", "limit is"), (b"GIF", "not a jitnet")])
def test_a_huge_file_is_judged_by_its_start(path, start, message):
    with open(path, "wb") as file:
        file.write(start.ljust(9))
        file.truncate(limits.MOST_JSON_BYTES + 1)
    assert_refused_cheaply(path, message)
    path.unlink()


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(ValueError, match=r"Cannot save .* cells"):
        jn.save(jn.Net((2, 2, 1), [jn.Upsample(2**20)]), path)


# Each sample is a JSON document, and the function that makes a file of one.


def sample_of(net, optimizer, **settings):
    description, tensors = models.describe(jn.Trainer(net, optimizer, **settings))
    return description, lambda document: nets.packed(document, tensors)


def native_sample():
    optimizer = jn.Adam(jn.schedules.Cosine(0.1, 9))
    return sample_of(nets.every_layer(), optimizer, augment=jn.Augment(flip=True))


def graph_sample():
    return sample_of(nets.every_graph_layer(), jn.Adam())


def sequence_sample():
    return sample_of(nets.every_sequence_layer(), jn.Adam())


def table_sample():
    return sample_of(nets.on_a_table(), jn.SGD(0.1))


def convnetjs_sample():
    layers = [jn.Conv(2, 2, pad=1, activation="relu"), jn.LRN(3), jn.MaxPool(2), jn.Maxout(2)]
    layers += [jn.Dropout(0.5), jn.Rescale(0.5), jn.Dense(2)]
    net = jn.Net((3, 3, 1), layers, loss="cross_entropy", classes=["a", "b"], seed=0)
    document = json.loads(jn.formats.files.EXPORTERS[".json"](net))
    return document, lambda document: json.dumps(document).encode()


def dl4j_sample():
    window = {"kernelSize": [2, 2], "stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]}
    window |= {"convolutionMode": "Same", "nin": 2, "nout": 2, "depthMultiplier": 1}
    layers = [
        dl4j_layer("ConvolutionLayer", "ReLU", **window, dropOut=0.5),
        dl4j_layer("SeparableConvolution2D", **window, idropout={"@class": "Dropout", "p": 0.5}),
        dl4j_layer("DepthwiseConvolution2D", **window),
        dl4j_layer("SubsamplingLayer", **window, poolingType="AVG"),
        dl4j_layer("Upsampling2D", size=2),
        dl4j_layer("Cropping2D", cropping=[1, 1, 1, 1]),
        {
            "output": {
                "activationFunction": "softmax",
                "lossFunction": "MCXENT",
                "nin": 8,
                "nout": 2,
            }
        },
    ]
    steps = {"6": {"cnnToFeedForward": {"inputHeight": 2, "inputWidth": 2, "numChannels": 2}}}
    weights = np.ones(18 + 14 + 10 + 18)
    return (
        nets.dl4j_configuration(layers, steps),
        lambda document: nets.zipped(nets.dl4j_entries(document, weights)),
    )


def slots(node):
    for key in range(len(node)) if isinstance(node, list) else node:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from slots(node[key])


def with_a_changed_field(document, chance):
    document = copy.deepcopy(document)
    places = list(slots(document))
    (parent, key), (other, other_key) = chance.choice(places), chance.choice(places)
    if chance.random() < 0.15:
        del parent[key]
    else:
        stray = [copy.deepcopy(other[other_key])]
        parent[key] = chance.choice(stray if chance.random() < 0.2 else ODD_VALUES)
    return document


def with_changed_bytes(content, chance):
    at, noise = chance.randrange(len(content)), chance.randbytes(chance.choice([1, 1, 4]))
    tails = b"", content[at + 1 :], noise + content[at:], noise + content[at + len(noise) :]
    return content[:at] + chance.choices(tails, [1, 1, 1, 5])[0]


def outcome(path, content, load):
    path.write_bytes(content)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            return load(path)
        except jn.FormatError as error:
            assert str(error).startswith(str(path))
            return None


SAMPLES = dict.fromkeys(
    [native_sample, graph_sample, sequence_sample, table_sample], jn.load_trainer
)
SAMPLES |= dict.fromkeys([convnetjs_sample, dl4j_sample], jn.load)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_good_file_is_not_blamed_for_a_lack_of_memory(path, monkeypatch, sample):
    def exhausted(*args, **options):
        raise MemoryError

    document, write = sample()
    path.write_bytes(write(document))
    monkeypatch.setattr(jn.Net, "_take_layers", exhausted)
    with pytest.raises(MemoryError):
        SAMPLES[sample](path)


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("count", [150, pytest.param(500, marks=pytest.mark.slow)])
def test_changed_fields(path, sample, count):
    (document, write), load, chance = sample(), SAMPLES[sample], random.Random(0)
    assert outcome(path, write(document), load)
    results = [
        outcome(path, write(with_a_changed_field(document, chance)), load) for _ in range(count)
    ]
    assert count / 5 < results.count(None) < count


def test_a_rewired_graph_is_refused_or_runs(path):
    (document, write), chance, ran = graph_sample(), random.Random(0), 0
    for _ in range(300):
        changed = copy.deepcopy(document)
        call = chance.choice(changed["net"]["graph"]["calls"])
        call[chance.randrange(len(call))] = chance.randrange(-1, 20)
        if net := outcome(path, write(changed), jn.load):
            ran += all(np.isfinite(y).all() for y in net.predict(nets.graph_data()[0]).values())
    assert 10 < ran < 200


def test_a_changed_sequence_net_is_refused_or_runs(path):
    """Whatever loads must refuse the data or give numbers, however odd its windows now are."""
    (document, write), chance, ran = sequence_sample(), random.Random(0), 0
    for _ in range(200):
        changed = copy.deepcopy(document)
        call, record = (
            chance.choice(part)
            for part in (changed["net"]["graph"]["calls"], changed["net"]["layers"])
        )
        sizes = [
            key
            for key in ("size", "stride", "pad", "dilation", "heads", "steps")
            if key in record["config"]
        ]
        if sizes:
            record["config"][chance.choice(sizes)] = chance.choice([0, 1, 2, 4, 99, 2**31 - 1])
        else:
            call[chance.randrange(1, len(call))] = chance.randrange(24)
        if net := outcome(path, write(changed), jn.load):
            try:
                outputs = net.predict(nets.sequence_data()[0])
            except ValueError as error:
                assert re.match("x: (in )?row", str(error))
            else:
                assert all(np.isfinite(row).all() for y in outputs.values() for row in y)
                ran += 1
    assert 10 < ran < 150


@pytest.mark.parametrize("sample", SAMPLES)
def test_changed_bytes(path, sample):
    (document, write), chance = sample(), random.Random(0)
    content = write(document)
    whole = outcome(path, content, jn.load)
    for _ in range(500):
        net = outcome(path, with_changed_bytes(content, chance), jn.load)
        if net is not None and sample is not convnetjs_sample:  # which has no checksum
            assert repr(net) == repr(whole) and np.array_equal(net.params, whole.params)


def test_changed_bytes_of_an_nd4j_array(path):
    entries, chance = nets.dl4j_entries(dl4j_sample()[0], np.ones(60)), random.Random(0)
    array, refused = entries["coefficients.bin"], 0
    for _ in range(300):
        damaged = {"coefficients.bin": with_changed_bytes(array[:70], chance) + array[70:]}
        refused += outcome(path, nets.zipped(entries | damaged), jn.load) is None
    assert refused > 150
