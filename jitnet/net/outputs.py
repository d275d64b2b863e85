"""Giving each of a net's outputs its loss, its weight and its classes, as users state them."""

from collections.abc import Mapping
from typing import Any

from jitnet.data import Head, Signature
from jitnet.data.signature import blaming_output, by_output
from jitnet.data.targets import checked_classes
from jitnet.losses import as_loss
from jitnet.support import arguments


def with_losses(signature: Signature, loss: Any, loss_weights: Any) -> Signature:
    """One loss serves every output. A dict names those that have one."""
    heads, names = {}, signature.heads
    if not isinstance(loss, Mapping | None) and len(names) > 1:
        loss = dict.fromkeys(names, loss)
    losses = {
        name: as_loss(each) for name, each in by_output(signature, loss, names, "loss").items()
    }
    scored = [name for name, each in losses.items() if each]
    weights = by_output(signature, loss_weights, scored, "loss_weights")
    for name, head in names.items():
        with blaming_output(name):
            weight = arguments.real(weights.get(name, 1.0), "loss_weights", least=0)
            heads[name] = _checked(Head(head.spec, losses.get(name), None, weight))
    return signature._replace(heads=heads)


def _checked(head: Head) -> Head:
    with arguments.blaming(f"{head.loss}"):
        is_alike = head.target_shape == head.spec.shape
    if head.loss and head.loss.task != "values" and not is_alike:
        raise ValueError(
            f"{head.loss} is for classes, so its targets must be shaped as its output."
        )
    if head.loss and head.loss.task == "classes" and head.spec.depth < 2:
        raise ValueError(
            f"{head.loss} needs an output for each class, and the last layer has one; "
            'for a single output, use loss="binary_cross_entropy".'
        )
    return head


def with_classes(signature: Signature, classes: Any) -> Signature:
    heads, given = {}, by_output(signature, classes, signature.heads, "classes")
    for name, head in signature.heads.items():
        with blaming_output(name):
            heads[name] = head._replace(classes=checked_classes(given.get(name), head.spec.shape))
    return signature._replace(heads=heads)
