"""Every way to run a random net, compared with the reference."""

import contextlib
import copy
import functools
import itertools
import math
import pickle
from typing import NamedTuple

import numba
import numpy as np

import jitnet as jn
from tests import reference
from tests.reference.rules import RULES
from tests.robustness.generator import Drawn, OwnPReLU, random_inputs, random_net, random_targets

RULES["OwnPReLU"] = RULES["PReLU"]

SEEDS = [*range(132), *range(132, 240, 2)]  # even seeds give small nets, which take little time
TOLERANCE = 2e-4  # of a layer's largest gradient, or of the largest output
CLOSE, CLOSE_STEP = 2e-5, 5e-5  # of the net's largest, for cases that rounding hardly moves
NUDGE = 2e-6  # several times the rounding error of a float32 sum
JITTER = {sign: sign * np.random.default_rng(0).normal(0, 2e-7, 1 << 19) for sign in (1, -1)}
BATCHES = 6  # that are tried, before a net is given up as ill-conditioned
RATE = 1024  # so that an update shows its gradient to float32's precision
ONLY_WRITTEN = "relative", "head_norm_eps", "rotary_scaling"  # options of Attention
NO_ONNX = (
    "ONNX cannot express this pool's pad",
    'ONNX cannot express pad="same"',
    "OwnPReLU",
    "TableEmbedding",
)


class Case(NamedTuple):
    """Inputs, targets and predictions are by name, even where the net takes no dicts."""

    drawn: Drawn
    xs: dict
    ys: dict
    expected: dict  # flat results; those of an output are under its name
    predictions: dict
    bounds: dict  # the errors that each result may have
    close_bounds: dict | None
    given_up: int  # nets, before this one


def joined(arrays):
    return np.concatenate([[], *map(np.ravel, arrays)])


def by_output(net, outputs):
    return outputs if net._wiring.names_outputs else dict.fromkeys(net._wiring.outputs, outputs)


