"""Every layer and loss in plain float64 NumPy, sharing no code with jitnet.

    from tests import reference
    expected = reference.run(net, x, y, train=True)     # .output, .loss, .grads, .dx, ...

Each operation in `layers` returns its output and a function from the output's gradient to its
inputs'. `rules` says which operations each of jitnet's layers is made of.
"""

from tests.reference import activations, layers, losses
from tests.reference.compare import assert_close
from tests.reference.net import Result, run

__all__ = ["Result", "activations", "assert_close", "layers", "losses", "run"]
