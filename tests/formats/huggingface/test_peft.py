"""LoRA against peft, on tiny random models that transformers writes."""

import numpy as np
import pytest

import jitnet as jn
from tests.formats.huggingface.test_transformers import random_model
from tests.formats.huggingface.tiny import ROWS
from tests.reference.compare import assert_close

pytestmark = pytest.mark.slow
# Each of jitnet's targets with peft's, in the order in which a block holds them.
BERT = {name: name for name in ("query", "key", "value")} | {"hidden": "intermediate.dense"}
LLAMA = {"query": "q_proj", "value": "v_proj", "attention.output": "o_proj"}
LLAMA |= {"gate": "gate_proj", "hidden": "up_proj"}


@pytest.mark.parametrize(
    ("kind", "task", "targets"),
    [("bert", "ForTokenClassification", BERT), ("llama", "ForCausalLM", LLAMA)],
)
def test_loss_and_gradients(torch, rng, tmp_path, kind, task, targets):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    rates = "hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"
    model = random_model(torch, transformers, kind, task, **dict.fromkeys(rates, 0.0))
    model.save_pretrained(tmp_path)
    net = jn.lora(jn.load(tmp_path), rank=3, alpha=5, targets=targets)
    config = peft.LoraConfig(r=3, lora_alpha=5, target_modules=list(targets.values()))
    model = peft.get_peft_model(model, config).double()
    theirs = [parameter for parameter in model.parameters() if parameter.requires_grad]
    ours = [(layer, name) for layer in net.layers for name in layer.params if "adapter" in name]
    for (layer, name), parameter in zip(ours, theirs, strict=True):
        layer.params[name] = rng.normal(0, 0.3, layer.params[name].shape)
        parameter.data = torch.tensor(layer.params[name].T, dtype=torch.float64)

    labels = [rng.integers(3, size=len(row)) for row in ROWS]
    logits = torch.cat([model(torch.tensor([row])).logits[0] for row in ROWS])
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(np.concatenate(labels)))
    loss.backward()
    y = [np.array(net.classes)[each] for each in labels] if net.classes else labels
    assert jn.Trainer(net, jn.SGD(0.1)).step(ROWS, y) == pytest.approx(loss.item(), rel=1e-5)
    for (layer, name), parameter in zip(ours, theirs, strict=True):
        assert_close(layer.grads[name], parameter.grad.numpy().T)
