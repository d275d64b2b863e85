"""Matching what users pass by name with a net's inputs and outputs."""

import math
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from jitnet.data.columns import require_columns
from jitnet.data.heads import Head, Signature
from jitnet.data.table import sources
from jitnet.data.table_input import Table
from jitnet.graph import INPUT, OUTPUT
from jitnet.support import blaming
from jitnet.support.arrays import is_sparse
from jitnet.support.frames import column_labels, column_of, is_pandas


def label_of(what: str, name: str) -> str:
    """Return how an error names a part of `x` or `y`."""
    return what if name in (INPUT, OUTPUT) else f"{what}[{name!r}]"


def blaming_output(name: str) -> AbstractContextManager[None]:
    return nullcontext() if name == OUTPUT else blaming(f"output {name!r}")


def require_keys(
    given: Collection[Any], known: Collection[str], needed: Collection[str], what: str
) -> None:
    faults = [f"lacks {name!r}" for name in needed if name not in given]
    faults += [f"has the unknown key {name!r}" for name in given if name not in known]
    if faults:
        raise ValueError(f"{what} {' and '.join(faults[:4])}; the net takes {list(known)} there.")


def by_input(signature: Signature, x: Any) -> Mapping[str, Any]:
    """Share out x among the inputs. A frame must have the columns that its input was fitted on."""
    xs = _shared_out(signature, x)
    for name, expected in signature.input_columns.items():
        require_columns(xs[name], expected, label_of("x", name), label_of("net.columns", name))
    return xs


def by_input_of_numbers(signature: Signature, x: Any) -> dict[str, Any]:
    """Return the parts of x that the net takes as they are: no ids, and nothing a Table codes."""
    inputs = signature.inputs.items()
    names = [name for name, each in inputs if not (each.ids or isinstance(each, Table))]
    xs = by_input(signature, x) if names else {}
    return {name: xs[name] for name in names}


def _shared_out(signature: Signature, x: Any) -> Mapping[str, Any]:
    """A frame stands for a dict of its columns, and may have others. A Table gets all of it."""
    inputs = signature.inputs
    frame_columns = column_labels(x)
    is_mapping = isinstance(x, Mapping) and not is_sparse(x)  # SciPy's DOK format is a dict
    keys = x if is_mapping else frame_columns or ()
    first, *others = inputs
    if not others and not (signature.names_inputs and first in keys):
        if is_mapping and not isinstance(inputs[first], Table):
            if not signature.names_inputs:
                raise TypeError(
                    "x is a dict, but the net has one input; for columns, see jn.Table."
                )
            require_keys(x, inputs, inputs, "x")
        return {first: x}
    if frame_columns is None and _is_one_table(inputs, x):
        return {
            name: x if isinstance(each, Table) else sources.column_in(x, name, "x")
            for name, each in inputs.items()
        }
    if is_mapping:
        require_keys(x, inputs, inputs, "x")
        return {name: x[name] for name in inputs}
    if frame_columns is None:
        raise TypeError(f"x must be a dict with the keys {list(inputs)}, got {type(x).__name__}.")
    plain = [name for name, each in inputs.items() if not isinstance(each, Table)]
    require_keys([name for name in plain if name in keys], plain, plain, "x")
    return {name: column_of(x, name) if name in plain else x for name in inputs}


def _is_one_table(inputs: Mapping[str, Any], x: Any) -> bool:
    """Tell records, or a dict of columns, from a dict of inputs."""
    tables = {name: each for name, each in inputs.items() if isinstance(each, Table)}
    if not isinstance(x, Mapping):
        return bool(tables) and (isinstance(x, list | tuple) or is_pandas(x))
    columns = {column for table in tables.values() for column in table.columns}
    return columns.issuperset(tables.keys() & x.keys()) and not columns.isdisjoint(map(str, x))


def _takes_all(head: Head, labels: list[Any]) -> bool:
    """A frame of an output's own targets may have a column that is named as the output is."""
    takes_rows = head.loss is None or head.loss.task != "classes"
    return takes_rows and len(labels) == math.prod(head.target_shape)


def by_output(
    signature: Signature, given: Any, names: Collection[str], what: str, *, needs_all: bool = False
) -> Mapping[str, Any]:
    """Share out an argument among the outputs `names`. Only a lone one needs no dict.

    A frame stands for a dict of its columns, and may have others.
    """
    if given is None and not (needs_all and names):
        return {}
    if signature.names_outputs and (labels := column_labels(given)) is not None:
        found = [name for name in names if name in labels]
        if len(names) > 1 or (found and not _takes_all(signature.heads[found[0]], labels)):
            require_keys(found, names, names if needs_all or not found else (), what)
            return {name: column_of(given, name) for name in found}
    is_named = isinstance(given, Mapping) and (signature.names_outputs or not names)
    if is_named and what == "class_weight" and len(names) == 1:  # itself a dict, by label
        is_named = bool(signature.heads.keys() & given.keys())
    if len(names) == 1 and not is_named:
        return dict.fromkeys(names, given)
    if not is_named:
        kind = type(given).__name__
        raise TypeError(f"{what} must be a dict with the keys {list(names)}, got {kind}.")
    require_keys(given, names, names if needs_all else (), what)
    return dict(given)
