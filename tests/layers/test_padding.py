from functools import partial

import pytest

import jitnet as jn


@pytest.mark.parametrize("kind", [partial(jn.Conv, 2), jn.MaxPool, jn.AvgPool])
def test_valid_means_no_padding(kind, tmp_path):
    nets = [jn.Net((7, 6, 1), [kind(3, stride=2, pad=pad)], seed=0) for pad in ("valid", 0)]
    assert nets[0].output_shape[:2] == (3, 2)
    assert repr(nets[0]) == repr(nets[1])
    assert nets[0].layers[0].config() == nets[1].layers[0].config()
    jn.save(nets[0], tmp_path / "net.safetensors")
    assert b"valid" not in (tmp_path / "net.safetensors").read_bytes()
    assert repr(jn.load(tmp_path / "net.safetensors")) == repr(nets[1])
