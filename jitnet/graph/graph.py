"""Nodes in the order in which they run. Each gives one value, which is known by its number."""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from jitnet.graph.spec import Spec
from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue

INPUT, OUTPUT = "input", "output"  # the names of a lone input and a lone output


def learns(owners: tuple[Any, ...]) -> bool:
    """Whether the own weights of the last of these layers learn. Each contains the next."""
    return all(owner.trainable for owner in owners) and not (owners and owners[-1]._adapter)


class Node(NamedTuple):
    op: Any  # a layer that contains no others, or None for an input
    inputs: tuple[int, ...]
    spec: Spec
    owners: tuple[Any, ...] = ()  # the user's layers that this is, or is a part of
    label: str = ""  # how an error names it
    is_tail: bool = False  # it is the `activation=` of the node that it reads
    weights: str = ""  # their name in the store, such as "3.attention.query", if it has any
    epilogue: Epilogue = NO_EPILOGUE  # what a rewrite has left to the pass that stores its value

    @property
    def is_frozen(self) -> bool:
        return not learns(self.owners)


@dataclass(frozen=True)
class Graph:
    """A change gives a new graph, in which every value keeps its number."""

    nodes: tuple[Node, ...]
    inputs: Mapping[str, int]
    outputs: Mapping[Hashable, int]

    @cached_property
    def readers(self) -> dict[int, list[int | None]]:
        """Who reads each value that is needed, in order: a node, or None for an output."""
        readers: dict[int, list[int | None]] = {}
        for number in self.outputs.values():
            readers.setdefault(number, []).append(None)
        for number in reversed(range(len(self.nodes))):
            for source in self.nodes[number].inputs if number in readers else ():
                readers.setdefault(source, []).insert(0, number)
        return dict(sorted(readers.items()))

    @property
    def steps(self) -> list[tuple[int, Node]]:
        """The nodes that must run, with their numbers."""
        return [(n, self.nodes[n]) for n in self.readers if self.nodes[n].inputs]

    @property
    def needed_inputs(self) -> dict[str, Spec]:
        return {name: self.nodes[n].spec for name, n in self.inputs.items() if n in self.readers}

    def only_reader(self, number: int) -> int | None:
        """Return the node that alone reads a value, unless that value is also an output."""
        first, *others = self.readers[number]
        return None if others else first

    def specs_into(self, node: Node) -> list[Spec]:
        return [self.nodes[source].spec for source in node.inputs]

    def giving(self, outputs: Mapping[Hashable, int]) -> "Graph":
        return replace(self, outputs=outputs)

    def replacing(self, changes: Mapping[int, Node]) -> "Graph":
        return replace(self, nodes=tuple(changes.get(*each) for each in enumerate(self.nodes)))

    def skipping(self, numbers: Container[int]) -> "Graph":
        """Have all that read these nodes read their inputs instead."""

        def kept(number: int) -> int:
            return kept(self.nodes[number].inputs[0]) if number in numbers else number

        nodes = tuple(node._replace(inputs=tuple(map(kept, node.inputs))) for node in self.nodes)
        outputs = {name: kept(number) for name, number in self.outputs.items()}
        return replace(self, nodes=nodes, outputs=outputs)

    def with_output(self, name: Hashable, node: Node) -> "Graph":
        """Add a node, and let it be the output of this name."""
        return Graph((*self.nodes, node), self.inputs, {**self.outputs, name: len(self.nodes)})
