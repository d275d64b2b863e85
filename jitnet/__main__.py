"""The command line: `python -m jitnet demo`, `info` and `warmup`."""

import argparse
import sys
from collections.abc import Callable, Sequence

import jitnet
from jitnet.cli import demo
from jitnet.cli.installation import info, warmup


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return int(text)

    return integer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m jitnet", description=jitnet.__doc__)
    parser.add_argument("--version", action="version", version=f"jitnet {jitnet.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    training = commands.add_parser("demo", help="train a conv net on real images and evaluate it")
    training.add_argument(
        "data",
        nargs="?",
        choices=demo.DEMOS,
        default="digits",
        help="digits (the default) comes with jitnet; fashion-mnist is a download of 31 MB",
    )
    training.add_argument("--epochs", type=_at_least(1), help="instead of the demo's own number")
    training.add_argument("--seed", type=_at_least(0), default=0, help="0 unless given")

    commands.add_parser("info", help="show versions, vector width, threads and the cache folder")

    compiling = commands.add_parser("warmup", help="compile now, so that fit and predict never do")
    compiling.add_argument(
        "models",
        nargs="*",
        default=[],
        metavar="MODEL",
        help="compile only what a Predictor of these needs",
    )
    compiling.add_argument(
        "--all", action="store_true", help="also the parallel builds that forward and backward use"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if options.command == "demo":
            demo.run(options.data, epochs=options.epochs, seed=options.seed)
        elif options.command == "warmup":
            warmup(options.models, all_builds=options.all)
        else:
            info()
    except (OSError, ValueError) as error:
        print(f"jitnet: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
