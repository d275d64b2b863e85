"""The network: layers in a row, over one parameter buffer and one gradient buffer."""

import copy
import math
import threading
import uuid
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitnet.data import Array, Head, Signature, batch_of
from jitnet.data.checks import checked_batch, truth_columns
from jitnet.data.samples import as_samples, require_columns, require_rows, serves_for
from jitnet.data.targets import Classes, as_labels, checked_classes
from jitnet.engine import Signal
from jitnet.engine.tape import PlainPasses, Tape
from jitnet.errors import DivergenceError, warn
from jitnet.graph import INPUT, OUTPUT, Spec
from jitnet.layers.arrays import assign
from jitnet.layers.base import FOREIGN_SETTINGS, Layer, kept_finite, restored_on_error
from jitnet.layers.rows import adopted, as_layers, require_distinct, wants_fresh_weights
from jitnet.layers.tracing import Parameters, Tracer
from jitnet.losses import MSE, Loss, Truth, as_loss
from jitnet.net import scoring
from jitnet.net.gradient import Gradient, add_penalty
from jitnet.net.inference import Inference
from jitnet.net.rewrites import BeforeLink, with_outputs_before_links
from jitnet.runtime import NOTHING, Floats
from jitnet.runtime.clock import STEP, new_clock
from jitnet.support import Shape, arguments, as_numeric, require_finite
from jitnet.support.tables import html_table, text_table
from jitnet.vol import Vol

__all__ = ["Net"]


