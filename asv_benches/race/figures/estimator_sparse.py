"""`NetClassifier` against `MLPClassifier`, for the same epochs on wide, sparse rows of TF-IDF."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np
from tabulate import tabulate

import jitnet as jn

from ..timing import seconds_taken

ROWS, TEST_ROWS, TERMS, TERMS_PER_ROW = 6000, 1000, 67_000, 40
EPOCHS = 3
ROUNDS = 3


def documents() -> tuple[Any, Any]:
    """Draw terms by Zipf's law. In one class, a tenth of them are swapped for their neighbours."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, rows = np.random.default_rng(0), ROWS + TEST_ROWS
    shares = 1 / np.arange(1, TERMS + 1)
    terms = rng.choice(TERMS, (rows, TERMS_PER_ROW), p=shares / shares.sum())
    y = rng.integers(0, 2, rows)
    terms[(y[:, None] == 1) & (terms % 10 == 0)] += 1
    places = np.repeat(np.arange(rows), TERMS_PER_ROW), terms.ravel()
    counts = csr_array((np.ones(terms.size), places), (rows, TERMS))
    return TfidfTransformer().fit_transform(counts), y


def report() -> None:
    # asv imports this module, and has no scikit-learn.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = documents()
    # MLPClassifier computes in the type of its input, so it runs in both and its best counts.
    runs = {
        "NetClassifier": (jn.sklearn.NetClassifier, x[:ROWS]),
        "MLPClassifier, float64": (MLPClassifier, x[:ROWS]),
        "MLPClassifier, float32": (MLPClassifier, x[:ROWS].astype("float32")),
    }
    rows = []
    for name, (kind, data) in runs.items():
        model = kind(max_iter=EPOCHS, n_iter_no_change=math.inf, random_state=0)
        seconds = min(seconds_taken(partial(model.fit, data, y[:ROWS])) for _ in range(ROUNDS))
        assert model.n_iter_ == EPOCHS
        rows.append((name, seconds, model.score(x[ROWS:], y[ROWS:])))
    print(tabulate(rows, ("estimator", "seconds", "test accuracy"), floatfmt=("", ".2f", ".3f")))
    ours, *theirs = (seconds for _, seconds, _ in rows)
    print(f"ratio {min(theirs) / ours:.2f}")
