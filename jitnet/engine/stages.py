"""Grouping calls into stages, so that threads wait for each other as seldom as possible."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from jitnet.engine.plan import Action
from jitnet.runtime import Call, Chunks


class Chain(NamedTuple):
    """Calls that one thread makes in turn on a chunk. Each of the chunks is a task."""

    calls: list[Call]
    chunks: int


Stage: TypeAlias = list[Chain]  # chains that may run at the same time


def chain_of(call: Call) -> Chain:
    return Chain([call], call.arguments["chunks"].last if "chunks" in call.arguments else 1)


def calls_in(action: Action) -> list[Call]:
    return [action] if isinstance(action, Call) else action if isinstance(action, list) else []


def stages_of(actions: Sequence[Any], *aligned: Chunks) -> list[Stage]:
    """Passes under an `aligned` cut touch only their own rows, so need not wait for others."""

    def continues(before: Stage, stage: Stage) -> bool:
        if len(before) > 1 or len(stage) > 1:
            return False
        last = before[0].calls[-1].arguments.get("chunks")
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
