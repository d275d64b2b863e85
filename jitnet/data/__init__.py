"""Checks of what users pass as `x` and `y`, and the batch that is made of them."""

from jitnet.data.batch import IN_TURN, Batch, Column, Samples, batch_of
from jitnet.data.heads import Head, Signature
from jitnet.data.samples import Array
