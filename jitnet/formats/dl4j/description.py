"""A row's or a graph's configuration as one list of vertices, with every wrapper taken off."""

import reprlib
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from jitnet.formats import limits
from jitnet.formats.dl4j.settings import Typed, typed
from jitnet.formats.reading import Record, field
from jitnet.graph import INPUT
from jitnet.support import blaming

RECURRENT = "lstm", "graveslstm", "gravesbidirectionallstm", "simplernn"
DENSE = "dense", "output"
SYNONYMS = {
    "convolution2d": "convolution",
    "pooling2d": "subsampling",
    "pooling1d": "subsampling1d",
}
FOLD, UNFOLD = "rnntofeedforwardpreprocessor", "feedforwardtornnpreprocessor"
SHARED_BY_DIRECTIONS = "nin", "nout", "activationFn", "gateActivationFn", "rnnDataFormat"
FIRST_BUCKETS, LOAD_FACTOR = 16, 0.75  # of a Java HashSet


class Vertex(NamedTuple):
    """A layer, a preprocessor, or what else a graph may hold."""

    kind: str
    spec: Record
    type_name: str  # as the file has it
    frozen: bool = False
    last_step: bool = False  # a recurrent layer gives only its last state
    mode: str = ""  # how a recurrent layer joins its directions, if it has two
    before_dense: bool = False
    label: str = ""
    name: Hashable = None
    sources: tuple[Hashable, ...] = ()


class Description(NamedTuple):
    inputs: list[str]
    vertices: list[Vertex]  # in the order of their weights
    outputs: list[str]
    seed: int
    before_1_0: bool


def described(configuration: Any) -> Description:
    if field(configuration, "vertices", object, None) is not None:
        return _graph(configuration)
    confs = field(configuration, "confs", list)
    limits.require_at_most(len(confs), limits.MOST_LAYERS, "layers")
    if not confs:
        raise ValueError("it has no layers.")
    names = [INPUT, *map(str, range(len(confs)))]
    preprocessors = field(configuration, "inputPreProcessors", dict, {})
    if strays := preprocessors.keys() - names[1:]:
        raise ValueError(
            f"it has a preprocessor for layer {min(strays)!r}, but {len(confs)} layers."
        )
    vertices: list[Vertex] = []
    for conf, source, name in zip(confs, names, names[1:], strict=False):
        with blaming(f"layer {name}"):
            parts = _layer(conf, preprocessors.get(name))
        vertices += _chained(parts, f"layer {name}", name, [source])
    return _description([INPUT], vertices, names[-1:], confs[0])


def _graph(configuration: Record) -> Description:
    records, links = (field(configuration, key, dict) for key in ("vertices", "vertexInputs"))
    limits.require_at_most(len(records), limits.MOST_LAYERS, "vertices")
    inputs, outputs = (_names(configuration, key) for key in ("networkInputs", "networkOutputs"))
    known = {*inputs, *records}
    if len(known) < len(inputs) + len(records):
        raise ValueError("two of its inputs and vertices have the same name.")
    with blaming("vertexInputs"):
        sources = {name: _names(links, name) for name in records}
    if strays := set(outputs).union(*sources.values()) - known:
        raise ValueError(f"it uses {min(strays)!r}, which is neither an input nor a vertex.")

    is_stated = configuration.get("topologicalOrderStr") is not None
    order = (
        _names(configuration, "topologicalOrderStr") if is_stated else _topological(inputs, sources)
    )
    if sorted(order) != sorted(known):
        raise ValueError("its vertices form a cycle, or its stated order does not list each once.")
    vertices: list[Vertex] = []
    done = set(inputs)
    for name in filter(records.__contains__, order):
        with blaming(label := f"vertex {name!r}"):
            if not done.issuperset(sources[name]):
                raise ValueError("it comes before one of its inputs in topologicalOrderStr.")
            vertices += _chained(_vertex(typed(records[name])), label, name, sources[name])
        done.add(name)
    confs = (typed(record).fields.get("layerConf") for record in records.values())
    conf: Any = configuration.get("defaultConfiguration") or next(filter(None, confs), {})
    return _description(inputs, vertices, outputs, conf)


