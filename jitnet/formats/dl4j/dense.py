"""Dense layers and embeddings, and the output layers with their losses."""

from jitnet import layers, losses
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.builder import Builder, Signal, stated_inputs
from jitnet.formats.dl4j.description import Node
from jitnet.formats.dl4j.reshaping import flat_order
from jitnet.formats.reading import field


def dense(b: Builder, node: Node, x: Signal) -> Signal:
    settings.require_no_layer_norm(node.spec)
    order = flat_order(x.spec.shape, x.channels_last) if x.form == "image" else x.order
    inputs, units = stated_inputs(node.spec, x.spec.size), field(node.spec, "nout", int)
    y, weights = b.weighted(node, b.dropout(node, x), layers.Dense, units)
    matrix = b.take(units, inputs).T
    weights["W"] = matrix if order is None else matrix[order]
    weights |= b.bias(node.spec, units)
    return y._replace(order=None)


def embedding(b: Builder, node: Node, x: Signal) -> Signal:
    """The bias becomes part of every row."""
    if not x.spec.ids:
        raise ValueError("jitnet can look up only an input of the net that nothing else reads.")
    ids, width = stated_inputs(node.spec, x.spec.ids), field(node.spec, "nout", int)
    y = b.add(layers.Embedding(width), x)
    b.weights(y)["W"] = b.take(width, ids).T + b.bias(node.spec, width).get("b", 0)
    if node.kind == "embeddingsequence":
        y = y._replace(channels_last=settings.channels_last(node.spec), folded=False)
    return b.activation(node, y)


def output(b: Builder, node: Node, x: Signal) -> Signal:
    return dense(b, node, x)._replace(loss=_loss(b, node))


def loss_layer(b: Builder, node: Node, x: Signal) -> Signal:
    return b.activation(node, x)._replace(loss=_loss(b, node))


def output_of_steps(b: Builder, node: Node, x: Signal) -> Signal:
    convert = output if node.kind == "rnnoutput" else loss_layer
    return convert(b, node, x._replace(folded=True))._replace(folded=False)


def _loss(b: Builder, node: Node) -> str | None:
    """Our cross-entropies bring their activation, so they serve only where DL4J had it too."""
    function = settings.typed(node.spec.get("lossFn") or field(node.spec, "lossFunction", str))
    name = settings.LOSSES.get(function.key(prefix="loss"))
    activation = settings.activation(node.spec).name
    if name is None or losses.NAMED[name]._link not in (None, activation):
        note_lost_loss(b, f"{function.name} after {activation}")
        return None
    if function.fields.get("weights") is not None:
        note_lost_loss(b, f"{function.name} with weights (for classes, fit has class_weight)")
        return None
    return name


def note_lost_loss(b: Builder, described: str) -> None:
    b.notes.append(
        f"jitnet has no loss like {described}. The net predicts, and to train it you must "
        "choose one: Net.from_graph(net.inputs, net.outputs, loss=...)."
    )
