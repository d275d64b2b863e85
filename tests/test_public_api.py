"""The public names exist."""

import importlib

import pytest

MODULES = ["", ".losses", ".schedules", ".datasets", ".formats", ".formats.convnetjs"]
MODULES += [".plot", ".sklearn"]
EXTRAS = {".plot": "matplotlib", ".sklearn": "sklearn"}
SPECIAL_METHODS = ("__call__", "__getitem__", "__iter__", "__len__", "__array__")


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("jitnet")


def is_public(name):
    return not name.startswith("_") or name in SPECIAL_METHODS


@pytest.mark.parametrize("suffix", MODULES)
def test_every_exported_name_exists(suffix):
    if suffix in EXTRAS:
        pytest.importorskip(EXTRAS[suffix])
    module = importlib.import_module(f"jitnet{suffix}")
    assert module.__all__
    assert not [name for name in module.__all__ if not hasattr(module, name)]
