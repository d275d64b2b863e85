"""LoRA: giving a net's products low-rank adapters, and merging those into their weights."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from jitnet.kernels.dense import dense_forward
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.layers import Attention, Dense, Layer
from jitnet.layers.dense import Adapter
from jitnet.layers.sequence.attention import Projection
from jitnet.layers.tracing import Tracer, Use, first_uses
from jitnet.net.blueprint import Blueprint
from jitnet.net.network import Net
from jitnet.runtime import NOTHING, Floats, cut
from jitnet.support import arguments, blaming
from jitnet.weights import Supply


def lora(
    net: Net,
    *,
    rank: int = 8,
    alpha: float | None = None,
    targets: str | Iterable[str] = ("query", "value"),
) -> Net:
    """Return a copy of `net` whose weights are frozen, with adapters that learn in their place.

    Each product X W among the `targets` becomes X W + (`alpha` / `rank`) X A B, where A has `rank`
    columns. `alpha` is by default the rank. B starts at 0, so the copy answers as `net` does.

    A target is a name that products have in `params`: "query", "key", "value", "gate", "hidden" or
    "output". "attention.output" is only attention's, and "dense" is every `Dense`. A layer's number
    and a path pick one product, as "3.attention.query" or "7" do.

    New layers beside pretrained ones, such as a head that has never been fitted, are not frozen.
    A Predictor, and every format but the native one, merges the adapters into the weights.

    >>> net = jn.Net(jn.Input(32, sequence=True), [jn.Attention(4)])
    >>> params = jn.lora(net, rank=2).layers[0].params
    >>> params["query.adapter.A"].shape, params["query.adapter.B"].shape
    ((32, 2), (2, 32))
    """
    if not isinstance(net, Net):
        raise TypeError(f"lora takes a Net, got {type(net).__name__}.")
    blueprint = merged(net._blueprint()).detached()
    layers = blueprint.wiring.layers
    new = _new_among(layers)
    with blaming("lora"):
        for use in _targeted(_uses_in(blueprint), targets, new):
            use.layer._adapt(Adapter(rank, rank if alpha is None else alpha))
    for layer in layers:
        if layer not in new or _has_adapters(layer):
            for part in layer._walk():
                part.trainable = isinstance(part, Adapter) or _has_adapters(part)
    return Net._from_blueprint(blueprint)


def _uses_in(blueprint: Blueprint) -> list[Use]:
    blueprint.wiring.trace(tracer := Tracer())
    return first_uses(tracer.uses)


def _has_adapters(layer: Layer) -> bool:
    return any(part._adapter for part in layer._walk())


def _new_among(layers: Sequence[Layer]) -> list[Layer]:
    """Return those whose weights are still as a seed drew them, unless that is all of them."""
    holders = {layer: [part for part in layer._walk() if part._params.size] for layer in layers}
    is_new = {
        layer: all(part._is_as_drawn for part in parts) for layer, parts in holders.items() if parts
    }
    return [] if all(is_new.values()) else [layer for layer in is_new if is_new[layer]]


def _targeted(uses: Sequence[Use], targets: str | Iterable[str], new: Sequence[Layer]) -> list[Use]:
    is_several = isinstance(targets, Iterable) and not isinstance(targets, str)
    wanted = list(targets) if is_several else [targets]
    if not wanted or not all(isinstance(target, str) for target in wanted):
        raise ValueError(f'targets must be names, such as ("query", "value"); got {targets!r}.')
    products = [use for use in uses if isinstance(use.layer, Dense)]
    if not products:
        raise ValueError("the net has no Dense layer, and no layer that is made of some.")
    kinds = {use.name: _kinds_of(use, new) for use in products}
    known = dict.fromkeys(kind for each in kinds.values() for kind in each)
    for target in wanted:
        if target not in known and target not in kinds:
            raise ValueError(
                f"the net has no product named {target!r}. targets may be "
                f"{''.join(f'{kind!r}, ' for kind in known)}or one product's place, "
                f"such as {products[-1].name!r}."
            )
    return [use for use in products if not {use.name, *kinds[use.name]}.isdisjoint(wanted)]


def _kinds_of(product: Use, new: Sequence[Layer]) -> list[str]:
    if not isinstance(product.layer, Projection):
        return [] if product.owners[0] in new else ["dense"]
    role = product.name.rpartition(".")[2]
    is_ambiguous = role == "output" and isinstance(product.owners[-2], Attention)
    return [role, "attention.output"] if is_ambiguous else [role]


def merged(blueprint: Blueprint) -> Blueprint:
    """Describe the same function with no adapters: each W that had one is now W + scale A B."""
    if not any(map(_has_adapters, blueprint.wiring.layers)):
        return blueprint
    blueprint = blueprint.detached()
    uses = _uses_in(blueprint)
    arrays = {use.name: use.layer._own_weights.supplies for use in uses}
    arrays |= blueprint.supplies_for(uses, arguments.seed(blueprint.seed, "seed"))
    supplies = {layer: dict(each) for layer, each in blueprint.supplies.items()}
    for use in uses:
        if adapter := use.layer._adapter:
            sources = arrays[use.name]["W"], arrays[f"{use.name}.adapter"]
            name = f"{use.name}.W".partition(".")[2]
            own = supplies.setdefault(use.owners[0], {})
            own[name] = Supply(partial(_fill_merged, adapter, *sources))
            use.layer._adapt(None)
    return blueprint._replace(supplies=supplies)


def _fill_merged(adapter: Adapter, w: Supply, factors: Mapping[str, Supply], out: Floats) -> None:
    (inputs, units), rank = out.shape, adapter.rank
    a, b = factors["A"].values((inputs, rank)), adapter.scale * factors["B"].values((rank, units))
    operands = out.ravel(), a.ravel(), b.ravel(), NOTHING, NO_EPILOGUE
    dense_forward(*operands, rank, units, cut(inputs, inputs))
    out += w.values(out.shape)


def without_adapters(net: Net) -> Net:
    """Return the net itself, or if it has adapters, a copy in which they are merged."""
    plain = merged(blueprint := net._blueprint())
    return net if plain is blueprint else Net._from_blueprint(plain)
