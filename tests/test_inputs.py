"""What x and y may be, and that anything else is refused before the model changes."""

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp, snapshot
from tests.reference import assert_close

IMAGES = np.random.default_rng(0).integers(0, 100, (6, 4, 3, 1))
LABELS = np.arange(6) % 2


def image_net(**options):
    layers = [jn.Rescale(0.01), jn.Conv(2, 2), jn.BatchNorm(), jn.Dense(2)]
    return jn.Net((4, 3, 1), layers, loss="cross_entropy", seed=0, **options)


def outcome(net, x, y):
    history = jn.Trainer(net, jn.SGD(0.1), batch_size=4).fit(x, y, validation=(x, y))
    gradient, score = net.gradient_and_score(x, y)
    return [*net.params, *net.predict(x).flat, *history["val_loss"], *gradient.flat, score]


def read_only(array):
    return np.broadcast_to(array, array.shape)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    **{dtype: lambda x, dtype=dtype: x.astype(dtype) for dtype in ("u1", "i2", "f2", "f8", ">f4")},
    "objects": lambda x: x.astype(object),
    "lists": np.ndarray.tolist,
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": read_only,
    "misaligned": misaligned,
    "no channels": lambda x: x[..., 0],
    "flat rows": lambda x: x.reshape(6, -1),
    "Vol": jn.Vol.from_array,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_x_gives_the_same_bits(form):
    x = IMAGES.astype(np.float32)
    assert outcome(image_net(), FORMS[form](x), LABELS) == outcome(image_net(), x, LABELS)
    assert np.array_equal(x, IMAGES)


def test_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES.astype(np.uint8))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert outcome(image_net(), mapped, LABELS) == outcome(image_net(), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (LABELS.astype(float), None),
        (LABELS.astype(bool), None),
        (LABELS.astype(">u2")[:, np.newaxis], None),
        (np.eye(2, dtype=bool)[LABELS], None),
        (["cat", "dog"] * 3, None),
        (np.array(["z", "a"] * 3), ["z", "a"]),
        (1 - LABELS, [1, 0]),
        (np.eye(2)[LABELS], [1, 0]),
        (10.0 + LABELS, [10, 11]),
    ],
)
def test_any_form_of_y_gives_the_same_bits(y, classes):
    assert outcome(image_net(classes=classes), IMAGES, y) == outcome(image_net(), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("input_shape", "given", "result"),
    [
        (5, (5,), (2,)),
        (5, (1, 5), (1, 2)),
        (1, (1,), (1, 2)),
        (1, (4,), (4, 2)),
        (12, (7, 4, 3), (7, 2)),
        ((4, 3, 1), (4, 3, 1), (2,)),
        ((4, 3, 1), (4, 3), (2,)),
        ((4, 6, 2), (48,), (2,)),
        ((4, 6, 2), (1, 48), (1, 2)),
        ((3, 3, 1), (3, 3, 3), (3, 2)),
        ((3, 3, 3), (3, 3, 3), (2,)),
        ((1, 1, 1), (1, 1, 1), (2,)),
    ],
)
def test_which_arrays_are_one_sample(input_shape, given, result):
    assert jn.Net(input_shape, [jn.Dense(2)]).predict(np.ones(given)).shape == result


@pytest.mark.parametrize("label", [2, [2], [0, 0, 1], [[0, 0, 1]]])
def test_one_sample_takes_one_label(label):
    net, x = mlp(), np.ones(5)
    expected = -np.log(net.predict(x)[2])
    assert_close(
        [net.mean_loss(x, label), jn.Trainer(net, jn.SGD(0)).step(x, label)], [expected] * 2
    )
    assert net.classify(x) == net.predict(x).argmax()


def test_one_flat_row_serves_for_one_image():
    net, image = image_net(), IMAGES[1]
    assert np.array_equal(net.predict(image.ravel()), net.predict(image))
    assert np.array_equal(
        jn.Predictor(net).predict(image.ravel()), jn.Predictor(net).predict(image)
    )
    flat, whole = (jn.Trainer(image_net(), jn.SGD()).step(x, 1) for x in (image.ravel(), image))
    assert flat == whole


