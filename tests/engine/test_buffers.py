"""Buffers are records, take turns in one block, and hold prepared weights once."""

import itertools
import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import jitnet as jn
from jitnet.engine.buffers import Buffer, MemoryBlock, buffer_of
from jitnet.engine.placement import Life, packed, place, stages_of
from jitnet.engine.plan import SERVING, Plan
from jitnet.engine.program import Program
from jitnet.kernels.merge import add_backward as copying
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import new_clock
from tests.reference import assert_close

SAMPLES, OTHER_CUT = cut(8, 2), cut(8, 4)


def test_any_view_leads_to_its_buffer():
    values = np.asarray(buffer := Buffer(24))
    for view in (values, values[4:], values.reshape(4, 6)[1:, 2], values[2:].view(np.float64)):
        assert buffer_of(view) is buffer
    assert buffer_of(values.copy()) is buffer_of(3) is None


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(1, 99)), max_size=30))
def test_buffers_that_live_at_once_never_overlap(drawn):
    lives = dict(enumerate(Life(first, first + more, size) for first, more, size in drawn))
    offsets, total = packed(lives)
    for (i, a), (j, b) in itertools.combinations(lives.items(), 2):
        apart = offsets[i] + a.size <= offsets[j] or offsets[j] + b.size <= offsets[i]
        assert apart or a.last < b.first or b.last < a.first
    assert all(offsets[i] + life.size <= total for i, life in lives.items())


def relay(cuts):
    """Return the places of buffers that are copied each into the next, and their size in all."""
    buffers = [Buffer(8 * 16, SAMPLES) for _ in range(len(cuts) + 1)]
    pairs = zip(itertools.pairwise(map(np.asarray, buffers)), cuts, strict=True)
    calls = [copying.bind(to, source, 1.0, 16, chunks) for (source, to), chunks in pairs]
    places, total = place(stages_of(calls, SAMPLES), members=2)
    return [places[buffer] for buffer in buffers], total


def test_stages_take_turns_with_two_buffers():
    places, total = relay([OTHER_CUT] * 6)
    assert total == 2 * 8 * 16
    assert not any(each.per_member for each in places)


def test_a_chain_needs_two_chunks_worth_for_each_thread():
    places, total = relay([SAMPLES] * 6)
    assert total == 2 * 2 * (2 * 16)
    assert {each[1:] for each in places} == {(-2 * 16, 2 * 2 * 16)}


def test_what_crosses_a_chains_ends_is_not_reused_within_it():
    places, _ = relay([OTHER_CUT, SAMPLES, SAMPLES, SAMPLES, OTHER_CUT])
    assert places[1].offset != places[4].offset  # one chunk may finish before another starts


def test_a_slice_keeps_its_buffer_alive_and_a_program_follows_its_block():
    plan, block = Plan([], 8, new_clock(), SERVING), MemoryBlock()
    node = plan.node()
    source, target, first, second = node.lasting(64), node.lasting(32), *map(node.per_row, (8, 8))
    source[:], whole = np.arange(64), cut(1, 1)
    calls = [
        copying.bind(first, source, 1.0, 8, OTHER_CUT),
        copying.bind(second, np.zeros(64, np.float32), 1.0, 8, OTHER_CUT),
        copying.bind(target, first[32:], 1.0, 32, whole),
    ]
    program = Program(calls, plan, block)
    for size in (0, 1 << 20):
        block.reserve(size)
        target[:] = 0
        program.run()
        assert target.tolist() == list(range(32, 64))


def held_floats(inference):
    prepared = sum(array.size for array in inference._model.prepared.arrays.values())
    return prepared, [workspace.block.values.size for workspace in inference._idle]


def test_prepared_weights_are_held_once_for_all_sizes_and_threads(rng):
    layers = [jn.Conv(32, 3, pad=1), jn.GlobalAvgPool(), jn.Dense(256), jn.Dense(256)]
    net, x = jn.Net((16, 16, 32), layers, seed=0), rng.normal(size=(24, 16, 16, 32))
    expected = net.activations(x)[-1]
    for model in (net, jn.Predictor(net)):
        model.predict(x)
        once, _ = held_floats(model._inference)
        results = []

        def serve(model=model, results=results):
            results.extend(model.predict(x[:rows]) for rows in range(1, 25))

        threads = [threading.Thread(target=serve) for _ in range(4)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
        assert len(results) == 96
        for result in results:
            assert_close(result, expected[: len(result)])
        prepared, blocks = held_floats(model._inference)
        assert prepared == once > 0
        assert len(blocks) <= 4
