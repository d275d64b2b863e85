import io
import json
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import jitnet as jn
from jitnet.formats.native import container, models
from tests.formats import nets

LONG = np.arange(3 * (container.PIECE_VALUES + 1))
TENSORS = {
    **{name: np.arange(3).astype(dtype) for name, dtype in container.DTYPES.items()},
    "several pieces": LONG.astype(np.float32),
    "transposed": LONG.reshape(3, -1).T,
    "big-endian": np.arange(5, dtype=">f8"),
    "scalar é": np.array(2.5),
    "nothing": np.zeros((2, 0)),
}


def assert_all_tensors(found):
    assert set(found) == set(TENSORS)
    for name, array in TENSORS.items():
        expected = array.astype(array.dtype.newbyteorder("<"))
        np.testing.assert_array_equal(found[name], expected, strict=True)


def test_the_safetensors_package_reads_what_is_written():
    assert_all_tensors(safetensors.numpy.load(nets.packed({}, TENSORS)))


def test_what_the_safetensors_package_writes_is_read(path):
    path.write_bytes(nets.packed({"a": 1}, TENSORS))
    with safetensors.safe_open(path, "np") as file:
        content = safetensors.numpy.save(safetensors.numpy.load_file(path), file.metadata())
    description, stored = container.read(io.BytesIO(content))
    assert description["a"] == 1
    assert_all_tensors({name: tensor.read() for name, tensor in stored.items()})


def test_a_tensor_is_read_into_any_strides():
    _, stored = container.read(io.BytesIO(nets.packed({}, TENSORS)))
    out = np.zeros((3, LONG.size // 3), LONG.dtype)
    stored["transposed"].read(out=out.T)
    assert np.array_equal(out.ravel(), LONG)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"dtype": "BF16"}, "impossible"),
        ({"shape": [-1, -2]}, "impossible"),
        ({"shape": [2] + [1] * 64}, "impossible"),
        ({"data_offsets": [8]}, "impossible"),
        ({"shape": [2**40]}, "does not fit"),
        ({"data_offsets": [0, 8]}, "overlap"),
        ({"shape": [2**40], "data_offsets": [8, 8 + 2**42]}, "truncated"),
    ],
)
def test_a_false_header_is_refused(path, entry, message):
    content = nets.packed({}, dict.fromkeys("ab", np.zeros(2, np.float32)))
    header = json.loads(content[8:-16])
    header["b"] |= entry
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[-16:])
    with pytest.raises(jn.FormatError, match=message):
        jn.load(path)


@pytest.mark.parametrize(("tail", "message"), [(b"", "cut short"), (b"\1", "overwritten")])
def test_a_file_that_changes_after_its_check_is_refused(tail, message):
    file = io.BytesIO(nets.packed({}, {"a": np.zeros(2)}))
    _, stored = container.read(file)
    file.truncate(file.seek(-1, os.SEEK_END))
    file.write(tail)
    with pytest.raises(ValueError, match=message):
        stored["a"].read()


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_pipe_is_read(path):
    net = nets.small()
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[nets.packed(*models.describe(net))])
    writer.start()
    assert np.array_equal(jn.load(path).params, net.params)
    writer.join()


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def large_trainer():
    """It has 16 MiB of weights, and twice that of moments."""
    trainer = jn.Trainer(jn.Net(2048, [jn.Dense(2048)], loss="mse"), jn.Adam())
    trainer.apply_gradients()
    return trainer


@pytest.mark.slow
def test_saving_holds_no_copy_of_the_model(path):
    trainer = large_trainer()
    assert peak_bytes(lambda: jn.save(trainer, path)) < 2 << 20
    assert peak_bytes(lambda: jn.Checkpoint(path).on_epoch_end(trainer, {})) < 2 << 20


def test_loading_takes_no_more_than_building(path):
    jn.save(large_trainer(), path)
    building = peak_bytes(lambda: jn.Net(2048, [jn.Dense(2048, init=0.0)]))
    assert peak_bytes(lambda: jn.load_trainer(path)) < building + (32 << 20) + (2 << 20)


SHORT_OF_MEMORY = """
import resource, sys, jitnet as jn
net = jn.Net(4096, [jn.Dense(4096, init=0.01)])  # 64 MiB
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (30 << 20),) * 2)
jn.save(net, sys.argv[1])
try:
    jn.load(sys.argv[1])
except MemoryError:
    print("MemoryError")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_with_no_room_for_a_copy_saving_works_and_loading_says_so(path):
    done = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, path], capture_output=True)
    assert done.stdout == b"MemoryError\n", done.stderr
    assert np.all(jn.load(path).layers[0].params["W"] != 0)
