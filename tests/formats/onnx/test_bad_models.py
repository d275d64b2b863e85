"""External data, limits and seeded mutations: `load` gives a right net or a FormatError."""

import random
import sys

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets
from tests.formats.onnx import peer
from tests.formats.onnx.peer import onnx
from tests.formats.test_bad_files import assert_refused_cheaply, outcome, with_changed_bytes

WEIGHTS = np.float32([[1, 2], [3, 4]])


def with_data_in(folder, location, **entries):
    folder.mkdir(exist_ok=True)
    path = peer.written(
        folder / "m.onnx", "(float[N, 2] x) => (float[] y) { y = MatMul(x, w) }", w=WEIGHTS
    )
    model = onnx.load(path)
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def test_data_is_found_beside_the_model_from_any_working_folder(tmp_path, monkeypatch):
    path = with_data_in(tmp_path / "model", "m.onnx.data", offset=4, length=16)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx.data").write_bytes(bytes(24))
    with pytest.raises(jn.FormatError, match=r"'m\.onnx\.data', which is missing"):
        jn.load(path)
    (path.parent / "m.onnx.data").write_bytes(bytes(4) + WEIGHTS.tobytes() + bytes(4))
    assert jn.load("model/m.onnx").predict([[1, 1]]).tolist() == [[4, 6]]
    (path.parent / "m.onnx.data").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(jn.FormatError, match="may be truncated"):
        jn.load(path)


@pytest.mark.parametrize("way", ["up", "absolute", "link", "linked folder"])
def test_data_elsewhere_is_refused(tmp_path, way):
    (tmp_path / "data").write_bytes(WEIGHTS.tobytes())
    locations = {"up": "../data", "absolute": tmp_path / "data", "linked folder": "in/data"}
    path = with_data_in(tmp_path / "model", locations.get(way, way))
    (path.parent / "link").symlink_to(tmp_path / "data")
    (path.parent / "in").symlink_to(tmp_path)
    with pytest.raises(jn.FormatError, match="not beside the model"):
        jn.load(path)


def in_a_hubs_cache(folder, location, homes):
    """A snapshot links into its repository's blobs, which may link on into a store for all."""
    contents = with_data_in(folder / "made", location).read_bytes(), WEIGHTS.tobytes()
    repository = folder / "hub/models--a--b"
    (snapshot := repository / "snapshots/0abc/onnx").mkdir(parents=True)
    (repository / "blobs").mkdir()
    for name, content, home in zip(("m.onnx", "m.data"), contents, homes, strict=True):
        blob = repository / "blobs" / name.encode().hex()
        (snapshot / name).symlink_to(f"../../../blobs/{blob.name}")
        if home:
            (folder / "hub" / home).parent.mkdir(parents=True, exist_ok=True)
            blob.symlink_to(f"../../{home}")
        blob.write_bytes(content)
    return snapshot / "m.onnx"


@pytest.mark.parametrize("model", [None, "blobs/1f/1f2e"])
@pytest.mark.parametrize("data", [None, "blobs/c4/c4d0"])
def test_a_model_and_its_data_may_both_be_links_as_in_a_hubs_cache(tmp_path, model, data):
    path = in_a_hubs_cache(tmp_path, "m.data", [model, data])
    assert jn.load(path).predict([[1, 1]]).tolist() == [[4, 6]]


@pytest.mark.parametrize(
    ("location", "home"), [("m.data", "token"), ("../../../../blobs/c4/c4d0", "blobs/c4/c4d0")]
)
def test_a_model_in_a_hubs_cache_reads_only_the_blobs_that_are_linked_beside_it(
    tmp_path, location, home
):
    with pytest.raises(jn.FormatError, match="not beside the model"):
        jn.load(in_a_hubs_cache(tmp_path, location, ["blobs/1f/1f2e", home]))


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ("1, 3, 99999, 99999", "y = Relu(x)"),
        ("1, 1", "y = Expand(x, huge)"),
        ("1, 1", "y = Tile(x, huge)"),
        ("1, 1", "y = Pad(x, pads)"),
        ("1, 1", "c = ConstantOfShape(huge) y = Add(x, c)"),
        ("1, 1", "r = Range(one, far, one) y = Add(x, r)"),
        ("1, 1, 2, 2", 'y = Resize(x, "", scales)'),
        ("1, 1, 2, 2", 'y = Resize <mode = "linear"> (x, "", scales)'),
        ("1, 1, 2, 2", "y = Conv <pads = [0, 0, 99999, 99999]> (x, w)"),
        ("1, 1, 2, 2", "y = ConvTranspose <strides = [99999, 99999]> (x, w)"),
        ("N, 1, T", "y = Conv <pads = [2000000000, 0]> (x, v)"),
    ],
)
def test_too_much_is_refused_before_it_is_allocated(path, shape, nodes):
    arrays = {"huge": [99999, 99999], "pads": [0, 0, 0, 10**9], "one": 1.0, "far": 1e10}
    arrays |= {"scales": [1, 1, 1e5, 1e5], "w": [[[[2.0]]]], "v": [[[2.0]]]}
    peer.written(path, f"(float[{shape}] x) => (float[] y) {{ {nodes} }}", **arrays)
    assert_refused_cheaply(path, "the limit is")


