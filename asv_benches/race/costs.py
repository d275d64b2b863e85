"""A race in which each contender reports several costs, such as times and memory."""

import re
from collections.abc import Callable, Mapping

from tabulate import tabulate

from .processes import in_fresh_process

Costs = dict[str, float]
ERROR = "error: "  # starts the name of a figure of accuracy


def peak_memory(status: str) -> Costs:
    """`status` holds what a process has read from /proc/self/status."""
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+) kB", status)
    return {"peak memory, MiB": int(kibibytes) / 1024}


def race_costs(contenders: Mapping[str, Callable[[], Costs]], rounds: int) -> dict[str, float]:
    """Print each one's least costs, and return the best peer's over jitnet's.

    A name such as "jitnet, int8" has a lower precision. That of jitnet meets every peer, and plain
    "jitnet" only the exact ones. Errors are shown, but have no ratio.
    """
    least: dict[str, Costs] = {name: {} for name in contenders}
    for name, measure in list(contenders.items()) * rounds:
        for figure, cost in in_fresh_process(measure).items():
            least[name][figure] = min(cost, least[name].get(figure, cost))
    rows, ratios = [{"": name} | costs for name, costs in least.items()], {}
    for ours in (name for name in least if name.startswith("jitnet")):
        peers = [n for n in least if not n.startswith("jitnet") and ("," in ours or "," not in n)]
        own = {
            figure: min(least[peer][figure] for peer in peers) / cost
            for figure, cost in least[ours].items()
            if not figure.startswith(ERROR)
        }
        rows.append({"": f"ratio of {ours}"} | own)
        ratios |= {figure + ours.removeprefix("jitnet"): ratio for figure, ratio in own.items()}
    print(tabulate(rows, "keys", floatfmt=".4g"))
    return ratios
