"""From texts to all-MiniLM-L6-v2's embeddings, against ONNX Runtime and OpenVINO.

All tokenise as they go. The peers get their texts in order of length, and keep the best of several
batch sizes. The error is 1 less the cosine with ONNX Runtime's float32, on paragraphs of Python's
manual. It downloads the model, and needs the extra `text`.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from ..costs import ERROR, Costs, race_costs
from ..timing import best_step, cores
from .language import folder_of

MODEL, QUERY = "sentence-transformers/all-MiniLM-L6-v2", "how do I reset a forgotten password?"
TEXTS, MOST_IDS, BATCHES = 300, 256, (1, 4, 16)
PROSE = [" ".join(each.split()) for each in topics["types"].split("\n\n") if len(each) > 100][:100]


def onnx_file(name: str = "model") -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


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
    costs = {
        f"{TEXTS} texts, ms": min(best_step(partial(way, given), 1000) for way in ways),
        "one query, ms": best_step(partial(ways[0], [QUERY]), 1000),
    }
    errors = 1 - (ways[0](PROSE) * onnxruntime_ways("model")[0](PROSE)).sum(axis=1, dtype=float)
    return costs | {f"{ERROR}mean": errors.mean(), f"{ERROR}most": errors.max()}


def with_jitnet(precision: str) -> Costs:
    import jitnet as jn

    return costs_of(jn.TextModel(MODEL, precision=precision).embed)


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


def onnxruntime_ways(file: str) -> list[Callable[[list[str]], Any]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    run = onnxruntime.InferenceSession(onnx_file(file), options).run
    return [embedder(lambda feed: run(None, feed)[0], batch) for batch in BATCHES]


def with_onnxruntime(file: str) -> Costs:
    return costs_of(*onnxruntime_ways(file))


def with_openvino(precision: str) -> Costs:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": cores(), "INFERENCE_PRECISION_HINT": precision}
    request = openvino.Core().compile_model(onnx_file(), "CPU", settings).create_infer_request()
    infer = partial(request.infer, share_inputs=True, share_outputs=True)
    return costs_of(*(embedder(lambda feed: infer(feed)[0], batch) for batch in BATCHES))


def report(rounds: int = 3) -> dict[str, float]:
    contenders = {
        "ONNX Runtime": partial(with_onnxruntime, "model"),
        "ONNX Runtime, int8": partial(with_onnxruntime, "model_quantized"),
    }
    if find_spec("openvino"):
        import openvino

        contenders["OpenVINO"] = partial(with_openvino, "f32")
        if "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            contenders["OpenVINO, bfloat16"] = partial(with_openvino, "bf16")
    ours = {"jitnet": partial(with_jitnet, "float32"), "jitnet, int8": partial(with_jitnet, "int8")}
    return race_costs(contenders | ours, rounds)