class Net:
    """Layers in a row, built for samples of `input_shape`, and the loss that trains them.

    `classes` are the labels that the outputs stand for. `seed` drives the first weights, shuffling,
    dropout and augmentation. A free layer is adopted; one that another Net owns is copied.
    Layers that have weights "keep" them, or start "fresh", as `weights` says.
    With `winograd=False`, convolutions are slower, and no output feels a pixel outside its window.
    """

    _winograd, _is_trained = True, False

    def __init__(
        self,
        input_shape: int | Shape,
        layers: Iterable[Layer],
        *,
        loss: str | Loss | None = None,
        classes: Iterable[Hashable] | None = None,
        seed: int | None = None,
        weights: str | None = None,
        winograd: bool = True,
    ) -> None:
        self._winograd = arguments.flag(winograd, "winograd")
        self._input_shape = arguments.shape(input_shape, "input_shape")
        self._loss, self._seed = as_loss(loss), arguments.seed(seed, "seed")
        self.columns: tuple[str, ...] | None = None
        self._single = False  # whether the last `forward` was given one sample with no batch axis
        given = as_layers(layers, "layers")
        require_distinct(given, "Net")
        fresh = wants_fresh_weights(given, weights)
        self._layers = adopted(given)
        with restored_on_error(self._layers):
            for layer in self._layers:
                layer._start_anew(keep_weights=not fresh)
            tracer = self._trace()
            shape = self.output_shape
            if self._loss and self._loss.task == "classes" and shape[-1] < 2:
                raise ValueError(
                    f"{self._loss} needs an output for each class, and the last layer has one; "
                    'for a single output, use loss="binary_cross_entropy".'
                )
            self._classes = checked_classes(classes, shape)
            self._take_layers(tracer, np.random.default_rng(self._seed), 0)

    def _trace(self) -> Tracer:
        tracer = Tracer()
        x = tracer.input(INPUT, Spec(self._input_shape))
        y = tracer.row(self._layers, x)
        self._graph = tracer.graph({OUTPUT: y})
        self._output_shape = tracer.spec(y).shape
        return tracer

    def _take_layers(
        self, tracer: Tracer, rng: np.random.Generator | None, training_passes: int
    ) -> None:
        """Move every layer's arrays into this net's flat buffers."""
        self._parameters = parameters = Parameters(tracer.uses, rng)
        self._params, self._grads = parameters.values, parameters.grads
        self._state = parameters.state
        self._uses = [use for use in tracer.uses if len(use.owners) == 1]
        self._parts = [part for layer in self._layers for part in layer._walk()]
        for part in self._parts:
            part._take_ownership()
        self._inference = self._new_inference(self._loss)
        self._training_lock = threading.Lock()
        self._restart(self._seed, training_passes)

    def _restart(self, seed: int, training_passes: int) -> None:
        """Set what dropout's masks in `forward` follow from."""
        graph = with_outputs_before_links(self._graph, self._signature.heads)
        self._seed, self._tape = seed, Tape(graph, seed, training_passes)

    def _new_inference(self, loss: Loss | None) -> Inference:
        heads = {OUTPUT: Head(Spec(self._output_shape), loss)}
        return Inference(self._graph, heads, winograd=self._winograd)

    @property
    def _signature(self) -> Signature:
        head = Head(Spec(self._output_shape), self._loss, self._classes)
        return Signature({INPUT: Spec(self._input_shape)}, {OUTPUT: head}, self.columns)

    def _adopt(self, signature: Signature) -> None:
        self.classes, self.columns = signature.heads[OUTPUT].classes, signature.columns

    def _note_training(self) -> None:
        """Mark the layers, so that a later net of the very same ones can warn of their weights."""
        weighted = [part for part in self._parts if part._params.size]
        mark = uuid.uuid4().hex, len(weighted)
        for part in weighted:
            part._note_training(mark)
        self._is_trained = True

    def __getstate__(self) -> dict[str, Any]:
        """Keep the arguments, and leave out all that is made of them."""
        made = {"_graph", "_parameters", "_params", "_grads", "_state", "_uses", "_parts", "_tape"}
        made |= {"_inference", "_training_lock"}
        kept = {name: value for name, value in vars(self).items() if name not in made}
        return kept | {"_training_passes": self._tape.training_passes}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if tape := vars(self).get("_tape"):  # as the first release pickled it
            self._training_passes = int(tape.clock[STEP]) + 1
        self._take_layers(self._trace(), None, vars(self).pop("_training_passes"))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trainable":  # as Keras users write; it would freeze nothing
            raise AttributeError("A Net has no trainable; set it on each of net.layers.")
        if name in FOREIGN_SETTINGS:
            warn(f"Net.{name} changes nothing; set trainable on each of net.layers.")
        super().__setattr__(name, value)

    def __copy__(self) -> "Net":
        return copy.deepcopy(self)  # a layer can live in only one net's buffers

    # What it is

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self._layers

    @property
    def input_shape(self) -> Shape:
        return self._input_shape

    @property
    def output_shape(self) -> Shape:
        return self._output_shape

    @property
    def loss(self) -> Loss | None:
        return self._loss

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def winograd(self) -> bool:
        """Whether `fit` and `predict` may convolve by Winograd's method. It is saved."""
        return self._winograd

    @winograd.setter
    def winograd(self, allowed: bool) -> None:
        self._winograd = arguments.flag(allowed, "winograd")
        self._inference = self._new_inference(self._loss)

    @property
    def classes(self) -> Classes | None:
        return self._classes

    @classes.setter
    def classes(self, labels: Iterable[Hashable] | None) -> None:
        self._classes = checked_classes(labels, self._output_shape)

    @property
    def params(self) -> Floats:
        """Every parameter, flat, in layer order. A write is seen by the next call."""
        return self._params.view()

    @params.setter
    def params(self, values: ArrayLike) -> None:
        array = as_numeric(values, "params")
        require_finite(array, "params")
        assign(self._params, array, "params")
        if not self._is_trained and self._grads.any():  # a loop of the user's own
            self._note_training()

    @property
    def grads(self) -> Floats:
        """The last gradient of the mean loss, laid out as `params` is."""
        return self._grads.view()

    @grads.setter
    def grads(self, values: ArrayLike) -> None:
        assign(self._grads, values, "grads")

    def summary(self) -> str:
        """Return a table of the layers, their output shapes and their parameter counts."""
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        return html_table(*self._table(), caption=f"Net, loss {self._loss}")

    def _table(self) -> tuple[Sequence[str], list[Sequence[object]]]:
        def rows_of(path: str, layer: Layer, indent: str) -> Iterable[Sequence[object]]:
            inner = layer._children()
            name = type(layer).__name__ if inner else repr(layer)
            frozen = "" if layer.trainable else ", frozen"
            yield f"{indent}{path} {name}{frozen}", layer.output_shape, f"{layer._params.size:,}"
            for child_path, child in inner.items():
                yield from rows_of(child_path, child, indent + "  ")

        rows = [row for i, layer in enumerate(self._layers) for row in rows_of(str(i), layer, "")]
        first, last = ("input", self._input_shape, ""), ("total", "", f"{self._params.size:,}")
        return ("layer", "output", "parameters"), [first, *rows, last]

    def __repr__(self) -> str:
        return f"Net({self._input_shape}, {list(self._layers)}, loss={self._loss})"

    def copy_from(self, other: "Net", *, tau: float = 1.0) -> None:
        """Move weights and state the share `tau` of the way to those of a like net."""
        if not isinstance(other, Net):
            raise TypeError(f"copy_from takes a Net, got {type(other).__name__}.")
        tau = arguments.real(tau, "tau", least=0, most=1)
        ours, theirs = (
            [
                (type(part).__name__, part._param_shapes, part._state_shapes)
                for part in net._parts
                if part._param_shapes or part._state_shapes
            ]
            for net in (self, other)
        )
        if ours != theirs:
            raise ValueError(f"copy_from needs a like net: this has {ours}, the other {theirs}.")
        for target, source in ((self._params, other._params), (self._state, other._state)):
            target[:] = source if tau == 1 else target + tau * (source - target)

    # Using it

    def predict(self, x: ArrayLike) -> Floats:
        """Return probabilities under the two cross-entropies, and otherwise the last output."""
        samples, single = self._samples(x)
        (outputs,) = self._inference.predict(samples)
        return outputs[0] if single else outputs

    def classify(self, x: ArrayLike) -> Any:
        """Return each sample's most likely label: a member of `classes`, or else an index."""
        samples, single = self._samples(x)
        shape = self._output_shape[-1:] if self._output_shape[:-1] == (1, 1) else self._output_shape
        outputs = self._inference.predict(samples)[0].reshape(len(samples), *shape)
        if not np.isfinite(outputs).all():
            raise DivergenceError("The net's output is not finite, so it names no class.")
        labels = as_labels(outputs, scoring.threshold(self._signature.heads[OUTPUT]), self._classes)
        return labels[0] if single else labels

    def mean_loss(self, x: ArrayLike, y: ArrayLike) -> float:
        """Return the mean loss, without any penalty."""
        self._required_loss()
        return scoring.score(self._inference, checked_batch(self._signature, x, y))[OUTPUT]

    def evaluate(self, x: ArrayLike, y: ArrayLike) -> Any:
        """Return an `Evaluation`, a `MultiLabelEvaluation` or a `RegressionEvaluation`."""
        inference = self._inference if self._loss else self._new_inference(MSE())
        batch, head = checked_batch(self._signature, x, y), self._signature.heads[OUTPUT]
        evaluation = scoring.new_evaluation(OUTPUT, head, batch, curves=True)
        scoring.score(inference, batch, {OUTPUT: evaluation})
        return evaluation

    def activations(self, x: ArrayLike) -> list[Floats]:
        """Return every layer's output, out of training mode. The last is `forward`'s."""
        samples, single = self._finite_samples(x)
        graph = self._graph.giving({number: use.output for number, use in enumerate(self._uses)})
        passes = PlainPasses(graph, len(samples), False, new_clock())
        passes.forward({INPUT: samples})
        outputs = [passes.values(signal).copy() for signal in passes.outputs.values()]
        return [output[0] for output in outputs] if single else outputs

    # Backpropagation, one pass at a time

    def forward(self, x: ArrayLike | Vol, train: bool = False) -> Vol:
        """Return the last layer's output. If x is a Vol, `backward` fills its `dw`."""
        samples, self._single = self._finite_samples(x)
        xs = {INPUT: x if isinstance(x, Vol) else samples}
        with kept_finite([self._state] if train else [], "Net"):
            return self._tape.forward(xs, len(samples), bool(train))[OUTPUT]

    def backward(self, y: ArrayLike | None = None, *, grad: ArrayLike | None = None) -> float:
        """Fill `grads` for the last `forward`, and return the mean loss on the targets y.

        With `grad`, your own gradient of the output, no loss is involved, and 0 is returned.
        """
        if (y is None) == (grad is None):
            raise ValueError("backward takes either the targets y or grad=, the output's gradient.")
        passes, outputs = self._tape.pending("Net")
        output = outputs[OUTPUT]
        last: Hashable = OUTPUT
        if grad is None:
            # A merged activation's output shows the gradient of its input.
            last = BeforeLink(OUTPUT) if BeforeLink(OUTPUT) in outputs else OUTPUT
            loss = self._backward_from_loss(passes, passes.outputs[last], y)
        else:
            loss, dy = 0.0, as_numeric(grad, "grad")
            rows, shape = passes.plan.rows, self._output_shape
            by_row = dy.ndim > 0 and len(dy) == rows and serves_for(dy.shape[1:], shape)
            if not (by_row or dy.shape == output.w.shape or (rows, dy.shape) == (1, shape)):
                raise ValueError(f"grad has shape {dy.shape}, but the output {(rows, *shape)}.")
            require_finite(dy, "grad")
            passes.backward({OUTPUT: dy})
        if not (math.isfinite(loss) and np.isfinite(self._grads).all()):
            raise DivergenceError("The loss or its gradient is not finite; check the data's scale.")
        output.dw[:] = passes.gradients(passes.outputs[last]).ravel()
        self._tape.hand_back()
        return loss

    def _backward_from_loss(self, passes: PlainPasses, z: Signal, y: object) -> float:
        loss, plan = self._required_loss(), passes.plan
        head, losses = self._signature.heads[OUTPUT], np.zeros(plan.rows, np.float32)
        batch = batch_of(truth_columns(OUTPUT, head, plan.rows, self._single, y)).flat()
        truth = Truth(batch.arrays[0].ravel(), batch.columns[0].role == "labels", NOTHING, NOTHING)
        passes.backward({}, [loss._action(plan, losses, z, truth)])
        return float(losses.mean(dtype=np.float64))

    def gradient_and_score(
        self, x: ArrayLike, y: ArrayLike, *, l1: float = 0, l2: float = 0, train: bool = False
    ) -> tuple[Gradient, float]:
        """Return the score, which is the mean loss plus the penalty, and a copy of its gradient."""
        l1, l2 = arguments.real(l1, "l1", least=0), arguments.real(l2, "l2", least=0)
        with kept_finite([self._state] if train else [], "Net"):
            self.forward(x, train)
            loss, flat = self.backward(y), self._grads.copy()
        penalty = add_penalty(flat, self._parameters, l1, l2)
        return Gradient.over(flat, self._layers), loss + penalty

    # Checks

    def _required_loss(self) -> Loss:
        if self._loss is None:
            raise ValueError(
                'This net has no loss; make it with one, such as loss="cross_entropy".'
            )
        return self._loss

    def _samples(self, x: object) -> tuple[Array, bool]:
        require_columns(x, self.columns)
        return as_samples(x, self._input_shape)

    def _finite_samples(self, x: object) -> tuple[Array, bool]:
        samples, single = self._samples(x)
        require_rows(samples)
        require_finite(samples, "x")
        return samples, single or (isinstance(x, Vol) and x.n == 1)
