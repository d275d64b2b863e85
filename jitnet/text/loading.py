"""What a folder's model is for, and the one Predictor that does it."""

from contextlib import ExitStack
from typing import Any

from jitnet.formats import huggingface
from jitnet.formats.huggingface import folder as files
from jitnet.formats.huggingface.config import Config
from jitnet.formats.huggingface.model import ANSWERS, SEQUENCE, TOKENS
from jitnet.formats.huggingface.reader import NO_HEAD, family_of
from jitnet.formats.reading import field
from jitnet.layers import Activation, Positions, Slice
from jitnet.net.blueprint import Blueprint
from jitnet.serving.predictor import Predictor
from jitnet.text import modules, writing
from jitnet.text.modules import EMBEDDING, SCORES, STATES, Extension, Pooling, Settings
from jitnet.text.tokenizer import Tokenizer

# What a model is for. A scorer is a classifier whose folder, not its loss, gives its activation.
EMBEDDER, CLASSIFIER, SCORER = "embedder", "classifier", "scorer"
ANSWERER, WRITER = "answerer", "writer"
SIGMOID, IDENTITY = "torch.nn.Sigmoid", "torch.nn.Identity"


class Loaded:
    """All that a folder holds. `options` are the Predictor's."""

    def __init__(self, folder: str, notes: list[str], **options: Any) -> None:
        self._modules, inner = modules.listed(folder), files.transformer_folder(folder, [])
        record = files.read_json(inner, files.CONFIG)
        family = family_of(record)
        self._config = Config(record, family.defaults, family.aliases)
        self._architecture = str(next(iter(self._config.get("architectures", list) or ()), ""))
        self.settings, self.tokenizer = Settings(folder, inner), Tokenizer(inner, record)
        self.template = writing.template_of(inner, self.tokenizer)
        self.kind = self._kind()
        self.pooling: Pooling | None = None

        has_head = self.settings.has_head if self._modules else self.kind != EMBEDDER
        types = True if self.kind == SCORER and family.has_types and not has_head else None
        with ExitStack() as stack:
            reader = huggingface.opened(folder, has_head, types, notes, masked=True)
            blueprint = stack.enter_context(reader)
            if any(note.startswith(NO_HEAD) for note in notes):
                self.kind, has_head = SCORER if self._modules else EMBEDDER, False
            self.sampling = writing.SamplingDefaults(inner) if self.kind == WRITER else None
            self.classes, self.limit = blueprint.classes, self._limit(blueprint)
            if self.kind != WRITER:  # whose prompt is refused, not cut
                self.tokenizer.cut_at(self.limit)
            if self.settings.lowers:
                self.tokenizer.lower_case()
            if self.kind in (EMBEDDER, SCORER):
                extension = Extension(blueprint, SCORES if has_head else STATES, stack)
                blueprint = self._extended(extension, folder)
            self.ids = next(iter(blueprint.wiring.inputs.values())).ids or 0
            self.predictor = Predictor(blueprint, **options)

    def _kind(self) -> str:
        name = self._architecture
        if self._modules:
            if self.settings.has_head and not name.endswith(SEQUENCE):
                raise ValueError(f"its transformer_task needs a model {SEQUENCE}, not {name!r}.")
            return SCORER if self.settings.is_cross_encoder else EMBEDDER
        if name.endswith(("ForCausalLM", "LMHeadModel")):
            return WRITER
        if name.endswith(SEQUENCE) and (self._config.labels == 1 or self._stated_activation()):
            return SCORER
        if name.endswith((SEQUENCE, TOKENS, ANSWERS)):
            return ANSWERER if name.endswith(ANSWERS) else CLASSIFIER
        if self.template:
            raise ValueError(
                f"it has a chat template, but neither a head that writes nor a {files.MODULES} "
                "that says how to embed a text."
            )
        return EMBEDDER

    def _limit(self, blueprint: Blueprint) -> int:
        """Return the most ids of one text."""
        places = [layer.steps for layer in blueprint.wiring.layers if isinstance(layer, Positions)]
        most = min(places) if places else self._config.size("max_position_embeddings")
        if self.kind == WRITER:
            return most
        return int(min(most, self.settings.limit or self.tokenizer.stated_limit or most))

    def _extended(self, extension: Extension, folder: str) -> Blueprint:
        may_be_empty = not self.tokenizer.backend.num_special_tokens_to_add(False)
        for module in self._modules[1:]:
            extension.add_module(folder, module, may_be_empty)
        if self.kind == EMBEDDER and not self._modules:
            mode = "lasttoken" if self._architecture.endswith("ForCausalLM") else "mean"
            extension.pool({"pooling_mode": mode}, may_be_empty)
        self.pooling = extension.pooling
        if self.kind == EMBEDDER:
            y, width = extension.value(EMBEDDING), self.settings.width
            return extension.blueprint(Slice(0, width)(y) if 0 < width < y.shape[-1] else y)
        y = extension.value(SCORES)
        is_regression = not self._modules and self._config.get("problem_type", str) == "regression"
        usual = SIGMOID if y.shape[-1] == 1 and not is_regression else IDENTITY
        activation = modules.activation_of(self._stated_activation() or usual)
        return extension.blueprint(Activation(activation)(y))

    def _stated_activation(self) -> str | None:
        """sentence-transformers has kept it in three places."""
        record = self._config.get("sentence_transformers", dict) or {}
        oldest = self._config.get("sbert_ce_default_activation_function", str)
        return self.settings.activation or field(record, "activation_fn", str, oldest)
