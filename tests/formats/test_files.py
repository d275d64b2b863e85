import errno
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import jitnet as jn
from tests.formats import nets

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's modes, links and limits")


@pytest.mark.parametrize("suffix", [".safetensors", ".json", ".JSON"])
def test_load_goes_by_content_and_takes_a_trainers_net(tmp_path, suffix):
    net = jn.Net(2, [jn.Dense(3)], loss="mse")
    jn.save(jn.Trainer(net, jn.SGD(0.1)), str(tmp_path / f"modèle{suffix}"))
    renamed = (tmp_path / f"modèle{suffix}").rename(tmp_path / "model.zip")
    assert np.array_equal(jn.load(renamed, input_shape=2).params, net.params)
    with pytest.raises(jn.FormatError, match=r"takes \(2,\), but input_shape is \(3,\)"):
        jn.load(renamed, input_shape=3)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_net_of_fixed_steps_takes_its_own_input_shape(path, is_named):
    x = jn.Input(2, steps=3)
    jn.save(jn.Net.from_graph({"x": x} if is_named else x, jn.Dense(1)(x)), path)
    right, wrong = ({"x": shape} if is_named else shape for shape in [(3, 2), (4, 2)])
    assert jn.load(path, input_shape=right).input_shape == right
    with pytest.raises(jn.FormatError, match=r"takes .*\(3, 2\)"):
        jn.load(path, input_shape=wrong)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (pickle.dumps([1]), "a pickle"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"x,y\n1,2\n", "not a jitnet, ONNX, ConvNetJS or DL4J model"),
        (b"[1, 2]", "no ConvNetJS model"),
        (b'{"layers": [{"layer_', "truncated or damaged"),
        (b'{"confs": []}', "DL4J configuration"),
        (nets.zipped({"notes.txt": b""}), "no configuration.json"),
        (nets.zipped({"model/data.pkl": b""}), "a PyTorch file.*onnx"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "a PyTorch file"),
        (b"//" + b" " * 5000 + b'\nnet.fromJSON({"layers": []});', "fromJSON.*cut that argument"),
        (b'"use strict";\nnet.fromJSON({"layers": []});', "cut that argument out"),
        (safetensors.numpy.save({"a": np.zeros(1)}), "without jitnet's description"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(jn.FormatError, match=f"model.safetensors: .*{message}"):
        jn.load(path)
    with pytest.raises(jn.FormatError, match=r"model\.safetensors"):
        jn.load_trainer(path)


def test_bad_arguments(path, tmp_path):
    net = nets.small()
    with pytest.raises(ValueError, match=r"model\.h5: its suffix must be"):
        jn.save(net, tmp_path / "model.h5")
    with pytest.raises(TypeError, match="a Net, a Trainer or a Predictor, then a path"):
        jn.save(path, net)
    with pytest.raises(FileNotFoundError, match=r"nowhere.*model\.json"):
        jn.save(net, tmp_path / "nowhere" / "model.json")
    with pytest.raises(FileNotFoundError):
        jn.load(path)
    with pytest.raises(TypeError, match="path must be"):
        jn.load(0)
    with pytest.raises(TypeError, match="custom must be a dict"):
        jn.load(path, custom=[jn.Dense])
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        jn.save(nets.small(), path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


@posix
def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(path):
    path.write_bytes(b"old")
    script = (
        "import resource, signal, sys, jitnet as jn\n"
        "net = jn.Net(100, [jn.Dense(100)])\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "jn.save(net, sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-B", "-c", script, path]).returncode < 0
    assert sorted(file.stat().st_size for file in path.parent.iterdir()) == [3, 1000]
    assert path.read_bytes() == b"old"


@posix
def test_saving_keeps_a_link_and_the_mode(path, tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    path.symlink_to(target)
    jn.save(nets.small(), path)
    assert path.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert jn.load(target).input_shape == (4,)
