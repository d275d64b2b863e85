"""Serving imported image models, against ONNX Runtime and OpenVINO on the same files."""

import os
import statistics
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

from ..processes import in_fresh_process
from ..timing import best_step, cores

CALLS = 5
PUBLISHED = "yunet_320", "mnist_cntk", "mnist_torch_dynamo"  # under $JITNET_FIXTURES/onnx


def images_for(path: Path) -> tuple[str, np.ndarray]:
    import onnxruntime

    (given,) = onnxruntime.InferenceSession(path).get_inputs()
    shape = [side if isinstance(side, int) else 1 for side in given.shape]
    return given.name, np.random.default_rng(0).random(shape, np.float32)


def best(call: Callable[[], object]) -> float:
    return best_step(lambda: [call() for _ in range(CALLS)], CALLS)


def with_jitnet(path: Path, name: str, x: np.ndarray) -> float:
    import jitnet as jn

    return best(partial(jn.Predictor(jn.load(path)).predict, np.moveaxis(x, 1, -1).copy()))


def with_onnxruntime(path: Path, name: str, x: np.ndarray) -> float:
    import onnxruntime

    def on(threads: int) -> float:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return best(partial(onnxruntime.InferenceSession(path, options).run, None, {name: x}))

    return min(map(on, (cores(), 1)))


def with_openvino(path: Path, name: str, x: np.ndarray) -> float:
    import openvino

    model = (core := openvino.Core()).read_model(path)
    model.reshape({name: list(x.shape)})

    def on(threads: int) -> float:
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return best(partial(request.infer, [x], share_inputs=True))

    return min(map(on, (cores(), 1)))


def files_in(folder: Path) -> list[Path]:
    from ..contenders import torch_models as made

    models = (made.resnet18, 1), (made.resnet18, 8), (made.mobilenet_v2, 1)
    paths = [
        made.export(model, batch, folder / f"{model.__name__}, batch {batch}.onnx")
        for model, batch in (*models, (made.mobilenet_v3_small, 1))
    ]
    if fixtures := os.environ.get("JITNET_FIXTURES"):
        paths += [Path(fixtures, "onnx", f"{name}.onnx") for name in PUBLISHED]
    return paths


def timed(contender: Callable[..., float], jobs: list[tuple]) -> list[float]:
    return [contender(*job) for job in jobs]


def report(rounds: int = 3) -> dict[str, float]:
    contenders = {"onnxruntime": with_onnxruntime, "openvino": with_openvino, "jitnet": with_jitnet}
    contenders = {name: each for name, each in contenders.items() if find_spec(name)}
    with TemporaryDirectory() as folder:
        paths = in_fresh_process(files_in, Path(folder))
        jobs = [(path, *in_fresh_process(images_for, path)) for path in paths]
        results = [
            [in_fresh_process(timed, each, jobs) for each in contenders.values()]
            for _ in range(rounds)
        ]
    times = np.min(results, axis=0).T
    rows = [(p.stem, *t, min(t[:-1]) / t[-1]) for p, t in zip(paths, times, strict=True)]
    headers = "model", *(f"{name} us" for name in contenders), "ratio"
    print(tabulate(rows, headers, floatfmt=("", *[".0f"] * len(contenders), ".2f")))
    print(f"\nThe ratios' geometric mean is {statistics.geometric_mean(r[-1] for r in rows):.2f}.")
    return {row[0]: row[-1] for row in rows}
