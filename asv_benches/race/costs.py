"""A race in which each contender reports several costs, such as times and memory."""

from collections.abc import Callable, Mapping

from tabulate import tabulate

from .processes import in_fresh_process

Costs = dict[str, float]


def race_costs(contenders: Mapping[str, Callable[[], Costs]], rounds: int) -> dict[str, float]:
    """Print each one's least costs, and return the best peer's over jitnet's."""
    taken: dict[str, dict[str, list[float]]] = {}
    for _ in range(rounds):
        for name, measure in contenders.items():
            for figure, cost in in_fresh_process(measure).items():
                taken.setdefault(figure, {}).setdefault(name, []).append(cost)
    ratios, rows = {}, []
    for figure, by_contender in taken.items():
        least = {name: min(costs) for name, costs in by_contender.items()}
        peers = min(cost for name, cost in least.items() if name != "jitnet")
        ratios[figure] = peers / least["jitnet"]
        rows.append((figure, *least.values(), ratios[figure]))
    print(tabulate(rows, ("", *contenders, "ratio"), floatfmt=".2f"))
    return ratios
