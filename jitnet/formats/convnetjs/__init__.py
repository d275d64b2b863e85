"""ConvNetJS's models. `jitnet.load` reads them and `jitnet.save` writes them; here is the rest."""

from jitnet.formats.convnetjs.layers import from_defs
from jitnet.formats.convnetjs.reader import load_ensemble

__all__ = ["from_defs", "load_ensemble"]