def _topological(inputs: list[str], sources: dict[str, list[str]]) -> list[str]:
    """Return the order that DL4J works out for a file that states none. A cycle is left out."""
    numbers = {name: number for number, name in enumerate([*inputs, *sources])}
    awaited = {name: set(names) for name, names in sources.items()}
    readers: dict[str, list[str]] = {name: [] for name in numbers}
    for name, names in awaited.items():
        for source in names:
            readers[source].append(name)

    order, ready = [], deque(inputs)
    while ready:
        order.append(name := ready.popleft())
        # DL4J visits the readers as a hash set of their numbers lists them.
        buckets = FIRST_BUCKETS
        while len(readers[name]) > LOAD_FACTOR * buckets:
            buckets *= 2
        for reader in sorted(readers[name], key=lambda each: numbers[each] % buckets):
            awaited[reader].remove(name)
            if not awaited[reader]:
                ready.append(reader)
    return order


def _description(
    inputs: list[str], vertices: list[Vertex], outputs: list[str], conf: Any
) -> Description:
    limits.require_at_most(len(vertices), 3 * limits.MOST_LAYERS, "layers and preprocessors")
    seed = field(conf, "seed", int, 0) % 2**63
    return Description(inputs, vertices, outputs, seed, "useRegularization" in conf)


def _names(record: Record, key: str) -> list[str]:
    names: list[str] = field(record, key, list)
    limits.require_at_most(len(names), limits.MOST_LAYERS * 2, f"names in {key}")
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key!r} must list one or more names, got {reprlib.repr(names)}.")
    return names


def _chained(parts: list[Vertex], label: str, name: str, sources: list[Any]) -> Iterator[Vertex]:
    for number, part in enumerate(parts, 1):
        own = name if number == len(parts) else (name, number)
        yield part._replace(label=f"{label} ({part.type_name})", name=own, sources=tuple(sources))
        sources = [own]


def _vertex(vertex: Typed) -> list[Vertex]:
    kind, spec = vertex.key(suffix="vertex"), vertex.fields
    match kind:
        case "layer":
            return _layer(field(spec, "layerConf", dict), spec.get("preProcessor"))
        case "preprocessor":
            return [_preprocessor(field(spec, "preProcessor", dict))]
        case "frozen":
            return _frozen(_vertex(typed(field(spec, "underlying", dict))))
    return [Vertex(f"{kind}vertex", spec, vertex.name)]


def _layer(conf: Any, preprocessor: Any) -> list[Vertex]:
    parts = _unwrapped(field(conf, "layer", dict))
    if preprocessor is None:
        return parts
    first = _preprocessor(preprocessor)
    return [first._replace(before_dense=parts[0].kind in DENSE), *parts]


def _preprocessor(value: Any) -> Vertex:
    step = typed(value)
    return Vertex(step.key(suffix="preprocessor") + "preprocessor", step.fields, step.name)


def _frozen(parts: list[Vertex]) -> list[Vertex]:
    return [part._replace(frozen=True) for part in parts]


def _unwrapped(value: Any) -> list[Vertex]:
    layer = typed(value)
    kind, spec = layer.key(suffix="layer"), layer.fields
    if kind == "bidirectional":
        return [_both_directions(spec)]
    if kind not in ("frozen", "frozenlayerwithbackprop", "lasttimestep", "timedistributed"):
        mode = "ADD" if kind == "gravesbidirectionallstm" else ""
        return [Vertex(SYNONYMS.get(kind, kind), spec, layer.name, mode=mode)]
    parts = _unwrapped(spec.get("layer") or field(spec, "underlying", dict))
    if kind == "timedistributed":
        form = {"rnnDataFormat": "NWC"} if spec.get("timeAxis") == 1 else spec
        return [Vertex(FOLD, form, layer.name), *parts, Vertex(UNFOLD, form, layer.name)]
    if kind != "lasttimestep":
        return _frozen(parts)
    if parts[-1].kind in RECURRENT and not parts[-1].mode:
        return [*parts[:-1], parts[-1]._replace(last_step=True)]
    return [*parts, Vertex("lasttimestepvertex", {}, layer.name)]


def _both_directions(spec: Record) -> Vertex:
    def essence(vertex: Vertex) -> list[Any]:
        shared = map(vertex.spec.get, SHARED_BY_DIRECTIONS)
        return [vertex.kind, vertex.frozen, vertex.last_step, *shared]

    (forward, *more), (backward, *_) = (
        _unwrapped(field(spec, key, dict)) for key in ("fwd", "bwd")
    )
    if more or forward.kind not in RECURRENT or forward.mode:
        raise ValueError(f"jitnet cannot read a Bidirectional around {forward.type_name}.")
    if essence(forward) != essence(backward):
        raise ValueError("the two directions of its Bidirectional are different layers.")
    return forward._replace(mode=field(spec, "mode", str) or "none")
