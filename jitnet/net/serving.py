"""What a Net and a Predictor both answer."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jitnet.data import Array, Signature
from jitnet.data.inputs import input_batch
from jitnet.data.samples import as_samples
from jitnet.data.targets import as_labels
from jitnet.errors import DivergenceError
from jitnet.graph.timing import framing_of
from jitnet.layers.values import Input
from jitnet.net import scoring
from jitnet.net.inference import Inference
from jitnet.runtime import Floats


class Serving:
    _inference: Inference

    def _adopt(self, signature: Signature) -> None:
        first, *others = signature.inputs.values()
        takes_numbers = type(first) is Input and not (first.ids or first.sequence)
        gives_steps = any(head.spec.steps for head in signature.heads.values())
        is_plain = takes_numbers and not (others or signature.names_outputs or gives_steps)
        # One array in and one out is the usual request, and each microsecond of Python shows.
        self._signature, self._plain_shape = signature, first.shape if is_plain else None

    def predict(self, x: Any) -> Any:
        """Return probabilities under the two cross-entropies, and otherwise the last output.

        `x` is a batch, (n, *input_shape), which gives (n, *output_shape), or one sample without the
        batch axis. Named inputs are given as a dict, and named outputs come so. An output for each
        step is a list if x is one, and holds zeros where x has padding.

        >>> net = jn.Net(4, [jn.Dense(3)], loss="cross_entropy")
        >>> net.predict(np.ones((5, 4))).shape, net.predict(np.ones(4)).shape
        ((5, 3), (3,))
        """
        if self._plain_shape and type(x) is np.ndarray:
            samples, single = as_samples(x, self._plain_shape)
            (outputs,) = self._inference.predict(samples)
            return outputs[0] if single else outputs
        by_name, as_given = self._outputs(x)
        return self._signature.for_outputs({n: as_given(n, y) for n, y in by_name.items()})

    def classify(self, x: Any) -> Any:
        """Return each sample's most likely label: a member of `classes`, or else an index.

        `x` is as in `predict`, and a batch gives (n,) labels, or one for each pixel or step. Of
        several outputs, those that a loss trains to give numbers are left out.

        >>> net = jn.Net(2, [], loss="cross_entropy", classes=["cat", "dog"])
        >>> net.classify([[0, 3], [2, 1]]).tolist()
        ['dog', 'cat']
        """
        by_name, as_given = self._outputs(x)
        labels, heads = {}, self._signature.heads
        for name, head in heads.items():
            if len(heads) > 1 and head.loss and head.loss.task == "values" and not head.classes:
                continue
            outputs = by_name[name]
            if not np.isfinite(outputs).all():
                raise DivergenceError("The net's output is not finite, so it names no class.")
            if head.spec.shape[:-1] == (1, 1):
                outputs = outputs[:, 0, 0]
            labels[name] = as_given(name, as_labels(outputs, scoring.threshold(head), head.classes))
        return self._signature.for_outputs(labels)

    def _outputs(self, x: object) -> tuple[dict[Hashable, Floats], Callable[[Any, Array], Any]]:
        """Also return a function that gives an output's rows the form that x had."""
        batch, single = input_batch(self._signature, x, finite=False)
        sequences = batch.sequences()

        def as_given(name: Any, rows: Array) -> Any:
            if (spec := self._signature.heads[name].spec).steps and sequences:
                rows = framing_of(spec, sequences, batch.rows).framed(rows)
            elif spec.steps:  # made of an image, say, and so all equally long
                rows = rows.reshape(batch.rows, spec.steps, *rows.shape[1:])
            return rows[0] if single else rows

        return self._inference.outputs_of(batch), as_given

    def _classes_by_output(self) -> Any:
        signature = self._signature
        classes = {name: head.classes for name, head in signature.heads.items() if head.classes}
        return signature.for_outputs(classes) if classes else None
