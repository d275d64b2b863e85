"""A program: a plan's calls, turned into the tables that the compiled driver runs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.engine.plan import Action, Plan
from jitnet.runtime import driver
from jitnet.runtime.arrays import Ints
from jitnet.runtime.clock import HALT, new_clock
from jitnet.runtime.crew import CREW, LINE
from jitnet.runtime.jit import Call, Ready
from jitnet.runtime.native import target, threads
from jitnet.runtime.native.words import Word, address


class Chain(NamedTuple):
    """Calls that one thread makes in turn on a chunk. Each of the chunks is a task."""

    calls: list[Call]
    chunks: int


def chain_of(call: Call) -> Chain:
    return Chain([call], call.arguments["chunks"].last if "chunks" in call.arguments else 1)


def stages_of(actions: Sequence[Any], plan: Plan) -> list[list[Chain]]:
    """Group calls into stages, so that threads wait for each other as seldom as possible."""

    def continues(before: list[Chain], stage: list[Chain]) -> bool:
        if len(before) > 1 or len(stage) > 1:
            return False
        ends = before[0].calls[-1], stage[0].calls[0]
        by_sample = all(call.arguments.get("chunks") is plan.samples for call in ends)
        return by_sample or before[0].chunks == stage[0].chunks == 1

    stages: list[list[Chain]] = []
    for action in filter(None, actions):
        stage = [chain_of(call) for call in ([action] if isinstance(action, Call) else action)]
        if stages and continues(stages[-1], stage):
            stages[-1][0].calls.extend(stage[0].calls)
        else:
            stages.append(stage)
    return stages


def calls_in(action: Action) -> list[Call]:
    return [action] if isinstance(action, Call) else action if isinstance(action, list) else []


def run_plainly(actions: Sequence[Action]) -> None:
    """Run each pass by itself, in its parallel build."""
    for action in actions:
        if callable(action):
            action()
        for call in calls_in(action):
            call.run()


def sliding_buffers(stages: list[list[Chain]], plan: Plan) -> dict[int, int]:
    """Find the buffers that live and die within one chain, and how many bytes a chunk has in each.

    A thread can use the same slot of such a buffer for all its chunks, which keeps it in cache.
    """
    users: dict[int, set[int]] = defaultdict(set)
    for number, stage in enumerate(stages):
        for chain in stage:
            for call in chain.calls:
                for value in call.arguments.values():
                    users[id(value)].add(number)
    return {
        key: 4 * floats
        for key, floats in plan.chunk_floats.items()
        if len(users[key]) == 1 and len(stages[min(users[key])]) == 1
    }


class Script:
    """Stages with no Python between them, as one call of the driver."""

    def __init__(
        self, stages: list[list[Chain]], slides: dict[int, int], clock: Ints, serial: bool
    ) -> None:
        self.calls = [call for stage in stages for chain in stage for call in chain.calls]
        self.places: dict[int, list[int]] = defaultdict(list)  # by id, where a buffer is in `words`
        words: list[Word] = []
        starts = []
        for call in self.calls:
            starts.append(len(words))
            for name, encoded in call.encode().items():
                key = id(call.arguments[name])
                if name == "chunks":
                    encoded[:2] = (0, 1, 0), (1, 1, 0)  # from this chunk to the next
                elif key in slides:
                    encoded[0] = encoded[0][0], -slides[key], slides[key]
                self.places[key].append(len(words))
                words += encoded
        self.words = np.array(words, np.int64)

        entries = [call.kernel.build().address for call in self.calls]
        rows = address(self.words) + self.words.strides[0] * np.array(starts)
        widths = [sum(chain.chunks for chain in stage) for stage in stages]
        self.width = 1 if serial else max(widths)
        self.counters = np.zeros(driver.CLAIMS + LINE * max(widths), np.int64)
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
    def _tasks(stages: list[list[Chain]]) -> Iterator[tuple[int, int, int]]:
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
            crew, members = threads.borrow(self.width)
            with crew:
                self._run_with(members)
        if target.BOUNDS_CHECKED and self.counters[driver.FAILED]:
            raise IndexError("a kernel went outside a buffer")

    def _run_with(self, members: int) -> None:
        if members == 1:
            self._alone()
            return
        if self._lead is None:
            self._join = driver.join_team.bind(*self.tables).ready()
            invitation = CREW.notice, driver.join_team.build().address, address(self._join.words)
            self._lead = driver.lead_team.bind(*self.tables, *invitation).ready()
        self.counters[driver.MEMBERS] = members
        CREW.muster(members - 1)
        self._lead()


def run_on_crew(call: Call) -> None:
    """Run one pass's chunks as a program would, with no parallel build to compile."""
    if target.JIT_DISABLED:
        call.run()
    else:
        Script([[chain_of(call)]], {}, new_clock(), serial=False).run(1)


class Program:
    """Runs actions in order. It stops at the end of a round in which a kernel has set HALT."""

    def __init__(self, actions: Sequence[Action], plan: Plan) -> None:
        self.plan = plan  # owns the buffers that the tables point into
        self._connected: dict[int, NDArray[Any]] = {}
        self._parts: list[Script | Callable[[], None]] = []
        if target.JIT_DISABLED:
            self._parts.append(lambda: self._interpret(actions))
            return

        groups = [list(group) for _, group in itertools.groupby(actions, callable)]
        staged = [[] if callable(group[0]) else stages_of(group, plan) for group in groups]
        slides = sliding_buffers(list(itertools.chain(*staged)), plan)
        for group, stages in zip(groups, staged, strict=True):
            self._parts += (
                [Script(stages, slides, plan.clock, plan.cuts.serial)]
                if stages
                else [a for a in group if callable(a)]
            )

    @property
    def is_compiled(self) -> bool:
        return len(self._parts) == 1 and isinstance(self._parts[0], Script)

    def connect(self, port: NDArray[Any], data: NDArray[Any]) -> None:
        """Have the calls that were bound to the array `port` read `data` in its place."""
        if data.dtype != port.dtype or not (data.flags.c_contiguous and data.flags.aligned):
            raise TypeError(f"a kernel needs a contiguous {port.dtype} array here")
        self._connected[id(port)], start = data, address(data) if data.size else 0
        for part in self._parts:
            if isinstance(part, Script):
                for place in part.places[id(port)]:
                    part.words[place, 0], part.words[place + 1, 0] = start, data.size

    def release(self) -> None:
        """Let go of the connected arrays. Each port must be connected again before the next run."""
        self._connected.clear()

    def run(self, repeats: int = 1) -> None:
        if self.is_compiled:
            self._parts[0].run(repeats)  # type: ignore[union-attr]
            return
        for _ in range(repeats):
            for part in self._parts:
                if isinstance(part, Script):
                    part.run(1)
                else:
                    part()
            if self.plan.clock[HALT]:
                break

    def _interpret(self, actions: Sequence[Action]) -> None:
        """Run without the JIT, for a debugger or for coverage."""

        def connected(value: Any) -> Any:
            return self._connected[id(value)].ravel() if id(value) in self._connected else value

        for action in actions:
            if callable(action):
                action()
            for kernel, arguments in calls_in(action):
                Call(kernel, {name: connected(value) for name, value in arguments.items()}).run()
