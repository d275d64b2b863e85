"""What a release is pinned by: objects to pickle, and seeded nets. Only the public API is used."""

import numpy as np

import jitnet as jn

ROWS = 22


class Gain(jn.CustomLayer):
    """A user's layer, with a random parameter, random state and an attribute of its own."""

    def __init__(self, offset):
        self.offset, self.note = offset, ["kept"]

    def setup(self, input_shape, rng):
        self.add_param("W", rng.uniform(0.5, 2, input_shape))
        self.add_state("shift", rng.normal(size=input_shape))
        return input_shape

    def output(self, x, train):
        return x * self.params["W"] + self.state["shift"] + self.offset

    def gradient(self, x, y, dy):
        self.grads["W"] = (x * dy).sum(axis=0)
        return dy * self.params["W"]


def image_net():
    layers = [
        jn.Rescale([0.5, 2, -1], 0.25),
        jn.Standardize(mean=[0.1, 0, -0.2], std=[1, 2, 0.5]),
        jn.Pad(((1, 0), (2, 1))),
        jn.Conv(6, (3, 2), stride=(1, 2), pad="same", dilation=(2, 1), groups=3, bias=False),
        jn.BatchNorm(momentum=0.2, eps=1e-3),
        jn.Activation("leaky_relu", alpha=0.2),
        jn.MaxPool((2, 3), stride=(2, 1), pad=((0, 1), (1, 1))),
        jn.LRN(4, alpha=0.5, beta=0.6, k=2),
        jn.Residual(
            [jn.Conv(5, 3, pad=1), jn.Dropout(0.1), jn.Residual([jn.BatchNorm()])],
            shortcut=[jn.Dropout(0.2), jn.Conv(5, 1, init="he_uniform"), jn.LayerNorm(eps=1e-2)],
            activation="relu",
        ),
        jn.Upsample((2, 3)),
        jn.Crop(((0, 1), (2, 0))),
        jn.AvgPool(3, stride=2, pad=1),
        jn.Maxout(2),
        jn.Dropout(0.25),
        jn.Dense(12, activation="tanh", init="lecun_uniform"),
        jn.Reshape((2, 2, 3)),
        jn.GlobalAvgPool(),
        jn.Dense(3),
    ]
    return jn.Net((7, 6, 3), layers, loss=jn.losses.CrossEntropy(label_smoothing=0.1), seed=7)