def spoiled(array, value):
    array = array.astype(type(value) if isinstance(value, float | int) else object)
    array[4] = value
    return array


BAD_X = [
    (np.ones((6, 5, 4)), ValueError, r"\(6, 5, 4\), but the net takes .* \(4, 3, 1\)"),
    (np.ones((6, 3, 4)), ValueError, r"\(6, 3, 4\), but the net takes .* \(4, 3, 1\)"),
    (np.ones((6, 1, 4, 3)), ValueError, "Channels go last"),
    (spoiled(IMAGES, np.nan), ValueError, "x: row 4 holds NaN"),
    (spoiled(IMAGES, -np.inf).astype(np.float32), ValueError, "x: row 4 holds -inf"),
    (spoiled(IMAGES, 1e39), ValueError, "x: row 4 .* too large for float32"),
    (spoiled(IMAGES, "7"), TypeError, "x: row 4 holds the text '7'"),
    (IMAGES * 1j, TypeError, "complex"),
    ([[1, 2], [3]], ValueError, "x is ragged"),
    ([], ValueError, "No data came"),
]
BAD_Y = [
    *((spoiled(LABELS, bad), f"y: row 4 holds {bad}; .* 0 to 1") for bad in (-1, 0.5, 2, np.nan)),
    (LABELS[:5], "x has 6 rows, but y has 5"),
    (np.eye(3)[LABELS], r"y has shape \(6, 3\); expected class indices or shape \(6, 2\)"),
    (spoiled(np.eye(2)[LABELS], 0.0), "y: row 4 sums to 0.0; expected probabilities"),
    (spoiled(np.eye(2)[LABELS], 1.5), "y: row 4 holds 1.5; expected 0 to 1"),
    (spoiled(np.eye(2)[LABELS], np.nan), "y: row 4 holds NaN"),
]
WITH_LABELS = {
    "fit": lambda net, x, y: jn.Trainer(net, jn.SGD(0.1), batch_size=2).fit(x, y),
    "batches": lambda net, x, y: jn.Trainer(net, jn.SGD(0.1)).fit([(x, y)]),
    "validation": lambda net, x, y: jn.Trainer(net, jn.SGD()).fit(
        IMAGES, LABELS, validation=(x, y)
    ),
    "step": lambda net, x, y: jn.Trainer(net, jn.SGD(0.1)).step(x, y),
    "mean_loss": jn.Net.mean_loss,
    "evaluate": jn.Net.evaluate,
    "gradient_and_score": lambda net, x, y: net.gradient_and_score(x, y, train=True),
}
WITHOUT_LABELS = {
    "predict": lambda net, x, y: net.predict(x),
    "classify": lambda net, x, y: net.classify(x),
    "activations": lambda net, x, y: net.activations(x),
    "forward": lambda net, x, y: net.forward(x, train=True),
    "Predictor": lambda net, x, y: jn.Predictor(net).predict(x),
}


@pytest.mark.parametrize("method", WITH_LABELS | WITHOUT_LABELS)
def test_bad_input_is_refused_and_the_net_stays_whole(method):
    use, net = (WITH_LABELS | WITHOUT_LABELS)[method], image_net()
    before, cases = snapshot(net), [(x, LABELS, error, message) for x, error, message in BAD_X]
    if method in WITH_LABELS:
        cases += [(IMAGES, y, ValueError, message) for y, message in BAD_Y]
        cases += [(IMAGES[:0], LABELS[:0], ValueError, "No data came: x has zero rows")]
    for x, y, error, message in cases:
        with pytest.raises(error, match=message):
            use(net, x, y)
        assert snapshot(net) == before
    assert outcome(net, IMAGES, LABELS) == outcome(image_net(), IMAGES, LABELS)


