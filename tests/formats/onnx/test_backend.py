"""ONNX's own node cases for the operators that jitnet reads: each is right or refused."""

import copy
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from jitnet.formats.onnx.reader.node import OPERATORS
from tests.formats.onnx import peer
from tests.formats.onnx.peer import onnx

pytestmark = pytest.mark.slow  # making the cases takes a minute
# Their result is a constant or a whole number, and so no net's. Other tests use them on shapes.
NO_NETS = {"Shape", "Size", "Range", "ConstantOfShape", "ArgMax", "ReduceProd", "Trilu"}
NO_NETS |= {"SequenceAt", "SplitToSequence"}


def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in collect_testcases():
            ops = [".".join(filter(None, (n.domain, n.op_type))) for n in case.model.graph.node]
            if len(ops) == 1 and ops[0] in OPERATORS.keys() - NO_NETS:
                yield ops[0], case


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constant_weights(op, case):
    """Return the model and its feeds. Only merges have data beyond their first input."""
    model, (given, _) = copy.deepcopy(case.model), case.data_sets[0]
    values = {
        each.name: as_array(value) for each, value in zip(model.graph.input, given, strict=True)
    }
    data = list(values)[1:2] if op == "Where" else list(values)[:1]
    if op in ("Add", "Sub", "Mul", "Div", "Sum", "Mean", "Max", "Min", "Concat", "Where"):
        like = values[data[0]]
        data = [n for n, v in values.items() if (v.shape, v.dtype) == (like.shape, like.dtype)]
    if op == "Attention":
        data = list(values)[:3]
    for name, value in values.items():
        if name not in data:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model, {name: values[name] for name in data}


def outcome(op, case, path):
    model, feeds = with_constant_weights(op, case)
    path.write_bytes(model.SerializeToString())
    try:
        reading = peer.reading_of(path)
    except ValueError as error:
        return "refused", str(error)
    if not all(np.isfinite(np.asarray(each, np.float32)).all() for each in feeds.values()):
        return "refused", "its input is not finite"
    feeds = {name: np.asarray(each, np.float32) for name, each in feeds.items()}
    names = [each.name for each in model.graph.output]
    expected = dict(zip(names, map(as_array, case.data_sets[0][1]), strict=True))
    half = {"float16": 2e-3, "bfloat16": 1e-2}.get(expected[names[0]].dtype.name, 1e-5)
    errors = peer.errors_of(reading, feeds, expected)
    if half < max(errors.values()) <= case.rtol:  # a few cases list their results to four digits
        errors = peer.errors_of(reading, feeds, peer.run(path, feeds))
    return "passed" if all(error <= half for error in errors.values()) else "wrong", errors


def test_none_is_wrong_and_the_manual_has_the_counts(tmp_path):
    results = {case.name: outcome(op, case, tmp_path / "case.onnx") for op, case in cases()}
    assert not {name: why for name, (kind, why) in results.items() if kind == "wrong"}
    counts = Counter(kind for kind, _ in results.values())
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text(encoding="utf-8")
    pattern = r"Of the (\d+) .*? onnx ([\d.]+) .*?, (\d+) pass and (\d+) are refused"
    total, version, passed, refused = re.search(pattern, " ".join(page.split())).groups()
    if onnx.__version__.startswith(version):
        assert (len(results), counts) == (
            int(total),
            {"passed": int(passed), "refused": int(refused)},
        )
    assert counts["passed"] >= int(passed)  # a later onnx has further cases
