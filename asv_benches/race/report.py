"""A race's results as a table and as JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate

from .rounds import Result


def nominal_flops(job: str, result: Result) -> int:
    return result.work.train_flops() if job == "train" else result.work.predict_flops()


def print_table(
    job: str,
    results: dict[str, Result],
    contenders: Sequence[str],
    *,
    peak_gflops: float | None,
    describe: bool,
) -> None:
    rows = []
    for name, result in results.items():
        row: dict[str, object] = {"workload": name}
        for contender in contenders:
            taken = result.best(contender)
            absent = "failed" if contender in result.failures else "-"
            row[f"{contender} us"] = f"{taken:.1f}" if taken else absent
        ratio = result.ratio()
        row["ratio"] = f"{ratio:.2f}" if ratio else "-"
        if peak_gflops:
            ours = result.best("jitnet")
            share = ours and nominal_flops(job, result) / (1e3 * ours) / peak_gflops
            row["of peak"] = f"{share:.0%}" if share else "-"
        if describe:
            row["net"] = str(result.work)
        rows.append(row)
    alignment = ["left" if column in ("workload", "net") else "right" for column in rows[0]]
    print(tabulate(rows, headers="keys", disable_numparse=True, colalign=alignment))
    if peak_gflops:
        print(f"\nPeak {peak_gflops:.0f} GFLOPS. Shares count the textbook algorithm's FLOPs,")
        print("so a route that needs fewer can pass 100%.")


def ratios_of(results: dict[str, Result]) -> dict[str, float]:
    return {name: ratio for name, result in results.items() if (ratio := result.ratio())}


def print_summary(results: dict[str, Result]) -> None:
    if ratios := ratios_of(results):
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"\nRatios of {len(ratios)} of {len(results)} workloads: "
            f"minimum {ratios[worst]:.2f} ({worst}), "
            f"geometric mean {geometric_mean(ratios.values()):.2f}"
        )
    for name, result in results.items():
        for contender, causes in result.failures.items():
            for cause, count in Counter(causes).items():
                print(f"FAILED ({count}x): {contender} on {name}: {cause}")


def write_json(path: Path, job: str, results: dict[str, Result]) -> None:
    workloads = {
        name: {
            "net": str(result.work),
            "flops": nominal_flops(job, result),
            "microseconds": result.times,
            "failures": result.failures,
            "ratio": result.ratio(),
        }
        for name, result in results.items()
    }
    path.write_text(json.dumps({"job": job, "workloads": workloads}, indent=1) + "\n")
