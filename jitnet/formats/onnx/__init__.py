"""ONNX, the format that most runtimes read."""

from jitnet.formats.onnx.export.model import write

__all__ = ["write"]
