"""`NetClassifier` against scikit-learn's `MLPClassifier`, for the same epochs on the digits."""

import math
import warnings
from functools import partial

from tabulate import tabulate

import jitnet as jn

from ..timing import seconds_taken

EPOCHS = 50
ROUNDS = 5
SETTINGS = {
    "defaults": {},
    "batch_size=32": {"batch_size": 32},
    "hidden_layer_sizes=(256, 128)": {"hidden_layer_sizes": (256, 128)},
}


def report() -> None:
    # Only this figure needs scikit-learn, and asv imports this module.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    (images, y), (test_images, y_test) = jn.datasets.digits()
    x, x_test = (pixels.reshape(-1, 64) / 16 for pixels in (images, test_images))
    # MLPClassifier computes in the type of its input, so it runs in both and its best counts.
    runs = (jn.sklearn.NetClassifier, x), (MLPClassifier, x), (MLPClassifier, x.astype("float32"))

    rows = []
    for name, options in SETTINGS.items():
        milliseconds, accuracies = [], []
        for kind, data in runs:
            model = kind(max_iter=EPOCHS, n_iter_no_change=math.inf, random_state=0, **options)
            seconds = min(seconds_taken(partial(model.fit, data, y)) for _ in range(ROUNDS))
            assert model.n_iter_ == EPOCHS
            milliseconds.append(1e3 * seconds)
            accuracies.append(model.score(x_test, y_test))
        ours, *theirs = milliseconds
        rows.append((name, *milliseconds, min(theirs) / ours, *accuracies[:2]))
    headers = "settings", "jitnet ms", "MLP float64 ms", "MLP float32 ms", "ratio"
    formats = "", ".0f", ".0f", ".0f", ".2f", ".3f", ".3f"
    print(tabulate(rows, (*headers, "jitnet accuracy", "MLP accuracy"), floatfmt=formats))
