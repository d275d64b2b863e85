"""The parameters that both estimators share, with scikit-learn's names and defaults."""

import copy
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from jitnet.data.table_input import Table
from jitnet.layers import Dense, Dropout, Layer, Standardize
from jitnet.layers.activation import NAMES
from jitnet.layers.blocks import as_layers
from jitnet.losses import Loss
from jitnet.net import Net
from jitnet.support.arguments import choice, flag, real, whole
from jitnet.support.configured import without_addresses
from jitnet.training.optimizers import SGD, Adam, Nesterov, Optimizer

SEEDS = 2**31 - 1


@dataclass(eq=False, repr=False)
class Settings:
    """As scikit-learn asks, these are stored untouched, and checked only by `fit`."""

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    layers: Sequence[Layer] | None = None
    weights: str | None = None
    categorical: Sequence[str | int] | None = None

    def _check_settings(self) -> None:
        choice(self.activation, "activation", ["logistic", *NAMES])
        choice(self.solver, "solver", ["adam", "sgd", "lbfgs"])
        choice(self.learning_rate, "learning_rate", ["constant", "invscaling", "adaptive"])
        for name in ("alpha", "power_t", "tol"):
            real(getattr(self, name), name, least=0)
        for name in ("learning_rate_init", "epsilon"):
            real(getattr(self, name), name, above=0)
        for name in ("momentum", "validation_fraction", "beta_1", "beta_2", "dropout"):
            real(getattr(self, name), name, least=0, below=1)
        for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
            flag(getattr(self, name), name)
        for name in ("max_iter", "max_fun"):
            whole(getattr(self, name), name)
        if self.batch_size != "auto":
            whole(self.batch_size, 'batch_size, unless "auto",')
        if self.n_iter_no_change != math.inf:
            whole(self.n_iter_no_change, "n_iter_no_change")
        if self.dropout and self.layers is not None:
            raise ValueError("dropout does not apply to `layers`; put jn.Dropout among them.")
        if self.solver == "lbfgs" and self._drops():
            raise ValueError('dropout makes the loss random, which solver="lbfgs" cannot follow.')

    def _drops(self) -> bool:
        parts = (part for layer in self._hidden_layers() for part in layer._walk())
        return any(isinstance(part, Dropout) and part.rate > 0 for part in parts)

    def _hidden_sizes(self) -> list[int]:
        return layer_sizes(self.hidden_layer_sizes, "hidden_layer_sizes")

    def _hidden_layers(self) -> list[Layer]:
        if self.layers is not None:
            return copy.deepcopy(as_layers(self.layers, "layers"))
        activation = "sigmoid" if self.activation == "logistic" else self.activation
        layers: list[Layer] = []
        for size in self._hidden_sizes():
            layers.append(Dense(size, activation=activation))
            if self.dropout:
                layers.append(Dropout(self.dropout))
        return layers

    def _blueprint(self, outputs: int, loss: Loss) -> str:
        """Describe the net that these settings make, in words that hold in any process."""
        described = f"{[*self._hidden_layers(), Dense(outputs)]} under {loss}"
        if self.categorical is not None:
            described += f", with categorical={np.array(self.categorical, object).tolist()}"
        return without_addresses(described)

    def _new_net(self, inputs: int | Table, outputs: int, loss: Loss, standardizes: bool) -> Net:
        rng = check_random_state(self.random_state)
        width = inputs._embedded.shape[0] if isinstance(inputs, Table) else inputs
        drawn = [] if self.layers is not None else self._first_weights(width, outputs, rng)
        layers = [Standardize()] * standardizes + [*self._hidden_layers(), Dense(outputs)]
        seed = rng.randint(SEEDS)
        net = Net(inputs, layers, loss=loss, seed=seed, weights=self.weights, scale_targets=False)
        for layer, params in zip(dense_layers(net), drawn, strict=False):
            layer.params.update(params)
        return net

    def _first_weights(
        self, inputs: int, outputs: int, rng: np.random.RandomState
    ) -> list[dict[str, Any]]:
        """Draw Glorot's uniform weights and biases, the very ones that scikit-learn would."""
        gain = 2 if self.activation in ("logistic", "sigmoid") else 6
        drawn = []
        for shape in pairwise([inputs, *self._hidden_sizes(), outputs]):
            bound = math.sqrt(gain / sum(shape))
            weights = rng.uniform(-bound, bound, shape)
            drawn.append({"W": weights, "b": rng.uniform(-bound, bound, shape[1])})
        return drawn

    def _new_optimizer(self) -> Optimizer:
        if self.solver == "adam":
            return Adam(self.learning_rate_init, betas=(self.beta_1, self.beta_2), eps=self.epsilon)
        kind = Nesterov if self.nesterovs_momentum else SGD
        return kind(self.learning_rate_init, momentum=self.momentum)


def layer_sizes(given: Any, name: str) -> list[int]:
    return [whole(size, f"each of {name}") for size in (given if np.iterable(given) else [given])]


def dense_layers(net: Net) -> list[Dense]:
    return [layer for layer in net.layers if isinstance(layer, Dense)]
