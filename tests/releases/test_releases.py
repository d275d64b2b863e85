"""What each release pickled opens whole, and a seed gives the net that it gave then."""

import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jitnet as jn
from tests.reference import assert_close
from tests.releases import models, samples
from tests.releases.record import opened

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
PICKLES = [path for folder in RELEASES for path in sorted(folder.glob("*.pickle"))]
MODELS = [
    path for folder in RELEASES for path in sorted(folder.glob("models/*")) if path.suffix != ".npz"
]
FIRST_LAYERS = """Activation AvgPool BatchNorm Conv Crop Dense Dropout GlobalAvgPool LRN LayerNorm
    MaxPool Maxout Pad Rescale Reshape Residual Standardize Upsample"""

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


def assert_whole(path, thing):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    for got, wanted in zip(samples.results_of(path.stem, thing), expected, strict=True):
        if isinstance(wanted, str):
            assert got == wanted
        else:
            assert_close(np.ravel(got), wanted)


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_pickle_opens_whole_and_survives_another_round(path):
    thing = pickle.loads(path.read_bytes())
    for again in (pickle.loads(pickle.dumps(thing)), copy.deepcopy(thing), thing):
        assert_whole(path, again)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_a_model_predicts_and_trains_as_it_did_and_survives_another_round(path, tmp_path):
    thing = opened(path)
    rounds = [thing, pickle.loads(pickle.dumps(thing))]
    if path.suffix == ".safetensors":
        jn.save(thing, tmp_path / path.name)
        rounds.append(opened(tmp_path / path.name))
    with np.load(path.with_name("expected.npz")) as recorded:
        expected = [recorded[key] for key in recorded if key.startswith(f"{path.name}.")]
    for again in rounds:
        for got, wanted in zip(models.results_of(path.stem, again), expected, strict=True):
            if isinstance(got, str):
                assert got == wanted
            else:
                assert_close(np.asarray(got), wanted)


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_an_estimator_kept_by_joblib_opens_whole(folder, mmap_mode):
    path = folder / "classifier.joblib"
    assert_whole(path, pytest.importorskip("joblib").load(path, mmap_mode))


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", samples.SEEDED)
def test_a_seed_gives_the_same_weights_masks_and_order(folder, name):
    results = samples.seeded_results(samples.SEEDED[name]())
    with np.load(folder / "seeded.npz") as expected:
        np.testing.assert_array_equal(results["first"], expected[f"{name}.first"])
        for key, values in results.items():
            assert_close(values, expected[f"{name}.{key}"])


def test_nothing_pickled_depends_on_the_cpu():
    script = "import pickle, sys; print(*pickle.load(sys.stdin.buffer).predict([1, 2, 3]))"
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(jn.Net(3, [jn.Rescale(2, 1)])),
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
    )
    assert printed.split() == [b"3.0", b"5.0", b"7.0"]


def test_the_first_release_is_pinned_with_every_layer():
    assert {"net", "trainer", "predictor", "classifier", "regressor"} <= {
        path.stem for path in PICKLES if path.parent.name == "0.1.0"
    }
    printed = repr(samples.image_net())
    assert not [name for name in FIRST_LAYERS.split() if f"{name}(" not in printed]


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_every_public_class_is_found_and_every_kind_of_layer_opens_whole(folder):
    layers, classes = pickle.loads((folder / "every_class.pkl").read_bytes())
    assert len(layers) > 15 and all(isinstance(each, type) for each in classes)
    for call, layer, arrays in layers:
        assert repr(layer) == repr(eval(call, dict(vars(jn))))
        assert {
            name: view.tolist() for name, view in (layer.params | layer.state).items()
        } == arrays
