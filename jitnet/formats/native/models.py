"""Nets, Predictors and Trainers as a description and named tensors, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitnet.formats.limits import MOST_NESTING, LimitedTracer
from jitnet.formats.native.container import StoredTensors, Tensors
from jitnet.formats.native.values import Decoder, Encoder, is_data
from jitnet.formats.reading import Record, field
from jitnet.graph import INPUT, OUTPUT
from jitnet.layers import Layer
from jitnet.layers.blocks import as_layers, depth_of
from jitnet.layers.tracing import Use, first_uses
from jitnet.layers.values import Input
from jitnet.net import Net
from jitnet.net.answers import Answering
from jitnet.net.blueprint import Blueprint
from jitnet.net.wiring import Wiring, named, row_wiring
from jitnet.schedules import MOST_STEPS
from jitnet.support import Shape, arguments
from jitnet.training.learner import StepSettings
from jitnet.training.trainer import Trainer
from jitnet.weights import Supply, portable
from jitnet.weights.store import views_of

MOMENTS = "optimizer.moments"
MOST_DEPTH = (MOST_NESTING - 8) // 4  # each block takes four levels of JSON
COLUMNS = "columns", "target_columns"


def describe(model: Answering | Trainer) -> tuple[Record, Tensors]:
    """Describe a Net, a Predictor or a Trainer."""
    net = model.net if isinstance(model, Trainer) else model
    blueprint, wiring, signature = net._blueprint(), net._wiring, net._signature
    if (depth := max(map(depth_of, wiring.layers), default=0)) > MOST_DEPTH:
        raise ValueError(
            f"its blocks are nested {depth} deep, and a file's limit is {MOST_DEPTH}. Pickle the "
            "net, or build it as a graph, which has no such limit."
        )
    tensors: Tensors = {
        f"{kind}.{number}.{name}": array
        for number, layer in enumerate(wiring.layers)
        for kind, own in (("params", _held_params), ("state", _held_state))
        for name, array in layer._named(own).items()
    }
    size = sum(array.size for name, array in tensors.items() if name.startswith("params."))
    wiring.trace(LimitedTracer(size))  # what breaks the limits could not be read
    encode = Encoder(tensors).encode
    record = {"layers": encode(wiring.layers, "layers")} | {
        name: encode(getattr(blueprint, name), name)
        for name in ("loss", "classes", "seed", *COLUMNS)
    }
    record["unscaled"] = list(blueprint.unscaled)
    record["training_passes"] = blueprint.training_passes
    if wiring.is_row and net._array_shape and blueprint.loss_weights in (None, 1):
        record["input_shape"] = list(net._array_shape)
    else:
        record["graph"] = {
            "inputs": encode(signature.for_inputs(wiring.inputs), "inputs"),
            "calls": encode(wiring.calls, "calls"),
            "outputs": encode(signature.for_outputs(wiring.outputs), "outputs"),
            "loss_weights": encode(blueprint.loss_weights, "loss_weights"),
        }
    if (metadata := blueprint.metadata) != {}:
        if not (isinstance(metadata, dict) and is_data(metadata)):
            raise TypeError("metadata must be a dict of text, numbers, lists, dicts and arrays.")
        record["metadata"] = encode(metadata, "metadata")
    description: Record = {"net": record}
    if isinstance(model, Trainer):
        own = model._description()
        del own["net"]
        tensors[MOMENTS], missed = own.pop("moments"), own.pop("missed_steps")
        description["trainer"] = {name: encode(value, name) for name, value in own.items()}
        description["trainer"]["missed_steps"] = missed
    return description, tensors


def _held_params(layer: Layer) -> Tensors:
    weights = layer._own_weights
    plain = {role: each for role, each in weights.arrays.items() if role in weights.shapes.params}
    packed = portable.packed_arrays(weights).items()
    return plain | {role + end: array for role, arrays in packed for end, array in arrays.items()}


def _held_state(layer: Layer) -> Tensors:
    return views_of(layer._state, layer._own_weights.shapes.state)


def blueprint_of(
    description: Record, tensors: StoredTensors, custom: Mapping[str, Any]
) -> Blueprint:
    record, decoder = field(description, "net", dict), Decoder(tensors, custom)
    decoder.require_custom(record)
    layers = tuple(as_layers(decoder.decode(field(record, "layers", list)), "layers"))
    if graph := field(record, "graph", dict, {}):
        wiring = _graph_wiring({key: decoder.decode(graph[key]) for key in graph}, layers)
    else:
        shape = arguments.shape(field(record, "input_shape", list), "input_shape")
        wiring = row_wiring(Input(shape), layers)
    wiring.trace(tracer := LimitedTracer(sum(array.size for array in tensors.values())))
    plain = "loss", "classes", *COLUMNS
    return Blueprint(
        wiring,
        _supplies(wiring, tracer.uses, tensors),
        loss_weights=decoder.decode(graph.get("loss_weights")),
        seed=field(record, "seed", int),
        metadata=dict(decoder.decode(field(record, "metadata", dict, {"dict": []}))),
        unscaled=field(record, "unscaled", list, []),
        training_passes=_count(record, "training_passes"),
        **{name: decoder.decode(record.get(name)) for name in plain},
    )


def _supplies(
    wiring: Wiring, uses: Sequence[Use], tensors: StoredTensors
) -> dict[Layer, dict[str, Supply]]:
    supplies: dict[Layer, dict[str, Supply]] = {layer: {} for layer in wiring.layers}
    left = {name for name in tensors if name.startswith(("params.", "state."))}
    for use in first_uses(uses):
        for kind, shapes in use.layout.shapes._asdict().items():
            for role, shape in shapes.items():
                name = f"{kind}.{use.name}.{role}"
                if name not in tensors:
                    raise ValueError(f"its tensor {name!r} is missing.")
                supply = _supply(tensors, name, shape, may_be_packed=role == "W")
                supplies[use.owners[0]][name.split(".", 2)[2]] = supply
                left -= {name + end for end in (portable.SUFFIXES if supply.blocks else [""])}
    if left:
        raise ValueError(f"its tensor {min(left)!r} belongs to none of its layers.")
    return supplies


def _supply(tensors: StoredTensors, name: str, shape: Shape, may_be_packed: bool) -> Supply:
    dtype = (tensor := tensors[name]).dtype
    if tensor.shape == shape and dtype == np.float32:
        return Supply(tensor.read)
    is_right = tensor.shape == shape and dtype in portable.FORMAT_OF
    if dtype == np.int8 and len(shape) == 2:
        found = [tensors[name + end] for end in portable.SUFFIXES if name + end in tensors]
        is_right = [each.shape for each in found] in portable.block_shapes(*shape)
        is_right &= all(each.dtype == np.float32 for each in found[1:])
    if not (is_right and may_be_packed):
        raise ValueError(
            f"its tensor {name!r} is {dtype} of shape {tensor.shape}, "
            f"but must be float32 of shape {shape}, or packed as a Predictor saves it."
        )
    return portable.supply_of(dtype, lambda end: tensors[name + end].read())


def _graph_wiring(graph: Record, layers: tuple[Layer, ...]) -> Wiring:
    ins, outs = field(graph, "inputs", object), field(graph, "outputs", object)
    inputs, outputs = named(ins, INPUT, "inputs"), named(outs, OUTPUT, "outputs")
    if not all(isinstance(each, Input) for each in inputs.values()):
        raise ValueError("its graph has an input that is no Input.")

    def below(count: int, number: Any) -> int:
        return arguments.whole(number, "Each number in its graph", least=0, most=count - 1)

    calls: list[tuple[int, ...]] = []
    for layer, *sources in field(graph, "calls", object):
        values = len(inputs) + len(calls)
        calls.append((below(len(layers), layer), *(below(values, each) for each in sources)))
    if list(dict.fromkeys(call[0] for call in calls)) != list(range(len(layers))):
        raise ValueError("its layers are not in the order in which its graph first calls them.")
    outputs = {name: below(len(inputs) + len(calls), each) for name, each in outputs.items()}
    has_names = isinstance(ins, dict), isinstance(outs, dict)
    return Wiring(inputs, layers, tuple(calls), outputs, *has_names)


def restore_trainer(
    description: Record, tensors: StoredTensors, custom: Mapping[str, Any]
) -> Trainer:
    record, decoder = field(description, "trainer", dict, None), Decoder(tensors, custom)
    if record is None:
        raise ValueError("it holds a Net and no Trainer. Open it with load, or save the Trainer.")
    decoder.require_custom(description)
    net = Net._from_blueprint(blueprint_of(description, tensors, custom))
    steps, settings = _count(record, "steps"), {"lazy": False} | record  # once it was not written
    if (missed := field(record, "missed_steps", list, None)) is not None:
        missed = [arguments.whole(count, "missed_steps", least=0, most=steps) for count in missed]
    if MOMENTS not in tensors or len(tensors[MOMENTS].shape) != 2:
        raise ValueError(f"its tensor {MOMENTS!r} is missing, or has not two axes.")
    own = {name: decoder.decode(settings.get(name)) for name in vars(StepSettings())} | {
        "net": net,
        "optimizer": decoder.decode(field(record, "optimizer", dict)),
        "steps": steps,
        "missed_steps": missed,
        "moments": tensors[MOMENTS].read(),
        "epochs": _count(record, "epochs"),
        "callback_states": decoder.decode(field(record, "callback_states", dict, None)),
        "judged_on": field(record, "judged_on", str, None),
        "early_rules": field(record, "early_rules", bool, True),
    }
    trainer = Trainer.__new__(Trainer)
    trainer._restore(own)
    return trainer


def _count(record: Record, name: str) -> int:
    return arguments.whole(field(record, name, int), name, least=0, most=MOST_STEPS)
