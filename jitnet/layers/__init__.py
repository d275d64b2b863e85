"""One thin class for each layer: its arguments, shapes and parameters, and its kernel calls."""

from jitnet.layers.activation import Activation, Dropout, Maxout, PReLU
from jitnet.layers.base import Layer
from jitnet.layers.blocks import Block, Residual
from jitnet.layers.channels import GaussianSample, Normalize, Slice
from jitnet.layers.conv import Conv
from jitnet.layers.conv_transpose import ConvTranspose
from jitnet.layers.custom import CustomLayer
from jitnet.layers.dense import Dense
from jitnet.layers.embedding import Embedding, Unembedding
from jitnet.layers.merge import Add, Concat, Dot, Multiply, Subtract
from jitnet.layers.norm import LRN, BatchNorm, GroupNorm, LayerNorm, RMSNorm
from jitnet.layers.pool import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from jitnet.layers.preprocessing import Rescale, Standardize
from jitnet.layers.resize import Crop, Flatten, Pad, Reshape, Upsample

__all__ = [
    "LRN",
    "Activation",
    "Add",
    "AvgPool",
    "BatchNorm",
    "Block",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Crop",
    "CustomLayer",
    "Dense",
    "Dot",
    "Dropout",
    "Embedding",
    "Flatten",
    "GaussianSample",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "Maxout",
    "Multiply",
    "Normalize",
    "PReLU",
    "Pad",
    "RMSNorm",
    "Rescale",
    "Reshape",
    "Residual",
    "Slice",
    "Standardize",
    "Subtract",
    "Unembedding",
    "Upsample",
]
