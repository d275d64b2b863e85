"""What releases from 0.2.0 on are also pinned by: tables, sequences, graphs and estimators.

`objects` runs only when a release is recorded. `results_of` runs in every later one, so it leaves
nothing to a default that may change for new models.
"""

import copy
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import jitnet as jn
from tests.formats.huggingface.tiny import ROWS as TOKENS
from tests.formats.huggingface.tiny import TYPES, Tiny

ROWS = 60
WAVES = np.sin(np.arange(ROWS * 6) ** 1.5).reshape(ROWS, 6)
NUMBERS = WAVES[:, :3] * [1, 20, 0.1] + [0, 50, 3]
LABELS = np.where(WAVES[:, 0] + WAVES[:, 3] > 0.3, "yes", "no")
PRICES = 240_000 + 90_000 * WAVES[:, 0] + 20_000 * WAVES[:, 1]
WORDS = [[1 + (row * step) % 8 for step in range(1, 2 + row % 5)] for row in range(ROWS)]
TRUTH = {"bought": LABELS, "amount": WAVES[:, 4:5]}
IMAGES = np.sin(np.arange(8 * 16 * 16 * 8) ** 1.5).reshape(8, 16, 16, 8)


def people():
    pd, rows = pytest.importorskip("pandas"), np.arange(ROWS)
    columns = {
        "Unnamed: 0": rows,
        "pay": np.where(rows % 7 == 3, np.nan, 30_000 + 5_000 * WAVES[:, 0]),
        "height": 1.7 + 0.2 * WAVES[:, 1],
        "planet": np.full(ROWS, 3.0),
        "job": np.array(["cook", "nurse", None, "pilot"])[rows % 4],
        "shop": 100 + rows % 5,
        "age": pd.cut(np.where(rows == 9, np.nan, 45 + 40 * WAVES[:, 2]), [0, 18, 65, 100]),
        "member": WAVES[:, 3] > 0,
        "joined": [f"2024-0{1 + row % 3}-15" for row in rows],
        "fee": [f"${1 + row % 2},500" for row in rows],
    }
    return pd.DataFrame(columns)


def strangers():
    """Rows with what `people` lacks: a new gap, new categories, and a constant that has moved."""
    new = {"height": [np.nan, 1.6, 9], "planet": [3, 100, np.nan], "shop": [100, 999, 104]}
    new |= {"job": ["judge", "cook", None], "joined": ["2031-07-01", "2024-02-15", None]}
    return people()[:3].assign(**new)


def measures():
    return pytest.importorskip("pandas").DataFrame(NUMBERS, columns=["tilt", "mass", "gap"])


def with_words(frame):
    return {"facts": frame, "words": WORDS[: len(frame)]}


def with_constant(value):
    return np.column_stack([NUMBERS, np.full(ROWS, value)])


def graph_trainer():
    facts = jn.Table(people(), categorical=["shop"])
    words = jn.Input(ids=9, sequence=True, pad=0)
    steps = jn.TransformerBlock(2)(jn.Positions(8)(jn.Embedding(4)(words)))
    steps = jn.Conv1D(4, 3, pad="causal", activation="relu")(steps)
    read = jn.LSTM(3, bidirectional=True)(steps), jn.SequencePool("mean")(steps)
    hidden = jn.Dropout(0.1)(jn.Dense(6, activation="tanh")(jn.Concat()(facts, *read)))
    net = jn.Net.from_graph(
        {"facts": facts, "words": words},
        {"bought": jn.Dense(2)(hidden), "amount": jn.Dense(1)(hidden)},
        loss={"bought": "cross_entropy", "amount": "mse"},
        loss_weights={"bought": 1, "amount": 0.5},
        seed=4,
    )
    net.metadata = {"vocabulary": list("_abcdefgh")}
    trainer = jn.Trainer(net, jn.Adam(0.01), batch_size=16, l2=1e-3)
    trainer.fit(with_words(people()), TRUTH, epochs=2)
    return trainer


def trained(inputs, layers, x, y, **options):
    net = jn.Net(inputs, layers, seed=2, **options)
    trainer = jn.Trainer(net, jn.Adam(0.01), batch_size=16)
    trainer.fit(x, y, epochs=2)
    return trainer


def run_on(trainer, callbacks):
    held_out = NUMBERS[40:], LABELS[40:]
    trainer.fit(NUMBERS[:40], LABELS[:40], epochs=3, validation=held_out, callbacks=callbacks)


def interrupted_run():
    """Return a Trainer with its callbacks, and the Trainer in the file that one of them wrote."""
    layers = [jn.Standardize(), jn.Dense(5, activation="relu"), jn.BatchNorm(), jn.Dense(2)]
    trainer = jn.Trainer(jn.Net(3, layers, loss="cross_entropy", seed=6), jn.Adam(0.05))
    callbacks = [jn.EarlyStopping(patience=50), jn.ReduceOnPlateau(patience=50)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "best.safetensors")
        run_on(trainer, [*callbacks, jn.Checkpoint(path, keep="best")])
        return (trainer, callbacks), path.read_bytes()


def pretrained(kind, task):
    with tempfile.TemporaryDirectory() as folder:
        return jn.load(Tiny(kind, task).write(Path(folder)))


def estimator_data(name):
    kind, form, *_ = name.split("_")
    x = {"array": lambda: NUMBERS, "numbers": measures, "text": people}[form]()
    return x, LABELS if kind == "classifier" else PRICES


