"""The nets of `sequences.py` in jitnet."""

import jitnet as jn

from ..sequences import Convolve, Embed, Extent, Linear, Pool, Recur, SequenceNet, Stage, Transform

CELLS = {"RNN": jn.RNN, "LSTM": jn.LSTM, "GRU": jn.GRU}


def translate(stage: Stage, x: Extent) -> list[jn.Layer]:
    match stage:
        case Embed(width):
            return [jn.Embedding(width)]
        case Linear(units):
            return [jn.Dense(units)]
        case Recur(cell, units, bidirectional, every_step):
            return [CELLS[cell](units, bidirectional=bidirectional, sequences=every_step)]
        case Convolve(filters, size, stride, dilation):
            geometry = {"stride": stride, "dilation": dilation, "pad": stage.pad}
            return [jn.Conv1D(filters, size, **geometry, activation="relu")]
        case Pool(how, None):
            return [jn.SequencePool(how)]
        case Pool(how, size):
            return [jn.MaxPool1D(size) if how == "max" else jn.AvgPool1D(size)]
        case Transform(blocks, heads, causal):
            stack = [jn.TransformerBlock(heads, causal=causal) for _ in range(blocks)]
            return [jn.Positions(x.rows), *stack, jn.LayerNorm()]


def build(work: SequenceNet) -> jn.Net:
    step = {"ids" if work.takes_ids else "shape": work.inputs}
    layers = [layer for stage, x in work.stages() for layer in translate(stage, x)]
    net = jn.Net(jn.Input(**step, sequence=True), layers, loss="cross_entropy", seed=0)
    work.check_parameters("jitnet", net.params.size)
    return net
