"""ONNX, the format that most runtimes read and most libraries write."""

from jitnet.formats.onnx.export.model import write

__all__ = ["write"]
