"""The table estimators against boosted trees, all untuned, on the tables of `$JITNET_FIXTURES`.

Its folder `tables` has NAME.csv.gz for each entry of tables.json, which gives the `target` column,
the `task`, "classes" or "values", and any columns of `dates`.
"""

import json
import math
import os
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics, model_selection
from tabulate import tabulate

from ..processes import in_fresh_process

SMALL_ROWS, SPLITS_IF_SMALL = 2500, 3
SMALLEST_ROWS = 1000  # RealMLP is so slow that it gets only one split of such tables
WARM_UP_ROWS = 500
Predict = Callable[[Any], Any]


def answering(model: Any) -> Predict:
    return getattr(model, "predict_proba", model.predict)


def hgb(kind: str, x: Any, y: Any) -> Predict:
    return answering(getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0).fit(x, y))


def lightgbm(kind: str, x: Any, y: Any) -> Predict:
    import lightgbm

    return answering(getattr(lightgbm, f"LGBM{kind}")(random_state=0, verbose=-1).fit(x, y))


def careful_lightgbm(kind: str, x: Any, y: Any) -> Predict:
    """Five models on five folds, with a low rate and sampling, each stopped early."""
    import lightgbm

    sampling = {"subsample": 0.75, "subsample_freq": 1, "colsample_bytree": 0.8}
    options = {"n_estimators": 1000, "learning_rate": 0.05, "random_state": 0, "verbose": -1}
    cutter = model_selection.StratifiedKFold if kind == "Classifier" else model_selection.KFold
    members = []
    for own, other in cutter(5, shuffle=True, random_state=0).split(x, y):
        model = getattr(lightgbm, f"LGBM{kind}")(**options, **sampling)
        stopping = [lightgbm.early_stopping(30, verbose=False)]
        model.fit(x.iloc[own], y[own], eval_set=[(x.iloc[other], y[other])], callbacks=stopping)
        members.append(answering(model))
    return lambda rows: sum(member(rows) for member in members) / len(members)


def realmlp(kind: str, x: Any, y: Any) -> Predict:
    import pytabkit

    options = {"random_state": 0, "device": "cpu", "verbosity": 0}
    if kind == "Classifier":
        options["val_metric_name"] = "cross_entropy"
    medians = x.median(numeric_only=True)  # it takes no gaps among numbers
    model = getattr(pytabkit, f"RealMLP_TD_{kind}")(**options).fit(x.fillna(medians), y)
    return lambda rows: answering(model)(rows.fillna(medians))


def jitnet(kind: str, x: Any, y: Any) -> Predict:
    import jitnet.sklearn

    return answering(getattr(jitnet.sklearn, f"Table{kind}")(random_state=0).fit(x, y))


# Each with the package that it needs. The first is the yardstick.
CONTENDERS = {
    hgb: "sklearn",
    lightgbm: "lightgbm",
    careful_lightgbm: "lightgbm",
    realmlp: "pytabkit",
    jitnet: "jitnet",
}


def prepared(frame: Any, training: Any, dates: list[str]) -> Any:
    """Do for a peer what jitnet does itself: make categories of text, and numbers of dates."""
    columns = []
    for name in frame:
        if name in dates:
            when = pd.to_datetime(frame[name])
            days = (when - pd.Timestamp(0)).dt.total_seconds() / 86400
            columns += [days, when.dt.day_of_week, when.dt.hour]
        elif frame[name].dtype.kind in "biuf":
            columns.append(frame[name])
        else:
            seen = pd.Index(training[name].dropna().unique()).sort_values()
            columns.append(pd.Categorical.from_codes(seen.get_indexer(frame[name]), seen))
    return pd.DataFrame({f"c{number}": each for number, each in enumerate(columns)}, frame.index)


def measured(fit: Callable[..., Predict], frame: Any, facts: dict[str, Any], splits: int) -> Any:
    """Return the held-out log loss or RMSE and the seconds of a fit, as means over the splits."""
    warnings.simplefilter("ignore")
    target, has_classes = frame.pop(facts["target"]).to_numpy(), facts["task"] == "classes"
    target = np.unique(target, return_inverse=True)[1] if has_classes else target.astype(float)
    kind, results = "Classifier" if has_classes else "Regressor", []

    def ready(rows: Any, training: Any) -> Any:
        return rows if fit is jitnet else prepared(rows, training, facts.get("dates", []))

    for seed in range(splits if len(frame) < SMALL_ROWS else 1):
        x, x_test, y, y_test = model_selection.train_test_split(
            frame, target, random_state=seed, stratify=target if has_classes else None
        )
        if seed == 0 and fit is not realmlp:
            fit(kind, ready(x[:WARM_UP_ROWS], x), y[:WARM_UP_ROWS])
        start = time.perf_counter()
        predict = fit(kind, ready(x, x), y)
        seconds, answers = time.perf_counter() - start, predict(ready(x_test, x))
        if has_classes:
            error = -np.log(answers[np.arange(len(y_test)), y_test].clip(1e-7)).mean()
        else:
            error = metrics.root_mean_squared_error(y_test, answers)
        results.append((error, seconds))
    return np.mean(results, axis=0)


def measured_on_all(fit: Callable[..., Predict], folder: Path, rows: float, splits: int) -> Any:
    results = {}
    for name, facts in json.loads((folder / "tables.json").read_text()).items():
        if len(frame := pd.read_csv(folder / f"{name}.csv.gz")) < rows:
            results[name] = measured(fit, frame, facts, splits)
    return pd.DataFrame(results, ["error", "seconds"]).T


def race(fits: list[Callable[..., Predict]], folder: Path, rows: float, splits: int) -> None:
    """Print the errors over the first model's, on the tables that have fewer than so many rows."""
    results = {f.__name__: in_fresh_process(measured_on_all, f, folder, rows, splits) for f in fits}
    errors, seconds = (
        pd.DataFrame({name: each[column] for name, each in results.items()})
        for column in ("error", "seconds")
    )
    ratios = errors.div(errors["hgb"], axis=0)
    summary = {"geometric mean": np.exp(np.log(ratios).mean()), "worst": ratios.max()}
    totals = pd.DataFrame(summary | {"seconds": seconds.sum()}).T
    print(tabulate(pd.concat([ratios, totals]), "keys", floatfmt=".3f"), flush=True)


def report() -> None:
    folder = Path(os.environ.get("JITNET_FIXTURES", ""), "tables")
    if not (folder / "tables.json").is_file():
        raise SystemExit(f"Set JITNET_FIXTURES.\n\n{__doc__}")
    present = [fit for fit, package in CONTENDERS.items() if find_spec(package)]
    race([fit for fit in present if fit is not realmlp], folder, math.inf, SPLITS_IF_SMALL)
    if realmlp in present:
        print()
        race([hgb, realmlp, jitnet], folder, SMALLEST_ROWS, 1)
