"""Pickle a built layer of each kind, and every public class, with whichever jitnet is installed.

python every_class.py <the release's folder>
"""

import pickle
import sys
from importlib import import_module
from pathlib import Path

import jitnet as jn

IMAGE_LAYERS = """Activation('elu',alpha=0.5) AvgPool(2) BatchNorm(momentum=0.3) Block([Dense(2)])
    Clip(0,None) Conv(2,3,pad='same') ConvTranspose(2,3,stride=2) Crop(1) Dense(2,bias=False)
    Dropout(0.2) Flatten() Gather([1,-1]) GaussianSample() GlobalAvgPool() GlobalMaxPool()
    GroupNorm(2) LRN(3) LayerNorm() MaxPool(2,stride=1) Maxout(2) Normalize() PReLU() Pad((1,2))
    RMSNorm() Rescale([1,2,3,4],1) Reshape(64) Residual([Conv(2,1)],shortcut=[Conv(2,1)])
    Slice(1,None) Standardize(mean=1,std=2) Upsample(2) AsSequence(4) Concat()"""
SEQUENCE_LAYERS = """Attention(2,causal=True,rotary=True) AvgPool1D(2) Conv1D(2,3,pad='causal')
    Crop1D(1) GRU(3,reset_after=False) LSTM(3,peepholes=True) MaxPool1D(2) Pad1D((1,0))
    Positions(9) RNN(3,bidirectional=True) Reverse() SequencePool('max')
    TransformerBlock(2,norm_first=False,dropout=(0.1,0,0,0.2))"""
MODULES = "", ".losses", ".schedules", ".sklearn", ".datasets", ".evaluation"


def built_layers():
    for calls, shape in ((IMAGE_LAYERS, "(4, 4, 4)"), (SEQUENCE_LAYERS, "Input(4, steps=5)")):
        for call in calls.split():
            if hasattr(jn, call.partition("(")[0]):
                layer = eval(f"{call}.build({shape}, seed=0)", dict(vars(jn)))
                arrays = {
                    name: view.tolist() for name, view in (layer.params | layer.state).items()
                }
                yield call, layer, arrays


def public_classes():
    for module in (import_module(f"jitnet{name}") for name in MODULES):
        members = (getattr(module, name) for name in module.__all__)
        yield from (each for each in members if isinstance(each, type))


if __name__ == "__main__":
    content = pickle.dumps((list(built_layers()), list(public_classes())), 4)
    Path(sys.argv[1], "every_class.pkl").write_bytes(content)