def has_gradient(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


# What is expected


def reference_results(net, xs, ys, jitter=None):
    x, y = net._signature.for_inputs(xs), net._signature.for_outputs(ys)
    run = reference.run(net, x, y, train=True, step=1, jitter=jitter)
    update = run
    if any(layer._target_scale for layer in net.layers):
        update = reference.run(net, x, y, train=True, updates=True, step=1, jitter=jitter)
    states = [run.state.get(part, part.state) for part in net._parts if part._state.size]
    dxs = run.dx if net._wiring.names_inputs else dict.fromkeys(xs, run.dx)
    predictions = by_output(net, reference.run(net, x, jitter=jitter).prediction)
    return {
        "loss": run.loss,
        "grads": run.grads,
        "update": update.grads * run.learns,
        "state": joined(values for each in states for values in each.values()),
        "dx": joined(joined(dxs[name]) for name, x in xs.items() if has_gradient(x)),
    } | {name: joined(each) for name, each in predictions.items()}


def bounds_of(net, expected):
    """Return the errors that results may have in any case, and in a well-conditioned one."""
    largest = {name: np.abs(values).max(initial=1e-3) for name, values in expected.items()}
    # Each gradient is measured by its layer's largest, or a floor where a layer's terms all cancel.
    grads = np.abs(expected["grads"])
    floor = 0.02 * grads.max() + 1e-6
    pieces = np.split(grads, np.cumsum([part._params.size for part in net._parts]))
    by_layer = joined(np.full(piece.size, piece.max(initial=floor)) for piece in pieces)
    dx = np.abs(expected["dx"]).max(initial=by_layer.min())
    scales = largest | {"grads": by_layer, "update": by_layer, "dx": dx}
    close = {name: CLOSE * scale for name, scale in largest.items()}
    close |= {name: CLOSE * (0.1 + largest[name]) for name in ("grads", "dx")}
    close["loss"] = CLOSE * max(0.1, largest["loss"])
    close["update"] = CLOSE_STEP * (0.1 + largest["grads"])
    bounds = {name: TOLERANCE * scale for name, scale in scales.items()}
    return bounds, {name: np.minimum(close[name], bounds[name]) for name in bounds}


def beyond(bounds, results, expected, share=1):
    """Return the results that are off by more than this share of their bounds, and by how much."""
    errors = {
        name: float(np.max(np.abs(values - expected[name]) / bounds[name], initial=0))
        for name, values in results.items()
    }
    return {name: error for name, error in errors.items() if not error <= share}


def disturbed_results(net, xs, ys, seed, sign):
    """Put errors of a few roundings on the input, and on all that layers hand on."""
    rng, errors = np.random.default_rng(seed), JITTER[sign]

    def jitter(shape):
        size = math.prod(shape)
        pool = np.resize(errors, 2 * size) if 2 * size > errors.size else errors
        at = int(rng.random() * (pool.size - size))
        return pool[at : at + size].reshape(shape)

    def nudged(x):
        if isinstance(x, list):
            return list(map(nudged, x))
        return x + sign * rng.normal(0, NUDGE, x.shape) if has_gradient(x) else x

    return reference_results(net, {name: nudged(x) for name, x in xs.items()}, ys, jitter)


@functools.cache
@np.errstate(all="ignore")
def well_conditioned_case(seed, inputs):
    """Draw until the reference alone tells that float32 can be asked for the results.

    It cannot if errors of rounding's size move them by half the tolerance. That happens when a ReLU
    or a pool flips, or when large terms cancel.
    """
    rng = np.random.default_rng([seed, 0, 1])
    for attempt in itertools.count():
        drawn = random_net(seed, attempt, huge=inputs == "large")
        net = drawn.net
        for rows in np.linspace(drawn.most_rows, 1, BATCHES, dtype=int).tolist():
            xs = random_inputs(drawn, rows, inputs, rng)
            predictions = by_output(
                net, reference.run(net, net._signature.for_inputs(xs)).prediction
            )
            ys, key = random_targets(net, predictions, rng), rng.integers(2**32)
            expected = reference_results(net, xs, ys)
            if not all(np.abs(values).max(initial=0) < 1e30 for values in expected.values()):
                continue
            bounds, close = bounds_of(net, expected)
            for sign in (1, -1):
                disturbed = disturbed_results(net, xs, ys, key, sign)
                if beyond(bounds, disturbed, expected, 0.5):
                    break
                close = None if not close or beyond(close, disturbed, expected, 0.5) else close
            else:
                return Case(drawn, xs, ys, expected, predictions, bounds, close, attempt)


# What jitnet gives


def real_steps(case, name, rows):
    """Take an output's padding off, and check its shape."""
    net, expected = case.drawn.net, case.predictions[name]
    source, *slides = net._signature.heads[name].spec.timeline or [None]
    if (pad := getattr(net._wiring.inputs.get(source), "pad", None)) is not None:
        starts = (case.xs[source] != pad).argmax(axis=1) * (not slides)
        rows = [row[at : at + len(e)] for row, at, e in zip(rows, starts, expected, strict=True)]
    assert list(map(np.shape, rows)) == list(map(np.shape, expected))
    return joined(rows)


def flat_outputs(case, outputs):
    outputs = by_output(case.drawn.net, outputs)
    return {name: real_steps(case, name, outputs[name]) for name in case.predictions}


def predicted(case, model):
    return flat_outputs(case, model.predict(case.drawn.net._signature.for_inputs(case.xs)))


def trained(case, net, step):
    """Take two steps from the same weights. The second meets what the first left in the buffers."""
    signature, params, state = net._signature, net.params.copy(), net._state.copy()
    for order in (-1, 1):
        net.params[:], net._state[:] = params, state
        xs, ys = ({name: rows[::order] for name, rows in each.items()} for each in case[1:3])
        results = step(xs, signature.for_outputs(ys))
    return results | {"state": net._state}


def by_plain_passes(case, net):
    def step(xs, y):
        rows = {name: x for name, x in xs.items() if has_gradient(x)}
        vols = {n: jn.Vol.from_array(x[:, None] if x.ndim == 3 else x) for n, x in rows.items()}
        net.forward(net._signature.for_inputs(xs | vols), train=True)
        return {
            "loss": net.backward(y),
            "grads": net.grads,
            "dx": joined(v.dw for v in vols.values()),
        }

    return trained(case, net, step)


def by_trainer(case, net):
    def step(xs, y):
        before, loss = net.params.copy(), trainer.step(net._signature.for_inputs(xs), y)
        return {"loss": loss, "update": (before - net.params) / RATE}

    trainer = jn.Trainer(net, jn.SGD(RATE))
    return trained(case, net, step)


def by_activations(case, net):
    """The plain passes out of training, for the outputs to which no loss adds its link."""
    x, wiring = net._signature.for_inputs(case.xs), net._wiring
    values = [None] * len(wiring.inputs) + net.activations(x)
    bare = [n for n, head in net._signature.heads.items() if not head.link]
    found = {name: values[wiring.outputs[name]] for name in bare}
    return {name: real_steps(case, name, rows) for name, rows in found.items() if rows is not None}


def results_by_route(case, net, copied):
    return {
        "plain passes": by_plain_passes(case, copied(net)),
        "step": by_trainer(case, copied(net)),
        "activations": by_activations(case, net),
        "predict": predicted(case, net),
        "Predictor": predicted(case, copied(jn.Predictor(net))),
    }


def first_sample(case):
    """Return a case of the first sample alone, which is only for predicting."""
    predictions = {name: rows[:1] for name, rows in case.predictions.items()}
    expected = {name: joined(rows) for name, rows in predictions.items()}
    xs = {name: x[:1] for name, x in case.xs.items()}
    return case._replace(xs=xs, predictions=predictions, expected=expected)


def as_array(x):
    return x.toarray() if hasattr(x, "toarray") else np.asarray(x)


def by_session(case):
    """Feed one sample, a few steps at a time."""
    net, steps, fixed = case.drawn.net, {}, {}
    for name, input_ in net._wiring.inputs.items():
        (x,) = as_array(case.xs[name])
        (steps if input_.sequence else fixed)[name] = (
            x[x != input_.pad] if input_.ids and x.ndim else x
        )
    session, answers = jn.Predictor(net).session(), []
    sizes, count = itertools.cycle([2, 1, 1, 35]), len(next(iter(steps.values())))
    while (at := session.steps) < count:
        piece = slice(at, at + next(sizes))
        xs = {name: x[piece] for name, x in steps.items()} | fixed
        answers.append(by_output(net, session.feed(net._signature.for_inputs(xs))))
    return {
        name: joined(each[name] for each in (answers if head.spec.steps else answers[-1:]))
        for name, head in net._signature.heads.items()
    }


def by_onnx_runtime(case, path):
    import onnxruntime  # which the checks under Wine do without

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, names = 1, list(case.predictions)
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    outputs = session.run(names, {name: as_array(x) for name, x in case.xs.items()})
    return {name: real_steps(case, name, rows) for name, rows in zip(names, outputs, strict=True)}


# The checks


@contextlib.contextmanager
def one_thread():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(before)


def require_right(case, route, results, close=True):
    bounds = (close and case.close_bounds) or case.bounds
    assert not (errors := beyond(bounds, results, case.expected)), (route, errors)


def check(seed, folder, inputs="noise"):
    case = well_conditioned_case(seed, inputs)
    net, path = copy.deepcopy(case.drawn.net), folder / "net.safetensors"
    print(f"seed {seed}: {len(next(iter(case.predictions.values())))} rows of {net}")
    results = results_by_route(case, net, copy.deepcopy)
    for route, got in results.items():
        require_right(case, route, got)
    if case.drawn.is_stream:
        require_right(first_sample(case), "session", by_session(first_sample(case)))

    # Neither a file, nor a pickle, nor the number of threads may change a bit.
    jn.save(net, path)
    loaded = jn.load(path, custom={"OwnPReLU": OwnPReLU})
    with one_thread():
        again = results_by_route(case, loaded, lambda model: pickle.loads(pickle.dumps(model)))
    np.testing.assert_equal(again, results)
    return case


def check_onnx(case, path):
    try:
        jn.save(case.drawn.net, path)
    except ValueError as error:
        assert any(refusal in str(error) for refusal in NO_ONNX), error
        return
    is_ragged = any(isinstance(x, list) for x in case.xs.values())  # which ONNX cannot be given
    batch = first_sample(case) if is_ragged else case
    require_right(batch, "ONNX Runtime", by_onnx_runtime(batch, path), close=False)
    if not any(
        getattr(part, name, None) for part in case.drawn.net._parts for name in ONLY_WRITTEN
    ):
        require_right(case, "ONNX, loaded again", predicted(case, jn.load(path)), close=False)
