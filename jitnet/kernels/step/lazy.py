"""A lazy update: the rows that a batch used are copied into a small table, updated, and put back.

No pass here looks at any other row, so none takes longer for a larger table.

A set of rows is one buffer: the number of its members, room to list them, and then each row's
place in that list. A place counts only if the list agrees, so writing a 0 empties the set.
used: the rows of this step.  changed: those of this run, whose first values are kept for undoing.
"""

from jitnet.kernels.embedding import NONE, row_of
from jitnet.kernels.math import add_to, clear, copy
from jitnet.runtime import Chunks, Doubles, Floats, Ints, inline, njit
from jitnet.runtime.simd import LANES, load

COUNT, MEMBERS = range(2)


@inline
def include(rows: Ints, row: int) -> tuple[int, bool]:
    """Add a row to a set. Return its place there, and whether it is new."""
    at, count = MEMBERS + rows.size // 2 + row, rows[COUNT]
    if rows[at] < count and rows[MEMBERS + rows[at]] == row:
        return rows[at], False
    rows[MEMBERS + count], rows[at], rows[COUNT] = row, count, count + 1
    return count, True


@njit()
def forget_rows(dw: Floats, used: Ints, width: int) -> None:
    """Clear the gradient of the last step's rows, and empty their set."""
    for place in range(used[COUNT]):
        row = used[MEMBERS + place]
        clear(dw, row * width, (row + 1) * width)
    used[COUNT] = 0


@inline
def add_use(
    sums: Doubles, used: Ints, width: int, row: int, value: float, dy: Floats, sample: int
) -> None:
    place, is_new = include(used, row)
    if is_new:
        clear(sums, place * width, (place + 1) * width)
    for i in range(0, width, LANES):
        add_to(sums, place * width + i, value * load(dy, sample * width + i, width - i), width - i)


@njit()
def add_lookups(
    sums: Doubles, used: Ints, width: int, dy: Floats, ids: Floats, pad: int, samples: Chunks
) -> None:
    """Add each sample's dy to the sum of its id's row, unless that is `pad`."""
    for sample in range(samples.total):
        row = row_of(ids[sample], used.size // 2)
        if row != pad:
            add_use(sums, used, width, row, 1.0, dy, sample)


@njit()
def add_entries(
    sums: Doubles, used: Ints, width: int, dz: Floats, entries: Floats, starts: Ints
) -> None:
    """For each entry of some sparse rows, add value * dz[sample] to the sum of its column's row."""
    for sample in range(starts.size - 1):
        for entry in range(starts[sample], starts[sample + 1]):
            row = row_of(entries[2 * entry], used.size // 2)
            add_use(sums, used, width, row, entries[2 * entry + 1], dz, sample)


@njit()
def close_rows(
    grads: Floats, edges: Ints, homes: Ints, changed: Ints, sums: Doubles, used: Ints, width: int
) -> None:
    """Overwrite the small table's gradient and its `edges`, once every use has been added.

    `homes` gets each row's place among the `changed` ones, or NONE if this run has had it before.
    """
    edges[1] = used[COUNT] * width
    copy(grads, 0, sums, 0, used[COUNT] * width)
    for place in range(used[COUNT]):
        home, is_new = include(changed, used[MEMBERS + place])
        homes[place] = home if is_new else NONE


@njit()
def take_rows(
    small: Floats, saved: Floats, table: Floats, homes: Ints, used: Ints, width: int
) -> None:
    """Copy the used rows into `small`, and those that have a home into `saved` too."""
    for place in range(used[COUNT]):
        copy(small, place * width, table, used[MEMBERS + place] * width, width)
    for place in range(used[COUNT]):
        if homes[place] != NONE:
            copy(saved, homes[place] * width, small, place * width, width)


@njit()
def put_rows(table: Floats, small: Floats, used: Ints, width: int) -> None:
    for place in range(used[COUNT]):
        copy(table, used[MEMBERS + place] * width, small, place * width, width)