def estimators():
    stopping = {"early_stopping": True, "validation_fraction": 0.25, "n_iter_no_change": 2}
    variants = {"array": {}, "numbers": {}, "text": {"categorical": ["shop"]}}
    variants |= {"array_stopping": stopping, "text_stopping": stopping}
    variants |= {"array_lbfgs": {"solver": "lbfgs", "max_iter": 2}}
    kinds = {"classifier": jn.sklearn.NetClassifier, "regressor": jn.sklearn.NetRegressor}
    usual = {"max_iter": 6, "batch_size": 16, "learning_rate_init": 0.02, "random_state": 0}
    for kind, estimator in kinds.items():
        for variant, options in variants.items():
            name = f"{kind}_{variant}"
            yield name, estimator((5,), **usual | options).fit(*estimator_data(name))


def objects():
    """Return what is pickled. Nets and Trainers are also saved; bytes are a file as they stand."""
    graph, (run, checkpoint) = graph_trainer(), interrupted_run()
    classes = {"loss": "cross_entropy"}
    scaled = [jn.Standardize(), jn.Dense(2)]
    convolutions = [jn.Conv(32, 3, pad="same"), jn.GlobalAvgPool(), jn.Dense(2)]
    writer = [jn.Embedding(4), jn.GRU(4, sequences=True), jn.Attention(2, causal=True), jn.Dense(9)]
    hidden = [jn.Dense(4, activation="relu"), jn.Dense(1)]
    return {
        "graph": graph.net,
        "graph_trainer": graph,
        "graph_predictor": jn.Predictor(graph.net),
        "table": jn.Table(people(), categorical=["shop"]),
        "run": run,
        "checkpoint": checkpoint,
        "prices_trainer": trained(3, hidden, NUMBERS, PRICES, loss="mse"),
        "standardized": trained(4, scaled, with_constant(7), LABELS, **classes).net,
        "columns": trained(3, [jn.Dense(2)], measures(), LABELS, **classes).net,
        "direct": jn.Net(IMAGES.shape[1:], convolutions, seed=1, **classes),
        "writer": jn.Predictor(jn.Net(jn.Input(ids=9, sequence=True), writer, seed=3, **classes)),
        "bert": pretrained("bert", "ForSequenceClassification"),
        "gpt2": pretrained("gpt2", "LMHeadModel"),
        **dict(estimators()),
    }


def after_training(net, x, y):
    jn.Trainer(net, jn.SGD(0.01), batch_size=16).fit(x, y)
    return net.params


def graph_results(model):
    record = people().to_dict("records")[0] | {"age": None, "words": WORDS[4]}
    asked = with_words(people()), with_words(strangers()), record
    results = [output for x in asked for output in model.predict(x).values()]
    return [*results, " ".join(model.classify(asked[0])["bought"]), repr(model.metadata)]


def estimator_results(name, model):
    x, y = estimator_data(name)

    def outputs(model, x):
        return getattr(model, "predict_proba", model.predict)(x)

    results = [outputs(model, x), model.score(x, y), model.coefs_[0].copy(), model.net_.predict(x)]
    if "text" in name:
        results.append(outputs(model, strangers()))
    if "lbfgs" in name:
        return results  # a line search magnifies the rounding in which CPUs differ
    if not model.early_stopping:
        results.append(outputs(copy.deepcopy(model).partial_fit(x[:32], y[:32]), x))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*converge")
        model.set_params(warm_start=True).fit(x, y)
    return [*results, outputs(model, x), model.loss_curve_, model.validation_scores_ or [0]]


def results_of(name, thing):
    """Use one of `objects`, and return the arrays and the texts that show it to be whole."""
    match name:
        case "graph":
            gradient, score = thing.gradient_and_score(with_words(people()), TRUTH)
            return [*graph_results(thing), gradient.flat, score]
        case "graph_trainer":
            thing.fit(with_words(people()), TRUTH, epochs=2)
            return [*graph_results(thing.net), repr((thing.steps, thing.epochs))]
        case "graph_predictor":
            return graph_results(thing)
        case "table":
            net = jn.Net(thing, [jn.Dense(2)], loss="cross_entropy", seed=0)
            before = [net.predict(people()), net.predict(strangers()), " ".join(thing.columns)]
            return [*before, after_training(net, people(), LABELS)]
        case "run" | "checkpoint":
            trainer, callbacks = thing if name == "run" else (thing, [])
            before = trainer.net.predict(NUMBERS)
            run_on(trainer, callbacks)
            return [before, trainer.net.predict(NUMBERS), trainer.history["val_loss"][-3:]]
        case "prices_trainer":
            before = thing.net.predict(NUMBERS)
            return [before, thing.fit(NUMBERS, PRICES)["loss"][-1:], thing.net.predict(NUMBERS)]
        case "standardized":
            before = [thing.predict(with_constant(value)) for value in (7, 8)]
            return [*before, after_training(thing, with_constant(8), LABELS)]
        case "columns":
            before = [thing.predict(measures()), thing.predict(NUMBERS), " ".join(thing.columns)]
            with pytest.raises(ValueError, match="order"):
                thing.predict(measures()[["mass", "tilt", "gap"]])
            return [*before, after_training(thing, measures(), LABELS)]
        case "direct":
            return [thing.predict(IMAGES), after_training(thing, IMAGES, np.arange(8) % 2)[-66:]]
        case "writer":
            session = thing.session()
            fed = [session.feed(ids) for ids in ([1, 5, 2], [7])]
            return [*fed, jn.generate(thing, [1, 5], 6, temperature=0)]
        case "bert":
            x = {"ids": TOKENS, "types": TYPES}
            before = [thing.predict(x), " ".join(thing.classify(x))]
            after_training(thing, x, ["low", "high", "low"])
            return [*before, thing.predict(x)]
        case "gpt2":
            written = jn.generate(jn.Predictor(thing), TOKENS[2], 5, temperature=0)
            return [np.concatenate(thing.predict(TOKENS)), written]
    return estimator_results(name, thing)
