"""A net as a table of its layers."""

from collections import Counter
from collections.abc import Iterator, Sequence

from jitnet.data.table_input import Table
from jitnet.layers.base import Layer
from jitnet.layers.tracing import Use
from jitnet.net.wiring import Wiring

Row = Sequence[object]


def value_names(wiring: Wiring) -> list[str]:
    """Name the inputs, and then each call by its layer's number, with a ' for each earlier one."""
    names, calls = list(wiring.inputs), Counter[int]()
    for number, *_ in wiring.calls:
        repeats = calls[number]
        calls[number] += 1
        names.append(str(number) + ("'" * repeats if repeats < 4 else f"'{repeats}"))
    return names


def summary_table(wiring: Wiring, uses: Sequence[Use]) -> tuple[Row, list[Row]]:
    """Return a header and rows. A graph has a row for each call, and says what each reads."""
    names = value_names(wiring)
    rows: list[Row] = []
    for name, each in wiring.inputs.items():
        unused = each._coding.unused.items() if isinstance(each, Table) else ()
        rows.append((name, each.shape, "", ""))
        rows += [(f"  unused: {column!r} {reason}", "", "", "") for column, reason in unused]
    paths = names[len(wiring.inputs) :]
    for path, (_, *sources), use in zip(paths, wiring.calls, uses, strict=True):
        is_repeat = "'" in path
        own, *inner = _rows_of(path, use.layer, "")
        reads = ", ".join(names[source] for source in sources)
        rows.append((own[0], use.result.described(), "shared" if is_repeat else own[2], reads))
        table = wiring.inputs.get(reads)
        is_direct = sources[0] < len(wiring.inputs)
        if isinstance(table, Table) and is_direct and len(inner) == len(table._coding.slots):
            columns = zip(inner, table._coding.categorical, strict=True)
            inner = [(f"{row[0]} of {column.name!r}", *row[1:]) for row, column in columns]
        rows += [] if is_repeat else inner
    if wiring.names_outputs:
        rows += [(f"output {name}", "", "", names[n]) for name, n in wiring.outputs.items()]
    total = sum(part._params.size for layer in wiring.layers for part in layer._walk())
    rows.append(("total", "", f"{total:,}", ""))
    shown = 3 if wiring.is_row else 4
    return ("layer", "output", "parameters", "reads")[:shown], [row[:shown] for row in rows]


def _rows_of(path: str, layer: Layer, indent: str) -> Iterator[Row]:
    inner = layer._children()
    name = type(layer).__name__ if inner and not layer._adapter else repr(layer)
    frozen = "" if layer.trainable and not layer._adapter else ", frozen"
    yield f"{indent}{path} {name}{frozen}", layer.output_shape, f"{layer._params.size:,}", ""
    for child_path, child in inner.items():
        yield from _rows_of(child_path, child, indent + "  ")
