"""The order of a ComputationGraph's vertices, which is also that of their weights."""

from collections import deque

FIRST_BUCKETS, LOAD_FACTOR = 16, 0.75  # of a Java HashSet


def topological(inputs: list[str], sources: dict[str, list[str]]) -> list[str]:
    """Return the order that DL4J works out for a file that states none. A cycle is left out."""
    numbers = {name: number for number, name in enumerate([*inputs, *sources])}
    awaited = {name: set(names) for name, names in sources.items()}
    readers: dict[str, list[str]] = {name: [] for name in numbers}
    for name, names in awaited.items():
        for source in names:
            readers[source].append(name)

    order, ready = [], deque(inputs)
    while ready:
        order.append(name := ready.popleft())
        # DL4J visits the readers as a hash set of their numbers lists them.
        buckets = FIRST_BUCKETS
        while len(readers[name]) > LOAD_FACTOR * buckets:
            buckets *= 2
        for reader in sorted(readers[name], key=lambda each: numbers[each] % buckets):
            awaited[reader].remove(name)
            if not awaited[reader]:
                ready.append(reader)
    return order
