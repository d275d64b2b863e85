"""SmolLM2-135M-Instruct reading a prompt and writing on, against llama.cpp's F16 and Q8_0.

It downloads the model, and needs `transformers`, `gguf` and `llama-cpp-python`. Let pip compile
the last for this CPU, since a ready-made build may lack its vector instructions. llama.cpp keeps
the better of its two kinds of attention. The error is the Kullback-Leibler divergence from
transformers' float32, for each id of a passage of Python's manual.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..costs import ERROR, Costs, race_costs
from ..processes import in_fresh_process
from ..timing import best_step, cores
from .embed import PROSE
from .language import folder_of

MODEL, WRITTEN = "HuggingFaceTB/SmolLM2-135M-Instruct", 64
PROMPT = np.random.default_rng(0).integers(100, 40_000, 256).tolist()


def costs_of(write: Callable[[int], object]) -> Costs:
    """`write` takes the likeliest id so many times. The first comes of the prompt alone."""
    reading, both = (best_step(partial(write, steps), 1000) for steps in (1, 1 + WRITTEN))
    return {f"a prompt of {len(PROMPT)}, ms": reading, "each id, ms": (both - reading) / WRITTEN}


def error_of(scores_for: Callable[[list[int]], np.ndarray], folder: Path) -> Costs:
    """`scores_for` gives the scores after each of some ids."""
    with np.load(folder / "exact.npz") as saved:
        pair = saved["scores"], scores_for(saved["ids"].tolist())
    exact, ours = (z - np.logaddexp.reduce(z.astype(float), 1, keepdims=True) for z in pair)
    return {f"{ERROR}KL": (np.exp(exact) * (exact - ours)).sum(axis=1).mean()}


def with_jitnet(folder: Path, precision: str) -> Costs:
    import jitnet as jn

    writer = jn.Predictor(folder_of(MODEL), precision=precision)
    costs = costs_of(partial(jn.generate, writer, PROMPT, temperature=0, stop=()))
    tiny = np.finfo(np.float32).tiny
    return costs | error_of(lambda ids: np.log(writer.predict([ids])[0] + tiny), folder)


def convert(folder: Path) -> None:
    """Write the model in llama.cpp's formats, with no tokenizer, and its exact scores."""
    import gguf
    import llama_cpp as api
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder_of(MODEL), dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(folder_of(MODEL))(" ".join(PROSE[:20])).input_ids[:256]
    np.savez(folder / "exact.npz", ids=ids, scores=model(torch.tensor([ids])).logits[0].detach())
    config, writer = model.config, gguf.GGUFWriter(folder / "F16", "llama")
    for setting, value in {
        "tokenizer_model": "none",
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "context_length": config.max_position_embeddings,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": config.rope_parameters["rope_theta"],
    }.items():
        getattr(writer, f"add_{setting}")(value)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    paired = np.arange(config.head_dim).reshape(2, -1).T.ravel()  # it rotates adjacent channels
    for name, parameter in model.named_parameters():
        array = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:
            array = array.reshape(-1, len(paired), array.shape[1])[:, paired].reshape(array.shape)
        kind = np.float16 if array.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array.astype(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = api.llama_model_quantize_default_params()
    options.ftype = api.LLAMA_FTYPE_MOSTLY_Q8_0
    api.llama_model_quantize(bytes(folder / "F16"), bytes(folder / "Q8_0"), ctypes.byref(options))


def with_llama_cpp(path: Path) -> Costs:
    import llama_cpp as api

    api.llama_backend_init()
    model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
    choices = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def with_attention(flash: int) -> Costs:
        options = api.llama_context_default_params()
        options.n_threads = options.n_threads_batch = cores()
        options.n_ctx, options.flash_attn_type = 2 * len(PROMPT), flash
        context = api.llama_init_from_model(model, options)

        def scores_after(ids: list[int]) -> np.ndarray:
            array = (api.llama_token * len(ids))(*ids)
            if code := api.llama_decode(context, api.llama_batch_get_one(array, len(ids))):
                raise RuntimeError(f"llama_decode returned {code}")
            return np.ctypeslib.as_array(api.llama_get_logits_ith(context, -1), [choices])

        def write(steps: int) -> None:
            api.llama_memory_clear(api.llama_get_memory(context), False)
            last = int(scores_after(PROMPT).argmax())
            for _ in range(steps - 1):
                last = int(scores_after([last]).argmax())

        error = error_of(lambda ids: np.array([scores_after([i]).copy() for i in ids]), path.parent)
        return costs_of(write) | error

    plain, flash = with_attention(0), with_attention(1)
    return {figure: min(plain[figure], flash[figure]) for figure in plain}


def report(rounds: int = 3) -> dict[str, float]:
    with TemporaryDirectory() as name:
        in_fresh_process(convert, folder := Path(name))
        contenders = {
            "llama.cpp": partial(with_llama_cpp, folder / "F16"),
            "llama.cpp, Q8_0": partial(with_llama_cpp, folder / "Q8_0"),
            "jitnet": partial(with_jitnet, folder, "float32"),
            "jitnet, int8": partial(with_jitnet, folder, "int8"),
        }
        return race_costs(contenders, rounds)
