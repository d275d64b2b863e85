import json
import sys
from types import SimpleNamespace

import pytest

from jitnet.support.extras import require


def test_an_installed_module_is_returned():
    assert require("json", "plot") is json


def test_a_missing_module_names_its_package_and_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match=r'pip install scikit-learn.*"\.\[sklearn\]"'):
        require("sklearn", "sklearn")


def test_a_broken_module_keeps_its_own_error(tmp_path, monkeypatch):
    (tmp_path / "half_installed.py").write_text("import its_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="its_missing_dependency"):
        require("half_installed", "plot")


def test_the_rewritten_tokenizers_is_refused_with_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", SimpleNamespace(__version__="1.0.1"))
    with pytest.raises(ImportError, match=r'tokenizers 1\.0\.1.*pip install "tokenizers<1"'):
        require("tokenizers", "text")