def pooled_net():
    layers = [
        jn.Conv(4, 3, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Conv(4, 3, pad=1, groups=4),
        jn.BatchNorm(),
        jn.Dense(3, activation="softmax"),
    ]
    return jn.Net((6, 6, 2), layers, loss="cross_entropy", seed=1)


def row_net():
    """One layer comes built, and keeps its weights while the draws of the others go on."""
    inner = [jn.Dense(9, activation="gelu"), jn.Dropout(0.3), jn.Dense(6, init=0.05)]
    layers = [
        jn.Dense(6, activation="elu").build(4, seed=5),
        Gain(0.5),
        jn.Residual(inner),
        jn.LayerNorm(),
        jn.Dropout(0.2),
        jn.Dense(3, init=lambda shape, rng: rng.laplace(0, 0.3, shape)),
    ]
    return jn.Net(4, layers, loss="binary_cross_entropy", seed=2**40)


SEEDED = {"image": image_net, "pooled": pooled_net, "row": row_net}


def data(shape):
    x = np.sin(np.arange(ROWS * np.prod(shape)) ** 1.5).reshape(ROWS, *shape)
    return x.astype(np.float32), np.arange(ROWS) % 3


def seeded_results(net):
    """Return what follows from a net's seed: first weights, dropout's masks and the shuffling."""
    x, y = data(net.input_shape)
    results = {"first": net.params.copy(), "predicted": net.predict(x)}
    results["dropped"] = net.forward(x, train=True).w
    jn.Trainer(net, jn.SGD(0.05), batch_size=8).fit(x, y, epochs=2)
    return results | {"trained": net.params}


def objects():
    """Return one of each kind of thing that a user may pickle, after some use."""
    net, (x, y) = image_net(), data((7, 6, 3))
    net.classes = "ant", "bée", "猫"
    labels = np.array(net.classes)[y]
    net.layers[3].lr_multiplier, net.layers[4].trainable = 0.5, False
    optimizer = jn.AdamW(jn.schedules.WarmUp(jn.schedules.Cosine(0.01, 50), 4))
    augment = jn.Augment(shift=1, flip=True)
    trainer = jn.Trainer(net, optimizer, batch_size=8, l2=1e-3, clip_norm=2, augment=augment)
    callbacks = [jn.EarlyStopping(restore_best=False), jn.Checkpoint("run.safetensors")]
    history = trainer.fit(x, labels, epochs=3, validation=(x, labels), callbacks=callbacks[:1])
    gradient, _ = net.gradient_and_score(x, labels, train=True)

    rows, _ = data((4,))
    hidden = [jn.Standardize(), jn.Dense(5, activation="relu"), jn.BatchNorm()]
    options = {"max_iter": 3, "batch_size": 8, "random_state": 0}
    multilabel, regression = jn.MultiLabelEvaluation(range(3)), jn.RegressionEvaluation()
    multilabel.add(np.eye(3)[y], net.predict(x))
    regression.add(rows[:, :2], rows[:, 2:])
    return {
        "net": net,
        "trainer": trainer,
        "predictor": jn.Predictor(net),
        "classifier": jn.sklearn.NetClassifier((6,), dropout=0.1, **options).fit(rows, labels),
        "regressor": jn.sklearn.NetRegressor(layers=hidden, **options).fit(rows, rows[:, 0] + y),
        "custom": jn.Net(4, [Gain(0.5), jn.Dense(2)], loss=jn.losses.Huber(), seed=3),
        "block": net.layers[8],
        "unbuilt": [jn.Rescale(2, 1), jn.Residual([jn.Dense(4), jn.Dropout(0.5)]), jn.Dense(2)],
        "others": {
            "history": history,
            "gradient": gradient,
            "callbacks": [*callbacks, jn.ReduceOnPlateau(), jn.CSVLogger("log.csv")],
            "evaluations": [net.evaluate(x, labels), multilabel, regression],
            "vol": net.forward(x),
        },
    }


def results_of(name, thing):
    """Use one of `objects`, and return the arrays and the texts that show it to be whole."""
    (x, y), (rows, _) = data((7, 6, 3)), data((4,))
    labels = np.array(["ant", "bée", "猫"])[y]
    match name:
        case "net":
            settings = [(layer.trainable, layer.lr_multiplier) for layer in thing.layers]
            facts = repr((thing, thing.classes, thing.seed, settings))
            grads = thing.grads.copy()
            return [thing.predict(x), grads, thing.forward(x, train=True).w, facts]
        case "trainer":
            before = list(thing.history["val_loss"])
            thing.fit(x, labels)
            return [before, thing.net.params, repr((thing.steps, thing.epochs, thing.optimizer))]
        case "predictor":
            return [thing.predict(x)]
        case "classifier":
            before = thing.predict_proba(rows), " ".join(thing.predict(rows))
            return [*before, thing.partial_fit(rows, labels).coefs_[0], thing.loss_curve_]
        case "regressor":
            return [thing.predict(rows), thing.partial_fit(rows, rows[:, 0] + y).predict(rows)]
        case "custom":
            return [thing.predict(rows), thing.mean_loss(rows, rows[:, :2]), *thing.layers[0].note]
        case "block":
            vol = jn.Vol.from_array(data(thing.input_shape)[0])
            return [thing.forward(vol).w, thing.forward(vol, train=True).w]
        case "unbuilt":
            return [jn.Net(4, thing, seed=0).predict(rows)]
    stopping, evaluations = thing["callbacks"][0], thing["evaluations"]
    return [
        thing["history"].scores,
        thing["gradient"].flat,
        thing["gradient"][8]["shortcut.1.W"],
        [stopping.best, stopping.best_epoch, evaluations[0].roc_auc()],
        repr(thing["callbacks"]),
        evaluations[0].confusion,
        *map(repr, evaluations),
        np.asarray(thing["vol"]),
    ]
