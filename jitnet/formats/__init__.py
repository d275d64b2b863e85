"""Models in and out: native files, ONNX and ConvNetJS both ways, DL4J and Hugging Face in."""

from jitnet.formats import convnetjs
from jitnet.formats.checkpoint import Checkpoint
from jitnet.formats.files import load, load_trainer, save

__all__ = ["Checkpoint", "convnetjs", "load", "load_trainer", "save"]
