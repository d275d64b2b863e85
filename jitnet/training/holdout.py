"""Choosing the rows that a validation fraction holds out.

They follow from the data alone, so that no net is scored on rows from which its layers learned in
an earlier fit. Each row has a fixed place in a queue, and the first of each class are held out.
"""

import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jitnet.data import Array, Batch, Column, Samples
from jitnet.runtime import Doubles, Ints
from jitnet.support import arguments
from jitnet.support.ragged import Ragged, covered

Flags: TypeAlias = NDArray[np.bool_]
Split: TypeAlias = tuple[Ints | slice, Ints | slice]  # the rows to train on, and to hold out
Reader: TypeAlias = Callable[[Ints, Ints], Array]  # gives a table of these rows and columns

QUEUE_SEED = 0x686F6C64  # not one from which a user may have drawn the data
CLASS_SAMPLE = 256  # the rows that first show whether targets may be classes
FEW_VALUES = 32  # targets with no more distinct values than this are classes, whatever the loss

SAMPLED_ROWS, COMPARED_COLUMNS, BLOCK_ROWS = 96, 32, 1 << 10
MOST_COMPARISONS = 1 << 20
LEAST_SHARE = 0.4  # of the rows, that repeat another: the last of each series does not
MOSTLY = 0.8
LEAST_EVIDENCE = 25  # chance gives as many repeats once in e to this power


class Overlaps(NamedTuple):
    starts: Ints  # the first row of each series
    reach: int  # how many of the next rows share an input or a target with a row
    horizon: int | None  # how many rows later a row's target becomes an input, if it is seen to


def split_of(data: Batch, fraction: float | Real, shuffle: bool) -> Split:
    count = _count(data.rows, fraction)
    if overlaps := overlaps_of(data):
        return _by_time(overlaps, data.rows, count)
    if not shuffle:
        return slice(-count), slice(-count, None)
    if are_shuffled_windows(data):
        raise ValueError(
            f"validation={fraction}: the rows of x are overlapping windows, but not in the order "
            "of time, so those held out would share steps with the rest. Give each series' windows "
            "in order (fit shuffles them), or give validation=(x, y) from a later stretch of time."
        )
    return _cut(_stratified(_classes(data), count), count)


def legacy_split_of(data: Batch, fraction: float | Real, shuffle: bool, seed: int) -> Split:
    """A run from the first two releases has trained on all rows but these."""
    count = _count(data.rows, fraction)
    order = np.random.default_rng([seed, 2]).permutation(data.rows)
    return _cut(order, count) if shuffle else (slice(-count), slice(-count, None))


def _count(rows: int, fraction: float | Real) -> int:
    count = round(arguments.real(fraction, "validation", above=0, below=1) * rows)
    if not 0 < count < rows:
        raise ValueError(f"validation={fraction} of {rows} rows leaves one of the parts empty.")
    return count


def _cut(order: Ints, count: int) -> Split:
    return np.sort(order[count:]), np.sort(order[:count])


def _queue(size: int) -> Doubles:
    return np.random.default_rng(QUEUE_SEED).random(size)


