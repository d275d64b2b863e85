"""What `help()` shows: each public name explains its arguments, and has an example that runs.

An argument is explained if the text outside the examples has its name in backticks. Examples are
doctests that may assume `jn` and `np`. Each docstring's examples run in an empty folder.
"""

import doctest
import importlib
import inspect
import pydoc
import re
import tempfile

import numpy as np
import pytest

import jitnet as jn
from jitnet.layers.activation import NAMES
from tests.manual.names import MODULES, RETURNED_TYPES, is_ours, is_public

DOWNLOADS = [jn.datasets.fashion_mnist, jn.TextModel]
EXTRAS = {"jitnet.plot": "matplotlib", "jitnet.sklearn": "sklearn"}


@pytest.fixture(params=[f"jitnet{suffix}" for suffix in MODULES])
def public(request):
    """The classes and functions of one public module."""
    if request.param in EXTRAS:
        pytest.importorskip(EXTRAS[request.param])
    module = importlib.import_module(request.param)
    things = [thing for name in module.__all__ if callable(thing := getattr(module, name))]
    assert things
    return things + RETURNED_TYPES if module is jn else things


def methods_of(things):
    """Yield the public methods and properties of classes, each with the docstring that it shows.

    An override without a docstring shows that of the method that it overrides.
    """
    for cls in filter(inspect.isclass, things):
        docs = {}
        for base in filter(is_ours, reversed(cls.__mro__)):
            for name in filter(is_public, vars(base)):
                member = getattr(base, name)
                function = member.fget if isinstance(member, property) else member
                if inspect.isroutine(function) and is_ours(function):
                    docs[name] = function.__doc__ or docs.get(name)
                    yield function, docs[name]


def examples_in(doc):
    return doctest.DocTestParser().get_examples(doc or "")


def unexplained(thing, doc):
    is_built_in = inspect.isclass(thing) and not is_ours(thing.__init__)
    if is_built_in or thing in RETURNED_TYPES:
        return []
    text = "".join(part for part in doctest.DocTestParser().parse(doc) if isinstance(part, str))
    names = [name for name in inspect.signature(thing).parameters if name != "self"]
    return [name for name in names if not re.search(rf"`{name}`|`\w+\[{name}\]`", text)]


def faults_of(thing, doc):
    if not doc:
        return [f"{thing.__qualname__} has no docstring"]
    faults = [f"does not explain `{name}`" for name in unexplained(thing, doc)]
    if not doc.splitlines()[0].endswith("."):
        faults.append("has no whole first line")
    return [f"{thing.__qualname__} {fault}" for fault in faults]


def test_classes_and_functions_explain_their_arguments(public):
    assert not [fault for thing in public for fault in faults_of(thing, thing.__doc__)]


def test_methods_explain_their_arguments(public):
    assert not {fault for method, doc in methods_of(public) for fault in faults_of(method, doc)}


def test_classes_and_functions_have_examples_that_are_not_skipped(public):
    def has_one(thing):
        skips = [doctest.SKIP in example.options for example in examples_in(thing.__doc__)]
        return skips and (thing in DOWNLOADS or not any(skips))

    assert not [thing.__qualname__ for thing in public if not has_one(thing)]


def test_a_name_in_an_example_explains_nothing():
    def scale(x, *, factor):
        """Scale `x`.

        >>> scale(1, factor=2)  # `factor`
        """

    assert unexplained(scale, scale.__doc__) == ["factor"]


def test_inherited_methods_and_properties_are_found():
    found = {method.__name__ for method, _ in methods_of([jn.Net])}
    assert {"predict", "from_graph", "classes", "backward"} <= found


def test_help_shows_the_constructor_before_the_docstring():
    page = pydoc.plaintext.document(jn.Dense)
    assert re.search(r"\bDense\(.*units.*activation.*init.*bias.*A fully connected", page, re.S)


def test_activation_lists_every_name():
    assert set(NAMES) <= set(re.findall(r"\w+", jn.Activation.__doc__))


@pytest.mark.manual
def test_examples_run(public, tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    methods = [method for method, _ in methods_of(public)]
    docs = {thing.__qualname__: thing.__doc__ for thing in public + methods if thing.__doc__}
    runner, report = doctest.DocTestRunner(verbose=False), []
    for name, doc in docs.items():
        monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
        examples = doctest.DocTestParser().get_doctest(doc, {"jn": jn, "np": np}, name, None, None)
        runner.run(examples, out=report.append)
        pyplot.close("all")
    assert runner.tries
    assert not runner.failures, "".join(report)
