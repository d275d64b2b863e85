"""Decide what each column of a table is: a feature, a label, or left out."""

import reprlib
from collections import defaultdict

from jitnet.datasets.tabular.cells import counts_up, folded
from jitnet.datasets.tabular.layout import Layout
from jitnet.support.arrays import INDEX_NAME


def positions(layout: Layout, keys: list[int | str]) -> list[int]:
    """Find columns by their indices or names."""
    error, width, named = layout.text.error, len(layout.columns), defaultdict(list)
    for column, name in layout.names.items():
        named[folded(name)].append(column)
    found = []
    for key in keys:
        if not isinstance(key, str):
            if not -width <= key < width:
                raise error(f"there is no column of index {key}; the table has {width}")
            found.append(layout.columns[key])
            continue
        if not any(layout.names.values()):
            raise error(f"found no header with a column {key!r}; give the column's index")
        matches = [c for c in named[folded(key)] if layout.names[c] == key] or named[folded(key)]
        if not matches:
            listed = ", ".join(map(reprlib.repr, list(layout.names.values())[:20]))
            raise error(f"no column is named {key!r}; there are {listed}{', ...' * (width > 20)}")
        if len(matches) > 1:
            raise _error(layout, f"a second column is named {key!r}; give its index", matches[1])
        found += matches
    return found


def features_of(layout: Layout, labels: list[int], dropped: list[int], mixed: bool) -> list[int]:
    """List the other columns, less any index. In a `mixed` table, each needs its own name."""
    if len(taken := {*labels, *dropped}) < len(labels) + len(dropped):
        raise layout.text.error("label= and drop= name one column twice")
    features, seen = [], {""}
    for column, name in layout.names.items():
        is_corner = layout.header and not name and column == layout.columns.start
        if is_corner or (name and INDEX_NAME.fullmatch(name)):
            cells = layout.cells(column)
            if column in labels and counts_up(cells):
                raise _error(layout, "the label column holds row numbers; name the label", column)
            if is_corner and column not in taken and not _is_index(cells, layout, column):
                cause = "this column has no heading and may hold row names; pass drop=0, or name it"
                raise _error(layout, cause, column)
        elif column not in taken:
            if mixed and name in seen:
                cause = f"a second column is named {name!r}" if name else "this has no heading"
                raise _error(layout, f"{cause}; pass names=, or its index in drop=", column)
            features.append(column)
            seen.add(name)
    if not features:
        cause = f"no column is left for features (delimiter {layout.text.delimiter!r})"
        raise layout.text.error(cause)
    return features


def _is_index(cells: list[str], layout: Layout, column: int) -> bool:
    """An index is whole numbers or names, and repeats only where frames were joined."""
    is_measured = layout.valued.get(column) == "number" and not all(map(str.isdigit, cells))
    return not is_measured and (len(set(cells)) == len(cells) or counts_up(cells[:3]))


def _error(layout: Layout, cause: str, column: int) -> Exception:
    return layout.text.error(cause, (layout.header or layout.sample[0]).line, column)
