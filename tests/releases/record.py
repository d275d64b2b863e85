"""Pin the jitnet that is imported: `python -m tests.releases.record NEW_FOLDER`.

Every later release must open what this writes, so a folder is written once and never again.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

import jitnet as jn
from tests.manual import names, pages
from tests.releases import models, samples


def as_json(results):
    return [value if isinstance(value, str) else np.ravel(value).tolist() for value in results]


def opened(path):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    is_trainer = path.stem.endswith(("trainer", "checkpoint"))
    return jn.load_trainer(path) if is_trainer else jn.load(path)


def record_models(folder):
    folder.mkdir()
    for name, thing in models.objects().items():
        if isinstance(thing, bytes):
            (folder / f"{name}.safetensors").write_bytes(thing)
            continue
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing, protocol=4))
        if isinstance(thing, jn.Net | jn.Trainer):
            jn.save(thing, folder / f"{name}.safetensors")
    expected = {
        f"{path.name}.{number}": result
        for path in sorted(folder.iterdir())
        for number, result in enumerate(models.results_of(path.stem, opened(path)))
    }
    np.savez_compressed(folder / "expected.npz", **expected)


def record_manual(folder, root):
    """Keep each page's examples, and the public names that the pages for users show in prose."""
    (folder / "examples").mkdir(parents=True)
    manual = {Path(name).stem: page for name, page in pages.pages_under(root).items()}
    for name, page in manual.items():
        if script := pages.without_blank_lines(pages.script_of(page)):
            (folder / "examples" / f"{name}.txt").write_text(script, encoding="utf-8")
    for_users = [page for name, page in manual.items() if name not in ("architecture", "changelog")]
    shown = names.shown_in(for_users, names.public_names([jn.Layer, jn.losses.Loss, jn.Callback]))
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in sorted(shown)))


def record(folder):
    import joblib

    folder.mkdir()
    record_models(folder / "models")
    record_manual(folder / "manual", pages.ROOT)
    expected = {}
    for name, thing in samples.objects().items():
        content = pickle.dumps(thing, protocol=4)
        (folder / f"{name}.pickle").write_bytes(content)
        expected[name] = as_json(samples.results_of(name, pickle.loads(content)))
        if name == "classifier":
            joblib.dump(thing, folder / f"{name}.joblib")
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    seeded = {
        f"{name}.{key}": values
        for name, make in samples.SEEDED.items()
        for key, values in samples.seeded_results(make()).items()
    }
    np.savez_compressed(folder / "seeded.npz", **seeded)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
