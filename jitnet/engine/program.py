"""A program: a plan's calls, turned into the tables that the compiled driver runs."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.engine.buffers import Buffer, MemoryBlock, buffer_of
from jitnet.engine.placement import Location, Stage, calls_in, chain_of, place, stages_of
from jitnet.engine.plan import Action, Plan
from jitnet.runtime import Call, Ints, driver
from jitnet.runtime.clock import HALT, new_clock
from jitnet.runtime.jit import Ready, build_all
from jitnet.runtime.native import target, thread_count, threads
from jitnet.runtime.native.words import Word, address

TEAM_KERNELS = driver.lead_team, driver.join_team, driver.help_until_idle


class CompiledStages:
    """Stages with no Python between them, as one call of the driver."""

    def __init__(
        self, stages: list[Stage], places: Mapping[Buffer, Location], clock: Ints, members: int
    ) -> None:
        calls = [call for stage in stages for chain in stage for call in chain.calls]
        self.lasting: dict[Buffer, list[int]] = defaultdict(list)  # where each is in `words`
        self.transient: list[int] = []  # the words that are offsets into the block
        self._arguments: list[Any] = []  # which own the other memory that the words point to
        words: list[Word] = []
        starts = []
        for call in calls:
            starts.append(len(words))
            for name, encoded in call.encode().items():
                buffer = buffer_of(call.arguments[name])
                if name == "chunks":
                    encoded[:2] = (0, 1, 0), (1, 1, 0)  # from this chunk to the next
                if buffer and buffer in places:
                    offset, per_chunk, per_member = (4 * floats for floats in places[buffer])
                    encoded[0] = offset + encoded[0][0] - buffer.address, per_chunk, per_member
                    self.transient.append(len(words))
                elif buffer:
                    self.lasting[buffer].append(len(words))
                else:
                    self._arguments.append(call.arguments[name])
                words += encoded
        self.words = np.array(words, np.int64)
        self.offsets = self.words[self.transient, 0]

        rows = address(self.words) + self.words.strides[0] * np.array(starts, np.int64)
        widths = [sum(chain.chunks for chain in stage) for stage in stages]
        self.width = min(members, max(widths))
        team = TEAM_KERNELS if self.width > 1 and threads.available() > 1 else ()
        build_all(k.symbol for k in (driver.run_alone, *team, *(call.kernel for call in calls)))
        entries = [call.kernel.build().address for call in calls]
        self.counters = np.zeros(driver.CLAIMS + driver.LINE * max(widths), np.int64)
        self.tables = (
            np.column_stack([entries, rows]).astype(np.int64).ravel(),
            np.array(list(self._tasks(stages)), np.int64).ravel(),
            np.cumsum([0, *widths], dtype=np.int64),
            self.counters,
            clock,
        )
        self._alone = driver.run_alone.bind(*self.tables).ready()
        self._lead: Ready | None = None

    @staticmethod
    def _tasks(stages: list[Stage]) -> Iterator[tuple[int, int, int]]:
        first = 0
        for stage in stages:
            tasks = []
            for calls, chunks in stage:
                tasks += [((c + 0.5) / chunks, first, first + len(calls), c) for c in range(chunks)]
                first += len(calls)
            # Interleaved, so that every member's share has some of each chain.
            yield from (task[1:] for task in sorted(tasks))

    def run(self, repeats: int) -> None:
        self.counters[driver.REPEATS] = repeats
        if self.width == 1:
            self._alone()
        else:
            lock, members = threads.borrow(self.width)
            with lock:
                self._run_with(members)
        if target.BOUNDS_CHECKED and self.counters[driver.FAILED]:
            raise IndexError("a kernel went outside a buffer")

    def _run_with(self, members: int) -> None:
        if members == 1:
            self._alone()
            return
        if self._lead is None:
            self._join = driver.join_team.bind(*self.tables).ready()
            invitation = (
                driver.HELPERS.notice,
                driver.join_team.build().address,
                address(self._join.words),
            )
            self._lead = driver.lead_team.bind(*self.tables, *invitation).ready()
        self.counters[driver.MEMBERS] = members
        driver.HELPERS.wake(members - 1)
        self._lead()


def build_team_kernels() -> None:
    """Compile what a program needs only once it runs on several threads."""
    if not target.JIT_DISABLED:
        build_all(kernel.symbol for kernel in TEAM_KERNELS)


def run_with_helpers(call: Call) -> None:
    """Run one pass's chunks as a program would, with no parallel build to compile."""
    if target.JIT_DISABLED:
        call.run()
    else:
        CompiledStages([[chain_of(call)]], {}, new_clock(), thread_count.most()).run(1)


