"""One thin class for each layer: its arguments, shapes and parameters, and its kernel calls."""

from jitnet.layers.activation import Activation, Clip, Dropout, Maxout, PReLU
from jitnet.layers.base import Layer
from jitnet.layers.blocks import Block, Residual
from jitnet.layers.channels import Gather, GaussianSample, Normalize, Slice
from jitnet.layers.conv import Conv, ConvTranspose
from jitnet.layers.custom import CustomLayer
from jitnet.layers.dense import Dense
from jitnet.layers.embedding import Embedding, Unembedding
from jitnet.layers.merge import Add, Concat, Divide, Dot, Maximum, Multiply, Subtract
from jitnet.layers.norm import LRN, BatchNorm, GroupNorm, LayerNorm, RMSNorm
from jitnet.layers.pool import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from jitnet.layers.preprocessing import Rescale, Standardize
from jitnet.layers.resize import Crop, Flatten, Pad, Reshape, Upsample
from jitnet.layers.sequence.attention import Attention, GatedDense, TransformerBlock
from jitnet.layers.sequence.positions import Positions, RelativePositions
from jitnet.layers.sequence.recurrent import GRU, LSTM, RNN
from jitnet.layers.sequence.steps import (
    AsSequence,
    AvgPool1D,
    Conv1D,
    Crop1D,
    MaxPool1D,
    Pad1D,
    Reverse,
    SequencePool,
)

__all__ = [
    "GRU",
    "LRN",
    "LSTM",
    "RNN",
    "Activation",
    "Add",
    "AsSequence",
    "Attention",
    "AvgPool",
    "AvgPool1D",
    "BatchNorm",
    "Block",
    "Clip",
    "Concat",
    "Conv",
    "Conv1D",
    "ConvTranspose",
    "Crop",
    "Crop1D",
    "CustomLayer",
    "Dense",
    "Divide",
    "Dot",
    "Dropout",
    "Embedding",
    "Flatten",
    "GatedDense",
    "Gather",
    "GaussianSample",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "MaxPool1D",
    "Maximum",
    "Maxout",
    "Multiply",
    "Normalize",
    "PReLU",
    "Pad",
    "Pad1D",
    "Positions",
    "RMSNorm",
    "RelativePositions",
    "Rescale",
    "Reshape",
    "Residual",
    "Reverse",
    "SequencePool",
    "Slice",
    "Standardize",
    "Subtract",
    "TransformerBlock",
    "Unembedding",
    "Upsample",
]
