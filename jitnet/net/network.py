"""The network: layers in a row or a graph, over one parameter buffer and one gradient buffer."""

import copy
import math
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from jitnet.data import Signature
from jitnet.data.checks import as_parts, checked_batch, is_batches, takes_targets, with_columns_of
from jitnet.data.inputs import input_batch
from jitnet.data.samples import as_samples
from jitnet.engine import PLAIN
from jitnet.engine.tape import PlainKey, PlainPasses, Tape
from jitnet.errors import DivergenceError
from jitnet.graph import INPUT, OUTPUT
from jitnet.layers.arrays import assign
from jitnet.layers.base import (
    FOREIGN_SETTINGS,
    SETTINGS,
    Alert,
    Layer,
    kept_finite,
    restored_on_error,
)
from jitnet.layers.blocks import (
    adopted,
    as_layers,
    require_distinct,
    sharing_arrays,
    wants_fresh_weights,
)
from jitnet.layers.tracing import Parameters, Tracer, Use, first_uses
from jitnet.layers.values import Input, Value, as_input
from jitnet.losses import MSE, Loss
from jitnet.net import backward, columns, diagram, scoring, target_scales
from jitnet.net.answers import Answering
from jitnet.net.backward import Gradient, add_penalty
from jitnet.net.blueprint import Blueprint, Drawn, with_classes
from jitnet.net.inference import Inference
from jitnet.net.rewrites import rewritten, scored_output
from jitnet.net.summary import summary_table
from jitnet.net.wiring import graph_wiring, named, row_wiring
from jitnet.runtime import Floats
from jitnet.runtime.clock import new_clock
from jitnet.support import Shape, arguments, as_numeric, blaming, pickles, require_finite
from jitnet.support.arrays import is_finite, is_sparse
from jitnet.support.configured import Guarded
from jitnet.support.terminal import html_table, text_table
from jitnet.vol import Vol

OWN_ATTRIBUTES = frozenset(
    """metadata _alert _grads _graph _inference _lent _may_have_learned _numbers _parameters _params
    _parts _array_shape _seed _signature _single _state _store _tape _training_lock _unscaled _uses
    _values _wiring""".split()  # noqa: SIM905
)


