"""Making small models, and comparing a loaded net with ONNX Runtime."""

from collections import namedtuple

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats.onnx.reader.model import read

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.set_default_logger_severity(4)

Reading = namedtuple("Reading", "net input_layouts output_layouts")


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def written(path, text, opset=17, **constants):
    """Save a graph that is given in ONNX's own text form, with these arrays as its weights."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> graph {text}')
    for name, values in constants.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    path.write_bytes(model.SerializeToString())
    return path


def reading_of(path, input_shape=None):
    with open(path, "rb") as file:
        blueprint, *layouts = read(file, str(path), input_shape, [])
        return Reading(jn.Net._from_blueprint(blueprint), *layouts)


def as_the_net_has_it(array, layout, shape):
    if layout.batch is None:
        array = array.transpose(layout.order)[None]
    else:
        array = array.transpose(layout.batch, *layout.order)
    if shape[0] is None:
        return array.reshape(*array.shape[:2], -1)
    return array.reshape(-1, *shape)


def by_name(given, names):
    return given if isinstance(given, dict) else {next(iter(names)): given}


def predicted(reading, feeds):
    net, layouts, _ = reading
    x = {}
    for name, each in by_name(net.inputs, layouts).items():
        x[name] = as_the_net_has_it(feeds[name], layouts[name], each.shape)
        x[name] = x[name][..., 0] if each.ids else x[name]
    y = net.predict(x if isinstance(net.inputs, dict) else next(iter(x.values())))
    return by_name(y, reading.output_layouts)


def errors_of(reading, feeds, expected):
    """Return each output's largest error, as a share of its largest value."""
    shapes, errors = by_name(reading.net.output_shape, reading.output_layouts), {}
    for name, found in predicted(reading, feeds).items():
        wanted = np.asarray(expected[name], np.float64)
        wanted = as_the_net_has_it(wanted, reading.output_layouts[name], shapes[name])
        assert found.shape == wanted.shape
        is_same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-30)
        errors[name] = np.abs(found[~is_same] - wanted[~is_same]).max(initial=0) / largest
    return errors


def assert_agrees(path, *all_feeds, tolerance=1e-5, input_shape=None):
    reading = reading_of(path, input_shape)
    for feeds in all_feeds:
        errors = errors_of(reading, feeds, run(path, feeds))
        assert all(error <= tolerance for error in errors.values()), errors
    return reading.net


def kinds(net):
    return " ".join(getattr(layer, "name", type(layer).__name__) for layer in net.layers)
