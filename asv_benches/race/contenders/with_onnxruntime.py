"""ONNX Runtime, on PyTorch's export of the net.

It gets a graph with a fixed batch size, input already in its channels-first layout, and the better
of one thread and all.
"""

import io
import warnings

import numpy as np
import onnxruntime
import torch

from ..timing import best_call, cores
from ..workloads import Workload
from .with_torch import as_tensor, build_classifier


def export(work: Workload, example: torch.Tensor) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor needs one more package.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(build_classifier(work), example, file, input_names=["x"], dynamo=False)
    return file.getvalue()


def serve(model: bytes, rows: np.ndarray, threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    return best_call(lambda x: session.run(None, {"x": x}), rows)


def predict(work: Workload) -> float:
    rows, _ = work.data(1)
    channels_first = as_tensor(rows).contiguous()
    model = export(work, channels_first)
    return min(serve(model, channels_first.numpy(), threads) for threads in (cores(), 1))
