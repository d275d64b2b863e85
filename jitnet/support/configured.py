"""Objects that their constructor's arguments describe: layers, losses, optimizers, schedules."""

import functools
import inspect
import re
from typing import Any

from jitnet.support.attributes import Guarded

PAIRS = "size", "stride", "pad", "output_pad", "dilation", "factor", "cells", "shift", "steps"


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
