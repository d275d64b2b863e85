"""The public names of the jitnet that is imported, and which of them a manual shows.

They are spelled `jn.Net`, `jn.Net.predict`, `jn.Net(seed=)` and `python -m jitnet demo --epochs`.
"""

import argparse
import ast
import functools
import importlib
import inspect
import re

import jitnet as jn
from jitnet import __main__ as command_line
from jitnet.serving.session import Session
from tests.manual.pages import BLOCK

MODULES = ["", ".losses", ".schedules", ".datasets", ".formats", ".formats.convnetjs"]
MODULES += [".plot", ".sklearn"]
RETURNED_TYPES = [jn.Gradient, Session]  # callers use these, but never construct them
SPECIAL_METHODS = ("__call__", "__getitem__", "__iter__", "__len__", "__array__")
CODE = re.compile(r"```.*?```|`[^`]*`", re.DOTALL)
WORD = re.compile(r"-*\w[\w-]*")


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("jitnet")


def is_public(name):
    return not name.startswith("_") or name in SPECIAL_METHODS


@functools.cache
def members_of(cls):
    """Return the names that a class defines or annotates, or that its methods assign on `self`."""
    names = {*vars(cls), *inspect.get_annotations(cls)}
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_assigned and getattr(node.value, "id", None) == "self":
            names.add(node.attr)
    return set(filter(is_public, names))


def options_of(name, function):
    if inspect.isroutine(function) and is_ours(function):
        for option in inspect.signature(function).parameters.values():
            if option.default is not option.empty or option.kind is option.KEYWORD_ONLY:
                yield f"{name}({option.name}=)"


def names_in(name, thing, bases):
    yield name
    if not inspect.isclass(thing):
        yield from options_of(name, thing)
        return
    if thing not in RETURNED_TYPES:
        yield from options_of(name, thing.__init__)
    inherited = {cls for base in bases if base in thing.__mro__[1:] for cls in base.__mro__}
    for member in set().union(*map(members_of, filter(is_ours, {*thing.__mro__} - inherited))):
        yield f"{name}.{member}"
        yield from options_of(f"{name}.{member}", getattr(thing, member, None))


def commands_of(parser, prefix):
    for action in parser._actions:
        yield from (f"{prefix} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield f"{prefix} {name}"
                yield from commands_of(command, f"{prefix} {name}")


def public_names(bases=()):
    """What a class has from one of `bases` is listed only under that one."""
    things = {"session": Session}
    for suffix in MODULES:
        module = importlib.import_module(f"jitnet{suffix}")
        for name in module.__all__:
            if not suffix or getattr(jn, name, None) is not getattr(module, name):
                things[f"jn{suffix}.{name}"] = getattr(module, name)
    names = {name for path, thing in things.items() for name in names_in(path, thing, bases)}
    return names | set(commands_of(command_line._parser(), "python -m jitnet"))


def shown_in(pages, names):
    """Return the names whose last two words are both set as code in the prose of one page."""
    shown = set()
    for page in pages:
        words = {"jn", *WORD.findall(" ".join(CODE.findall(BLOCK.sub("", page))))}
        words |= {word.capitalize() for word in words}  # `net.predict` shows `Net.predict`
        words |= {suffix.rpartition(".")[2] for suffix in MODULES}
        shown |= {name for name in names if words.issuperset(WORD.findall(name)[-2:])}
    return shown
