"""Models by name, from a stand-in for the hub, and from the cache with the network off."""

import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

import jitnet as jn
from tests.formats.huggingface.tiny import WIDTH
from tests.reference.compare import assert_close
from tests.text.folders import TEXTS, WORDS, add_modules, drawn, encoder, write_json

NAME, COMMIT = "someone/tiny", "0123456789" * 4


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def snapshot(tmp_path, monkeypatch):
    """Where the model would be in an empty cache. No request can leave."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models--someone--tiny" / "snapshots" / COMMIT


@pytest.fixture
def remote(tmp_path, snapshot, monkeypatch):
    folder = tmp_path / "remote"

    def download(name, allow_patterns, revision=COMMIT, **options):
        assert (name, revision) == (NAME, COMMIT)
        for each in names_in(folder) & set(allow_patterns):
            (snapshot / each).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / each, snapshot / each)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    encoder(folder)
    return folder


@pytest.mark.parametrize("older", [False, True])
def test_only_the_files_that_are_read_come(remote, snapshot, rng, older):
    dense = "Dense", {"out_features": 3}, drawn(rng, linear_weight=(3, WIDTH), linear_bias=3)
    add_modules(remote, ("Pooling", {}), dense, ("Normalize",))
    (remote / "vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    if older:
        (remote / "tokenizer.json").unlink()
    needed = names_in(remote) - (set() if older else {"vocab.txt"})
    for name in ("pytorch_model.bin", "onnx/config.json", "2_Dense/pytorch_model.bin", "data.json"):
        write_json(remote / name, {})
    assert_close(jn.TextModel(NAME).embed(TEXTS), jn.TextModel(remote).embed(TEXTS))
    assert names_in(snapshot) == needed


def test_shards_come(remote):
    right = jn.TextModel(remote).embed(TEXTS)
    (remote / "model.safetensors").rename(remote / "part.safetensors")
    write_json(remote / "model.safetensors.index.json", {"weight_map": {"a": "part.safetensors"}})
    assert_close(jn.TextModel(NAME).embed(TEXTS), right)


def test_a_refused_family_is_not_downloaded(remote, snapshot):
    write_json(remote / "config.json", {"model_type": "t5"})
    with pytest.raises(jn.FormatError, match=f"{NAME}: .*t5"):
        jn.TextModel(NAME)
    assert names_in(snapshot) == {"config.json"}


def test_pickled_weights(remote):
    (remote / "model.safetensors").rename(remote / "pytorch_model.bin")
    with pytest.raises(jn.FormatError, match=r"no model\.safetensors.*save_pretrained"):
        jn.TextModel(NAME)


def test_offline_it_needs_the_cache(snapshot):
    with pytest.raises(ConnectionError, match=r"cannot be reached\. Connect once"):
        jn.TextModel(NAME)
    snapshot.parent.mkdir(parents=True)
    encoder(snapshot)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(COMMIT)
    assert_close(jn.TextModel(NAME).embed(TEXTS), jn.TextModel(snapshot).embed(TEXTS))


@pytest.mark.parametrize(
    ("kind", "status", "raised", "message"),
    [
        (errors.RepositoryNotFoundError, 401, FileNotFoundError, "Check its spelling"),
        (errors.GatedRepoError, 403, PermissionError, "Accept its terms"),
        (errors.HfHubHTTPError, 503, ConnectionError, "cannot be reached"),
    ],
)
def test_the_hubs_refusals(monkeypatch, kind, status, raised, message):
    def refuse(*args, **options):
        raise kind("no", response=SimpleNamespace(status_code=status, headers={}, request=None))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(raised, match=message):
        jn.TextModel(NAME)


def test_a_path_that_is_no_folder(tmp_path):
    for path in (tmp_path / "absent", str(tmp_path / "absent"), "./absent", "a/b/c"):
        with pytest.raises(FileNotFoundError, match="There is no folder"):
            jn.TextModel(path)
    jn.save(jn.Net(2, [jn.Dense(1)]), tmp_path / "net.safetensors")
    with pytest.raises(NotADirectoryError, match=r"use jn\.Predictor"):
        jn.TextModel(tmp_path / "net.safetensors")
