"""Checks of what users pass as `x` and `y`, and the batch that is made of them."""

from jitnet.data.batch import IN_TURN, Array, Batch, Column, Samples, batch_of
from jitnet.data.signature import Head, Signature
