"""Objects that refuse unknown settings, and those that their constructor's arguments describe."""

import copyreg
import difflib
import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any, ClassVar, SupportsIndex

from jitnet.support import pickles

# How alike two names must be for one to be suggested, and for it to pass for the other misspelt.
SIMILAR, MISSPELT = 0.7, 0.85
PAIRS = "size", "stride", "pad", "output_pad", "dilation", "factor", "cells", "shift", "steps"


class Guarded:
    """Only an object's own methods can give it a new public attribute.

    A user's subclass takes any name from outside too, except one that is meant for the library.
    """

    _set_instead: ClassVar[Mapping[str, str]] = {}  # other libraries' names, and what to set here
    _otherwise: ClassVar[str] = ""  # advice for a name that is like no other

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_built_in(cls):
            pickles.CLASSES[pickles.name_of(cls)] = cls

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Name a built-in class without its module, which is then free to move."""
        usual = super().__reduce_ex__(max(int(protocol), 2))
        if not is_built_in(type(self)) or usual[0] is not copyreg.__newobj__:  # type: ignore[attr-defined]
            return usual
        return pickles.blank, (pickles.name_of(type(self)),), *usual[2:]

    def __setattr__(self, name: str, value: Any) -> None:
        is_known = name.startswith("_") or name in vars(self) or hasattr(type(self), name)
        if not is_known and not _is_own_call(self) and (advice := _advice(self, name)):
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}; {advice}.")
        object.__setattr__(self, name, value)


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("jitnet.")


def built_in_kind(thing: object) -> type:
    """Return an object's class or, if that is a user's, the library's that it derives from."""
    return next(filter(is_built_in, type(thing).__mro__))


def _is_own_call(thing: Guarded) -> bool:
    """Tell whether the assignment that is under way stands in one of the thing's methods."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame and frame.f_code.co_name == "__setattr__":
        frame = frame.f_back
    if not (frame and frame.f_code.co_argcount):
        return False
    first = frame.f_code.co_varnames[0]
    is_method = first == "self" or hasattr(type(thing), frame.f_code.co_name)
    return is_method and frame.f_locals.get(first) is thing


def _advice(thing: Guarded, name: str) -> str | None:
    """Say what to set in the place of `name`, or return None if it may be the user's own."""
    built_in = built_in_kind(thing)
    is_users = built_in is not type(thing)
    settings = _settings_of(built_in, thing)
    targets = {each: each for each in settings} | dict(thing._set_instead)
    cutoff = MISSPELT if is_users else SIMILAR
    if nearest := difflib.get_close_matches(name.lower(), targets, 1, cutoff):
        return f"set {targets[nearest[0]]}"
    if is_users:
        return None
    listed = f"it has {', '.join(settings)}" if settings else "it has none"
    return listed + thing._otherwise


def _settings_of(cls: type, thing: Guarded) -> list[str]:
    """List the arguments that it keeps, and whatever else its class lets users set."""
    names = [name for name in inspect.signature(cls).parameters if name in vars(thing)]
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        has_setter = member.fset if isinstance(member, property) else hasattr(member, "__set__")
        if has_setter or isinstance(member, bool | float):
            names.append(name)
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def constructor_defaults(cls: type) -> dict[str, Any]:
    """Return each named argument of a class's constructor, with its default."""
    return {name: parameter.default for name, parameter in _parameters(cls).items()}


@functools.cache
def _parameters(cls: type) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


class Configured(Guarded):
    """Keeps each argument in an attribute of the same name, and prints as its constructor call."""

    def config(self) -> dict[str, Any]:
        """Return the keyword arguments that construct a like object."""
        names = constructor_defaults(type(self))
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def __repr__(self) -> str:
        kind: type = type(self)
        config, shown = self.config(), []
        for name, parameter in _parameters(kind).items():
            text = repr(_shortest(config.get(name), name))
            if name not in config or text == repr(parameter.default):
                continue
            bare = parameter.default is parameter.empty and parameter.kind != parameter.KEYWORD_ONLY
            shown.append(text if bare else f"{name}={text}")
        return f"{kind.__name__}({', '.join(shown)})"


class Fixed(Configured):
    """The arguments cannot change once given, since buffers and plans are made from them."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ and name in constructor_defaults(type(self)):
            kind = type(self).__name__
            raise AttributeError(f"{kind}.{name} cannot be changed; make a new {kind}.")
        super().__setattr__(name, value)


def without_addresses(text: str) -> str:
    """Make a repr the same in every process: a function prints with its address."""
    return re.sub(r" at 0x\w+", "", text)


def _shortest(value: Any, name: str) -> Any:
    """Write a size such as (3, 3) as 3."""
    if name in PAIRS:
        while isinstance(value, tuple) and len(value) == 2 and value[0] == value[1]:
            value = value[0]
    return value
