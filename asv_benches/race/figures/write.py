"""SmolLM2-135M-Instruct reading a prompt and writing on, against llama.cpp with 16-bit weights.

It downloads the model, and needs `transformers`, `gguf` and `llama-cpp-python`. Let pip compile
the last for this CPU, since a ready-made build may lack its vector instructions. llama.cpp keeps
the better of its two kinds of attention.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..costs import Costs, race_costs
from ..processes import in_fresh_process
from ..timing import best_step, cores
from .language import folder_of

MODEL, WRITTEN = "HuggingFaceTB/SmolLM2-135M-Instruct", 64
PROMPT = np.random.default_rng(0).integers(100, 40_000, 256).tolist()


def costs_of(write: Callable[[int], object]) -> Costs:
    """`write` takes the likeliest id so many times. The first comes of the prompt alone."""
    reading, both = (best_step(partial(write, steps), 1000) for steps in (1, 1 + WRITTEN))
    return {f"a prompt of {len(PROMPT)}, ms": reading, "each id, ms": (both - reading) / WRITTEN}


def with_jitnet() -> Costs:
    import jitnet as jn

    writer = jn.Predictor(folder_of(MODEL))
    return costs_of(partial(jn.generate, writer, PROMPT, temperature=0, stop=()))


def convert(path: Path) -> None:
    """Write the model in llama.cpp's format, with no tokenizer."""
    import gguf
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder_of(MODEL), dtype=torch.float32)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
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

        def next_id(ids: list[int]) -> int:
            array = (api.llama_token * len(ids))(*ids)
            if code := api.llama_decode(context, api.llama_batch_get_one(array, len(ids))):
                raise RuntimeError(f"llama_decode returned {code}")
            scores = api.llama_get_logits_ith(context, -1)
            return int(np.ctypeslib.as_array(scores, [choices]).argmax())

        def write(steps: int) -> None:
            api.llama_memory_clear(api.llama_get_memory(context), False)
            last = next_id(PROMPT)
            for _ in range(steps - 1):
                last = next_id([last])

        return costs_of(write)

    plain, flash = with_attention(0), with_attention(1)
    return {figure: min(plain[figure], flash[figure]) for figure in plain}


def report(rounds: int = 3) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        in_fresh_process(convert, path := Path(folder, "model.gguf"))
        contenders = {"llama.cpp": partial(with_llama_cpp, path), "jitnet": with_jitnet}
        return race_costs(contenders, rounds)
