"""Pin the jitnet that is imported: `python -m tests.releases.record NEW_FOLDER`.

Every later release must open what this writes, so a folder is written once and never again.
"""

import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np

from tests.releases import samples


def as_json(results):
    return [value if isinstance(value, str) else np.ravel(value).tolist() for value in results]


def record(folder):
    folder.mkdir()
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
