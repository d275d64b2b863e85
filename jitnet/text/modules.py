"""What sentence-transformers does after a transformer, as layers added to its blueprint."""

import json
import os
import reprlib
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from jitnet.formats.huggingface import folder as files
from jitnet.formats.huggingface.tensors import Stored, Tensors, opened_tensors
from jitnet.formats.reading import Record, field
from jitnet.layers import (
    Add,
    Concat,
    Dense,
    Layer,
    LayerNorm,
    Multiply,
    Normalize,
    SequencePool,
    Slice,
)
from jitnet.layers.tracing import Tracer
from jitnet.layers.values import Input, Value
from jitnet.net.blueprint import Blueprint
from jitnet.net.wiring import graph_wiring
from jitnet.runtime import Floats
from jitnet.support import arguments, blaming
from jitnet.weights import Supply

KINDS = "Pooling", "Dense", "LayerNorm", "Normalize", "Dropout"
# What modules call the values that they read and write.
STATES, EMBEDDING, SCORES = "token_embeddings", "sentence_embedding", "scores"
OUTPUTS = {"feature-extraction": "last_hidden_state", "sequence-classification": "logits"}
# Options for transformers, any of which may change the result.
OVERRIDES = (
    *("model_args", "model_kwargs", "config_args", "config_kwargs", "tokenizer_args"),
    *("processor_kwargs", "processing_kwargs", "tokenizer_name_or_path"),
)
# Each way to pool, with its flag in older folders. Several are joined in this order.
MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
PLAIN_POOLS = {"cls": "first", "max": "max", "mean": "mean", "lasttoken": "last"}
STEP_WEIGHTS = "step_weights"  # the name of an input
NEVER_LARGEST = -1e30
ACTIVATIONS = {
    name: name.lower().replace("leaky", "leaky_")
    for name in (
        *("Identity", "Tanh", "Sigmoid", "Softmax", "ReLU", "ReLU6", "LeakyReLU", "GELU", "ELU"),
        *("SELU", "SiLU", "Mish", "Softplus", "Softsign", "Hardswish", "Hardtanh"),
    )
}


def listed(folder: str) -> list[files.Module]:
    """Return a folder's modules, if all are supported."""
    modules = files.modules_of(folder)
    with blaming(files.MODULES):
        for number, module in enumerate(modules):
            is_known = number == 0 or module.kind in KINDS
            if not (is_known and module.class_name.startswith("sentence_transformers.")):
                raise ValueError(
                    f"its module {number}, {module.class_name[:120]}, is not supported. A "
                    f"Transformer may be followed by {', '.join(KINDS)}."
                )
            if module.path:
                files.plain_name(module.path)
    return modules


class Settings:
    """What a folder tells sentence-transformers, beside its modules. A plain one tells nothing."""

    def __init__(self, folder: str, inner: str) -> None:
        record = files.read_object(folder, files.MODEL_SETTINGS)
        with blaming(files.MODEL_SETTINGS):
            kind = field(record, "model_type", str, "SentenceTransformer")
            arguments.choice(kind, "model_type", ("SentenceTransformer", "CrossEncoder"))
            self.is_cross_encoder = kind == "CrossEncoder"
            prompts = field(record, "prompts", dict, {})
            self.prompts: dict[str, str] = {n: field(prompts, n, str, "") for n in prompts}
            usual = field(record, "default_prompt_name", str, None)
            usual = usual and arguments.choice(usual, "default_prompt_name", prompts)
            self.usual_prompt = self.prompts.get(usual, "")
            self.width = _optional_size(record, "truncate_dim")
            self.activation: str | None = field(record, "activation_fn", str, None)

        name = next((n for n in files.TRANSFORMER_SETTINGS if files.has(inner, n)), None)
        record = files.read_object(inner, name) if name else {}
        with blaming(name or ""):
            self.limit = _optional_size(record, "max_seq_length")
            self.lowers: bool = field(record, "do_lower_case", bool, False)
            task = field(record, "transformer_task", str, "feature-extraction")
            self.has_head = arguments.choice(task, "transformer_task", OUTPUTS) != next(
                iter(OUTPUTS)
            )
            usual_ways = {"text": {"method": "forward", "method_output_name": OUTPUTS[task]}}
            only = dict.fromkeys(OVERRIDES) | {"modality_config": usual_ways}
            only["module_output_name"] = SCORES if self.has_head else STATES
            for key, supported in only.items():
                if record.get(key) and record[key] != supported:
                    raise ValueError(f"{key} = {json.dumps(record[key])[:200]} is not supported.")


def _optional_size(record: Record, key: str) -> int:
    """Return 0 if it is not set."""
    size = field(record, key, int, None)
    return 0 if size is None else arguments.whole(size, key)


def activation_of(name: str) -> str:
    """Return jitnet's name for a class of PyTorch's."""
    if not name.startswith("torch.") or (kind := name.rpartition(".")[2]) not in ACTIVATIONS:
        raise ValueError(f"the activation {reprlib.repr(name)} is not supported.")
    return ACTIVATIONS[kind]


class Pooling(NamedTuple):
    """Unless `is_plain`, the net has an input that says how much each step counts in each mode."""

    modes: tuple[str, ...]
    includes_prompt: bool
    is_plain: bool

    def step_weights(self, steps: int, prompt_length: int) -> Floats:
        """Return (steps, modes): a step's share of a sum or, for "max", what is added to it."""
        first = 0 if self.includes_prompt else prompt_length
        places = np.arange(max(steps, 1))  # an empty text has a stand-in, which counts for nothing
        counts = (first <= places) & (places < steps)
        total, ramp = max(counts.sum(), 1), counts * (places + 1)
        columns = {
            "cls": places == counts.argmax(),
            "max": NEVER_LARGEST * (~counts & counts.any()),
            "mean": counts / total,
            "mean_sqrt_len_tokens": counts / np.sqrt(total),
            "weightedmean": ramp / max(ramp.sum(), 1),
            "lasttoken": counts & (places == steps - 1),
        }
        return np.column_stack([columns[mode] for mode in self.modes]).astype(np.float32)


