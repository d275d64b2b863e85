"""Tiny folders with tokenizers, and what their models should answer, in float64 NumPy."""

import json

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tests.formats.huggingface.tiny import IDS, WIDTH, Tiny

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ORDINARY = "the cat dog sat on a mat ##s . query : The café cafe ran far is it"
WORDS = [*SPECIAL, *ORDINARY.split()]
CLS, SEP = 2, 3
TEXTS = ["the cats sat on a mat.", "dog", "it ran far"]
# As a byte-level tokenizer spells them: a space, a line's end, and the bytes of "é🙂".
BYTES = ["<s>", "</s>", "<eot>", *"abcdehilstu:", "Ġ", "Ċ", *"Ã©ðŁĻĤ"]
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
{{ message.role[0] }}:{{ message.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}a:{% endif %}
"""
assert len(WORDS) == len(BYTES) == IDS


def write_json(path, record):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(record))


def ids_of(words):
    return [CLS, *map(WORDS.index, words.split()), SEP]


ROWS = [ids_of("the cat ##s sat on a mat ."), ids_of("dog"), ids_of("it ran far")]


def word_pieces():
    tokenizer = Tokenizer(models.WordPiece({w: n for n, w in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.enable_truncation(4)  # as on the hub, these two are left over from training
    tokenizer.enable_padding(length=9)
    return tokenizer


def encoder(folder, task="Model", kind="bert", settings=None, **options):
    model = Tiny(kind, task, **options)
    model.write(folder)
    word_pieces().save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", settings or {})
    return model


def add_modules(folder, *modules, package="sentence_transformers.models"):
    """Each is a kind, perhaps with its configuration and its tensors."""
    listed = [{"idx": 0, "path": "", "type": f"{package}.Transformer"}]
    for number, (kind, *contents) in enumerate(modules, 1):
        path = folder / f"{number}_{kind}"
        listed.append({"idx": number, "path": path.name, "type": f"{package}.{kind}"})
        if contents:
            write_json(path / "config.json", contents[0])
        if contents[1:]:
            safetensors.numpy.save_file(contents[1], path / "model.safetensors")
    write_json(folder / "modules.json", listed)


def drawn(rng, **shapes):
    return {
        name.replace("_", "."): rng.normal(size=shape).astype(np.float32) / 2
        for name, shape in shapes.items()
    }


def byte_pieces(start=True):
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(BYTES)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(BYTES[:3])
    if start:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return tokenizer


def with_older_marks(folder, name):
    """Give a folder a SentencePiece tokenizer of that class, as older converters wrote them."""
    pieces = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", "<pad>", "<mask>"]
    if name == "LlamaTokenizer":
        vocabulary = {piece: n for n, piece in enumerate(pieces)}
        tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer = Tokenizer(models.Unigram([(piece, -1) for piece in pieces], 0))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    frame = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, frame)
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": name})


SPACED = "a</s>a  a "
SPACED_IDS = {"LlamaTokenizer": [1, 5, 2, 4, 3, 5, 3, 2], "XLMRobertaTokenizer": [1, 5, 2, 5, 5, 2]}


def spelt(pieces):
    return [BYTES.index(piece) for piece in pieces]


def decoder(folder, task="LMHeadModel", *, start=True, template=TEMPLATE, **options):
    model = Tiny("gpt2", task, **options)
    model.write(folder)
    byte_pieces(start).save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "unk_token": None}
    write_json(folder / "tokenizer_config.json", settings | {"chat_template": template})
    return model


def reciter(folder, *verses, **options):
    """Write a model that follows each piece of a verse by the next, whatever came before."""
    model = decoder(folder, tie_word_embeddings=False, **options)
    table = model.tensors["transformer.wte.weight"]
    table -= table.mean(axis=1, keepdims=True)
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    for name, tensor in model.tensors.items():
        if tensor is not table:
            tensor[:] = name == "transformer.ln_f.weight"
    for verse in map(spelt, verses):
        model.tensors["lm_head.weight"][verse[1:]] = table[verse[:-1]] * WIDTH
    model.write(folder)


def greedy(model, ids, steps, penalty=1.0):
    ids = list(ids)
    for _ in range(steps):
        scores = model(ids)[-1]
        scores[ids] = np.where(scores[ids] > 0, scores[ids] / penalty, scores[ids] * penalty)
        ids.append(int(scores.argmax()))
    return byte_pieces().decode(ids[-steps:])