class Net(Answering, Guarded):
    """A neural network: `layers` in a row, and the loss that trains them.

    - `input_shape` is the shape of one sample: a number of features, (height, width) or
      (height, width, channels). An `Input` or a `Table` may stand for it.
    - `loss` is a name, such as "cross_entropy" or "mse", or an object from `jitnet.losses`.
    - `classes` are the labels that the outputs stand for, in order.
    - `seed` drives the first weights, shuffling, dropout and augmentation.
    - `weights` says whether layers that have weights "keep" them or start "fresh". Layers that
      another net has trained need it. Without it, weights that you loaded or set are kept, and
      the rest come from the seed. A free layer is adopted; one that another Net owns is copied.
    - With `scale_targets`, a net that predicts values learns their centre and spread at its first
      `fit`, and still answers in their units. None means yes if it has a Table or a Standardize.

    A `Trainer` trains it. For forks and merges, see `Net.from_graph`. The attribute `metadata` is a
    dict of your own data, such as a vocabulary, that is saved with the net.

    >>> layers = [jn.Conv(8, 3, activation="relu"), jn.MaxPool(2), jn.Dense(10)]
    >>> net = jn.Net((28, 28, 1), layers, loss="cross_entropy", seed=0)
    >>> net.output_shape, net.params.size
    ((10,), 13610)
    """

    _lent: tuple["weakref.ref[Layer]", ...] = ()  # the copies that the last call on values made
    _may_have_learned = False
    _single = False  # whether the last `forward` was given one sample with no batch axis
    _unscaled: tuple[str, ...] = ()  # the outputs whose targets' scale the first `fit` is to learn
    _set_instead: ClassVar[Mapping[str, str]] = {
        name: f"{setting} on each of net.layers"
        for name, setting in (dict(zip(SETTINGS, SETTINGS, strict=True)) | FOREIGN_SETTINGS).items()
    } | dict.fromkeys(("lr", "learning_rate"), "trainer.optimizer.lr")
    _otherwise = ". Data of your own goes in the dict net.metadata"

    def __init__(
        self,
        input_shape: int | Shape | Input,
        layers: Iterable[Layer],
        *,
        loss: str | Loss | None = None,
        classes: Iterable[Hashable] | None = None,
        seed: int | None = None,
        weights: str | None = None,
        scale_targets: bool | None = None,
    ) -> None:
        wiring = row_wiring(as_input(input_shape, "input_shape"), as_layers(layers, "layers"))
        self._build(Blueprint(wiring, {}, loss, None, classes, seed), weights, scale_targets)

    @classmethod
    def from_graph(
        cls,
        inputs: Input | Mapping[str, Input],
        outputs: Value | Mapping[str, Value],
        *,
        loss: str | Loss | Mapping[str, str | Loss | None] | None = None,
        loss_weights: Mapping[str, float] | None = None,
        classes: Any = None,
        seed: int | None = None,
        weights: str | None = None,
        scale_targets: bool | None = None,
    ) -> "Net":
        """Make a net of the layers that were called between `inputs` and `outputs`.

        Each is one value, or a dict of them by name, and then the net takes or gives such dicts.
        `loss` is one for all outputs, or a dict; an output without one is only predicted. The net's
        loss is their sum, each times its entry in `loss_weights`. `classes`, by name if the outputs
        have names, `seed`, `weights` and `scale_targets` are as in `Net`.

        >>> user, film = jn.Input(ids=900), jn.Input(ids=1700)
        >>> rating = jn.Dot()(jn.Embedding(16)(user), jn.Embedding(16)(film))
        >>> net = jn.Net.from_graph({"user": user, "film": film}, rating, loss="mse")
        >>> net.predict({"user": [3, 3], "film": [10, 11]}).shape
        (2, 1)
        """
        wiring, numbers = graph_wiring(inputs, outputs)
        net = cls.__new__(cls)
        net._build(Blueprint(wiring, {}, loss, loss_weights, classes, seed), weights, scale_targets)
        net._numbers.update(numbers)
        return net

    @classmethod
    def _from_blueprint(cls, blueprint: Blueprint) -> "Net":
        net = cls.__new__(cls)
        net._build_from(blueprint)
        return net

    def _build_from(self, blueprint: Blueprint) -> None:
        self._seed, self._wiring = arguments.seed(blueprint.seed, "seed"), blueprint.wiring
        self.metadata: Any = blueprint.metadata or {}
        uses = self._trace(blueprint)
        supplies = blueprint.supplies_for(uses, self._seed)
        new = [
            part
            for layer in self.layers
            if all(isinstance(each, Drawn) for each in blueprint.supplies.get(layer, {}).values())
            for part in layer._walk()
            if not part._specs
        ]
        self._take_layers(Parameters(uses, None, supplies), blueprint.training_passes)
        _note_drawn(new)
        columns.leave_with_layers(self._graph, self._signature)
        scored = self._signature.scored
        self._unscaled = tuple(arguments.choice(n, "An output", scored) for n in blueprint.unscaled)

    def _blueprint(self) -> Blueprint:
        """Describe this net, with its very layers."""
        heads = self.loss, self.loss_weights, self.classes
        frames = self.columns, self.target_columns
        rest = self._unscaled, self._tape.training_passes
        return Blueprint(self._wiring, {}, *heads, self._seed, self.metadata, *frames, *rest)

    def _build(self, blueprint: Blueprint, weights: str | None, scale_targets: bool | None) -> None:
        """Build it of a user's layers, which bring their own arrays or are drawn from the seed."""
        self._seed, self.metadata = arguments.seed(blueprint.seed, "seed"), {}
        wiring = blueprint.wiring
        require_distinct(wiring.layers, "Net")
        fresh = wants_fresh_weights(wiring.layers, weights)
        # The arrays are copied just once, as they move into this net's buffers.
        self._wiring = wiring._replace(layers=adopted(wiring.layers, sharing_arrays(wiring.layers)))
        parts = [part for layer in self.layers for part in layer._walk()]
        with restored_on_error(self.layers):
            for part in parts:
                if fresh or (weights is None and part._is_as_drawn):
                    part._start_anew()
                elif not part._has_learned:
                    part._note_origin(drawn=part._drawn)
            new = [part for part in parts if not part._specs]
            keeps_weights = any(p._specs and p._params.size + p._state.size for p in parts)
            uses = self._trace(blueprint)
            if names := target_scales.wanted(self._graph, self._signature, scale_targets):
                self._wiring = target_scales.with_own_ends(self._wiring, names)
                self._unscaled = names
                uses = self._trace(blueprint)
            self._take_layers(Parameters(uses, np.random.default_rng(self._seed)), 0)
        _note_drawn(new)
        if keeps_weights:
            self._signature = columns.taken_from_layers(self._graph, self._signature)
        columns.leave_with_layers(self._graph, self._signature)

    def _trace(self, blueprint: Blueprint) -> list[Use]:
        """Make the graph, and return the first use of every layer in it."""
        self._graph, self._uses = self._wiring.trace(tracer := Tracer())
        super()._set_signature(blueprint.signature(self._graph))
        return first_uses(tracer.uses)

    def _set_signature(self, signature: Signature) -> None:
        old, new = ((s.input_columns, s.target_columns) for s in (self._signature, signature))
        if old != new:
            columns.leave_with_layers(self._graph, signature)
        super()._set_signature(signature)

    def _take_layers(self, parameters: Parameters, training_passes: int) -> None:
        """Every layer's arrays have moved into these flat buffers."""
        self._parameters = parameters
        self._params, self._grads = parameters.values, parameters.grads
        self._state, self._store = parameters.state, parameters.store
        self._parts = [part for layer in self.layers for part in layer._walk()]
        self._alert = Alert()
        self._alert.lazy_tables = () if parameters.has_gradients else None
        for part in self._parts:
            part._take_ownership(self._alert)
        self._numbers: weakref.WeakKeyDictionary[Value, int] = weakref.WeakKeyDictionary()
        self._inference = Inference(self._graph, self._signature.heads)
        self._training_lock = threading.Lock()
        self._restart(self._seed, training_passes)

    def _restart(self, seed: int, training_passes: int) -> None:
        """Set what dropout's masks in `forward` follow from."""
        graph = rewritten(self._graph, PLAIN, self._signature.heads)
        self._seed, self._tape = seed, Tape(graph, self._store, seed, training_passes)

    def _scale_outputs(self, scales: Mapping[str, Any]) -> None:
        """Give each of these outputs its `TargetScale`. Programs made before go on without."""
        self._unscaled = ()
        if not scales:
            return
        for name, scale in scales.items():
            self._wiring.last_layer(name)._scale_result(scale)
        self._graph, self._uses = self._wiring.trace(Tracer())
        self._inference = Inference(self._graph, self._signature.heads)
        self._restart(self._seed, self._tape.training_passes)

    def _expect_learning(self) -> None:
        """The net is about to meet data, so whatever changes its arrays from now on is learning."""
        if not self._may_have_learned:
            for part in self._parts:
                if part._unlearned is None:
                    part._note_origin(drawn=part._drawn, unlearned=part._checksum())
            self._may_have_learned = True

    def _begin_training(self) -> None:
        if self._alert.is_raised:
            for part in self._parts:
                part._require_no_missed_setting()
            self._expect_learning()

    def _note_training(self) -> None:
        if self._alert.is_raised:
            self._unscaled = ()  # the weights now count on the units that they have
            for part in self._parts:
                part._note_training()
            self._alert.is_raised = any(part._missed for part in self._parts)

    def __getstate__(self) -> dict[str, Any]:
        """Describe it as a native file would. What a user's subclass has added is kept too."""
        added = {name: value for name, value in vars(self).items() if name not in OWN_ATTRIBUTES}
        return added | {pickles.DESCRIPTION: self._blueprint().description()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(state if pickles.DESCRIPTION in state else pickles.old_net(state))
        for part in self._parts:  # it is loaded, as from any file
            part._note_origin()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Net":
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin._restore(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def _restore(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        self._build_from(Blueprint.of(vars(self).pop(pickles.DESCRIPTION)))

    def __copy__(self) -> "Net":
        return copy.deepcopy(self)  # a layer can live in only one net's buffers

    # What it is

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Each layer once, in the order of `params`."""
        return self._wiring.layers

    @property
    def input_shape(self) -> Any:
        """The shape of one sample, or a dict of them if the inputs have names."""
        return self._signature.for_inputs({n: x.shape for n, x in self._wiring.inputs.items()})

    @property
    def output_shape(self) -> Any:
        """The shape of one sample's output, or a dict of them if the outputs have names."""
        heads = self._signature.heads
        return self._signature.for_outputs(
            {name: head.spec.described() for name, head in heads.items()}
        )

    @property
    def inputs(self) -> Any:
        """The net's `Input`. With `outputs`, it lets further layers be added by `from_graph`."""
        return self._signature.for_inputs(self._wiring.inputs)

    @property
    def outputs(self) -> Any:
        """The value that the net ends in, or a dict of them. Further layers may be called on it."""
        numbers = self._wiring.outputs
        return self._signature.for_outputs({name: self._values[n] for name, n in numbers.items()})

    @cached_property
    def _values(self) -> list[Value]:
        values = self._wiring.values(self._uses)
        self._numbers.update({value: number for number, value in enumerate(values)})
        return values

    @property
    def loss(self) -> Any:
        """The loss object, a dict of them if the outputs have names, or None."""
        losses = {name: head.loss for name, head in self._signature.scored.items()}
        return self._signature.for_outputs(losses) if losses else None

    @property
    def loss_weights(self) -> Any:
        """The factor of each loss in the total, in the form that `loss` has."""
        weights = {name: head.weight for name, head in self._signature.scored.items()}
        return self._signature.for_outputs(weights) if weights else None

    @property
    def seed(self) -> int:
        """The seed that it was given, or else the one that it drew."""
        return self._seed

    @property
    def classes(self) -> Any:
        """The labels that the outputs stand for, or None. A `fit` on text labels sets them."""
        return self._classes_by_output()

    @classes.setter
    def classes(self, labels: Any) -> None:
        self._set_signature(with_classes(self._signature, labels))

    @property
    def columns(self) -> Any:
        """Those of the frame x that it was first fitted on, which later frames must match.

        It is a dict if the inputs have names, and None if no frame came.
        """
        found = self._signature.input_columns
        return self._signature.for_inputs(found) if found else None

    @columns.setter
    def columns(self, names: Any) -> None:
        found = columns.as_given(names, self._signature.inputs, "columns")
        self._set_signature(self._signature._replace(input_columns=found))

    @property
    def target_columns(self) -> Any:
        """The same for a frame y of several columns. It is a dict if the outputs have names."""
        found = self._signature.target_columns
        return self._signature.for_outputs(found) if found else None

    @target_columns.setter
    def target_columns(self, names: Any) -> None:
        found = columns.as_given(names, self._signature.heads, "target_columns")
        self._set_signature(self._signature._replace(target_columns=found))

    @property
    def params(self) -> Floats:
        """Every parameter, flat, in layer order. A write is seen by the next call."""
        return self._params.view()

    @params.setter
    def params(self, values: ArrayLike) -> None:
        array = as_numeric(values, "params")
        require_finite(array, "params")
        assign(self._params, array, "params")
        if self._may_have_learned:  # a loop of the user's own
            self._note_training()

    @property
    def grads(self) -> Floats:
        """The last gradient of the mean loss, laid out as `params` is."""
        self._alert.lazy_tables = ()
        return self._grads.view()

    @grads.setter
    def grads(self, values: ArrayLike) -> None:
        assign(self.grads, values, "grads")

    def summary(self) -> str:
        """Return a table of the layers, their output shapes and their parameter counts."""
        return text_table(*summary_table(self._wiring, self._uses))

    def _repr_html_(self) -> str:
        wiring, uses = self._wiring, self._uses
        table = html_table(*summary_table(wiring, uses), caption=f"Net, loss {self.loss}")
        return table if wiring.is_row else diagram.as_html(diagram.diagram_of(wiring, uses)) + table

    def __repr__(self) -> str:
        wiring = self._wiring
        if wiring.is_row:
            return f"Net({self._array_shape or self.inputs}, {list(self.layers)}, loss={self.loss})"
        calls = ", ".join(f"{self.layers[layer]}{sources}" for layer, *sources in wiring.calls)
        return f"<Net of {self.inputs} through {calls} to {dict(wiring.outputs)}, loss={self.loss}>"

    def __call__(self, values: Any) -> Any:
        """Use a copy of this net, with its weights, as a layer in a graph. Return what it gives.

        `values` stand in for its inputs, and are a dict if those have names. The result is as
        `outputs` is: without the softmax or sigmoid that a loss adds. Calls for one graph share the
        copy's weights.

        >>> net = jn.Net(4, [jn.Dense(3)])
        >>> pixels = jn.Input(4)
        >>> scaled = jn.Net.from_graph(pixels, net(jn.Rescale(1 / 255)(pixels)))
        >>> np.allclose(scaled.predict([255, 0, 0, 0]), net.predict([1, 0, 0, 0]))
        True
        """
        wiring, given = self._wiring, values if isinstance(values, Mapping) else {INPUT: values}
        if not all(isinstance(each, Value) for each in given.values()):
            raise TypeError(
                "A net is called on an Input or on a layer's result, or on a dict of them, to use "
                "it as a layer. To run it on data, call predict."
            )
        if not isinstance(values, Mapping) and len(wiring.inputs) == 1:
            given = dict.fromkeys(wiring.inputs, values)
        if given.keys() != wiring.inputs.keys():
            raise ValueError(f"This net is called on a dict of {list(wiring.inputs)}.")
        layers, made = self._layers_to_lend(), [given[name] for name in wiring.inputs]
        for layer, *sources in wiring.calls:
            made.append(layers[layer](*(made[number] for number in sources)))
        return self._signature.for_outputs({name: made[n] for name, n in wiring.outputs.items()})

    def _layers_to_lend(self) -> tuple[Layer, ...]:
        """Return the last copies while they are free and still like this net, or else new ones."""
        lent = tuple(layer for ref in self._lent if (layer := ref()) and not layer._owned)
        parts = [part for layer in lent for part in layer._walk()]
        if len(lent) < len(self.layers) or any(
            part._missed or part._checksum() != own._checksum()
            for part, own in zip(parts, self._parts, strict=True)
        ):
            lent = adopted(self.layers)
            for part in (part for layer in lent for part in layer._walk()):
                part._note_origin()  # the call itself says that they are to be kept
            self._lent = tuple(map(weakref.ref, lent))
        return lent

    def subnet(self, inputs: Any, outputs: Any) -> "Net":
        """Return a copy of the part of this net from `inputs` to `outputs`, such as its decoder.

        Each may be a value that the net was made of, the name of an input or output, or one of
        `layers`, which stands for its result. Several go in a dict by name. An output of this net
        keeps its loss and classes, and in a dict its loss weight.

        >>> net = jn.Net(64, [jn.Dense(2), jn.Dense(64)], loss="mse")
        >>> decoder = net.subnet(net.layers[0], net.outputs)
        >>> decoder.input_shape, decoder.output_shape
        ((2,), (64,))
        """
        starts, ends = self._own_values(inputs, "inputs"), self._own_values(outputs, "outputs")
        wiring, _ = graph_wiring(starts, ends, cuts=True)
        asked = named(outputs, OUTPUT, "outputs")
        outs = {name: self._output_at(given, name) for name, given in asked.items()}
        kept = {name: self._signature.heads.get(old) for name, old in outs.items()}
        weights = {name: head.weight for name, head in kept.items() if head and head.loss}
        losses = {name: head and head.loss for name, head in kept.items()}
        classes = {name: head and head.classes for name, head in kept.items()}
        options: tuple[Any, Any, Any] = losses, weights, classes
        if not wiring.names_outputs:
            options = losses[OUTPUT], None, classes[OUTPUT]
        own = self._signature
        was = {self._values[number]: name for number, name in enumerate(own.inputs)}
        ins = {name: was.get(value, "") for name, value in named(starts, INPUT, "inputs").items()}
        blueprint = Blueprint(wiring, {}, *options)._replace(
            seed=self._seed,
            columns={name: own.input_columns.get(old) for name, old in ins.items()},
            target_columns={name: own.target_columns.get(old) for name, old in outs.items()},
        )
        part = type(self).__new__(type(self))
        part._build(blueprint, "keep", False)
        return part

    def _output_at(self, given: Any, new_name: str) -> str:
        """One value may be several outputs, and then a name decides."""
        value = self._own_values(given, "outputs")
        names = [name for name, n in self._wiring.outputs.items() if self._values[n] is value]
        return next((name for name in (given, new_name, *names) if name in names), "")

    def _own_values(self, given: Any, what: str) -> Any:
        if isinstance(given, Mapping):
            return {name: self._own_values(each, what) for name, each in given.items()}
        values, wiring = self._values, self._wiring
        if isinstance(given, Value) and given in self._numbers:
            return values[self._numbers[given]]
        if isinstance(given, str):
            ins = {name: number for number, name in enumerate(wiring.inputs)}
            names = {**wiring.outputs, **ins} if what == "inputs" else {**ins, **wiring.outputs}
            return values[names[arguments.choice(given, f"A name among the {what}", names)]]
        results = [value for value in values if isinstance(given, Layer) and value._layer is given]
        if len(results) != 1:
            fault = "is called several times" if results else "is from another graph, or no value"
            raise ValueError(f"subnet: {given!r}, among the {what}, {fault}.")
        return results[0]

    def copy_from(self, other: "Net", *, tau: float = 1.0) -> None:
        """Copy the weights and state of `other`, a net with the same layers.

        A `tau` below 1 moves them only that share of the way.
        """
        if not isinstance(other, Net):
            raise TypeError(f"copy_from takes a Net, got {type(other).__name__}.")
        tau = arguments.real(tau, "tau", least=0, most=1)
        ours, theirs = self._array_shapes(), other._array_shapes()
        if ours != theirs:
            raise ValueError(f"copy_from needs a like net: this has {ours}, the other {theirs}.")
        self._scale_outputs(target_scales.to_copy(self._wiring, self._unscaled, other._wiring))
        for target, source in ((self._params, other._params), (self._state, other._state)):
            target[:] = source if tau == 1 else target + tau * (source - target)
        for part, original in zip(self._holders(), other._holders(), strict=True):
            if tau == 1 or (tau and part._unlearned is None):
                part._note_origin(unlearned=original._unlearned)
        self._may_have_learned, self._alert.is_raised = False, True

    def _holders(self) -> list[Layer]:
        return [part for part in self._parts if part._own_weights.shapes.all]

    def _array_shapes(self) -> list[tuple[str, Mapping[str, Shape], Mapping[str, Shape]]]:
        return [(type(part).__name__, *part._own_weights.shapes) for part in self._holders()]

    # Using it

    def mean_loss(self, x: Any, y: Any, *, sample_weight: Any = None, mask: Any = None) -> float:
        """Return the mean loss on the samples `x` and their targets `y`, without any penalty.

        Several losses are weighted and added. `sample_weight` and `mask` are as in `Trainer.fit`.
        """
        self._require_loss()
        batch = checked_batch(self._signature, x, y, sample_weight, mask)
        self._expect_learning()  # a search needs no gradient
        return scoring.Scores(self._signature.heads).add(self._inference, [batch]).loss

    def evaluate(
        self, x: Any, y: Any = None, *, mask: Any = None, curves: bool | None = None
    ) -> Any:
        """Return an `Evaluation`, a `MultiLabelEvaluation` or a `RegressionEvaluation`.

        `x` is (n, *input_shape), and `y` has its labels or targets. Without y, x is an iterable of
        batches, as in `Trainer.fit`. What `mask` sets to 0 is left out. Named outputs give a dict.
        `curves` says whether to keep every score, which curves need: by default, up to 33 million.

        >>> net = jn.Net(2, [], loss="cross_entropy")  # with no layers, x is the scores
        >>> net.evaluate([[2, 0], [0, 2], [2, 0], [0, 2]], [0, 1, 1, 1]).accuracy
        0.75
        """
        signature, inference, scores = self._signature, self._inference, None
        if not signature.scored:
            heads = {name: head._replace(loss=MSE()) for name, head in signature.heads.items()}
            inference = Inference(self._graph, heads)
        if y is None and (mask is not None or not is_batches(x)):
            raise TypeError("evaluate needs y as well, unless x is an iterable of (x, y) batches.")
        for number, parts in enumerate(x if y is None else [(x, y, None, mask)]):
            parts = as_parts(parts, number)
            with blaming(f"batch {number}") if y is None else nullcontext():
                batch = checked_batch(signature, *parts)
            if scores is None:
                evaluations = scoring.new_evaluations(signature.heads, batch, curves=curves)
                scores = scoring.Scores(signature.heads, evaluations)
            scores.add(inference, [batch])
        if scores is None or not scores.evaluations:
            raise ValueError(
                "Nothing can be evaluated: no data came, or no target is like an output."
            )
        return signature.for_outputs(scores.evaluations)

    def activations(self, x: Any) -> list[Floats]:
        """Return the output of every call of a layer, in order and out of training mode.

        `x` is a batch, or one sample, and then the outputs have no batch axis.
        """
        xs, single = self._finite_inputs(x)
        graph = self._graph.giving({number: use.output for number, use in enumerate(self._uses)})
        passes = PlainPasses(graph, self._store, PlainKey.of(xs, False), new_clock())
        passes.forward(xs)
        outputs = [
            passes.forms[key].filled_with(rows.copy()) if key in passes.forms else rows.copy()
            for key, rows in passes.values.items()
        ]
        return [output[0] for output in outputs] if single else outputs

    # Backpropagation, one pass at a time

    def forward(self, x: Any, train: bool = False) -> Any:
        """Return the last layer's output as a Vol, and keep what `backward` needs.

        `x` is as in `predict`, and if it is a Vol, `backward` fills its `dw`. `train` turns on
        dropout and batch statistics. The loss's softmax or sigmoid is not added.

        >>> jn.Net(4, [jn.Dense(3)]).forward(np.ones((5, 4)), train=True).to_array().shape
        (5, 3)
        """
        xs, single = self._finite_inputs(x)
        if train:
            self._expect_learning()
        if type(x) is not np.ndarray:
            if train:
                self._set_signature(with_columns_of(self._signature, x))
            given = x if isinstance(x, Mapping) and not is_sparse(x) else dict.fromkeys(xs, x)
            numbers = [name for name, each in self._wiring.inputs.items() if not each.ids]
            xs |= {name: given[name] for name in numbers if isinstance(given.get(name), Vol)}
        outputs = self._forward(xs, bool(train), single)
        passes, _ = self._tape.pending("Net")
        for name, head in self._signature.heads.items():
            gives_values = head.loss and head.loss.task == "values"  # compared with padded targets
            if name in passes.forms and not (gives_values or self._fills_with_zeros(head)):
                are_logits = bool(head.link) and scored_output(passes.outputs, name) == name
                grid = passes.forms[name].as_grid()
                steps = outputs[name].w.reshape(grid.totals.sum(), -1)
                padding = np.delete(np.arange(len(steps)), grid.places())
                steps[padding] = self._filler(name, are_logits)
        return self._signature.for_outputs({name: outputs[name] for name in self._signature.heads})

    def _forward(
        self, xs: dict[str, Any], train: bool, single: bool = False
    ) -> dict[Hashable, Vol]:
        """xs have been checked."""
        first = next(iter(xs.values()))
        self._single = single or (isinstance(first, Vol) and first.n == 1)
        if not (train and self._state.size):
            return self._tape.forward(xs, train, single)
        with kept_finite([self._state], "Net"):
            return self._tape.forward(xs, train, single)

    def backward(self, y: Any = None, *, grad: Any = None, accumulate: bool = False) -> float:
        """Fill `grads` for the last `forward`, and return the mean loss on the targets `y`.

        With `grad`, your own gradient of the output and shaped like it, no loss is involved, and 0
        is returned. With `accumulate`, the gradient is added to what `grads` holds.

        >>> net = jn.Net(2, [jn.Dense(1, init=1.0)], loss="mse")
        >>> output = net.forward([[1, 2]])
        >>> net.backward([0]), net.grads.tolist()
        (9.0, [6.0, 12.0, 6.0])
        """
        if (y is None) == (grad is None) and (y is not None or takes_targets(self._signature)):
            raise ValueError("backward takes either the targets y or grad=, the output's gradient.")
        (passes, outputs), signature, loss = self._tape.pending("Net"), self._signature, 0.0
        self._expect_learning()
        if grad is None:
            self._require_loss()
            loss = backward.start_from_losses(passes, signature, y, self._single)
        else:
            passes.set_gradients(backward.checked_gradients(passes, signature, grad, self._single))
        for name in signature.heads:
            # A merged activation's output shows the gradient of its input.
            shown = scored_output(passes.outputs, name) if grad is None else name
            outputs[name].dw[:] = passes.as_vol_holds(shown, passes.gradients[shown]).ravel()
        earlier = self._grads.copy() if accumulate else None
        self._alert.lazy_tables = ()
        passes.backward()
        if earlier is not None:
            with np.errstate(all="ignore"):  # an overflow is reported below
                self._grads += earlier
        if not (math.isfinite(loss) and is_finite(self._grads)):
            if earlier is not None:
                self._grads[:] = earlier
            raise DivergenceError("The loss or its gradient is not finite; check the data's scale.")
        self._tape.hand_back(passes)
        return loss

    def gradient_and_score(
        self, x: Any, y: Any, *, l1: float = 0, l2: float = 0, train: bool = False
    ) -> tuple[Gradient, float]:
        """Return a copy of the score's gradient, and the score: the mean loss plus the penalty.

        It runs `forward` on `x` and `train`, and `backward` on `y`. `l1` and `l2` are the strengths
        of the penalty, as in `Trainer`.
        """
        l1, l2 = arguments.real(l1, "l1", least=0), arguments.real(l2, "l2", least=0)
        with kept_finite([self._state] if train else [], "Net"):
            self.forward(x, train)
            loss, flat = self.backward(y), self._grads.copy()
        penalty = add_penalty(flat, self._parameters, l1, l2)
        return Gradient.over(flat, self.layers), loss + penalty

    # Checks

    def _require_loss(self) -> None:
        if not self._signature.scored:
            raise ValueError(
                'This net has no loss; make it with one, such as loss="cross_entropy".'
            )

    def _finite_inputs(self, x: object) -> tuple[dict[str, Any], bool]:
        if self._array_shape and type(x) is np.ndarray and x.size:
            samples, single = as_samples(x, self._array_shape)
            require_finite(samples, "x")
            return dict.fromkeys(self._wiring.inputs, samples), single
        batch, single = input_batch(self._signature, x, finite=True)
        return {column.name: samples for column, samples in batch.items()}, single


def _note_drawn(parts: Iterable[Layer]) -> None:
    for part in parts:
        if part._params.size + part._state.size:
            part._note_origin(drawn=part._checksum())