class Program:
    """Runs actions in order. It stops at the end of a round in which a kernel has set HALT.

    Its transient buffers are in `block`, which other programs may use between its runs.
    """

    def __init__(self, actions: Sequence[Action], plan: Plan, block: MemoryBlock) -> None:
        self._clock, self._block, self._block_address = plan.clock, block, 0
        self._connected: dict[Buffer, NDArray[Any]] = {}
        self._last_connected: dict[Buffer, weakref.ref[NDArray[Any]]] = {}
        self._parts: list[CompiledStages | Callable[[], None]] = []
        if target.JIT_DISABLED:
            self._parts.append(lambda: self._interpret(actions))
        else:
            self._compile(actions, plan)
        self._compiled = [part for part in self._parts if isinstance(part, CompiledStages)]
        self.is_compiled = len(self._parts) == len(self._compiled) == 1
        self.own_floats = sum({b: b.size for part in self._compiled for b in part.lasting}.values())

    def _compile(self, actions: Sequence[Action], plan: Plan) -> None:
        groups = [list(group) for _, group in itertools.groupby(actions, callable)]
        staged = [
            [] if callable(group[0]) else stages_of(group, *plan.aligned_cuts) for group in groups
        ]
        members = 1 if plan.batch.serial else thread_count.most()
        in_bands = bool(plan.batch.by_lines) and members > 1
        places, size = place(list(itertools.chain(*staged)), members, in_bands=in_bands)
        self._block.reserve(size)
        for group, stages in zip(groups, staged, strict=True):
            if stages:
                self._parts.append(CompiledStages(stages, places, plan.clock, members))
            else:
                self._parts += [action for action in group if callable(action)]

    def connect(self, buffer: Buffer, data: NDArray[Any]) -> None:
        """Have the calls that were bound to all of a lasting buffer read `data` in its place."""
        self._connected[buffer] = data
        last = self._last_connected.get(buffer)
        if last and last() is data:  # as for a session's cache
            return
        if not (data.flags.c_contiguous and data.flags.aligned):
            raise TypeError("a kernel needs a contiguous array here")
        self._last_connected[buffer], start = weakref.ref(data), address(data) if data.size else 0
        for part in self._compiled:
            for word in part.lasting.get(buffer, ()):
                part.words[word, 0], part.words[word + 1, 0] = start, data.size

    def release(self) -> None:
        """Let go of the connected arrays. Their buffers must be connected again before a run."""
        self._connected.clear()

    def run(self, repeats: int = 1) -> None:
        if self._block_address != self._block.address:
            self._follow_block()
        if self.is_compiled:
            self._compiled[0].run(repeats)
            return
        for _ in range(repeats):
            for part in self._parts:
                if isinstance(part, CompiledStages):
                    part.run(1)
                else:
                    part()
            if self._clock[HALT]:
                break

    def _follow_block(self) -> None:
        for part in self._compiled:
            part.words[part.transient, 0] = part.offsets + self._block.address
        self._block_address = self._block.address

    def _interpret(self, actions: Sequence[Action]) -> None:
        """Run without the JIT, for a debugger or for coverage."""

        def connected(value: Any) -> Any:
            buffer = buffer_of(value)
            return self._connected[buffer].ravel() if buffer in self._connected else value

        for action in actions:
            if callable(action):
                action()
            for kernel, arguments in calls_in(action):
                Call(kernel, {name: connected(value) for name, value in arguments.items()}).run()
