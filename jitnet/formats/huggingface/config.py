"""What config.json says, checked as it is asked for, and with its family's defaults."""

import json
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from jitnet.formats import limits
from jitnet.formats.huggingface.folder import CONFIG
from jitnet.formats.reading import Record, field
from jitnet.layers.sequence.positions import checked_scaling
from jitnet.support import arguments, blaming

ACTIVATIONS = {
    **{name: name for name in ("gelu", "relu", "relu6", "silu", "mish", "hardswish", "tanh")},
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_accurate"], "gelu_tanh"),
    **dict.fromkeys(["gelu_pytorch_tanh", "gelu_python_tanh"], "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
}
LOSSES = {
    "single_label_classification": "cross_entropy",
    "multi_label_classification": "binary_cross_entropy",
    "regression": "mse",
}
NUMBERS = "numeric_labels"
LAYER_TYPES = "full_attention", "sliding_attention"
# Options that change the result, each with the only value that is supported.
ONLY: dict[str, Any] = {
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "per_layer_config": {},
    "token_classification_bias": True,
    "add_cross_attention": False,
    "is_encoder_decoder": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "pruned_heads": {},
    "auto_map": {},  # the model is defined by code of its own
    "quantization_config": None,
    "transformers_weights": "model.safetensors",
}


class Config:
    """`aliases` has the other key that a setting may be under, which then counts."""

    def __init__(
        self, record: Record, defaults: Mapping[str, Any], aliases: Mapping[str, str]
    ) -> None:
        self.record, self._defaults, self._aliases = record, defaults, aliases

    def get(
        self, key: str, kind: type, check: Callable[..., Any] | None = None, **bounds: Any
    ) -> Any:
        """Return a setting, or its default, which is None unless the family has one."""
        with blaming(CONFIG):
            for name in (self._aliases.get(key, key), key):
                if (value := field(self.record, name, kind, None)) is not None:
                    return check(value, name, **bounds) if check else value
        return self._defaults.get(key)

    def is_null(self, key: str) -> bool:
        """For a setting whose null does not stand for its default."""
        return key in self.record and self.record[key] is None

    def size(self, key: str) -> int:
        return self.get(key, int, arguments.whole, most=limits.MOST_CHANNELS) or 0

    def flag(self, key: str) -> bool:
        return bool(self.get(key, bool))

    def positive(self, key: str) -> float:
        return float(self.get(key, float, arguments.real, above=0))

    def rate(self, *keys: str) -> float:
        """Return the first of these rates of dropout that is set."""
        rates = (self.get(key, float, arguments.real, least=0, below=1) for key in keys)
        return next((rate for rate in rates if rate is not None), 0.0)

    def choice(self, key: str, known: Collection[str]) -> str:
        return self.get(key, str, arguments.choice, known=known) or ""

    def activation(self, key: str) -> str:
        return ACTIVATIONS[self.choice(key, ACTIVATIONS)]

    def slides(self, number: int, usually: bool) -> bool:
        """Whether the attention in the block of this number has a window."""
        if (types := self.get("layer_types", list)) is None:
            return usually
        if len(types) != self.size("num_hidden_layers") or types[number] not in LAYER_TYPES:
            raise ValueError(
                f"{CONFIG}: layer_types must have one of {LAYER_TYPES} for each block."
            )
        return bool(types[number] == LAYER_TYPES[1])

    def rotation(self, stated: Record, base: float) -> dict[str, Any]:
        """Return Attention's options for what rope_parameters or rope_scaling has `stated`."""
        most = self.size("max_position_embeddings")
        original = self.size("original_max_position_embeddings")
        with blaming(f"{CONFIG}: rope_parameters or rope_scaling"):
            if nested := [key for key, value in stated.items() if isinstance(value, dict)]:
                raise ValueError(f"settings for {nested[0][:80]!r} alone are not supported.")
            if field(stated, "partial_rotary_factor", float, 1) != 1:
                raise ValueError("partial_rotary_factor is not supported.")
            kind = field(stated, "rope_type", str, field(stated, "type", str, "default"))
            scaling = None
            if arguments.choice(kind, "rope_type", ("default", "llama3")) == "llama3":
                factors = (
                    field(stated, f"{n}factor", float) for n in ("", "low_freq_", "high_freq_")
                )
                length = original or field(stated, "original_max_position_embeddings", int, most)
                scaling = checked_scaling((*factors, length), "llama3")
            base = arguments.real(field(stated, "rope_theta", float, base), "rope_theta", least=1)
        return {"rotary": True, "rotary_base": base, "rotary_scaling": scaling, "most_steps": most}

    def require(self, only: Mapping[str, Any]) -> None:
        """Refuse any other value than these, for options that change the result."""
        for key, supported in only.items():
            if (value := self.record.get(key)) not in (None, supported):
                advice = f"; only {json.dumps(supported)} is" if supported not in (None, {}) else ""
                raise ValueError(
                    f"{CONFIG}: {key} = {json.dumps(value)[:80]} is not supported{advice}."
                )

    @property
    def pad(self) -> int | None:
        most = self.size("vocab_size") - 1
        pad: int | None = self.get("pad_token_id", int, arguments.whole, least=0, most=most)
        return pad

    @property
    def classes(self) -> list[Any] | None:
        names: Record | None = self.get("id2label", dict, _checked_labels)
        if names is None:
            return None
        texts, values = [names[str(n)] for n in range(len(names))], self.get(NUMBERS, list) or []
        return values if list(map(str, values)) == texts else texts

    def name_labels(self, classes: Sequence[Any]) -> None:
        """transformers takes only text, so labels that are numbers are also kept as they are."""
        for key in ("num_labels", NUMBERS):
            self.record.pop(key, None)
        self.record["id2label"] = {str(number): str(each) for number, each in enumerate(classes)}
        self.record["label2id"] = {str(each): number for number, each in enumerate(classes)}
        if all(isinstance(each, int | float) for each in classes):
            self.record[NUMBERS] = list(classes)

    @property
    def labels(self) -> int:
        return len(self.classes or ()) or self.get("num_labels", int, arguments.whole) or 2

    @property
    def sequence_loss(self) -> str:
        usual = "regression" if self.labels == 1 else "single_label_classification"
        return LOSSES[self.choice("problem_type", LOSSES) or usual]


def _checked_labels(names: Record, key: str) -> Record:
    if not names or names.keys() != set(map(str, range(len(names)))):
        raise ValueError(f"{key} must count from 0, got {reprlib.repr(list(names))}.")
    if not all(isinstance(name, str | int) for name in names.values()):
        raise ValueError(f"{key} must hold names, got {reprlib.repr(names)}.")
    return names
