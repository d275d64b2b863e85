"""The manual's three fine-tuning jobs, run as they stand there, on real models.

`pytest -s --slow tests/manual/test_fine_tuning.py` prints the time and the memory of each.
"""

import json
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import jitnet as jn
from tests.manual.pages import ROOT, assert_runs
from tests.test_resnet import features_of

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "fine-tuning.md").read_text(encoding="utf-8")
PEAK = "open('status', 'w').write(open('/proc/self/status').read())"


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


def run(heading, folder):
    """Run the example under a heading in a process of its own, and return its peak in MB."""
    script, start = re.search(f"## {heading}\n.*?```py\n(.*?)```", PAGE, re.DOTALL)[1], time.time()
    assert_runs(script + PEAK, "job", folder)
    peak = int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1]) * 1024 / 1e6
    print(f"\n{heading}: {time.time() - start:.0f} s, {peak:.0f} MB")
    return peak


def opened(kind, folder):
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


def test_classifying_texts(torch, transformers, tmp_path):
    if not os.environ.get("JITNET_FIXTURES"):
        pytest.skip("JITNET_FIXTURES does not name the folder with the SMS messages")
    messages = Path(os.environ["JITNET_FIXTURES"], "data", "sms_spam.tsv")
    (tmp_path / "messages.tsv").symlink_to(messages)
    run("Classify texts", tmp_path)
    lines = messages.read_text(encoding="utf-8").split("\n")[:1000]
    labels, texts = map(list, zip(*(line.split("\t", 1) for line in lines), strict=True))
    served = jn.TextModel(folder := tmp_path / "spam")
    print(f"accuracy {(accuracy := np.mean(served.classify(texts) == labels)):.3f}")
    assert accuracy >= 0.98
    small = jn.TextModel(folder, precision="int8")
    print(f"in int8 {(accuracy := np.mean(small.classify(texts) == labels)):.3f}")
    assert accuracy >= 0.98 and (small.predict(texts[:40]) != served.predict(texts[:40])).any()

    model = opened(transformers.AutoModelForSequenceClassification, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        theirs = model(**tokenizer(texts[:40], padding=True, return_tensors="pt")).logits.softmax(1)
    assert model.config.id2label == {0: "ham", 1: "spam"}
    np.testing.assert_allclose(served.predict(texts[:40]), theirs, rtol=0, atol=1e-4)


def exchanges():
    for a in range(2, 12):
        for b in range(2, 12):
            yield f"What is {a} plus {b}?", f"That makes {a + b}."
            yield f"Which is larger, {a} or {b + 10}?", f"The larger is {b + 10}."
            yield f"Tell me the number after {a}{b}.", f"It is {int(f'{a}{b}') + 1}."


def test_adapting_a_chat_model(torch, transformers, tmp_path):
    chats = [
        [{"role": "user", "content": q}, {"role": "assistant", "content": f"Aye, captain! {a}"}]
        for q, a in exchanges()
    ]
    (tmp_path / "chats.json").write_text(json.dumps(chats))
    assert run("Adapt a chat model", tmp_path) < 2000
    folder, chat = tmp_path / "sailor", [{"role": "user", "content": "What colour is grass?"}]
    ours = jn.TextModel(folder).generate(chat, 30)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    asked = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    (ids,) = opened(transformers.AutoModelForCausalLM, folder).generate(**asked, max_new_tokens=30)
    print(ours)
    assert ours.startswith("Aye, captain!") and ids[-1] == tokenizer.eos_token_id
    assert tokenizer.decode(ids[asked["input_ids"].shape[1] : -1]) == ours


def test_an_embedder_goes_back_to_sentence_transformers(tmp_path, rng):
    peer = pytest.importorskip("sentence_transformers")
    base, texts = jn.TextModel("sentence-transformers/all-MiniLM-L6-v2"), ["A cat.", "Rain " * 300]
    net = jn.load(base.folder)
    net.layers[-1].params["norm2.beta"] += rng.normal(0, 0.1, 384)
    jn.save(net, tmp_path)
    ours = jn.TextModel(tmp_path).embed(texts)
    theirs = peer.SentenceTransformer(str(tmp_path), device="cpu").encode(texts)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)
    assert abs(ours - base.embed(texts)).max() > 0.01


def export_resnet(torch, path):
    hub = pytest.importorskip("huggingface_hub")
    weights = load_file(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    own = {name: torch.tensor(values) for name, values in weights.items()}

    class ResNet(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.linear(
                features_of(torch, own, x), own["fc.weight"], own["fc.bias"]
            )

    torch.onnx.export(ResNet().eval(), (torch.zeros(1, 3, 224, 224),), path)


def test_classifying_photos(torch, tmp_path, rng):
    _, (images, labels) = jn.datasets.fashion_mnist()
    for label, name in {9: "boot", 8: "handbag", 1: "trousers"}.items():
        for number, pixels in enumerate(images[labels == label][:50]):
            folder = tmp_path / ("photos" if number < 30 else "unseen") / name
            folder.mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels).resize(tuple(rng.integers(100, 600, 2).tolist()))
            image.save(folder / f"{number}.{rng.choice(['jpg', 'png'])}")
    export_resnet(torch, tmp_path / "resnet18.onnx")
    run("Classify photos", tmp_path)
    x, y = jn.datasets.image_folder(tmp_path / "unseen", 224)
    accuracy = np.mean(jn.Predictor(tmp_path / "photos.safetensors").classify(x) == y)
    print(f"accuracy {accuracy:.3f}")
    assert accuracy >= 0.9
