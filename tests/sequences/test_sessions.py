"""Sessions give what `predict` gives, piece by piece, and `generate` draws from that."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitnet as jn
from jitnet.runtime.jit import BUILDS
from tests.reference import assert_close
from tests.robustness.processes import in_new_process
from tests.sequences.small import net_of, tagger

CAUSAL = [
    *(kind(7, sequences=every) for kind in (jn.RNN, jn.LSTM, jn.GRU) for every in (False, True)),
    jn.GRU(7, sequences=True, reset_after=False),
    jn.Conv1D(5, 3, pad="causal"),
    jn.Conv1D(8, 4, pad="causal", dilation=3, groups=2, activation="relu"),
    jn.Conv1D(5, 1),
    jn.Positions(70),
    jn.Positions(70, learned=False),
    jn.Attention(2, causal=True),
    jn.Attention(2, causal=True, rotary=True),
    jn.TransformerBlock(2, causal=True, rotary=True, dropout=0.5),
    jn.Block([jn.Conv1D(8, 2, pad="causal"), jn.BatchNorm(), jn.LSTM(4, sequences=True)]),
    jn.Block([jn.Gather([7, -1, 0, 0]), jn.Clip(-1, 1), jn.Pad1D(0)]),
    *(jn.SequencePool(how) for how in ("mean", "sum", "max", "first", "last")),
]


def around(*layers):
    return net_of(jn.Input(3, sequence=True), jn.Dense(8), *copy.deepcopy(layers), jn.Dense(2))


def language_model(*layers, pad=None, loss="cross_entropy"):
    layers = jn.Embedding(8, init="lecun"), *layers, jn.Dense(6)
    net = net_of(jn.Input(ids=6, sequence=True, pad=pad), *layers, loss=loss)
    return jn.Predictor(net)


@pytest.mark.parametrize("layer", CAUSAL, ids=repr)
def test_any_pieces_give_what_predict_does(rng, layer):
    net, x = around(layer), rng.normal(size=(70, 3))
    predictor = jn.Predictor(net)
    for ends in [70], [1, 2, 3, 4], [2, 3, 40, 41, 46, 70]:
        session = predictor.session()
        for start, stop in zip([0, *ends], ends, strict=False):
            expected, fed = net.predict(x[:stop]), session.feed(x[start:stop])
            expected = expected[start:] if expected.ndim == 2 else expected
            assert (fed.shape, session.steps) == (expected.shape, stop)
            assert_close(fed, expected)


def test_a_session_of_a_graph_starts_from_a_given_state(rng):
    steps, facts = jn.Input(3, steps=9), jn.Input(4)
    states = jn.LSTM(4, sequences=True)(jn.Concat()(steps, facts), facts, facts)
    outputs = {"each": states, "all": jn.Concat()(jn.SequencePool("mean")(states), facts)}
    net = jn.Net.from_graph({"steps": steps, "facts": facts}, outputs, seed=0)
    x = {"steps": rng.normal(size=(9, 3)), "facts": rng.normal(size=4)}
    session, expected = jn.Predictor(net).session(), net.predict(x)
    fed = [session.feed(x | {"steps": piece}) for piece in np.split(x["steps"], [1, 5])]
    assert_close(np.vstack([each["each"] for each in fed]), expected["each"])
    assert_close(fed[-1]["all"], expected["all"])


def test_sessions_share_a_predictor_in_turn_and_on_threads(rng):
    layers = jn.Conv1D(8, 3, pad="causal"), jn.LSTM(8, sequences=True), jn.Attention(2, causal=True)
    net, x = around(*layers), rng.normal(size=(4, 3, 30, 3))
    predictor = jn.Predictor(net)

    def serve(streams):
        sessions = [predictor.session() for _ in streams]
        pieces = np.split(streams, [1, 2, 7, *range(8, 30, 2)], axis=1)
        return np.hstack([list(map(lambda s, p: s.feed(p), sessions, each)) for each in pieces])

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(serve, x)), [net.predict(streams) for streams in x])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([1, 9], "step 1, holds the id 9"),
        ([1, 0], "no batch axis or padding"),
        ([[1, 2]], "no batch axis or padding"),
        ([], "No data came"),
        (1, r"of shape \(t,\); feed one step as \[step\]"),
        ([1, 2, 3, 4], "at most 5 steps, and has had 2"),
    ],
)
@pytest.mark.parametrize(("places", "most_steps"), [(5, None), (50, 5)])
def test_an_error_leaves_a_session_usable(bad, message, places, most_steps):
    net = tagger(jn.Positions(places), jn.Attention(1, causal=True))
    session = jn.Predictor(net).session(most_steps=most_steps)
    session.feed([3, 4])
    with pytest.raises(ValueError, match=message):
        session.feed(bad)
    assert_close(session.feed([5, 6, 7]), net.predict([3, 4, 5, 6, 7])[2:])


@pytest.mark.parametrize(
    "layer",
    [
        jn.GRU(3, bidirectional=True),
        jn.Conv1D(3, 3, pad="same"),
        jn.Conv1D(3, 3),
        jn.Conv1D(3, 3, pad="causal", stride=2),
        jn.MaxPool1D(2),
        jn.Attention(2),
        jn.Flatten(),
    ],
    ids=repr,
)
def test_a_net_that_looks_ahead_is_refused(layer):
    predictor = jn.Predictor(jn.Net(jn.Input(4, steps=8), [copy.deepcopy(layer)]))
    with pytest.raises(ValueError, match=rf"{type(layer).__name__}.* (looks ahead|changes the n)"):
        predictor.session()


def test_steps_that_read_a_summary_of_their_sequence_look_ahead():
    x = jn.Input(4, sequence=True)
    net = jn.Net.from_graph(x, jn.Subtract()(x, jn.SequencePool("mean")(x)))
    with pytest.raises(ValueError, match=r"Subtract.* looks ahead"):
        jn.Predictor(net).session()
    with pytest.raises(ValueError, match="needs a net that takes a sequence"):
        jn.Predictor(jn.Net(4, [jn.Dense(1)])).session()


def kernels_built_after_warming():
    block = jn.TransformerBlock(2, causal=True, rotary=True)
    layers = jn.Conv1D(32, 3, pad="causal"), jn.LSTM(64, sequences=True), block
    built = set()
    for ending in [], [jn.GRU(200)]:
        predictor = language_model(*copy.deepcopy(layers), *ending).warm()
        warmed = set(BUILDS)
        for rows, steps in [(r, s) for r in (1, 2, 3, 5, 9, 40, 700) for s in (1, 2, 3, 17)]:
            predictor.classify(np.ones((rows, steps), np.uint8))
        predictor.predict([[1] * 3000, [2]])
        for most_steps in None, 300:
            session = predictor.session(most_steps=most_steps)
            for steps in 1, 2, 3, 4, 200, 1:
                session.feed([1] * steps)
        jn.generate(predictor, [1, 2], 5)
        built |= BUILDS.keys() - warmed
    predictor = jn.Predictor(around(jn.GRU(4))).warm()
    warmed = set(BUILDS)
    predictor.predict(np.ones((100, 1000, 3), np.float32))  # large enough for a kernel to check it
    return sorted(built | BUILDS.keys() - warmed)


def test_nothing_compiles_after_warm():
    assert in_new_process(kernels_built_after_warming) == []


@pytest.mark.parametrize("prompt", [[2], [1, 5, 3], [1, 2, 3, 4, 5] * 2])
@pytest.mark.parametrize(
    ("layers", "window"),
    [([jn.GRU(16)], 99), ([jn.Positions(7), jn.TransformerBlock(2, causal=True)], 7)],
    ids=["recurrent", "transformer"],
)
def test_greedy_writing_repeats_predict(layers, window, prompt):
    predictor, text = language_model(*copy.deepcopy(layers)), list(prompt)
    for _ in range(20):
        text.append(np.atleast_2d(predictor.predict(text[-window:]))[-1].argmax())
    for options in {"temperature": 0}, {"top_k": 1}, {"temperature": 1e-30}:
        assert jn.generate(predictor, prompt, 20, **options).tolist() == text[len(prompt) :]


def greedy(predictor, prompt, steps, stop=(), window=None, penalty=1):
    """Work each id out anew from the whole text, for a net with no loss."""
    text = list(prompt)
    for _ in range(steps):
        scores = np.atleast_2d(predictor.predict(text[-(window or 0) :]))[-1].astype(float)
        for seen in set(text):
            scores[seen] = scores[seen] / penalty if scores[seen] > 0 else scores[seen] * penalty
        if scores.argmax() in stop:
            break
        text.append(scores.argmax())
    return text[len(prompt) :]


@pytest.mark.parametrize(
    ("layers", "window"),
    [
        ([jn.TransformerBlock(2, causal=True, rotary=True) for _ in range(2)], None),
        ([jn.Positions(9), jn.TransformerBlock(2, causal=True), jn.LayerNorm()], 9),
        ([jn.Positions(9), jn.Conv1D(8, 3, pad="causal"), jn.GRU(8, sequences=True)], 9),
    ],
    ids=["rotary", "places", "recurrent"],
)
def test_each_prompt_of_a_list_stops_on_its_own_and_equals_itself_alone(rng, layers, window):
    words = jn.Embedding(8, init="lecun"), *copy.deepcopy(layers), jn.Dense(30)
    predictor = jn.Predictor(net_of(jn.Input(ids=30, sequence=True), *words, loss=None))
    prompts = [rng.integers(30, size=n).tolist() for n in (1, 600, 70, *rng.integers(1, 8, 16))]
    free = [greedy(predictor, prompt, 12, (), window, 3) for prompt in prompts]
    stop = free[0][3], free[1][8]
    expected = [greedy(predictor, prompt, 12, stop, window, 3) for prompt in prompts]
    texts = jn.generate(predictor, prompts, 12, temperature=0, repetition_penalty=3, stop=stop)
    assert [text.tolist() for text in texts] == expected
    assert len(set(map(len, expected))) > 2


def test_with_a_seed_a_prompt_draws_what_it_would_alone_and_its_repeats_differ():
    predictor = language_model(jn.Attention(2, causal=True))
    first, other, repeat = jn.generate(predictor, np.array([[1, 2], [3, 3], [1, 2]]), 30, seed=5)
    assert first.tolist() == jn.generate(predictor, [1, 2], 30, seed=5).tolist() != repeat.tolist()
    assert other.tolist() == jn.generate(predictor, [3, 3], 30, seed=5).tolist()


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"top_p": 0.7}, [0, 5, 0, 3]),
        ({"top_p": 0.81}, [0, 10, 3, 6]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"top_p": 0.6, "top_k": 2}, [0, 1, 0, 0]),
        ({"top_p": 0.7, "temperature": 0.5}, [0, 25, 0, 9]),
    ],
)
def test_top_p_keeps_the_fewest_that_reach_it(options, shares):
    writer = constant_writer([0.05, 0.5, 0.15, 0.3], loss="cross_entropy")
    expected = 600 * np.divide(shares, sum(shares))
    counts = np.bincount(jn.generate(writer, [0], 600, seed=0, **options), minlength=4)
    assert (abs(counts - expected) <= 3.5 * np.sqrt(expected)).all()


def test_the_padding_id_is_drawn_only_to_end_a_text():
    writer = constant_writer([0.9, 0.06, 0.03, 0.01], pad=0)
    assert jn.generate(writer, [1], 2, temperature=0).tolist() == [1, 1]
    assert jn.generate(writer, [1], 2, temperature=0, stop=0).tolist() == []


@pytest.mark.parametrize("ending", [[], [jn.Activation("softmax")]])
def test_a_prompt_reaches_the_head_only_at_its_last_step(ending):
    layers = jn.Embedding(8), jn.TransformerBlock(2, causal=True), jn.Dense(50_000), *ending
    predictor = jn.Predictor(
        net_of(jn.Input(ids=50_000, sequence=True), *layers, loss="cross_entropy")
    )
    jn.generate(predictor, [1], 1)
    tracemalloc.start()
    try:
        jn.generate(predictor, [1] * 500, 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50 * 50_000 * 4  # a tenth of the scores of all its steps


@pytest.mark.parametrize(
    ("temperature", "top_k", "loss"),
    [
        (1, None, "cross_entropy"),
        (0.4, None, "cross_entropy"),
        (2, 3, "cross_entropy"),
        (1, 9, None),
    ],
)
def test_draws_follow_the_prediction_and_are_never_padding(temperature, top_k, loss):
    layers = [jn.Embedding(4), jn.Dense(5, init=0)]
    net = jn.Net(jn.Input(ids=5, sequence=True, pad=1), layers, loss=loss)
    net.layers[1].params["b"] = np.log([0.05, 0.5, 0.1, 0.2, 0.15])
    chances = np.array([0.05, 0, 0.1, 0.2, 0.15]) ** (1 / temperature)
    chances[0] *= top_k != 3
    expected = 2000 * chances / chances.sum()

    def draw(steps, seed):
        options = {"temperature": temperature, "top_k": top_k, "seed": seed}
        return jn.generate(jn.Predictor(net), [0], steps, **options).tolist()

    drawn = draw(2000, 0)
    assert (abs(np.bincount(drawn, minlength=5) - expected) <= 3.5 * np.sqrt(expected)).all()
    assert draw(30, 0) == drawn[:30] != draw(30, 1)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "one or more ids"),
        ([[[1, 2]]], {}, "one sequence"),
        ([[1], []], {}, "prompt 1 must be one sequence"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty"),
        ([1], {"stop": [6]}, "Each id in stop"),
        ([1, 6], {}, "step 1, holds the id 6"),
        ([1, 0], {}, "prompt: step 1 holds the padding id"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"top_k": 0}, "top_k"),
    ],
)
def test_bad_arguments_of_generate(prompt, options, message):
    with pytest.raises(ValueError, match=message):
        jn.generate(language_model(jn.GRU(4), pad=0), prompt, 3, **options)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_session_goes_on_alone(rng, copied):
    layers = jn.Conv1D(8, 3, pad="causal"), jn.Attention(2, causal=True), jn.GRU(7)
    net, x = around(*layers), rng.normal(size=(9, 3))
    session = jn.Predictor(net).session(most_steps=9)
    unfed = copied(session)
    session.feed(x[:4])
    fork = copied(session)
    assert_close(fork.feed(x[6:]), net.predict(np.vstack([x[:4], x[6:]])))
    assert_close(session.feed(x[4:]), net.predict(x))
    assert_close(unfed.feed(x[5:]), net.predict(x[5:]))
    with pytest.raises(ValueError, match="at most 9 steps, and has had 7"):
        fork.feed(x[:3])
    with pytest.raises(TypeError, match="pickle its Predictor"):
        pickle.dumps(session)


def test_a_session_takes_a_list_of_steps_with_one_feature():
    net = net_of(jn.Input(1, sequence=True), jn.GRU(7, sequences=True))
    session = jn.Predictor(net).session()
    fed = [session.feed([[0.5]]), session.feed([[1.0], [2.0]]), session.feed([3.0])]
    assert_close(np.vstack(fed), net.predict(np.array([0.5, 1, 2, 3])))


def test_a_bare_step_is_told_to_come_in_a_list():
    with pytest.raises(ValueError, match=r"shape \(3,\), but a session .* \(t, 3\); feed one"):
        jn.Predictor(around(jn.GRU(7))).session().feed(np.ones(3))


def test_a_copy_of_a_session_costs_what_it_has_used(rng):
    net, x = around(jn.Dense(64), jn.Attention(2, causal=True)), rng.normal(size=(40, 3))
    session = jn.Predictor(net).session()
    session.feed(x[:3])
    tracemalloc.start()
    try:
        fork = copy.copy(session)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * (2 * 3 * 64 * 4)  # a key and a value for each step
    for stop in range(4, 41, 3):
        last = fork.feed(x[fork.steps : stop])
    assert_close(last, net.predict(x)[-3:])


def constant_writer(chances, *after, loss=None, classes=None, pad=None):
    layers = [jn.Embedding(4), jn.Dense(len(chances), init=0), *after]
    net = jn.Net(jn.Input(ids=4, sequence=True, pad=pad), layers, loss=loss, classes=classes)
    net.layers[1].params["b"] = np.log(chances)
    return jn.Predictor(net)


@pytest.mark.parametrize(
    ("classes", "pad", "likeliest"), [([3, 2, 1, 0], None, 3), ([3, 2, 1, 0], 3, 2), ([2, 0], 0, 2)]
)
def test_classes_that_are_numbers_are_the_ids_written(classes, pad, likeliest):
    chances = [0.6, 0.2, 0.1, 0.1][: len(classes)]
    writer = constant_writer(chances, loss="cross_entropy", classes=classes, pad=pad)
    assert jn.generate(writer, [1], 3, temperature=0).tolist() == [likeliest] * 3


def test_classes_that_are_text_name_the_ids_and_other_numbers_are_refused():
    writer = constant_writer([0.1, 0.6, 0.2, 0.1], classes=list("dcba"))
    assert jn.generate(writer, [0], 2, temperature=0).tolist() == [1, 1]
    with pytest.raises(ValueError, match="ids from 0 to 3; one is 4"):
        jn.generate(constant_writer([0.25] * 4, classes=[1, 2, 3, 4]), [1], 1)


@pytest.mark.parametrize(
    ("after", "loss"),
    [
        ([jn.Activation("softmax"), jn.Rescale(1)], None),
        ([jn.Activation("softmax"), jn.Dropout(0.5), jn.Rescale(100)], None),
        ([jn.Activation("log_softmax"), jn.Activation("exp")], None),
        ([jn.Activation("softmax"), jn.Activation("log"), jn.Rescale(1, 9)], None),
        ([jn.Rescale(1, -9)], "binary_cross_entropy"),
    ],
)
def test_probabilities_are_drawn_from_as_they_are(after, loss):
    chances = np.array([0.9, 0.06, 0.03, 0.01])
    drawn = jn.generate(constant_writer(chances, *after, loss=loss), [1], 500, seed=0)
    assert (abs(np.bincount(drawn, minlength=4) - 500 * chances) < 4 * np.sqrt(500 * chances)).all()