def test_functions_that_multiply_are_refused(path):
    header = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    calls = [
        f"{header} F{n} (u) => (v) {{ t = own.F{n + 1}(u) v = own.F{n + 1}(t) }}" for n in range(40)
    ]
    text = f"""<ir_version: 8, opset_import: ["": 17, "own": 1]>
        graph (float[N, 2] x) => (float[N, 2] y) {{ y = own.F0(x) }}
        {" ".join(calls)} {header} F40 (u) => (v) {{ v = Relu(u) }}"""
    path.write_bytes(onnx.parser.parse_model(text).SerializeToString())
    assert_refused_cheaply(path, "nodes or more")


def test_an_old_opset_is_named(path):
    peer.written(path, "(float[N, 2] x) => (float[] y) { y = Relu(x) }", opset=6)
    with pytest.raises(jn.FormatError, match="its opset is 6"):
        jn.load(path)


def test_the_extra_is_named(path, monkeypatch):
    path.write_bytes(jn.formats.onnx.write(nets.small()))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="'onnx' extra"):
        jn.load(path)


SAMPLES = {
    "images": (nets.every_layer, lambda net: {"input": nets.inputs(net)}),
    "graph": (nets.every_graph_layer, lambda net: nets.graph_data()[0]),
    "sequences": (
        nets.every_sequence_layer,
        lambda net: {
            "text": np.array([[0, 1, 2, 3, 0], [4, 5, 6, 1, 2]]),
            "series": nets.sequence_data(2)[0]["series"],
        },
    ),
}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("count", [60, pytest.param(1200, marks=pytest.mark.slow)])
def test_changed_bytes(path, sample, count):
    content, chance = jn.formats.onnx.write(SAMPLES[sample][0]()), random.Random(0)
    results = [outcome(path, with_changed_bytes(content, chance), jn.load) for _ in range(count)]
    assert count / 5 < results.count(None) < count


def change(graph, chance):
    """Give a node another input, operator or attribute, or a small constant another value."""
    number = chance.randrange(1, len(graph.node))
    node, other = graph.node[number], graph.node[chance.randrange(number)]
    odd = [-2, -1, 0, 1, 2, 3, 2**31]
    constants = [
        each
        for each in graph.initializer
        if each.name in node.input and each.data_type == each.INT64
    ]
    way = chance.random()
    if way < 0.35 and node.attribute:
        attribute = chance.choice(node.attribute)
        if attribute.ints:
            attribute.ints[chance.randrange(len(attribute.ints))] = chance.choice(odd)
        else:
            node.attribute.remove(attribute)
    elif way < 0.7 and constants:
        values = onnx.numpy_helper.to_array(tensor := chance.choice(constants)).copy()
        values.flat[chance.randrange(values.size)] = chance.choice(odd)
        tensor.raw_data = values.tobytes()
    elif way < 0.85:
        node.input[chance.randrange(len(node.input))] = other.output[-1]
    else:
        node.op_type = chance.choice(
            [each.op_type for each in graph.node if len(each.input) == len(node.input)]
        )


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_changed_model_is_refused_or_agrees_with_onnx_runtime(path, sample):
    (make, data), chance, agreed, count = SAMPLES[sample], random.Random(0), 0, 1200
    content, feeds = jn.formats.onnx.write(net := make()), data(net)
    for trial in range(count):
        change((model := onnx.load_from_string(content)).graph, chance)
        if outcome(path, model.SerializeToString(), jn.load) is None:
            continue
        try:
            expected = peer.run(path, feeds)
        except Exception:  # the change has left no valid model to compare with
            continue
        # A change may have the model divide by its own rounding errors.
        nudged = peer.run(path, {k: x + (x * 1e-6).astype(x.dtype) for k, x in feeds.items()})
        if all(
            np.abs(y - nudged[k]).max() <= 1e-4 * np.abs(y).max() < np.inf
            for k, y in expected.items()
        ):
            errors = peer.errors_of(peer.reading_of(path), feeds, expected)
            assert max(errors.values()) < 1e-3, (trial, errors)
            agreed += 1
    assert agreed > count / 30


def test_a_norm_that_onnx_does_not_define_is_not_taken_for_another(tmp_path):
    text = "(float[N, 2] x) => (float[] y) { y = LpNormalization<p=3>(x) }"
    with pytest.raises(jn.FormatError, match="its p is 3"):
        jn.load(peer.written(tmp_path / "m.onnx", text))