def test_a_bad_value_deep_in_a_large_array_gets_its_own_row():
    x, y = blobs(60_000)
    x[59_000, 3] = np.nan
    for use in (WITH_LABELS["fit"], WITH_LABELS["evaluate"], WITHOUT_LABELS["predict"]):
        with pytest.raises(ValueError, match="x: row 59000 holds NaN"):
            use(mlp(), x, y)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("binary_cross_entropy", [[0, 2]], "holds 2; expected 0 to 1"),
        ("svm", [[0.5, 0.5]], "expected whole numbers under SVM"),
        ("hinge", [[1, 0.5]], "expected whole numbers under Hinge"),
        ("poisson", [[1, -1]], "holds -1; expected 0 or more"),
        ("mse", ["a"], "y holds text"),
    ],
)
def test_targets_must_suit_the_loss(loss, y, message):
    with pytest.raises(ValueError, match=message):
        jn.Net(2, [], loss=loss).mean_loss([[1, 2]], y)


@pytest.mark.parametrize(
    ("outputs", "y", "ending"),
    [
        (3, [1, 2, 3], r"classes=\[1, 2, 3\]"),
        (3, [3.0, 3.0, 1.0], r"classes=\[\.\.\.\]"),
        (1, [-1, 1, 1], r"classes=\[-1, 1\]"),
        (2, [0, 1, 2], "of the net's 2 classes"),
        (3, [0, 0.5, 2], "of the net's 3 classes"),
    ],
)
def test_numbers_that_could_be_labels_get_a_hint_at_classes(outputs, y, ending):
    loss = "cross_entropy" if outputs > 1 else "binary_cross_entropy"
    with pytest.raises(ValueError, match=rf"{ending}\.$"):
        jn.Net(1, [jn.Dense(outputs)], loss=loss).mean_loss([1, 2, 3], y)


def test_text_labels_set_sorted_classes_at_the_first_fit():
    net, (x, y) = mlp(), blobs()
    names, trainer = np.array(["pear", "apple", "fig"]), jn.Trainer(net, jn.Adam(0.05))
    with pytest.raises(ValueError, match="There are 2 classes"):
        trainer.fit(x, names[y % 2])
    with pytest.raises(ValueError, match="row 4 holds None"):
        trainer.fit(x, spoiled(names[y], None))
    trainer.fit(x, names[y], epochs=60)
    assert net.classes == ("apple", "fig", "pear")
    assert net.classify(x).tolist() == names[y].tolist()
    assert "apple" in str(net.evaluate(x, names[y]))
    with pytest.raises(ValueError, match="row 0 holds 0; expected one of the net's classes"):
        trainer.fit(x, y)


