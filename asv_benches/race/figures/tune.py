"""A step of fine-tuning DistilBERT with AdamW, whole and with LoRA, and the process's peak memory.

It downloads the model, and needs `transformers`, `peft` and Linux. All 16 texts are 64 ids long, so
PyTorch spends no time on padding. Both adapt the queries and values at rank 8, and train a head.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ..costs import Costs, peak_memory, race_costs
from ..timing import best_step
from .language import folder_of

MODEL, RANK, RATE = "distilbert/distilbert-base-uncased", 8, 5e-5
IDS, LABELS = np.random.default_rng(0).integers(1000, 30_000, (16, 64)), np.arange(16) % 2


def costs_of(step: Callable[[], object]) -> Costs:
    milliseconds = best_step(step, 1000)
    return {"a step, ms": milliseconds} | peak_memory(Path("/proc/self/status").read_text())


def with_jitnet(adapts: bool) -> Costs:
    import jitnet as jn

    net = jn.load(folder_of(MODEL), head=False)
    if adapts:
        net = jn.lora(net, rank=RANK)
    head = [
        jn.SequencePool("first"),
        jn.Dense(768, activation="relu"),
        jn.Dropout(0.2),
        jn.Dense(2),
    ]
    net = jn.Net(net.inputs, [*net.layers, *head], loss="cross_entropy", seed=0)
    return costs_of(partial(jn.Trainer(net, jn.AdamW(RATE)).step, IDS, LABELS))


def with_torch(adapts: bool) -> Costs:
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(folder_of(MODEL)).train()
    if adapts:
        from peft import LoraConfig, get_peft_model

        config = LoraConfig(task_type="SEQ_CLS", r=RANK, target_modules=["q_lin", "v_lin"])
        model = get_peft_model(model, config)
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(learning, RATE, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        model(torch.from_numpy(IDS), labels=torch.from_numpy(LABELS)).loss.backward()
        optimizer.step()

    return costs_of(step)


def report(rounds: int = 3) -> dict[str, float]:
    ratios = {}
    for way, adapts in (("whole", False), ("LoRA", True)):
        print(f"{way}:")
        contenders = {"torch": partial(with_torch, adapts), "jitnet": partial(with_jitnet, adapts)}
        ratios |= {f"{way}, {name}": each for name, each in race_costs(contenders, rounds).items()}
    return ratios
