"""Tiny random models, stated in float64 NumPy. Each draws a tensor when it first needs it."""

import json
import math

import numpy as np
import safetensors.numpy

IDS, WIDTH, HEADS, HIDDEN, BLOCKS, PLACES, NARROW = 23, 12, 3, 7, 2, 11, 5
LABELS = ["low", "middle", "high"]
ROWS = [[4, 22, 9, 2, 17, 5, 3], [6], [8, 8, 21]]
TYPES = [[0, 0, 0, 1, 1, 1, 1], [0], [0, 1, 1]]

STEMS = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "camembert": "Camembert",
    "electra": "Electra",
    "gpt2": "GPT2",
}
TASKS = ["Model", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
ALL = [
    (kind, task)
    for kind in STEMS
    for task in (*TASKS, "LMHeadModel" if kind == "gpt2" else "ForMaskedLM")
]
FUNCTIONS = {
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_new": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: np.maximum(x, 0),
}


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def config_of(kind, task):
    if kind == "gpt2":
        sizes = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": BLOCKS, "n_positions": PLACES}
    elif kind == "distilbert":
        sizes = {"dim": WIDTH, "n_heads": HEADS, "n_layers": BLOCKS, "hidden_dim": HIDDEN}
    else:
        sizes = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": BLOCKS}
        sizes |= {"intermediate_size": HIDDEN}
    sizes |= {} if kind == "gpt2" else {"max_position_embeddings": PLACES}
    sizes |= {"embedding_size": NARROW} if kind == "electra" else {}
    labels = {"id2label": dict(zip("012", LABELS, strict=True))} if "Class" in task else {}
    named = {"model_type": kind, "architectures": [STEMS[kind] + task], "vocab_size": IDS}
    return named | sizes | labels


def write(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


class Tiny:
    def __init__(self, kind="bert", task="Model", **options):
        self.config, self.task = config_of(kind, task) | options, task
        self.kind = "roberta" if kind in ("xlm-roberta", "camembert") else kind
        self.prefix = "" if task == "Model" else f"{self.kind}.".replace("gpt2", "transformer")
        self.tensors, self.rng = {}, np.random.default_rng(0)
        names = {"gpt2": "activation_function", "distilbert": "activation"}
        usual = "gelu_new" if kind == "gpt2" else "gelu"
        self.activation = FUNCTIONS[self.config.get(names.get(kind, "hidden_act"), usual)]
        if kind == "gpt2":
            self.eps = self.config.get("layer_norm_epsilon", 1e-5)
        else:
            self.eps = 1e-12 if kind == "distilbert" else self.config.get("layer_norm_eps", 1e-12)
        self(ROWS[0])

    def write(self, folder):
        return write(folder, self.config, self.tensors)

    def tensor(self, name, *shape, mean=0):
        if name not in self.tensors:
            self.tensors[name] = self.rng.normal(mean, 0.3, shape).astype(np.float32)
        return self.tensors[name].astype(np.float64)

    def linear(self, x, name, units, bias=True):
        y = x @ self.tensor(f"{name}.weight", units, x.shape[-1]).T
        return y + self.tensor(f"{name}.bias", units) if bias else y

    def conv1d(self, x, name, units):
        matrix = self.tensor(f"{name}.weight", x.shape[-1], units)
        return x @ matrix + self.tensor(f"{name}.bias", units)

    def norm(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.eps)
        gain = self.tensor(f"{name}.weight", x.shape[-1], mean=1)  # or else the input fades away
        return x * gain + self.tensor(f"{name}.bias", x.shape[-1])

    def attend(self, *qkv):
        q, k, v = (each.reshape(len(each), HEADS, -1) for each in qkv)
        scores = np.einsum("shd,thd->hst", q, k) / math.sqrt(WIDTH / HEADS)
        if self.kind == "gpt2":
            scores = np.where(np.tri(len(q), dtype=bool), scores, -np.inf)
        return np.einsum("hst,thd->shd", softmax(scores), v).reshape(len(q), WIDTH)

    def table(self):
        name = "wte" if self.kind == "gpt2" else "embeddings.word_embeddings"
        return self.tensor(
            f"{self.prefix}{name}.weight", IDS, self.config.get("embedding_size", WIDTH)
        )

    def gpt2(self, ids):
        x = self.table()[ids] + self.tensor(f"{self.prefix}wpe.weight", PLACES, WIDTH)[: len(ids)]
        for at in (f"{self.prefix}h.{number}" for number in range(BLOCKS)):
            qkv = self.conv1d(self.norm(x, f"{at}.ln_1"), f"{at}.attn.c_attn", 3 * WIDTH)
            x = x + self.conv1d(self.attend(*np.hsplit(qkv, 3)), f"{at}.attn.c_proj", WIDTH)
            inner = self.config.get("n_inner") or 4 * WIDTH
            h = self.conv1d(self.norm(x, f"{at}.ln_2"), f"{at}.mlp.c_fc", inner)
            x = x + self.conv1d(self.activation(h), f"{at}.mlp.c_proj", WIDTH)
        return self.norm(x, f"{self.prefix}ln_f")

    def embedded(self, ids, types):
        x, at = self.table()[ids], f"{self.prefix}embeddings"
        places = np.arange(len(ids))
        if self.kind == "roberta":
            pad = self.config.get("pad_token_id", 1)
            places = pad + np.cumsum(np.not_equal(ids, pad)) * np.not_equal(ids, pad)
        x = x + self.tensor(f"{at}.position_embeddings.weight", PLACES, x.shape[1])[places]
        if self.kind != "distilbert":
            count = self.config.get("type_vocab_size", 2)
            x = x + self.tensor(f"{at}.token_type_embeddings.weight", count, x.shape[1])[types]
        x = self.norm(x, f"{at}.LayerNorm")
        return x if x.shape[1] == WIDTH else self.linear(x, f"{at}_project", WIDTH)

    def bert(self, x):
        for at in (f"{self.prefix}encoder.layer.{number}" for number in range(BLOCKS)):
            qkv = [
                self.linear(x, f"{at}.attention.self.{n}", WIDTH) for n in ("query", "key", "value")
            ]
            x = x + self.linear(self.attend(*qkv), f"{at}.attention.output.dense", WIDTH)
            x = self.norm(x, f"{at}.attention.output.LayerNorm")
            h = self.activation(self.linear(x, f"{at}.intermediate.dense", HIDDEN))
            x = self.norm(x + self.linear(h, f"{at}.output.dense", WIDTH), f"{at}.output.LayerNorm")
        return x

    def distilbert(self, x):
        for at in (f"{self.prefix}transformer.layer.{number}" for number in range(BLOCKS)):
            mixed = self.attend(*(self.linear(x, f"{at}.attention.{n}_lin", WIDTH) for n in "qkv"))
            x = x + self.linear(mixed, f"{at}.attention.out_lin", WIDTH)
            x = self.norm(x, f"{at}.sa_layer_norm")
            h = self.activation(self.linear(x, f"{at}.ffn.lin1", HIDDEN))
            x = self.norm(x + self.linear(h, f"{at}.ffn.lin2", WIDTH), f"{at}.output_layer_norm")
        return x

    def hidden_states(self, ids, types=0):
        if self.kind == "gpt2":
            return self.gpt2(ids)
        x = self.embedded(ids, types)
        return self.distilbert(x) if self.kind == "distilbert" else self.bert(x)

    def sequence_scores(self, x, labels):
        match self.kind:
            case "gpt2":
                return self.linear(x[-1], "score", labels, bias=False)
            case "bert":
                pooled = np.tanh(self.linear(x[0], "bert.pooler.dense", WIDTH))
            case "distilbert":
                pooled = np.maximum(self.linear(x[0], "pre_classifier", WIDTH), 0)
            case _:
                function = np.tanh if self.kind == "roberta" else FUNCTIONS["gelu"]
                pooled = function(self.linear(x[0], "classifier.dense", WIDTH))
                return self.linear(pooled, "classifier.out_proj", labels)
        return self.linear(pooled, "classifier", labels)

    def word_scores(self, x):
        is_tied, decoder, bias = self.config.get("tie_word_embeddings", True), "lm_head", 0
        if self.kind != "gpt2":
            at, generator = "cls.predictions", "generator_predictions"
            dense, norm, decoder, owner = {
                "bert": (f"{at}.transform.dense", f"{at}.transform.LayerNorm", f"{at}.decoder", at),
                "roberta": ("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head"),
                "distilbert": ("vocab_transform", "vocab_layer_norm", *["vocab_projector"] * 2),
                "electra": (
                    f"{generator}.dense",
                    f"{generator}.LayerNorm",
                    *["generator_lm_head"] * 2,
                ),
            }[self.kind]
            function = self.activation if self.kind in ("bert", "distilbert") else FUNCTIONS["gelu"]
            x = self.norm(function(self.linear(x, dense, self.table().shape[1])), norm)
            bias = self.tensor(f"{owner}.bias", IDS)
        return bias + (x @ self.table().T if is_tied else self.linear(x, decoder, IDS, bias=False))

    def __call__(self, ids, types=0):
        """Return the hidden states or the logits of one sequence."""
        x, names = self.hidden_states(ids, types), self.config.get("id2label")
        labels = len(names) if names else self.config.get("num_labels", 2)
        match self.task:
            case "Model":
                return x
            case "ForSequenceClassification":
                return self.sequence_scores(x, labels)
            case "ForTokenClassification":
                return self.linear(x, "classifier", labels)
            case "ForQuestionAnswering":
                return self.linear(x, "qa_outputs", 2)
        return self.word_scores(x)