class Extension:
    """A blueprint that takes further layers. `values` has their results, by the modules' names."""

    def __init__(self, blueprint: Blueprint, output: str, stack: ExitStack) -> None:
        self._blueprint, self._stack, wiring = blueprint, stack, blueprint.wiring
        (number,) = wiring.outputs.values()
        self.values = {output: wiring.values(wiring.trace(Tracer())[1])[number]}
        self._inputs, self._supplies = dict(wiring.inputs), dict(blueprint.supplies)
        self.pooling: Pooling | None = None

    def blueprint(self, output: Value) -> Blueprint:
        inputs = self._inputs if len(self._inputs) > 1 else next(iter(self._inputs.values()))
        wiring, _ = graph_wiring(inputs, output)
        return Blueprint(wiring, {k: v for k, v in self._supplies.items() if k in wiring.layers})

    def value(self, name: str) -> Value:
        if name not in self.values:
            raise ValueError(f"no module so far gives {name!r}.")
        return self.values[name]

    def add_module(self, folder: str, module: files.Module, may_be_empty: bool) -> None:
        """`may_be_empty` says whether a text can have no ids at all."""
        path = os.path.join(folder, module.path)
        with blaming(f"its {module.kind} module, {module.path}"):
            if module.kind in ("Normalize", "Dropout"):  # older folders have no file for these
                record = files.read_object(path, files.CONFIG)
            else:
                record = files.read_json(path, files.CONFIG)
            source = field(record, "module_input_name", str, EMBEDDING)
            target = field(record, "module_output_name", str, source)
            match module.kind:
                case "Pooling":
                    self.pool(record, may_be_empty)
                case "Dense":
                    self.values[target] = self._dense(self.value(source), path, record)
                case "LayerNorm":
                    self.values[target] = self._norm(self.value(source), path)
                case "Normalize":
                    self.values[target] = Normalize()(self.value(source))

    def pool(self, record: Record, may_be_empty: bool) -> None:
        if self.pooling:
            raise ValueError("only one Pooling is supported.")
        flagged = [mode for mode, flag in MODES.items() if field(record, flag, bool, False)]
        stated = field(record, "pooling_mode", object, None) or flagged or "mean"
        names = stated if isinstance(stated, list) else [stated]
        modes = tuple(arguments.choice(name, "pooling_mode", MODES) for name in names)
        includes_prompt = field(record, "include_prompt", bool, True)
        is_plain = includes_prompt and not may_be_empty and set(modes) <= PLAIN_POOLS.keys()
        self.pooling, x = Pooling(modes, includes_prompt, is_plain), self.value(STATES)
        if is_plain:
            parts = [SequencePool(PLAIN_POOLS[mode])(x) for mode in modes]
        else:
            weights = self._inputs[STEP_WEIGHTS] = Input(len(modes), sequence=True)
            parts = [
                self._weighted(x, Slice(column, column + 1)(weights), mode)
                for column, mode in enumerate(modes)
            ]
        self.values[EMBEDDING] = Concat()(*parts) if len(parts) > 1 else parts[0]

    def _weighted(self, x: Value, weights: Value, mode: str) -> Value:
        ones = Supply.of(np.ones((1, x.shape[-1]), np.float32))
        for_each_channel = self._add(Dense(x.shape[-1], bias=False), weights, W=ones)
        if mode == "max":
            return SequencePool("max")(Add()(x, for_each_channel))
        return SequencePool("sum")(Multiply()(x, for_each_channel))

    def _dense(self, x: Value, path: str, record: Record) -> Value:
        inputs, units = x.shape[-1], arguments.whole(record.get("out_features"), "out_features")
        activation = activation_of(field(record, "activation_function", str, "torch.nn.Tanh"))
        tensors = self._tensors(path)

        def matrix(name: str) -> Supply:
            return tensors.supply(Stored(f"{name}.weight", transposed=True), (inputs, units))

        supplies = {"W": matrix("linear")}
        if has_bias := field(record, "bias", bool, True):
            supplies["b"] = tensors.supply(Stored("linear.bias"), (units,))
        y = self._add(Dense(units, activation=activation, bias=has_bias), x, **supplies)
        if not field(record, "use_residual", bool, False):
            return y
        if inputs != units:
            x = self._add(Dense(units, bias=False), x, W=matrix("residual"))
        return Add()(y, x)

    def _norm(self, x: Value, path: str) -> Value:
        tensors = self._tensors(path)
        gamma, beta = (
            tensors.supply(Stored(f"norm.{n}"), x.shape[-1:]) for n in ("weight", "bias")
        )
        return self._add(LayerNorm(eps=1e-5), x, gamma=gamma, beta=beta)

    def _tensors(self, path: str) -> Tensors:
        if not files.has(path, files.WEIGHTS):
            raise ValueError(
                f"it has no {files.WEIGHTS}, and pickled weights are never opened. Load the model "
                "in sentence-transformers, and write it with save."
            )
        return self._stack.enter_context(opened_tensors(path, ""))

    def _add(self, layer: Layer, x: Value, **supplies: Supply) -> Value:
        self._supplies[layer] = supplies
        return layer(x)
