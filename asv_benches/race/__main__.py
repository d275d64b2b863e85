"""Time jitnet beside its peers, on the same networks, data and cores.

A ratio is the fastest peer's time over jitnet's, so above 1 jitnet leads. Compilation is left out
of the races.
"""

import argparse
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from . import report, sequence_shapes, shapes
from .graphs import Graph
from .rounds import CONTENDERS, race
from .sequences import SequenceNet
from .timing import cores
from .workloads import BASIC, PREDICT_BATCHES, TRAINED, WORKLOADS, Workload

CHOICES = {"train": TRAINED, "predict": WORKLOADS}
GENERATORS = {"shapes": shapes.draw, "sequences": sequence_shapes.draw}
FIGURES = {
    "tables": "the table estimators' error and time, against boosted trees and RealMLP",
    "lazy": "a lazy step on a large embedding, against PyTorch with SparseAdam",
    "models": "serving imported image models, against ONNX Runtime and OpenVINO",
    "language": "MiniLM against ONNX Runtime, and decoding with distilgpt2 against PyTorch",
    "embed": "from texts to MiniLM's embeddings, against ONNX Runtime and OpenVINO",
    "write": "SmolLM2 reading a prompt and writing on, against llama.cpp",
    "tune": "a step of fine-tuning DistilBERT and its memory, against PyTorch, and peft for LoRA",
    "first-answer": "a new process's time and memory to one embedding, against ONNX Runtime",
    "startup": "time to a first step, warm and cold, over the time to import torch",
    "memory": "peak memory above the data in fit, predict and evaluate",
    "options": "the cost of dropout, a schedule, clipping, class weights, shuffling and progress",
    "step-loop": "a Python loop over Trainer.step, against PyTorch's",
    "own-loop": "a Python loop over forward, backward and apply_gradients, against PyTorch's",
    "contention": "two training processes at once, against a single-threaded one alone",
    "small": "a tiny net's step and CPU use, with default threads and with one",
    "decay": "step time and memory over 100,000 Adam steps with dead units",
    "estimator": "NetClassifier against scikit-learn's MLPClassifier, on the digits",
    "estimator-sparse": "the same two on sparse rows of TF-IDF, 6,000 by 67,000",
    "mpi": "two single-threaded MPI ranks against one process, on the cifar workload",
    "peak": "this machine's float32 multiply-add peak",
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def add_rounds_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")


def add_race_options(parser: argparse.ArgumentParser, job: str) -> None:
    parser.set_defaults(job=job)
    parser.add_argument(
        "--contenders",
        type=lambda text: text.split(","),
        default=",".join(CONTENDERS[job]),
        metavar="A,B",
        help="who runs (default: %(default)s)",
    )
    add_rounds_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every round's times here")
    parser.add_argument("--peak", action="store_true", help="show jitnet's share of the FMA peak")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m asv_benches.race", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for job, summary in (
        ("train", "one optimizer step, against PyTorch and JAX"),
        ("predict", "batches of 1 and 256, against ONNX Runtime and PyTorch"),
    ):
        command = commands.add_parser(job, help=summary, description=summary)
        command.add_argument(
            "workloads",
            nargs="*",
            default=list(BASIC),
            metavar="WORKLOAD",
            help=f"any of {', '.join(CHOICES[job])} (default: the first {len(BASIC)})",
        )
        add_race_options(command, job)

    for name, count, summary in (
        ("shapes", 40, "one optimizer step on generated nets of awkward shapes"),
        ("sequences", 20, "the same on generated recurrent, Conv1D and transformer nets"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--seed", type=int, default=0, help="default: %(default)s")
        command.add_argument("--count", type=positive, default=count, help="default: %(default)s")
        command.add_argument("--only", type=int, nargs="+", metavar="I", help="just these, from 0")
        add_race_options(command, "train")

    for name, summary in FIGURES.items():
        commands.add_parser(name, help=summary, description=summary)
    summary = "train on every workload, predict, models and language, with the ratios drawn"
    command = commands.add_parser("chart", help=summary, description=summary)
    command.add_argument("file", type=Path, metavar="FILE.svg")
    add_rounds_option(command)
    return parser


def find_fault(args: argparse.Namespace) -> str | None:
    """Say what is wrong with a race's arguments, before minutes are spent on it."""
    for name in getattr(args, "workloads", ()):
        if name not in CHOICES[args.job]:
            return f"no workload {name!r}; choose from {', '.join(CHOICES[args.job])}"
    for index in getattr(args, "only", None) or ():
        if not 0 <= index < args.count:
            return f"no net {index}; --count {args.count} makes nets 0 to {args.count - 1}"
    for name in args.contenders:
        if name not in CONTENDERS[args.job]:
            return f"no contender {name!r}; choose from {', '.join(CONTENDERS[args.job])}"
        package = "torch" if name == "compiled" else name
        if not find_spec(package):
            return f"{package} is not installed; install it, or leave {name} out of --contenders"
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        return f"--json needs a file in a folder that exists, not {args.json}"
    return None


def chosen_workloads(args: argparse.Namespace) -> dict[str, Workload | Graph]:
    if draw := GENERATORS.get(args.command):
        return dict(draw(args.seed, index) for index in args.only or range(args.count))
    if args.command == "train":
        return {name: TRAINED[name] for name in args.workloads}
    return {
        f"{name}/{batch}": replace(WORKLOADS[name], batch=batch)
        for name in args.workloads
        for batch in PREDICT_BATCHES
    }


def run_race(args: argparse.Namespace) -> dict[str, float]:
    """Race, report, and return the ratios.

    Fail if jitnet ever did, or if a contender finished nothing it tried.
    """
    works, contenders = chosen_workloads(args), args.contenders
    if not any(isinstance(work, SequenceNet) and work.compiled for work in works.values()):
        contenders = [name for name in contenders if name != "compiled"]
    results = race(args.job, works, contenders, args.rounds)
    peak = import_module(".figures.peak", __package__).peak_gflops(cores()) if args.peak else None
    describe = args.command in GENERATORS
    report.print_table(args.job, results, contenders, peak_gflops=peak, describe=describe)
    report.print_summary(results)
    if args.json:
        report.write_json(args.json, args.job, results)
    failed = {name for result in results.values() for name in result.failures}
    finished = {name for result in results.values() for name in result.times}
    if "jitnet" in failed or failed - finished:
        raise SystemExit(1)
    return report.ratios_of(results)


def run_figure(name: str, **options: int) -> dict[str, float] | None:
    return import_module(f".figures.{name.replace('-', '_')}", __package__).report(**options)


def run_chart(parser: argparse.ArgumentParser, path: Path, rounds: int) -> None:
    from . import chart

    if path.suffix != ".svg" or not path.parent.is_dir():
        parser.error(f"the chart needs an .svg file in a folder that exists, not {path}")
    commands = ["train", *TRAINED, "--peak"], ["predict"]
    races = [parser.parse_args([*words, f"--rounds={rounds}"]) for words in commands]
    for fault in filter(None, map(find_fault, races)):
        parser.error(fault)
    trained, served = map(run_race, races)
    served = {name.replace("/", ", batch "): ratio for name, ratio in served.items()}
    served |= run_figure("models", rounds=rounds) | run_figure("language", rounds=rounds)
    panels = {
        "Training, against\nPyTorch and JAX": trained,
        "Serving, against ONNX Runtime,\nOpenVINO and PyTorch": served,
    }
    chart.draw(path, panels)


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if args.command in FIGURES:
        run_figure(args.command)
    elif args.command == "chart":
        run_chart(parser, args.file, args.rounds)
    elif fault := find_fault(args):
        parser.error(fault)
    else:
        run_race(args)


if __name__ == "__main__":
    main()
