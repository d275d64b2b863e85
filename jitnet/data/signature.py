"""What a net takes and gives, and matching a user's dicts and frames with that by name."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from jitnet.data.table import sources
from jitnet.data.table_input import Table
from jitnet.data.targets import Classes
from jitnet.graph import INPUT, OUTPUT, Spec
from jitnet.graph.timing import Timing
from jitnet.layers.values import Input
from jitnet.losses import Loss
from jitnet.support import Shape, blaming
from jitnet.support.arrays import (
    INDEX_NAME,
    column_labels,
    column_of,
    is_frame,
    is_pandas,
    is_sparse,
)

T = TypeVar("T")
Names: TypeAlias = tuple[str, ...]


class Head(NamedTuple):
    """An output, the loss that trains it, and the labels that it stands for."""

    spec: Spec
    loss: Loss | None
    classes: Classes | None = None
    weight: float = 1.0  # of its loss in the net's

    @property
    def link(self) -> str | None:
        return self.loss._link if self.loss else None

    @property
    def target_shape(self) -> Shape:
        """That of one sample's target, or (0,) under a loss that takes none."""
        return self.loss._target_shape(self.spec.shape) if self.loss else self.spec.shape

    @property
    def has_image_targets(self) -> bool:
        """Augmentation moves these with the input."""
        return self.spec.pixels > 1 and len(self.target_shape) == 3


class Signature(NamedTuple):
    """A lone input or output has a name inside too, but users give and get it without one."""

    inputs: Mapping[str, Input]
    heads: Mapping[str, Head]
    names_inputs: bool = False
    names_outputs: bool = False
    # Those of the frames that the net was fitted on, by input and by output.
    input_columns: Mapping[str, Names] = {}
    target_columns: Mapping[str, Names] = {}
    timing: Timing | None = None  # if it takes sequences

    @property
    def scored(self) -> dict[str, Head]:
        """The heads that have a loss."""
        return {name: head for name, head in self.heads.items() if head.loss}

    def for_inputs(self, values: Mapping[str, T]) -> Any:
        """Return something for each input as users get it: a dict, or the lone one."""
        return dict(values) if self.names_inputs else next(iter(values.values()))

    def for_outputs(self, values: Mapping[Any, T]) -> Any:
        return dict(values) if self.names_outputs else next(iter(values.values()))

    def logged_as(self, name: str, measure: str) -> str:
        return f"{name}_{measure}" if len(self.heads) > 1 else measure


# Inputs and outputs by name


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


# The columns of frames that a net reads by position


def _names(labels: Sequence[Any] | None) -> Names | None:
    """Labels that count from 0 or 1 are only positions."""
    if labels is None or not len(labels):
        return None
    counts = isinstance(labels[0], int | np.integer) and labels[0] in (0, 1)
    is_positions = counts and list(labels) == list(range(labels[0], labels[0] + len(labels)))
    return None if is_positions else tuple(map(str, labels))


def _parts(x: Any) -> Sequence[Any]:
    """Sequences may come as a list of frames, and samples as a list of their rows."""
    is_list = isinstance(x, list | tuple) and x and (is_frame(x[0]) or is_pandas(x[0]))
    return x if is_list else [x]


def column_names(x: object) -> Names | None:
    """Return the names of a frame's columns, unless they are only positions."""
    return _names(column_labels(_parts(x)[0]))


def require_columns(x: Any, expected: Names, name: str, kept_in: str) -> None:
    if not expected:
        return
    for part in _parts(x):
        # A Series is a row of a frame, except to a net with one input, for which it is the column.
        is_row = is_pandas(part) and part.shape == (len(expected),) and len(expected) > 1
        given = _names(part.index.tolist() if is_row else column_labels(part))
        if given is None or given == expected:
            continue
        shared = set(given) & set(expected)
        if not shared and all(map(str.isdigit, given)) and not all(map(str.isdigit, expected)):
            continue  # cut out of a frame that had no headings
        missing = [column for column in expected if column not in shared]
        extra = [column for column in given if column not in shared]
        fault = f"missing {missing}, unexpected {extra}" if missing or extra else "in another order"
        remedy = f", or to go on with other columns, set {kept_in.partition('[')[0]} = None"
        raise ValueError(
            f"{name}'s columns differ from those the net was fitted on: {fault}. "
            f"Pass {name}[list({kept_in})]{remedy if missing else ''}."
        )


def require_quantities(x: Any, name: str) -> None:
    """Refuse to learn from columns whose numbers are known to measure nothing."""
    x = _parts(x)[0]
    for label, count in _declared_categories(x):
        if count > 2:  # any coding of two categories serves
            place = name if label is None else f"{name}: column {label!r}"
            raise ValueError(
                f"{place} holds categories, which the net would take for quantities. Start it "
                "with jn.Table(frame), or if they are quantities, convert the column to floats."
            )
    for label in column_labels(x) or ():
        if isinstance(label, str) and INDEX_NAME.fullmatch(label):
            cells = np.asarray(x[label])
            if cells.dtype.kind in "iuf" and not (cells % 1).any():
                raise ValueError(
                    f"{name}: column {label!r} holds row numbers, which give away the labels of a "
                    "sorted file. Drop it, as pd.read_csv(path, index_col=0) does, or if it is a "
                    "feature, rename it."
                )


def _declared_categories(x: Any) -> Iterator[tuple[Any, int]]:
    """Yield each column of categories in no order, with their count. Those of Polars are text."""
    if is_pandas(x):
        for label, dtype in x.dtypes.items() if x.ndim == 2 else [(None, x.dtype)]:
            if dtype.name == "category" and not dtype.ordered:
                yield label, len(dtype.categories)
        return
    columns = {label: x[label] for label in column_labels(x) or ()} if is_frame(x) else {None: x}
    for label, column in columns.items():
        kind: Any = getattr(column, "type", None)
        if hasattr(kind, "index_type") and not kind.ordered:  # Arrow's dictionary
            yield label, len(column.unique())
