"""Two pretrained transformers: MiniLM against ONNX Runtime, and distilgpt2 against PyTorch.

It downloads the models, and needs `huggingface_hub` and `transformers`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..processes import in_fresh_process
from ..timing import best_step, cores

SENTENCES, PROMPT, WRITTEN = 32, [464, 1266, 835, 284, 2193, 318, 284], 32


def folder_of(model: str) -> str:
    from huggingface_hub import snapshot_download

    return snapshot_download(model, allow_patterns=["*.json", "model.safetensors"])


def sentences() -> list[np.ndarray]:
    """Ids for 6 to 48 steps each, as short sentences have."""
    rng = np.random.default_rng(0)
    return [rng.integers(1000, 30_000, steps) for steps in rng.integers(6, 49, SENTENCES)]


def encode_with_jitnet() -> float:
    import jitnet as jn

    encoder = jn.Predictor(jn.load(folder_of("sentence-transformers/all-MiniLM-L6-v2")))
    return best_step(partial(encoder.predict, sentences()), 1)


def encode_with_onnxruntime() -> float:
    """It gets one padded batch, or the sentences one by one, whichever is quicker."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    def feed(rows: list[np.ndarray]) -> dict[str, np.ndarray]:
        ids = np.stack([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])
        return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    run = onnxruntime.InferenceSession(path, options).run
    ways = [feed(sentences())], [feed([row]) for row in sentences()]
    return min(best_step(lambda way=way: [run(None, each) for each in way], 1) for way in ways)


def decode_with_jitnet() -> float:
    import jitnet as jn

    writer = jn.Predictor(jn.load(folder_of("distilbert/distilgpt2")))
    write = partial(jn.generate, writer, PROMPT, WRITTEN, temperature=0, stop=())
    return best_step(write, WRITTEN)


def decode_with_torch() -> float:
    """A bare greedy loop over its cache, which is quicker than `generate`."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder_of("distilbert/distilgpt2")).eval()

    @torch.inference_mode()
    def write() -> None:
        ids, cache = torch.tensor([PROMPT]), None
        for _ in range(WRITTEN):
            result = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = result.logits.argmax(-1), result.past_key_values

    return best_step(write, WRITTEN)


RACES: dict[str, tuple[str, Callable[[], float], Callable[[], float]]] = {
    "all-MiniLM-L6-v2, a batch": ("onnxruntime", encode_with_onnxruntime, encode_with_jitnet),
    "distilgpt2, a token": ("torch", decode_with_torch, decode_with_jitnet),
}


def report(rounds: int = 3) -> dict[str, float]:
    ratios = {}
    for name, (peer, *pair) in RACES.items():
        results = [[in_fresh_process(each) for each in pair] for _ in range(rounds)]
        theirs, ours = np.min(results, axis=0) / 1000
        ratios[name] = theirs / ours
        print(f"{name}: {peer} {theirs:.1f} ms, jitnet {ours:.1f} ms, ratio {ratios[name]:.2f}")
    return ratios
