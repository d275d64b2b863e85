"""From texts to all-MiniLM-L6-v2's embeddings, against ONNX Runtime and OpenVINO.

All tokenise as they go. The peers get their texts in order of length, and keep the best of several
batch sizes. It downloads the model, and needs the extra `text`.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..costs import Costs, race_costs
from ..timing import best_step, cores
from .language import folder_of

MODEL, QUERY = "sentence-transformers/all-MiniLM-L6-v2", "how do I reset a forgotten password?"
TEXTS, MOST_IDS, BATCHES = 300, 256, (1, 4, 16)


def onnx_file() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def tokenizer() -> Any:
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(f"{folder_of(MODEL)}/tokenizer.json")
    loaded.enable_truncation(MOST_IDS)
    loaded.no_padding()
    return loaded


def texts() -> list[str]:
    """Most have a sentence or two, and a few are long enough to be cut."""
    rng, words = np.random.default_rng(0), sorted(filter(str.isalpha, tokenizer().get_vocab()))
    lengths = np.ceil(rng.lognormal(3.2, 0.9, TEXTS)).astype(int)
    return [" ".join(words[n] for n in rng.integers(len(words), size=size)) for size in lengths]


def costs_of(*ways: Callable[[list[str]], Any]) -> Costs:
    given = texts()
    return {
        f"{TEXTS} texts, ms": min(best_step(partial(way, given), 1000) for way in ways),
        "one query, ms": best_step(partial(ways[0], [QUERY]), 1000),
    }


def with_jitnet() -> Costs:
    import jitnet as jn

    return costs_of(jn.TextModel(MODEL).embed)


def embedder(states_of: Callable[[dict[str, Any]], Any], batch: int) -> Callable[[list[str]], Any]:
    """Put the tokenizer before a peer's graph, and the pooling after it."""
    encode = tokenizer().encode_batch_fast

    def embed(given: list[str]) -> np.ndarray:
        rows, sums = [each.ids for each in encode(given)], {}
        order = sorted(range(len(rows)), key=lambda number: -len(rows[number]))
        for first in range(0, len(order), batch):
            numbers = order[first : first + batch]
            ids = np.zeros((len(numbers), len(rows[numbers[0]])), np.int64)
            for padded, number in zip(ids, numbers, strict=True):
                padded[: len(rows[number])] = rows[number]
            feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            for states, number in zip(states_of(feed), numbers, strict=True):
                sums[number] = states[: len(rows[number])].sum(axis=0)
        vectors = np.array([sums[number] for number in range(len(rows))])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def with_onnxruntime() -> Costs:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    run = onnxruntime.InferenceSession(onnx_file(), options).run
    return costs_of(*(embedder(lambda feed: run(None, feed)[0], batch) for batch in BATCHES))


def with_openvino() -> Costs:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": cores(), "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(onnx_file(), "CPU", settings).create_infer_request()
    infer = partial(request.infer, share_inputs=True, share_outputs=True)
    return costs_of(*(embedder(lambda feed: infer(feed)[0], batch) for batch in BATCHES))


def report(rounds: int = 3) -> dict[str, float]:
    peers = {"onnxruntime": with_onnxruntime, "openvino": with_openvino}
    installed = {name: peer for name, peer in peers.items() if find_spec(name)}
    return race_costs(installed | {"jitnet": with_jitnet}, rounds)
