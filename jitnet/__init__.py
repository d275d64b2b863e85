"""Neural networks on a CPU, whose forward and backward passes are Numba loops that you can read."""

from importlib import import_module
from typing import TYPE_CHECKING

from jitnet import datasets, formats, layers, losses, plot, schedules
from jitnet.data.table_input import Table
from jitnet.errors import DivergenceError, FormatError
from jitnet.evaluation import Evaluation, MultiLabelEvaluation, RegressionEvaluation
from jitnet.formats import Checkpoint, load, load_trainer, save
from jitnet.gradcheck import check_gradients
from jitnet.layers import *  # noqa: F403
from jitnet.layers.values import Input
from jitnet.losses import CustomLoss
from jitnet.net import Net
from jitnet.net.adapters import lora
from jitnet.net.backward import Gradient as Gradient
from jitnet.serving.generation import generate
from jitnet.serving.predictor import Predictor
from jitnet.training.augment import Augment
from jitnet.training.callbacks import Callback, CSVLogger, EarlyStopping, ReduceOnPlateau
from jitnet.training.history import History
from jitnet.training.optimizers import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    NAdam,
    Nesterov,
    RMSprop,
)
from jitnet.training.trainer import Trainer
from jitnet.version import VERSION as __version__
from jitnet.vol import Vol

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Augment",
    "CSVLogger",
    "Callback",
    "Checkpoint",
    "CustomLoss",
    "DivergenceError",
    "EarlyStopping",
    "Evaluation",
    "FormatError",
    "History",
    "Input",
    "MultiLabelEvaluation",
    "NAdam",
    "Nesterov",
    "Net",
    "Predictor",
    "RMSprop",
    "ReduceOnPlateau",
    "RegressionEvaluation",
    "Table",
    "TextModel",
    "Trainer",
    "Vol",
    "__version__",
    "check_gradients",
    "datasets",
    "formats",
    "generate",
    "load",
    "load_trainer",
    "lora",
    "losses",
    "plot",
    "save",
    "schedules",
]
__all__ += layers.__all__

if TYPE_CHECKING:
    from jitnet import sklearn as sklearn
    from jitnet.text import TextModel
else:

    def __getattr__(name):
        """Import these on first use, since they need extras and would slow every other program."""
        if name == "TextModel":
            return import_module("jitnet.text").TextModel
        if name == "sklearn":
            return import_module("jitnet.sklearn")
        raise AttributeError(f"module 'jitnet' has no attribute {name!r}")