def _by_time(overlaps: Overlaps, rows: int, count: int) -> Split:
    """Hold out the end of each series, and leave out the windows that share a step with it."""
    starts, reach, horizon = overlaps
    lengths = np.diff(starts, append=rows)
    if horizon is None:  # the targets are no inputs; allow for a horizon as long as a window
        horizon = min(reach, int(lengths.max()) // 10) + 1
    gap, held = reach + horizon, np.diff(np.round(np.append(starts, rows) * count / rows))
    trained = np.where(held, np.maximum(lengths - held - gap, 0), lengths)
    if len(starts) == 1:
        if not trained[0]:
            raise ValueError(
                f"validation: the {rows} rows are overlapping windows, and the last {count} share "
                f"steps with the {gap} before them, so none is left to train on. Give a longer "
                "series, shorter windows, a smaller fraction, or validation=(x, y)."
            )
        return slice(int(trained[0])), slice(-count, None)
    if 4 * trained.sum() < rows - count:  # the gaps would take nearly all, so hold out whole series
        order = np.argsort(_queue(len(starts)))
        chosen = order[: abs(lengths[order].cumsum()[:-1] - count).argmin() + 1]
        held = lengths * np.isin(np.arange(len(starts)), chosen)
        trained = lengths - held
    trained, held = trained.astype(np.int64), held.astype(np.int64)
    return covered(starts, trained), covered(starts + lengths - held, held)


def _stratified(classes: Ints, count: int) -> Ints:
    """Return an order of the rows in whose first `count` each class has its share."""
    queue = _queue(len(classes))
    by_class, sizes = np.argsort(classes + queue), np.bincount(classes)
    sizes = sizes[sizes > 0]
    firsts, queue = sizes.cumsum() - sizes, queue[by_class]
    # A small class's share is rounded up or down by lot, so that many such are not all left out.
    rounding = np.where((sizes > 1) & (sizes < 10), queue[firsts] * 2**20 % 1, 0.5)
    turns = (np.arange(len(classes)) - np.repeat(firsts - rounding, sizes)) / sizes.repeat(sizes)
    is_rare = (sizes > 1) & (sizes * count < 2 * len(classes))
    if is_rare.sum() <= max(count // 10, 1):
        turns[firsts[is_rare]] = 0  # a metric needs one of each class
    turns[firsts + sizes - 1] += 1  # and so does training
    return np.asarray(by_class[np.argpartition(turns + 1e-9 * queue, count)])


def _classes(data: Batch) -> Ints:
    """Return a number for each row's rarest class, of all outputs and labels."""
    classes, sizes = np.zeros(data.rows, np.int64), np.full(data.rows, data.rows)
    for column, targets in data.items():
        if (own := _classes_in(column, targets)) is not None:
            own_sizes = np.bincount(own)[own]
            if (kept := data.find("kept", column.name)) is not None:
                own_sizes = np.where(kept.ravel(), np.bincount(own, kept.ravel())[own], data.rows)
            classes = np.where(own_sizes < sizes, classes.max() + 1 + own, classes)
            sizes = np.minimum(sizes, own_sizes)
    return classes


def _classes_in(column: Column, targets: Array) -> Ints | None:
    """Go by the values and not by the loss, which a new head may change."""
    if column.role not in ("y", "labels") or column.is_steps or not column.width:
        return None
    if math.prod(column.shape if column.role == "labels" else column.shape[:-1]) > 1:
        return None  # each pixel has a class
    table = targets.reshape(len(targets), -1)
    if column.role == "labels":
        return table[:, 0].astype(np.int64)
    if len(np.unique(table[:CLASS_SAMPLE])) > FEW_VALUES:
        return None
    if column.width == 1:
        values, classes = np.unique(table[:, 0], return_inverse=True)
        return classes if len(values) <= FEW_VALUES else None
    has_label = table > 0.5
    by_rarity = np.argsort(has_label.sum(axis=0), kind="stable")
    return np.where(has_label.any(axis=1), has_label[:, by_rarity].argmax(axis=1) + 1, 0)


# Windows
#
# Whether rows are overlapping windows of a series is found from their values alone. A window
# repeats the one before it, moved along by some `shift`: row i + 1 has in column j what row i has
# in column j + shift. A small sample of neighbours shows whether there is such a shift, and only
# then are all rows read. Scaling hides the repeats, but not whether values rise or fall, so the
# same search is made on that.


class FlatRows:
    """Reads any of an array's samples as a flat row, and copies nothing else."""

    def __init__(self, column: Column, samples: Samples) -> None:
        self._samples, self.rows = samples, len(samples)
        if isinstance(samples, Ragged):
            self.step = samples.values.shape[1]
            self.width = self.step * int(np.median(samples.lengths))
        else:
            self.step, self.width = math.prod(samples.shape[2:]), column.width

    def values(self, rows: Ints, columns: Ints) -> Array:
        samples = self._samples
        if isinstance(samples, Ragged):  # a short row repeats its last step
            first, stop = self.step * samples.spans[rows].T[..., np.newaxis]
            at = np.minimum(columns - columns % self.step, stop - first - self.step)
            at += first
            at += columns % self.step
            return np.asarray(samples.values.take(at))
        if samples.ndim == 1:
            samples = samples[:, np.newaxis]
        places = rows[:, np.newaxis], *np.unravel_index(columns, samples.shape[1:])
        return np.asarray(samples[places])

    def rises_by_step(self, rows: Ints, columns: Ints) -> Array:
        """Scaling each window by itself leaves these as they are."""
        return _rises(self.values(rows, columns), self.values(rows, columns + self.step))

    def rises_by_row(self, rows: Ints, columns: Ints) -> Array:
        """Scaling each column by itself leaves these as they are."""
        return _rises(self.values(rows, columns), self.values(rows + 1, columns))


class Repeats(NamedTuple):
    links: Flags  # for each row but the last, whether the next repeats it
    reach: int
    fresh: Ints  # the columns in which a row has values that the last had not


def overlaps_of(data: Batch) -> Overlaps | None:
    """Return how the rows overlap, if they are windows in the order of time."""
    arrays = list(_flat_rows_of(data, "x", "y", "labels"))
    found = [(role, flat, each) for role, flat in arrays if (each := _repeats_in(flat))]
    if not found:
        return None
    links = np.logical_or.reduce([each.links for *_, each in found])
    starts = np.append(0, np.flatnonzero(~links) + 1)
    horizons = [
        _horizon(targets, flat, each.fresh, starts)
        for role, flat, each in found
        for its_role, targets in arrays
        if role == "x" != its_role
    ]
    horizon = max((each for each in horizons if each is not None), default=None)
    return Overlaps(starts, max(each.reach for *_, each in found), horizon)


def are_shuffled_windows(data: Batch) -> bool:
    """Tell whether many rows go on in some other row, wherever that is."""
    return any(_goes_on_elsewhere(flat) for _, flat in _flat_rows_of(data, "x"))


def _flat_rows_of(data: Batch, *roles: str) -> Iterator[tuple[str, FlatRows]]:
    for column, samples in data.items():
        is_colour_image = len(column.shape) == 3 and min(column.shape) > 1
        if column.role in roles and column.width and not (column.is_sparse or is_colour_image):
            yield column.role, FlatRows(column, samples)


def _rises(before: Array, after: Array) -> Array:
    return np.asarray((after > before).view(np.int8) - (after < before).view(np.int8))


def _spread(items: Ints, most: int) -> Ints:
    """Pick evenly, from the first to the last."""
    return items.take(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))


def _sample(rows: int) -> Ints:
    """Pick at random, since series of one length could fall in step with an even choice."""
    return np.random.default_rng(0).choice(rows, min(rows, SAMPLED_ROWS), replace=False)


def _repeats_in(flat: FlatRows) -> Repeats | None:
    rows, width = flat.rows, flat.width
    found = _repeats(flat, flat.values, rows, width)
    if found and 2 * len(found.fresh) <= width:
        return found
    views = [found] if found else []  # scaling may have spared a few columns
    if found := _repeats(flat, flat.rises_by_row, rows - 1, width, apart=2):
        links = np.append(found.links, False) | np.append(False, found.links)  # each is of 3 rows
        views.append(found._replace(links=links))
    if found := _repeats(flat, flat.rises_by_step, rows, width - flat.step):
        views.append(found._replace(reach=found.reach + 1, fresh=found.fresh + flat.step))
    return max(views, key=lambda each: (round(each.links.mean(), 2), each.reach), default=None)


def _repeats(flat: FlatRows, read: Reader, rows: int, width: int, apart: int = 1) -> Repeats | None:
    """`apart` is the distance between the last row before a gap and the first whole one after."""
    if rows < 4 or width < 2:
        return None
    sample, columns = _sample(rows - 1), np.arange(width)
    this, following = read(sample, columns), read(sample + 1, columns)
    varied = np.flatnonzero((this != following).sum(axis=0) > 3)
    if not (shift := _likeliest_shift(this, following, varied)):
        return None
    inside = columns[max(-shift, 0) : width - max(shift, 0)]
    agreement = _agreement(this[:, inside + shift], following[:, inside])
    matched = inside[agreement >= LEAST_SHARE]
    repeated = np.intersect1d(matched, varied)
    if 2 * len(np.union1d(repeated, repeated + shift)) <= len(varied):
        # A few lags in a table count too, but not a few columns that code a cycle, like weekdays.
        values = np.sort(flat.values(sample, inside[agreement > MOSTLY]), axis=0)
        if ((values[1:] != values[:-1]).sum(axis=0) > SAMPLED_ROWS // 4).sum() < 2:
            return None
    used = _spread(repeated, COMPARED_COLUMNS)
    if not (needed := _telling_count(this[:, used], this[:, used + shift], following[:, used])):
        return None
    blocks = np.array_split(np.arange(rows - 1), 1 + rows // BLOCK_ROWS)
    links = np.concatenate(
        [(read(b, used + shift) == read(b + 1, used)).sum(axis=1) >= needed for b in blocks]
    )
    reach, chained = 0, matched
    while chained.size:
        reach, chained = reach + 1, np.intersect1d(chained + shift, matched, assume_unique=True)
    for far in shift * np.arange(2, reach + 1):  # windows may have been dropped, as for a NaN
        breaks = np.flatnonzero(~links[: len(links) - apart + 1])
        if not (breaks.size and (both := np.intersect1d(repeated, repeated + shift - far)).size):
            break
        both = _spread(both, COMPARED_COLUMNS)
        for some in (_spread(both, 2), both):  # most are ruled out cheaply
            breaks = breaks[(read(breaks, some + far) == read(breaks + apart, some)).all(axis=1)]
        if breaks.size and _are_rarely_equal(this[:, both + far], following[:, both]):
            links[breaks] = links[breaks + apart - 1] = True
    return Repeats(links, reach, np.setdiff1d(columns, matched))


def _are_rarely_equal(these: Array, those: Array) -> bool:
    return bool((these[:, np.newaxis] == those).all(axis=2).mean() < 0.005)


def _agreement(this: Array, following: Array) -> Array:
    """For each column: 1 if neighbours agree in it, and 0 if no more often than other rows do."""
    misses = (this != following).sum(axis=0)
    by_chance = (this != np.roll(following, 1, axis=0)).sum(axis=0)
    return np.asarray(1 - misses / np.maximum(by_chance, 1))


def _likeliest_shift(this: Array, following: Array, varied: Ints) -> int:
    """Have some columns vote for where they were in the row before. 0 is nowhere."""
    probes = _spread(varied, max(MOST_COMPARISONS // this.size, 4))
    scores = np.array([_agreement(this, following[:, [probe]]) for probe in probes])
    scores = scores.reshape(len(probes), this.shape[1])
    scores[np.arange(len(probes)), probes] = 0
    voters, places = np.nonzero(scores >= np.maximum(scores.max(1, keepdims=True), LEAST_SHARE))
    shifts, votes = np.unique(places - probes[voters], return_counts=True)
    return int(shifts[np.lexsort([abs(shifts), -votes])[0]]) if shifts.size else 0


def _telling_count(unmoved: Array, moved: Array, following: Array) -> int:
    """Return how many equal columns show that a row follows another, or 0 if chance explains all.

    Rows that are alike without any shift, as in a sorted table, say nothing.
    """
    equal, alike = ((each[:, np.newaxis] == following).sum(axis=2) for each in (moved, unmoved))
    are_neighbours, count = np.eye(len(moved), dtype=bool), moved.shape[1]
    needed = math.ceil((np.quantile(equal[~are_neighbours], 0.99) + count) / 2)
    is_link, is_telling = equal >= needed, alike < needed
    near, far = is_link[is_telling & are_neighbours], is_link[is_telling & ~are_neighbours]
    share, chance = near.sum() / max(near.size, 1), (far.sum() + 1) / (far.size + 1)
    if share < LEAST_SHARE:
        return 0
    evidence = near.sum() * math.log(share / chance)
    if chance < share < 1:
        evidence += (~near).sum() * math.log((1 - share) / (1 - chance))
    return needed if evidence > LEAST_EVIDENCE else 0


def _horizon(targets: FlatRows, inputs: FlatRows, fresh: Ints, starts: Ints) -> int | None:
    """Look for a row's targets among the fresh inputs of later rows, and return the farthest."""
    lengths = np.diff(starts, append=inputs.rows)
    fresh, longest = _spread(fresh, 256), int(lengths.max())
    affordable = 8 * MOST_COMPARISONS // SAMPLED_ROWS // len(fresh)
    distances = min(max(longest // 2, longest - SAMPLED_ROWS), affordable)
    left = np.repeat(starts + lengths, lengths) - np.arange(inputs.rows)
    if not distances or not (rows := np.flatnonzero(left > distances)).size:
        return None
    rows, columns = rows[_sample(len(rows))], _spread(np.arange(targets.width), 16)
    before = np.clip(fresh - inputs.step, 0, inputs.width - inputs.step - 1)
    values, rises = targets.values(rows, columns), targets.rises_by_row(rows, columns)
    views: list[tuple[Callable[[Ints], Array], Array]] = [
        (lambda later: inputs.values(later, fresh).astype(np.float32), values.astype(np.float32)),
        (lambda later: inputs.rises_by_row(later, fresh), rises),
        (lambda later: inputs.rises_by_step(later + 1, before), rises),
    ]
    block = max(BLOCK_ROWS * COMPARED_COLUMNS // 2 // (len(rows) * len(fresh)), 1)
    found: dict[int, int] = {}
    for read, wanted in views:
        kinds = {c: len(np.unique(wanted[:, c])) for c in range(len(columns)) if c not in found}
        best = {column: (0.0, 0) for column, count in kinds.items() if count > 1}
        for start in range(0, distances if best else 0, block):
            ahead = rows[:, np.newaxis] + np.arange(start, min(start + block, distances))
            seen = read(ahead.ravel()).reshape(*ahead.shape, -1)
            for column, (score, _) in best.items():
                scores = _agreement(seen, wanted[:, column, np.newaxis, np.newaxis]).max(axis=1)
                if scores.max() > score:
                    best[column] = scores.max(), start + int(scores.argmax())
        for column, (score, distance) in best.items():
            # A few rows of rises and falls would agree with some column by chance.
            if score >= (MOSTLY if kinds[column] > 3 else 0.75 + 6 / len(rows)):
                found[column] = distance
    return max(found.values(), default=None)


def _goes_on_elsewhere(flat: FlatRows) -> bool:
    """Look up runs of values from inside some rows among the beginnings of all rows."""
    run, width = min(flat.width // 2, 8), flat.width
    if run < 4 or flat.rows < 16:
        return False
    sample, columns = _sample(flat.rows), np.arange(width)
    rows = flat.values(sample, columns)
    runs = sliding_window_view(rows, run, axis=1)[:, 1 : 1 + min(width // 2, 512)]
    # Zeros and padding are found anywhere, so a run must have changes in it.
    owners, shifts = np.nonzero((runs[..., 1:] != runs[..., :-1]).sum(axis=2) >= run // 2)
    if len(np.unique(owners)) < LEAST_SHARE * len(sample):
        return False
    # Most rows are ruled out by a hash of their first value.
    begins_a_run = np.zeros(1 << 18, bool)
    begins_a_run[_keys(runs[..., :1]) >> 46] = True
    beginnings = flat.values(np.arange(flat.rows), columns[:1])
    likely = np.flatnonzero(begins_a_run[_keys(beginnings) >> 46])
    if not likely.size:
        return False
    blocks = np.array_split(likely, 1 + len(likely) // BLOCK_ROWS)
    keys = np.concatenate([_keys(flat.values(block, columns[:run])) for block in blocks])
    order, wanted = np.argsort(keys), _keys(runs[owners, shifts])
    places = order.take(np.searchsorted(keys[order], wanted), mode="clip")
    others = likely[places]
    is_found = (keys[places] == wanted) & (others != sample[owners])
    owners, firsts = np.unique(owners[is_found], return_index=True)
    shifts, others = shifts[is_found][firsts] + 1, others[is_found][firsts]
    found = zip(rows[owners], flat.values(others, columns), shifts, strict=True)
    going_on = sum(
        len(np.unique(own[shift:])) > 6 and np.array_equal(own[shift:], other[:-shift])
        for own, other, shift in found
    )
    return bool(going_on >= LEAST_SHARE * len(sample))


def _keys(runs: Array) -> Array:
    bits = np.ascontiguousarray(runs, np.float64).view(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=bits.shape[-1], dtype=np.uint64) | 1
    return np.asarray(((bits ^ bits >> 32) * factors).sum(axis=-1))
