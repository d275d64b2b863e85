"""`predict` and `classify`, which a Net and a Predictor share."""

from contextlib import suppress
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.data import Array, Batch, Head, Signature
from jitnet.data.inputs import input_batch, ready_arrays
from jitnet.data.samples import as_samples
from jitnet.data.targets import as_labels
from jitnet.errors import DivergenceError
from jitnet.graph.timing import form_of
from jitnet.layers.values import Input
from jitnet.net import scoring
from jitnet.net.blueprint import Blueprint
from jitnet.net.inference import Inference
from jitnet.net.wiring import Wiring

LOWEST_SCORE = -1e18  # its square is finite in float32, so a mask's 0 still takes it out
KEEPING_SCORES = (
    layers.Add,
    layers.Concat,
    layers.Dropout,
    layers.Gather,
    layers.Rescale,
    layers.Slice,
)


def _are_scores(wiring: Wiring, value: int) -> bool:
    """Follow a value back, to see whether all of it was read out by plain products."""
    waiting = {value}
    while waiting:
        waiting.remove(value := max(waiting))
        if value < len(wiring.inputs):
            return False
        number, *sources = wiring.calls[value - len(wiring.inputs)]
        layer = wiring.layers[number]
        if isinstance(layer, KEEPING_SCORES):
            waiting.update(sources)
        elif not _reads_out(layer):
            return False
    return True


def _reads_out(layer: layers.Layer) -> bool:
    if isinstance(layer, layers.Dense):
        return layer.activation in (None, "log_softmax")
    if isinstance(layer, layers.Activation):
        return layer.name == "log_softmax"
    return isinstance(layer, layers.Unembedding)


def with_label_filler(labels: Array, head: Head) -> tuple[Array, Any]:
    """Return something that is no class, and the labels in a type that can hold it too."""
    classes, kind = head.classes or (), labels.dtype.kind
    if kind in "if":
        return labels, min(map(labels.dtype.type, classes)) - 1 if -1 in classes else -1
    if kind in "SU" and (empty := labels.dtype.type()) not in classes:
        return labels, empty
    return labels.astype(np.object_), None


class Answering:
    _inference: Inference
    _wiring: Wiring

    def _blueprint(self) -> Blueprint:
        """Describe it, with its very layers."""
        raise NotImplementedError

    def _set_signature(self, signature: Signature) -> None:
        first, *others = signature.inputs.values()
        takes_numbers = type(first) is Input and not (first.ids or first.sequence)
        gives_steps = any(head.spec.steps for head in signature.heads.values())
        is_plain = takes_numbers and not (others or signature.names_outputs or gives_steps)
        # One array in and one out is the usual request, and each microsecond of Python shows.
        self._signature, self._array_shape = signature, first.shape if is_plain else None

    def predict(self, x: Any) -> Any:
        """Return probabilities under the two cross-entropies, and otherwise the last output.

        `x` is a batch, (n, *input_shape), which gives (n, *output_shape), or one sample without the
        batch axis. Named inputs are given as a dict, and named outputs come so. An output for each
        step is a list if x is one. Where x has padding it holds zeros, or as a Hugging Face model's
        scores -1e18.

        >>> net = jn.Net(4, [jn.Dense(3)], loss="cross_entropy")
        >>> net.predict(np.ones((5, 4))).shape, net.predict(np.ones(4)).shape
        ((5, 3), (3,))
        """
        if self._array_shape and type(x) is np.ndarray:
            samples, single = as_samples(x, self._array_shape)
            (outputs,) = self._inference.predict(samples)
            return outputs[0] if single else outputs
        ready = ready_arrays(self._signature, x)
        if ready and 0 < len(ready[0][0]) <= self._inference.most_at_once:
            with suppress(ValueError):  # the full checks have better words for a bad value
                ys = [y[0] if ready[1] else y for y in self._inference.predict(*ready[0])]
                return self._signature.for_outputs(
                    dict(zip(self._signature.heads, ys, strict=True))
                )
        batch, single = input_batch(self._signature, x, finite=False)
        by_name = self._inference.outputs_of(batch).items()
        return self._signature.for_outputs(
            {name: self._as_given(name, rows, batch, single) for name, rows in by_name}
        )

    def classify(self, x: Any) -> Any:
        """Return each sample's most likely label: a member of `classes`, or else an index.

        `x` is as in `predict`, and a batch gives (n,) labels, or one for each pixel or step. Of
        several outputs, those that a loss trains to give numbers are left out. Padding gets -1,
        or empty text.

        >>> net = jn.Net(2, [], loss="cross_entropy", classes=["cat", "dog"])
        >>> net.classify([[0, 3], [2, 1]]).tolist()
        ['dog', 'cat']
        """
        batch, single = input_batch(self._signature, x, finite=False)
        heads = self._signature.heads
        parts: dict[str, list[Array]] = {
            name: []
            for name, head in heads.items()
            if len(heads) == 1 or head.classes or not (head.loss and head.loss.task == "values")
        }
        for outputs in self._inference.outputs_by_microbatch(batch):
            for name, labels in parts.items():
                labels.append(_labels_of(outputs[name], heads[name]))
        return self._signature.for_outputs(
            {
                name: self._as_given(name, np.concatenate(labels), batch, single, are_labels=True)
                for name, labels in parts.items()
            }
        )

    def _as_given(
        self, name: Any, rows: Array, batch: Batch, single: bool, *, are_labels: bool = False
    ) -> Any:
        """Give an output's rows the form that x had."""
        head = self._signature.heads[name]
        if head.spec.steps and (sequences := batch.sequences()):
            form = form_of(head.spec, sequences, batch.rows)
            filler: Any = 0 if rows.dtype.kind == "O" else rows.dtype.type()
            if form.totals.sum() > len(rows) and not self._fills_with_zeros(head):
                rows, filler = (
                    with_label_filler(rows, head) if are_labels else (rows, self._filler(name))
                )
            rows = form.filled_with(rows, filler)
        elif head.spec.steps:  # made of an image, say, and so all equally long
            rows = rows.reshape(batch.rows, head.spec.steps, *rows.shape[1:])
        return rows[0] if single else rows

    def _filler(self, name: str, are_logits: bool = False) -> float:
        """Return what an output for each step, or its logits, has at the padding."""
        head = self._signature.heads[name]
        if self._fills_with_zeros(head) or (head.link and not are_logits):
            return 0.0  # no probability is below it
        # Scores may be negative, and hidden states are added up.
        are_scores = head.loss or _are_scores(self._wiring, self._wiring.outputs[name])
        return LOWEST_SCORE if are_scores else 0.0

    def _fills_with_zeros(self, head: Head) -> bool:
        """Only a pretrained model's scores are compared along steps, as for an answer's start."""
        source = self._signature.inputs.get(head.spec.timeline[0]) if head.spec.steps else None
        return source is None or source.tokens is None

    def _classes_by_output(self) -> Any:
        signature = self._signature
        classes = {name: head.classes for name, head in signature.heads.items() if head.classes}
        return signature.for_outputs(classes) if classes else None


def _labels_of(outputs: Array, head: Head) -> Array:
    if not np.isfinite(outputs).all():
        raise DivergenceError("The net's output is not finite, so it names no class.")
    if head.spec.shape[:-1] == (1, 1):
        outputs = outputs[:, 0, 0]
    return as_labels(outputs, scoring.threshold(head), head.classes)
