"""What config.json says, checked, and with its family's defaults."""

import json
import re
import reprlib
from collections.abc import Callable
from typing import Any

from jitnet.formats import limits
from jitnet.formats.huggingface.families import FAMILIES
from jitnet.formats.reading import field
from jitnet.support import arguments

BARE = "Model"
SEQUENCE = "ForSequenceClassification"
TOKENS = "ForTokenClassification"
ANSWERS = "ForQuestionAnswering"
STEM = re.compile("^(" + "|".join(family.stem for family in FAMILIES.values()) + ")")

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
# Options that change the result, each with the only value that is supported.
ONLY: dict[str, Any] = {
    "position_embedding_type": "absolute",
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
    """Without `head`, nothing that concerns the head is read or refused."""

    def __init__(self, record: Any, head: bool) -> None:
        self._record = record
        self.model_type = arguments.choice(field(record, "model_type", str), "model_type", FAMILIES)
        self.family = FAMILIES[self.model_type]
        self._require_supported()
        self.task = self._task() if head else BARE

        self.ids, self.width = self._size("vocab_size"), self._size("hidden_size")
        self.embedding_width = self._size("embedding_size") or self.width
        self.hidden = self._size("intermediate_size") or 4 * self.width
        self.blocks, self.heads = self._size("num_hidden_layers"), self._size("num_attention_heads")
        self.places = self._size("max_position_embeddings")
        self.types = self._size("type_vocab_size")
        if self.width % self.heads:
            raise ValueError(f"its {self.heads} heads must divide its width, {self.width}.")
        function = self._get("hidden_act", str, arguments.choice, known=ACTIVATIONS)
        self.activation = ACTIVATIONS[function]
        self.eps: float = self._get("layer_norm_eps", float, arguments.real, above=0)
        self.is_tied: bool = field(record, "tie_word_embeddings", bool, True)
        self.tokenizer_class: str = field(record, "tokenizer_class", str, "")
        self.pad = self._pad()
        self.text_ends = [record.get(key) for key in ("bos_token_id", "eos_token_id")]

        self.dropout = self._rate("hidden_dropout_prob", 0.0)
        self.attention_dropout = self._rate("attention_probs_dropout_prob", 0.0)
        self.embedding_dropout = self._rate("embd_pdrop", self.dropout)
        self.head_dropout = self._head_dropout()
        self.labels, self.classes = self._labels() if self.task in (SEQUENCE, TOKENS) else (0, None)
        self.loss = self._loss()

    def _get(self, setting: str, kind: type, check: Callable[..., Any], **bounds: Any) -> Any:
        """Return a setting, named by BERT's key for it, or None if the family has no such."""
        if setting not in self.family.defaults:
            return None
        for key in self.family.keys.get(setting, (setting,)):
            if (value := field(self._record, key, kind, None)) is not None:
                return check(value, key, **bounds)
        return self.family.defaults[setting]

    def _size(self, setting: str) -> int:
        return self._get(setting, int, arguments.whole, most=limits.MOST_CHANNELS) or 0

    def _rate(self, setting: str, otherwise: float) -> float:
        rate: float | None = self._get(setting, float, arguments.real, least=0, below=1)
        return otherwise if rate is None else rate

    def _require_supported(self) -> None:
        only = ONLY | {"is_causal": self.family.is_decoder}
        if not self.family.is_decoder:
            only["is_decoder"] = False
        for key, supported in only.items():
            if (value := self._record.get(key)) not in (None, supported):
                advice = f"; only {json.dumps(supported)} is" if supported not in (None, {}) else ""
                raise ValueError(f"{key} = {json.dumps(value)[:80]} is not supported{advice}.")

    def _task(self) -> str:
        """As in transformers, model_type decides the family, whichever the name starts with."""
        names = field(self._record, "architectures", list, [])
        tasks = {STEM.sub("", str(name)) for name in names} or {BARE}
        known = BARE, SEQUENCE, TOKENS, ANSWERS, self.family.word_scores.architecture
        if len(tasks) > 1 or not tasks.issubset(known):
            supported = ", ".join(self.family.stem + task for task in known)
            raise ValueError(
                f"architectures = {json.dumps(names)[:80]} is not supported; it must name one of "
                f"{supported}. Pass head=False for the hidden states alone."
            )
        return tasks.pop()

    def _pad(self) -> int | None:
        if self._record.get("pad_token_id", 0) is None and not self.family.places_follow_pad:
            return None
        if self.family.is_decoder and self.task != SEQUENCE:
            return None  # it is usually the end of text, which is a real step too
        pad: int | None = self._get(
            "pad_token_id", int, arguments.whole, least=0, most=self.ids - 1
        )
        return pad

    def _head_dropout(self) -> float:
        if self.task == ANSWERS:
            return self._rate("qa_dropout", 0.0)
        usual = self._rate("classifier_dropout", self.dropout)
        return self._rate("seq_classif_dropout", usual) if self.task == SEQUENCE else usual

    def _labels(self) -> tuple[int, list[Any] | None]:
        names = field(self._record, "id2label", dict, None)
        if names is None:
            return arguments.whole(field(self._record, "num_labels", int, 2), "num_labels"), None
        numbers = [str(number) for number in range(len(names))]
        if not names or names.keys() != set(numbers):
            raise ValueError(f"id2label must count from 0, got {reprlib.repr(list(names))}.")
        if not all(isinstance(name, str | int) for name in names.values()):
            raise ValueError(f"id2label must hold names, got {reprlib.repr(names)}.")
        return len(names), [names[number] for number in numbers]

    def _loss(self) -> str | None:
        """Answers need a softmax over the steps, which no loss has."""
        if self.task == SEQUENCE:
            usual = "regression" if self.labels == 1 else "single_label_classification"
            problem = field(self._record, "problem_type", str, usual)
            return LOSSES[arguments.choice(problem, "problem_type", LOSSES)]
        return None if self.task in (BARE, ANSWERS) or self.labels == 1 else "cross_entropy"
