"""When each call runs, and where each transient buffer lies meanwhile."""

import bisect
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from jitnet.engine.buffers import Buffer, buffer_of
from jitnet.engine.cuts import Bands
from jitnet.engine.plan import Action
from jitnet.runtime import Call, Chunks, ceil_div
from jitnet.weights.memory import LINE_FLOATS

# Grouping calls into stages, so that threads wait for each other as seldom as possible.


class Chain(NamedTuple):
    """Calls that one thread makes in turn on a chunk. Each of the chunks is a task."""

    calls: list[Call]
    chunks: int


Stage: TypeAlias = list[Chain]  # chains that may run at the same time


def chain_of(call: Call) -> Chain:
    return Chain([call], call.arguments["chunks"].last if "chunks" in call.arguments else 1)


def calls_in(action: Action) -> list[Call]:
    return [action] if isinstance(action, Call) else action if isinstance(action, list) else []


def _rows_written(call: Call) -> Chunks | None:
    chunks = call.arguments.get("chunks")
    return chunks.lines if isinstance(chunks, Bands) else chunks


def stages_of(actions: Sequence[Any], *aligned: Chunks) -> list[Stage]:
    """Passes under an `aligned` cut touch only their own rows, so need not wait for others."""

    def continues(before: Stage, stage: Stage) -> bool:
        if len(before) > 1 or len(stage) > 1:
            return False
        last = _rows_written(before[0].calls[-1])
        first = stage[0].calls[0].arguments.get("chunks")
        by_sample = last is first and any(first is chunks for chunks in aligned)
        return by_sample or before[0].chunks == stage[0].chunks == 1

    stages: list[Stage] = []
    for action in filter(None, actions):
        stage = [chain_of(call) for call in calls_in(action)]
        if stages and continues(stages[-1], stage):
            stages[-1][0].calls.extend(stage[0].calls)
        else:
            stages.append(stage)
    return stages


# Where transient buffers go in one block of memory, which they take turns to use.
#
# A buffer lives from the first stage that uses it to the last. Calls would be too fine a measure,
# since the chunks of a chain are at different calls at any moment.
#
# One that lives and dies within a chain goes in that stage's *frame*. Each thread has a frame of
# its own, and uses it for all its chunks, which keeps it in cache. There, calls are the right
# measure.

K = TypeVar("K", bound=Hashable)
# This much stays in the caches anyway, and taking turns would only pass lines between cores.
UNSHARED_FLOATS = 1 << 19
LAST_CACHE_FLOATS = 8 << 20
PAGE_FLOATS, STAGGER_FLOATS = 1024, 21 * LINE_FLOATS


class Life(NamedTuple):
    first: int
    last: int
    size: int


class Location(NamedTuple):
    """A buffer starts at `offset + per_chunk * chunk + per_member * thread`, counted in floats."""

    offset: int
    per_chunk: int = 0
    per_member: int = 0


def _room_for(size: int) -> int:
    """Stagger large buffers: a load waits for a recent store to the same place in another page."""
    if size < 4 * PAGE_FLOATS:
        return ceil_div(size, LINE_FLOATS) * LINE_FLOATS
    return ceil_div(size, PAGE_FLOATS) * PAGE_FLOATS + STAGGER_FLOATS


def packed(lives: Mapping[K, Life]) -> tuple[dict[K, int], int]:
    """Give each the lowest offset that is free all its life. Return those, and the size in all."""
    offsets, total = {}, 0
    taken: list[tuple[int, int, int]] = []  # start, stop and last use, by start
    for key, life in sorted(lives.items(), key=lambda item: (item[1].first, -item[1].size)):
        taken = [each for each in taken if each[2] >= life.first]
        at, size = 0, _room_for(life.size)
        for start, stop, _ in taken:
            if start - at >= size:
                break
            at = stop
        bisect.insort(taken, (at, at + size, life.last))
        offsets[key], total = at, max(total, at + size)
    return offsets, total


def packed_by_size(lives: Mapping[K, Life]) -> tuple[dict[K, int], int]:
    """The same, but only those of one size take turns, if the caches can then hold them all."""
    offsets: dict[K, int] = {}
    total = 0
    for size in sorted({life.size for life in lives.values()}):
        own, room = packed({key: life for key, life in lives.items() if life.size == size})
        offsets |= {key: total + offset for key, offset in own.items()}
        total += room
    return (offsets, total) if total <= LAST_CACHE_FLOATS else packed(lives)


def place(
    stages: Sequence[Stage], members: int, *, in_bands: bool = False
) -> tuple[dict[Buffer, Location], int]:
    """Return each transient buffer's place, and the block's size, for up to `members` threads.

    If they work `in_bands`, each keeps to its own addresses: to write where another core has just
    been takes longer than a light pass itself.
    """
    uses: dict[Buffer, list[tuple[int, int, bool]]] = defaultdict(list)
    for number, stage in enumerate(stages):
        for chain in stage:
            for turn, call in enumerate(chain.calls):
                for buffer in map(buffer_of, call.arguments.values()):
                    if buffer and buffer.chunks:
                        by_slot = chain.chunks == 1 or _rows_written(call) is buffer.chunks
                        uses[buffer].append((number, turn, by_slot and len(stage) == 1))

    lives: dict[Buffer | int, Life] = {}
    frames: dict[int, dict[Buffer, Life]] = defaultdict(dict)
    for buffer, found in uses.items():
        numbers, turns, fit_a_frame = zip(*found, strict=True)
        if numbers[0] == numbers[-1] and all(fit_a_frame):
            slot = buffer.size // stages[numbers[0]][0].chunks
            frames[numbers[0]][buffer] = Life(turns[0], turns[-1], slot)
        else:
            lives[buffer] = Life(numbers[0], numbers[-1], buffer.size)

    inside = {number: packed(frame) for number, frame in frames.items()}
    if in_bands:
        widest = max((size for _, size in inside.values()), default=0)
        inside = {number: (within, widest) for number, (within, _) in inside.items()}
    for number, (_, size) in inside.items():
        sharers = members if in_bands else min(members, stages[number][0].chunks)
        lives[number] = Life(number, number, size * sharers)
    if sum(life.size for life in lives.values()) <= UNSHARED_FLOATS:
        lives = {key: Life(0, 0, life.size) for key, life in lives.items()}
    offsets, total = (packed_by_size if in_bands else packed)(lives)
    places = {key: Location(offset) for key, offset in offsets.items() if isinstance(key, Buffer)}
    for number, (within, size) in inside.items():
        for buffer, offset in within.items():
            places[buffer] = Location(offsets[number] + offset, -frames[number][buffer].size, size)
    return places, total
