"""Handing the names of a frame's columns on to another net, along with the weights they trained.

The layers next to an input or output keep its names, since a new net may be given only layers.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from jitnet.data import Signature
from jitnet.data.signature import Names, require_keys
from jitnet.data.table_input import Table
from jitnet.graph import Graph, Node

RESULT = -1  # in the place of an argument's position


def as_given(given: Any, ends: Collection[str], what: str) -> dict[str, Names]:
    """Read the names that a user or a file states for the inputs, or for the outputs."""
    if not isinstance(given, Mapping):
        if given is not None and len(ends) > 1:
            raise TypeError(f"{what} must be a dict with keys among {list(ends)}, got {given!r}.")
        given = dict.fromkeys(ends, given)
    require_keys(given, ends, (), what)
    for names in given.values():
        if names is not None and (isinstance(names, str | set) or not np.iterable(names)):
            raise TypeError(f"{what} must list the columns' names in order, got {names!r}.")
    return {end: tuple(map(str, names)) for end, names in given.items() if names is not None}


def _keeps_columns(node: Node) -> bool:
    return len(node.inputs) == 1 and (node.op._traits.elementwise or node.op._traits.is_view)


def _ends(graph: Graph) -> Iterator[tuple[Any, int, str]]:
    """Yield each layer that reads an input's columns or gives an output's, where, and its name."""
    names = {number: name for name, number in graph.inputs.items()}
    for number, node in graph.steps:
        for position, source in enumerate(node.inputs):
            if source in names:
                yield node.owners[-1], position, names[source]
                if _keeps_columns(node):
                    names[number] = names[source]
    for output, number in graph.outputs.items():
        while (node := graph.nodes[number]).inputs:
            yield node.owners[-1], RESULT, str(output)
            if not _keeps_columns(node):
                break
            number = node.inputs[0]


def leave_with_layers(graph: Graph, signature: Signature) -> None:
    kept: dict[int, tuple[Any, dict[Any, Any]]] = {}
    for layer, position, name in _ends(graph):
        columns = signature.target_columns if position == RESULT else signature.input_columns
        kept.setdefault(id(layer), (layer, {}))[1][position, name] = columns.get(name)
    for layer, columns in kept.values():
        layer._keep_columns(columns)


def taken_from_layers(graph: Graph, signature: Signature) -> Signature:
    """A layer that was called on several frames knows each by the name of its input or output."""
    inputs, targets = dict(signature.input_columns), dict(signature.target_columns)
    for layer, position, name in _ends(graph):
        known = {own: names for (at, own), names in layer._fitted_columns.items() if at == position}
        distinct = {known[name]} if name in known else set(known.values())
        if len(distinct) == 1 and (names := distinct.pop()):
            if position == RESULT:
                found, shape = targets, signature.heads[name].target_shape
            else:
                found, shape = inputs, signature.inputs[name]._spec.shape
            is_table = position != RESULT and isinstance(signature.inputs[name], Table)
            if len(names) == math.prod(shape) and not is_table:
                found.setdefault(name, names)
    return signature._replace(input_columns=inputs, target_columns=targets)
