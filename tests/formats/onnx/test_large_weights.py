"""Large weights stay in their files until a net asks for them, one at a time."""

import gc
import io
import re
from pathlib import Path

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats.onnx.reader import file as model_file
from jitnet.formats.onnx.reader.model import read
from tests.formats.onnx import peer
from tests.formats.onnx.peer import onnx
from tests.formats.onnx.test_operators import normal

STATUS = Path("/proc/self/status")
on_linux = pytest.mark.skipif(not STATUS.exists(), reason="it reads Linux's account of memory")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def store(path, way):
    """Move the weights to one of the places where a file may have them."""
    model = onnx.load(path)
    for tensor in model.graph.initializer if way == "float_data" else ():
        tensor.float_data[:] = onnx.numpy_helper.to_array(tensor).ravel()
        tensor.ClearField("raw_data")
    while way == "nodes" and model.graph.initializer:
        tensor = model.graph.initializer.pop()
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        )
    options = {"all_tensors_to_one_file": way == "one file", "location": "model.data"}
    onnx.save(model, path, save_as_external_data="file" in way, **options)
    return path


def two_products(path, w, v):
    text = """(float[N, 2, 5, 15] x) => (float[] y) {
        p = MaxPool <kernel_shape = [1, 1]> (x) f = Flatten(p) h = Gemm <transB = 1> (f, w)
        y = MatMul(h, v)
    }"""
    return peer.written(path, text, w=w, v=v)


@pytest.mark.parametrize("way", ["inside", "float_data", "nodes", "one file", "a file each"])
def test_wherever_they_are_stored(path, way, monkeypatch):
    monkeypatch.setattr(model_file, "MOST_MAPS", 2)
    store(two_products(path, normal(130, 150), normal(130, 140)), way)
    peer.assert_agrees(path, {"x": normal(3, 2, 5, 15)})


def test_from_a_stream_that_cannot_be_mapped(path):
    two_products(path, normal(130, 150), normal(130, 140))
    blueprint = read(io.BytesIO(path.read_bytes()), str(path), None, []).blueprint
    assert np.array_equal(jn.Net._from_blueprint(blueprint).params, jn.load(path).params)


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("rows", [3, 300])
def test_a_supply_says_how_narrow_its_numbers_are(path, kind, rows):
    text = """(float[N, 200] x) => (float[] y, float[] z) {
        wide = Cast <to = 1> (w) t = Transpose(wide) y = MatMul(x, t)
        thirds = Div(t, three) z = MatMul(x, thirds)
    }"""
    model = onnx.load(peer.written(path, text, three=3.0))
    w = normal(rows, 200).astype(kind)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, path)
    with open(path, "rb") as file:
        plain, thirds = read(file, str(path), None, []).blueprint.supplies.values()
        assert plain["W"].stored_as == (kind if "16" in kind else "float32")
        assert np.array_equal(plain["W"].values((200, rows)), w.T.astype(np.float32))
        assert thirds["W"].stored_as == "float32"
        assert np.array_equal(thirds["W"].values((200, rows)), w.T.astype(np.float32) / 3)


def test_matrices_are_shared_only_if_they_are_equal_throughout(path):
    text = "(float[N, 150] x) => (float[] y) { a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w) }"
    u = normal(150, 150)
    v = u.copy()
    v[-1, -1] += 1
    net = peer.assert_agrees(peer.written(path, text, u=u, v=v, w=u), {"x": normal(2, 150)})
    assert net.params.size == 2 * u.size


@pytest.mark.parametrize("reader", [jn.load, jn.Predictor])
def test_bad_ones_are_refused(path, reader):
    w, v = normal(130, 150), normal(130, 140)
    content = two_products(path, w, v).read_bytes()
    path.write_bytes(content[: len(content) // 3])
    with pytest.raises(jn.FormatError, match="not a valid ONNX model"):
        reader(path)
    model = onnx.load_from_string(content)
    model.graph.initializer[1].dims[1] += 1
    onnx.save(model, path)
    with pytest.raises(jn.FormatError, match="The tensor 'v'"):
        reader(path)
    v[-1, -1] = np.nan
    with pytest.raises(jn.FormatError, match="a weight that is NaN"):
        reader(two_products(path, w, v))


@on_linux
@pytest.mark.parametrize("reader", [jn.load, jn.Predictor])
def test_no_file_stays_mapped(path, reader):
    store(two_products(path, normal(130, 150), normal(130, 140)), "one file")
    gc.disable()
    try:
        model = reader(path)
        assert str(path.parent) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()
    assert model.predict(normal(2, 5, 15, 2)).shape == (2, 140)


def resident_bytes(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", STATUS.read_text())[1])


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("way", ["inside", "one file"])
@pytest.mark.parametrize("reader", [jn.load, jn.Predictor])
def test_a_transformer_is_held_little_more_than_once(path, way, reader):
    net = jn.Net(jn.Input(384, steps=4), [jn.TransformerBlock(4) for _ in range(6)], seed=0)
    jn.save(net, path)
    x = normal(1, 4, 384)
    reader(store(path, way)).predict(x)  # so that all is imported and compiled
    try:
        Path("/proc/self/clear_refs").write_text("5")  # which forgets the peak so far
    except OSError:
        pytest.skip("this system does not let a process reset its peak")
    before = resident_bytes("VmRSS")
    found = reader(path).predict(x)
    assert resident_bytes("VmHWM") - before < 1.7 * net.params.nbytes
    np.testing.assert_allclose(found, net.predict(x), atol=1e-4)
