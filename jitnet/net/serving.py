"""What a Net and a Predictor both answer."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from jitnet.data import Signature
from jitnet.data.inputs import input_batch
from jitnet.data.samples import as_samples
from jitnet.data.targets import as_labels
from jitnet.errors import DivergenceError
from jitnet.layers.values import Input
from jitnet.net import scoring
from jitnet.net.inference import Inference
from jitnet.runtime import Floats


class Serving:
    _inference: Inference

    def _adopt(self, signature: Signature) -> None:
        first, *others = signature.inputs.values()
        is_plain = type(first) is Input and not (first.ids or others or signature.names_outputs)
        # One array in and one out is the usual request, and each microsecond of Python shows.
        self._signature, self._plain_shape = signature, first.shape if is_plain else None

    def predict(self, x: Any) -> Any:
        """Return probabilities under the two cross-entropies, and otherwise the last output.

        x is a batch, or one sample. Named inputs are given as a dict, and named outputs come so.
        """
        if self._plain_shape and type(x) is np.ndarray:
            samples, single = as_samples(x, self._plain_shape)
            (outputs,) = self._inference.predict(samples)
            return outputs[0] if single else outputs
        by_name, single = self._outputs(x)
        return self._signature.for_outputs({n: y[0] if single else y for n, y in by_name.items()})

    def classify(self, x: Any) -> Any:
        """Return each sample's most likely label: a member of `classes`, or else an index.

        Of several outputs, those that a loss trains to give numbers are left out.
        """
        (by_name, single), labels, heads = self._outputs(x), {}, self._signature.heads
        for name, head in heads.items():
            if len(heads) > 1 and head.loss and head.loss.task == "values" and not head.classes:
                continue
            outputs = by_name[name]
            if not np.isfinite(outputs).all():
                raise DivergenceError("The net's output is not finite, so it names no class.")
            if head.spec.shape[:-1] == (1, 1):
                outputs = outputs[:, 0, 0]
            found = as_labels(outputs, scoring.threshold(head), head.classes)
            labels[name] = found[0] if single else found
        return self._signature.for_outputs(labels)

    def _outputs(self, x: object) -> tuple[dict[Hashable, Floats], bool]:
        batch, single = input_batch(self._signature, x, finite=False)
        return self._inference.outputs_of(batch), single

    def _classes_by_output(self) -> Any:
        signature = self._signature
        classes = {name: head.classes for name, head in signature.heads.items() if head.classes}
        return signature.for_outputs(classes) if classes else None
