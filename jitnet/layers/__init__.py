"""One thin class for each layer: its arguments, shapes and parameters, and its kernel calls."""

from jitnet.layers.activation import Activation, Dropout, Maxout
from jitnet.layers.base import Layer
from jitnet.layers.conv import Conv
from jitnet.layers.custom import CustomLayer
from jitnet.layers.dense import Dense
from jitnet.layers.norm import LRN, BatchNorm, LayerNorm
from jitnet.layers.pool import AvgPool, GlobalAvgPool, MaxPool
from jitnet.layers.preprocessing import Rescale, Standardize
from jitnet.layers.residual import Residual
from jitnet.layers.resize import Crop, Pad, Reshape, Upsample

__all__ = [
    "LRN",
    "Activation",
    "AvgPool",
    "BatchNorm",
    "Conv",
    "Crop",
    "CustomLayer",
    "Dense",
    "Dropout",
    "GlobalAvgPool",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "Maxout",
    "Pad",
    "Rescale",
    "Reshape",
    "Residual",
    "Standardize",
    "Upsample",
]
