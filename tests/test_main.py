import os
import re
import subprocess
import sys

import pytest

import jitnet as jn
from jitnet.__main__ import DEMOS, main
from jitnet.runtime.native import cache, target


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_the_digits_demo_ends_with_its_accuracy():
    result = python("-m", "jitnet", "demo")
    assert (result.returncode, result.stderr) == (0, "")
    assert float(re.search(r"\ntest accuracy (\d\.\d{3})\n$", result.stdout)[1]) >= 0.97


def test_the_fashion_demo_runs_on_images_of_its_shape(monkeypatch, capsys):
    (x, y), _ = jn.datasets.digits()
    data = (15 * x[:100]).repeat(4, axis=1).repeat(4, axis=2)[:, 2:30, 2:30], y[:100]
    with_digits = DEMOS["fashion-mnist"]._replace(load=lambda: (data, data))
    monkeypatch.setitem(DEMOS, "fashion-mnist", with_digits)
    assert main(["demo", "fashion-mnist", "--epochs", "1", "--seed", "3"]) == 0
    assert re.search(
        r"100 images, epochs: 1.*sneaker.*test accuracy", capsys.readouterr().out, re.S
    )


def test_missing_data_is_one_line_and_a_failure(monkeypatch, capsys):
    def load():
        raise OSError("Could not download it.")

    monkeypatch.setitem(DEMOS, "digits", DEMOS["digits"]._replace(load=load))
    assert (main(["demo"]), capsys.readouterr().err) == (1, "jitnet: Could not download it.\n")


@pytest.mark.parametrize("argv", [[], ["train"], ["demo", "cifar"], ["demo", "--epochs", "0"]])
def test_bad_arguments_get_the_usage(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert "usage: python -m jitnet" in capsys.readouterr().err


def test_info():
    lines = python("-m", "jitnet", "info", NUMBA_NUM_THREADS="3", NUMBA_THREADING_LAYER="workqueue")
    facts = dict(re.split(r"\s{2,}", line, maxsplit=1) for line in lines.stdout.splitlines())
    assert (facts["jitnet"], facts["cache folder"]) == (jn.__version__, str(cache.folder()))
    assert (facts["threads"], facts["threading layer"]) == ("3", "workqueue")
    assert f"({target.LANES} float32 values)" in facts["vector width"]


def test_warmup_fails_if_it_cannot_keep_its_work(tmp_path):
    (tmp_path / "file").touch()
    result = python("-m", "jitnet", "warmup", NUMBA_CACHE_DIR=str(tmp_path / "file"))
    assert result.returncode == 1
    assert re.fullmatch("jitnet: Cannot write to .* set NUMBA_CACHE_DIR .*\n", result.stderr)


USE_EVERYTHING = """
import numpy as np
import jitnet as jn
from jitnet.kernels.activations import ACTIVATIONS

layers = [
    jn.Standardize(), jn.Rescale(0.5), jn.Conv(16, 5, pad=2, activation="relu"), jn.MaxPool(2),
    jn.Residual([jn.Conv(16, 3, pad=1), jn.BatchNorm(), jn.Conv(16, 3, pad=1, groups=16)]),
    jn.LayerNorm(), jn.LRN(3), jn.Maxout(2), jn.Dropout(0.1), jn.Upsample(2), jn.Crop(1),
    jn.AvgPool(2), jn.GlobalAvgPool(), *map(jn.Activation, ACTIVATIONS), jn.Dense(3),
]
x, y = np.random.default_rng(0).random((400, 16, 16, 3), np.float32), np.arange(400) % 3
net = jn.Net((16, 16, 3), layers, loss="cross_entropy", seed=0)
for images in (x, (2 * x).astype(np.uint8)):
    trainer = jn.Trainer(net, jn.Adam(), clip_norm=1, augment=jn.Augment(shift=1, flip=True))
    trainer.fit(images, y, validation=(images, y))
    jn.Predictor(net).predict(images)

optimizers = jn.SGD, jn.Nesterov, jn.AdamW, jn.Adamax, jn.NAdam, jn.Adagrad, jn.Adadelta, jn.RMSprop
unnamed = jn.losses.Poisson(log_input=True), jn.losses.Quantile([0.1, 0.9])
for number, loss in enumerate([*jn.losses.NAMED, *unnamed]):
    net = jn.Net(768, [jn.Dense(6, activation="softmax")], loss=loss, seed=0)
    shape = net.loss.target_shape((6,))
    jn.Trainer(net, optimizers[number % len(optimizers)]()).fit(x, shape and np.eye(*shape)[y])
"""


@pytest.mark.slow
def test_after_warmup_nothing_compiles(tmp_path):
    def cached():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    warmup = python("-m", "jitnet", "warmup", NUMBA_CACHE_DIR=str(tmp_path), NUMBA_NUM_THREADS="1")
    assert warmup.returncode == 0, warmup.stderr
    filled = cached()
    assert warmup.stdout.startswith(f"{len(filled)} kernel builds")
    use = python("-c", USE_EVERYTHING, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_NUM_THREADS="2")
    assert use.returncode == 0, use.stderr
    assert cached() == filled


SERVE = """
import sys, numpy as np, jitnet as jn
predictor = jn.Predictor(jn.load(sys.argv[1]))
for rows in (1, 7, 300, 5000):
    predictor.classify(np.ones((rows, 30)))
"""


@pytest.mark.slow
def test_warmup_of_a_model_compiles_what_serving_it_needs_and_no_more(tmp_path):
    layers, model = [jn.Dense(300, activation="tanh"), jn.Dense(3)], str(tmp_path / "m.safetensors")
    jn.save(jn.Net(30, layers, loss="cross_entropy"), model)
    place = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert python("-m", "jitnet", "warmup", model, NUMBA_NUM_THREADS="1", **place).returncode == 0
    filled = {path.name for path in tmp_path.rglob("jitnet.*")}
    assert filled and not [name for name in filled if "conv" in name or "backward" in name]
    assert python("-c", SERVE, model, NUMBA_NUM_THREADS="2", **place).returncode == 0
    assert {path.name for path in tmp_path.rglob("jitnet.*")} == filled


def test_warmup_takes_the_options_of_load(tmp_path, capsys):
    jn.save(jn.Net((4, 3, 2), [jn.Dense(1)]), model := str(tmp_path / "m.safetensors"))
    assert main(["warmup", model, "--options", '{"input_shape": [4, 3, 2]}']) == 0
    for options, error in [('{"input_shape": 7}', "input_shape is (7,)"), ('{"sr": 1}', "'sr'")]:
        assert main(["warmup", model, "--options", options]) == 1
        assert error in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["warmup", model, "--options", "sr=1"])
    assert "expected a JSON object" in capsys.readouterr().err


def test_warmup_names_a_bad_model(tmp_path, capsys):
    (tmp_path / "model").write_text("hello")
    assert main(["warmup", str(tmp_path / "model")]) == 1
    assert "model: it is not a jitnet" in capsys.readouterr().err
