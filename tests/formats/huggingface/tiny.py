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
    "mpnet": "MPNet",
    "modernbert": "ModernBert",
    "llama": "Llama",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
}
LLAMAS = "llama", "qwen2", "qwen3"
TASKS = ["Model", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
ALL = [
    (kind, task)
    for kind in STEMS
    for task in (*TASKS, "LMHeadModel" if kind == "gpt2" else "ForMaskedLM")
    if kind not in LLAMAS
]
ALL += [(kind, task) for kind in LLAMAS for task in (*TASKS[:3], "ForCausalLM")]
FUNCTIONS = {
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_new": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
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
    sizes |= {"num_key_value_heads": 1} if kind in LLAMAS else {}
    sizes |= {"head_dim": 6} if kind == "qwen3" else {}
    if kind == "modernbert":
        sizes |= {"local_attention": 4, "pad_token_id": 0}
        sizes |= {f"{role}_token_id": 1 for role in ("bos", "eos", "cls", "sep")}
    labels = {"id2label": dict(zip("012", LABELS, strict=True))} if "Class" in task else {}
    named = {"model_type": kind, "architectures": [STEMS[kind] + task], "vocab_size": IDS}
    return named | sizes | labels


def write(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def turned(x, base):
    """Each head's halves, (steps, heads, width), are the real and the imaginary parts."""
    real, imaginary = np.split(x, 2, axis=-1)
    angles = np.outer(np.arange(len(x)), base ** -np.linspace(0, 1, real.shape[-1], False))
    points = (real + 1j * imaginary) * np.exp(1j * angles)[:, None]
    return np.concatenate([points.real, points.imag], axis=-1)


def bucket_of(distance):
    far = abs(distance)
    return 16 * (distance > 0) + (far if far < 8 else min(8 + int(2 * math.log2(far / 8)), 15))


class Tiny:
    def __init__(self, kind="bert", task="Model", **options):
        self.config, self.task = config_of(kind, task) | options, task
        self.kind = "roberta" if kind in ("xlm-roberta", "camembert") else kind
        self.prefix = "" if task == "Model" else f"{self.kind}.".replace("gpt2", "transformer")
        if self.prefix and kind in (*LLAMAS, "modernbert"):
            self.prefix = "model."
        self.tensors, self.rng = {}, np.random.default_rng(0)
        names = {"gpt2": "activation_function", "distilbert": "activation"}
        usual = "gelu_new" if kind == "gpt2" else "silu" if kind in LLAMAS else "gelu"
        self.activation = FUNCTIONS[self.config.get(names.get(kind, "hidden_act"), usual)]
        if kind == "gpt2":
            self.eps = self.config.get("layer_norm_epsilon", 1e-5)
        elif kind in (*LLAMAS, "modernbert"):
            self.eps = self.config.get("rms_norm_eps", 1e-6) if kind in LLAMAS else 1e-5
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
        x = x if self.kind in LLAMAS else x - x.mean(-1, keepdims=True)
        x = x / np.sqrt((x**2).mean(-1, keepdims=True) + self.eps)
        x = x * self.tensor(f"{name}.weight", x.shape[-1], mean=1)  # or else the input fades away
        has_bias = self.kind not in (*LLAMAS, "modernbert")
        return x + self.tensor(f"{name}.bias", x.shape[-1]) if has_bias else x

    def attend(self, *qkv, base=None, window=np.inf, bias=0):
        q, k, v = (each.reshape(len(each), -1, qkv[0][0].size // HEADS) for each in qkv)
        q, k = (turned(q, base), turned(k, base)) if base else (q, k)
        k, v = (each.repeat(HEADS // each.shape[1], axis=1) for each in (k, v))
        scores = np.einsum("shd,thd->hst", q, k) / math.sqrt(q.shape[-1]) + bias
        back = np.subtract.outer(*[np.arange(len(q))] * 2)
        is_seen = (abs(back) < window) & ((back >= 0) | (self.kind not in ("gpt2", *LLAMAS)))
        weights = softmax(np.where(is_seen, scores, -np.inf))
        return np.einsum("hst,thd->shd", weights, v).reshape(len(q), -1)

    def table(self):
        names = {"gpt2": "wte", "modernbert": "embeddings.tok_embeddings"}
        names |= dict.fromkeys(LLAMAS, "embed_tokens")
        name = self.prefix + names.get(self.kind, "embeddings.word_embeddings")
        return self.tensor(f"{name}.weight", IDS, self.config.get("embedding_size", WIDTH))

    def llama(self, ids):
        x, get = self.table()[ids], self.config.get
        width, bias = get("head_dim", WIDTH // HEADS), get("attention_bias", False)
        base = get("rope_parameters", self.config).get("rope_theta", 10_000)
        for number in range(BLOCKS):
            at = f"{self.prefix}layers.{number}"
            h, qkv = self.norm(x, f"{at}.input_layernorm"), []
            for n, heads in zip("qkv", (HEADS, *[get("num_key_value_heads")] * 2), strict=True):
                y = self.linear(
                    h, f"{at}.self_attn.{n}_proj", heads * width, bias or self.kind == "qwen2"
                )
                if self.kind == "qwen3" and n != "v":
                    y = self.norm(y.reshape(len(y), -1, width), f"{at}.self_attn.{n}_norm")
                qkv.append(y)
            slides = get("use_sliding_window") and number >= get("max_window_layers")
            h = self.attend(*qkv, base=base, window=get("sliding_window") if slides else np.inf)
            x = x + self.linear(h, f"{at}.self_attn.o_proj", WIDTH, bias)
            h, at = self.norm(x, f"{at}.post_attention_layernorm"), f"{at}.mlp"
            gate, up = (
                self.linear(h, f"{at}.{n}_proj", HIDDEN, get("mlp_bias")) for n in ("gate", "up")
            )
            x = x + self.linear(
                self.activation(gate) * up, f"{at}.down_proj", WIDTH, get("mlp_bias")
            )
        return self.norm(x, f"{self.prefix}norm")

    def modernbert(self, ids):
        x = self.norm(self.table()[ids], f"{self.prefix}embeddings.norm")
        for number in range(BLOCKS):
            at = f"{self.prefix}layers.{number}"
            h = self.norm(x, f"{at}.attn_norm") if number else x
            qkv = np.hsplit(self.linear(h, f"{at}.attn.Wqkv", 3 * WIDTH, False), 3)
            reach = {"base": 1e4, "window": 3} if number else {"base": 16e4}
            x = x + self.linear(self.attend(*qkv, **reach), f"{at}.attn.Wo", WIDTH, False)
            h = self.linear(self.norm(x, f"{at}.mlp_norm"), f"{at}.mlp.Wi", 2 * HIDDEN, False)
            h = self.activation(h[:, :HIDDEN]) * h[:, HIDDEN:]
            x = x + self.linear(h, f"{at}.mlp.Wo", WIDTH, False)
        return self.norm(x, f"{self.prefix}final_norm")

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
        if self.kind in ("roberta", "mpnet"):
            pad = self.config.get("pad_token_id", 1)
            places = pad + np.cumsum(np.not_equal(ids, pad)) * np.not_equal(ids, pad)
        x = x + self.tensor(f"{at}.position_embeddings.weight", PLACES, x.shape[1])[places]
        if self.kind not in ("distilbert", "mpnet"):
            count = self.config.get("type_vocab_size", 2)
            x = x + self.tensor(f"{at}.token_type_embeddings.weight", count, x.shape[1])[types]
        x = self.norm(x, f"{at}.LayerNorm")
        return x if x.shape[1] == WIDTH else self.linear(x, f"{at}_project", WIDTH)

    def bert(self, x):
        names, bias = "self.query self.key self.value output.dense output.LayerNorm", 0
        if self.kind == "mpnet":
            names, steps = "attn.q attn.k attn.v attn.o LayerNorm", range(len(x))
            table = self.tensor(f"{self.prefix}encoder.relative_attention_bias.weight", 32, HEADS)
            bias = table[[[bucket_of(k - q) for k in steps] for q in steps]].transpose(2, 0, 1)
        for at in (f"{self.prefix}encoder.layer.{number}" for number in range(BLOCKS)):
            *qkv, output, norm = (f"{at}.attention.{name}" for name in names.split())
            mixed = self.attend(*(self.linear(x, name, WIDTH) for name in qkv), bias=bias)
            x = self.norm(x + self.linear(mixed, output, WIDTH), norm)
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
        if self.kind in ("gpt2", "modernbert", *LLAMAS):
            return (self.llama if self.kind in LLAMAS else getattr(self, self.kind))(ids)
        x = self.embedded(ids, types)
        return self.distilbert(x) if self.kind == "distilbert" else self.bert(x)

    def sequence_scores(self, x, labels):
        match self.kind:
            case "gpt2" | "llama" | "qwen2" | "qwen3":
                return self.linear(x[-1], "score", labels, bias=False)
            case "modernbert":
                pooled = x[0]
            case "bert":
                pooled = np.tanh(self.linear(x[0], "bert.pooler.dense", WIDTH))
            case "distilbert":
                pooled = np.maximum(self.linear(x[0], "pre_classifier", WIDTH), 0)
            case _:
                function = FUNCTIONS["gelu"] if self.kind == "electra" else np.tanh
                pooled = function(self.linear(x[0], "classifier.dense", WIDTH))
                return self.linear(pooled, "classifier.out_proj", labels)
        return self.linear(pooled, "classifier", labels)

    def word_scores(self, x):
        is_tied = self.config.get("tie_word_embeddings", self.kind not in LLAMAS)
        decoder, bias = "lm_head", 0
        if self.kind == "modernbert":
            decoder, bias = "decoder", self.tensor("decoder.bias", IDS)
        elif self.kind not in ("gpt2", *LLAMAS):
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
            }[self.kind.replace("mpnet", "roberta")]
            function = self.activation if self.kind in ("bert", "distilbert") else FUNCTIONS["gelu"]
            x = self.norm(function(self.linear(x, dense, self.table().shape[1])), norm)
            bias = self.tensor(f"{owner}.bias", IDS)
        return bias + (x @ self.table().T if is_tied else self.linear(x, decoder, IDS, bias=False))

    def __call__(self, ids, types=0):
        """Return the hidden states or the logits of one sequence."""
        x, names = self.hidden_states(ids, types), self.config.get("id2label")
        labels = len(names) if names else self.config.get("num_labels", 2)
        if self.kind == "modernbert" and self.task != "Model":
            x = self.norm(self.activation(self.linear(x, "head.dense", WIDTH, False)), "head.norm")
        match self.task:
            case "Model":
                return x
            case "ForSequenceClassification":
                return self.sequence_scores(x, labels)
            case "ForTokenClassification":
                return self.linear(x, "score" if self.kind in LLAMAS else "classifier", labels)
            case "ForQuestionAnswering":
                return self.linear(
                    x, "classifier" if self.kind == "modernbert" else "qa_outputs", 2
                )
        return self.word_scores(x)
