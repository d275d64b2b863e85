"""What is public stays: a change that would break a caller fails here, and an addition does not.

`public_api.txt` records the names and signatures that callers may rely on. To add new ones to it,
run `python -m tests.test_public_api`, which refuses to record a breaking change.
"""

import argparse
import ast
import importlib
import inspect
from inspect import Parameter
from pathlib import Path

import pytest

from jitnet import __main__ as command_line

RECORD = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".losses", ".schedules", ".datasets", ".formats", ".formats.convnetjs"]
MODULES += [".plot", ".sklearn"]
RETURNED_TYPES = ["jitnet.gradient.Gradient"]  # callers never import these, but use them
SPECIAL_METHODS = ("__call__", "__getitem__", "__iter__", "__len__", "__array__")
POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
READABLE, WRITABLE = "readable", "writable"


# Describing the package


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("jitnet")


def is_public(name):
    return not name.startswith("_") or name in SPECIAL_METHODS


def signature_text(function, skip=0):
    """Leave out annotations, which bind no caller. A default that is no literal is an Ellipsis."""
    parameters = []
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        default = parameter.default
        if default is not Parameter.empty:
            try:
                default = ast.literal_eval(repr(default))
            except (SyntaxError, ValueError):
                default = ...
        parameters.append(parameter.replace(annotation=Parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def attributes_set_by(cls):
    """Yield the names that a class annotates, or that its methods assign on `self`."""
    yield from vars(cls).get("__annotations__", ())
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if assigned and getattr(node.value, "id", None) == "self":
            yield node.attr


def members_of(cls):
    members = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        members = dict.fromkeys(filter(is_public, attributes_set_by(base)), READABLE) | members
        for name, member in vars(base).items():
            if not is_public(name):
                continue
            if isinstance(member, property):
                members[name] = WRITABLE if member.fset else READABLE
            elif isinstance(member, classmethod | staticmethod):
                members[name] = signature_text(getattr(cls, name))
            elif not inspect.isfunction(method := getattr(base, name)):
                members[name] = READABLE
            elif is_ours(method):  # scikit-learn adds some of its own
                members[name] = signature_text(method, skip=1)
    return members


def describe_class(name, cls):
    made_by_us = is_ours(cls.__init__)
    yield name, signature_text(cls.__init__, skip=1) if made_by_us else READABLE
    yield from ((f"{name}.{member}", kind) for member, kind in members_of(cls).items())
    for base in cls.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in ("Layer", "Loss", "Callback"):
            yield f"{name} is {base.__name__}", READABLE


def describe_module(path):
    module = importlib.import_module(path)
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.isclass(thing):
            yield from describe_class(f"{path}.{name}", thing)
        else:
            yield f"{path}.{name}", signature_text(thing) if callable(thing) else READABLE


def describe_parser(parser, prefix):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from describe_parser(command, f"{prefix} {name}")
        else:
            value = "" if action.nargs == 0 else " VALUE"
            words = [flag + value for flag in action.option_strings] or action.choices or ["VALUE"]
            yield from ((f"{prefix} {word}", READABLE) for word in words)
    if not any(action.required for action in parser._actions):
        yield prefix, READABLE


def describe():
    api = dict(describe_parser(command_line._parser(), "python -m jitnet"))
    for suffix in MODULES:
        api.update(describe_module(f"jitnet{suffix}"))
    for path in RETURNED_TYPES:
        module, _, name = path.rpartition(".")
        api.update(describe_class(path, getattr(importlib.import_module(module), name)))
    return api


# Comparing


def parameters_in(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters


def keeps_every_call(old_text, new_text):
    old, new = parameters_in(old_text), parameters_in(new_text)
    for position, (name, before) in enumerate(old.items()):
        if before.kind in VARIADIC:
            if before.kind not in [parameter.kind for parameter in new.values()]:
                return False
            continue
        after = new.get(name)
        if after is None or after.kind not in (before.kind, Parameter.POSITIONAL_OR_KEYWORD):
            return False
        if before.kind in POSITIONAL and list(new).index(name) != position:
            return False
        if before.default is not Parameter.empty and after.default != before.default:
            return False
    added = [new[name] for name in new.keys() - old.keys()]
    return all(p.kind in VARIADIC or p.default is not Parameter.empty for p in added)


def is_compatible(old, new):
    if new is None or old == READABLE:
        return new is not None
    if old.startswith("(") and new.startswith("("):
        return keeps_every_call(old, new)
    return old == new


def breakages(api):
    lines = RECORD.read_text().splitlines()
    recorded = dict(line.split(": ", 1) for line in lines)
    return [
        f"{name} was {old}, and is {api.get(name, 'gone')}"
        for name, old in recorded.items()
        if not is_compatible(old, api.get(name))
    ]


def test_no_change_breaks_a_caller():
    for extra in ("matplotlib", "sklearn"):
        pytest.importorskip(extra)
    assert breakages(describe()) == []


def test_the_record_would_notice_a_loss():
    noticed = "\n".join(breakages({}))
    for name in ("Trainer.fit was", "Trainer.batch_size", "losses.Huber", "demo --epochs"):
        assert name in noticed


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a=0, b=1, d=3, *, e=4, c=2)", True),
        ("(a, b=1, c=2, **more)", True),
        ("(a, b=1)", False),
        ("(z, b=1, *, c=2)", False),
        ("(a, d=3, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1, *, c=3)", False),
        ("(a, b=1, *, c=2, d)", False),
        (READABLE, False),
        (None, False),
    ],
)
def test_what_counts_as_a_breaking_change(new, compatible):
    assert is_compatible("(a, b=1, *, c=2)", new) == compatible


if __name__ == "__main__":
    current = describe()
    if broken := breakages(current):
        raise SystemExit("\n".join(broken))
    RECORD.write_text("".join(f"{name}: {current[name]}\n" for name in sorted(current)))