@pytest.mark.parametrize(
    "y", [["a", "b", 3], ["a", "b", b"c"], [b"a", b"b", 3], [b"a", b"b", np.nan]], ids=repr
)
def test_a_stray_among_text_labels_never_becomes_a_class(y):
    net = jn.Net(1, [jn.Dense(2)], loss="cross_entropy")
    with pytest.raises(ValueError, match=f"y: row 2 holds {y[2]!r}; expected"):
        jn.Trainer(net, jn.SGD()).fit([1, 2, 3], y)
    assert net.classes is None


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "hinge"])
def test_one_output_serves_for_two_classes(loss):
    net = jn.Net(1, [], loss=loss, classes=["no", "yes"])
    assert net.classify([0.2, -0.2]).tolist() == ["yes", "no"]
    assert net.evaluate([0.2, -0.2], ["yes", "no"]).accuracy == 1


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("abc", "must be a list"),
        ({1, 2, 3}, "must be a list"),
        ([1, 1, 2], "must differ"),
        ([1, 2], "There are 2 classes"),
        ([(1, 2), (3, 4), (5, 6)], "text or numbers"),
    ],
)
def test_bad_classes(classes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mlp(classes=classes)


def test_the_names_in_one_row_of_a_frame_are_checked():
    pandas = pytest.importorskip("pandas")
    net, (x, y) = mlp(), blobs()
    frame = pandas.DataFrame(x, columns=[*"abcde"])
    jn.Trainer(net, jn.SGD(0.1)).fit(frame, y)
    for model in (net, jn.Predictor(net)):
        for row in (frame.iloc[0], pandas.Series(x[0])):
            assert np.array_equal(model.predict(row), model.predict(x[0]))
        with pytest.raises(ValueError, match="in another order"):
            model.predict(frame.iloc[0][[*"bacde"]])

    line = jn.Net(1, [jn.Dense(1)], loss="mse")
    jn.Trainer(line, jn.SGD(0.1)).fit(frame[["a"]], y)
    assert line.predict(pandas.Series([2.0], index=["monday"])).shape == (1, 1)


def test_a_series_of_class_weights_goes_by_its_labels():
    pandas = pytest.importorskip("pandas")
    by_label, in_order = mlp(), mlp()
    weights = pandas.Series({2: 5.0, 0: 0.5, 1: 2.0})
    jn.Trainer(by_label, jn.SGD(0.1)).fit(*blobs(), class_weight=weights)
    jn.Trainer(in_order, jn.SGD(0.1)).fit(*blobs(), class_weight=[0.5, 2, 5])
    assert np.array_equal(by_label.params, in_order.params)


def test_column_names_are_kept_and_checked():
    pandas = pytest.importorskip("pandas")
    net, (x, y) = mlp(), blobs()
    frame, labels = pandas.DataFrame(x, columns=[*"abcde"]), pandas.Series(y).map("k{}".format)
    jn.Trainer(net, jn.SGD(0.1)).fit(frame, labels.astype("category"))
    assert net.columns == tuple("abcde")
    assert np.array_equal(net.predict(frame), net.predict(x))
    for name, use in (WITH_LABELS | WITHOUT_LABELS).items():
        if name != "validation":
            with pytest.raises(ValueError, match=r"columns differ .* in another order"):
                use(net, frame[[*"bacde"]], labels)
    with pytest.raises(ValueError, match=r"missing \['a'\], unexpected \['z'\]"):
        net.predict(frame.rename(columns={"a": "z"}))


@pytest.mark.parametrize("value", [np.nan, 1e39, "seven"])
def test_an_error_in_a_frame_names_the_column(value):
    pandas = pytest.importorskip("pandas")
    x, y = blobs()
    frame = pandas.DataFrame(x, columns=[*"abcde"]).assign(d=spoiled(x[:, 3], value))
    uses = WITH_LABELS | WITHOUT_LABELS
    uses["validation"] = lambda net, *pair: jn.Trainer(net, jn.SGD()).fit(x, y, validation=pair)
    for use in uses.values():
        with pytest.raises((TypeError, ValueError), match="x: row 4, column 'd', holds"):
            use(mlp(), frame, y)


def test_every_other_frame_has_its_column_named_too():
    pandas = pytest.importorskip("pandas")
    ones, trainer = np.ones((2, 2)), jn.Trainer(jn.Net(2, [jn.Dense(2)], loss="poisson"), jn.SGD())
    missing, negative = (pandas.DataFrame({"a": [1, 1], "b": [1, bad]}) for bad in (np.nan, -1))
    for use in (
        lambda: trainer.step(ones, missing),
        lambda: trainer.step(ones, negative),
        lambda: trainer.step(ones, ones, mask=missing),
        lambda: trainer.step(ones, ones, mask=negative),
        lambda: trainer.net.predict(missing.iloc[1]),
        lambda: jn.Evaluation([0, 1]).add([0, 1], missing),
        lambda: jn.MultiLabelEvaluation([0, 1]).add(ones, negative),
        lambda: jn.RegressionEvaluation().add(ones, missing),
    ):
        with pytest.raises(ValueError, match="column 'b', holds"):
            use()


@pytest.mark.parametrize("batch", [(), (1,), (11,), (3000,)])
def test_arrays_in_the_inputs_own_shapes_give_what_lists_do(batch, rng):
    series, state = jn.Input(3, steps=9), jn.Input(4)
    steps = jn.Conv1D(5, 3, stride=2)(jn.Concat()(series, state))
    outputs = {"steps": steps, "last": jn.GRU(2)(steps)}
    net = jn.Net.from_graph({"series": series, "state": state}, outputs, seed=0)
    x = {"state": rng.normal(size=(*batch, 4)), "series": rng.normal(size=(*batch, 9, 3))}
    expected = net.predict({name: array.tolist() for name, array in x.items()})
    for name, result in net.predict(x).items():
        assert result.shape == (*batch, *net.output_shape[name])
        np.testing.assert_allclose(result, expected[name], atol=1e-6)
    x["series"][..., 7, 1] = np.nan
    with pytest.raises(ValueError, match=r"series.*row 0, step 7"):
        net.predict(x)
