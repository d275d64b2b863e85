"""Reading the JSON that ConvNetJS's `toJSON` writes."""

import itertools
import math
from typing import Any

import numpy as np

from jitnet.formats import limits
from jitnet.formats.convnetjs import layers
from jitnet.formats.reading import (
    Path,
    Record,
    as_weights,
    field,
    opened,
    parse_json,
    require_stated,
    warn_of,
)
from jitnet.graph import as_image
from jitnet.layers import Conv, Crop, Dense, Dropout, MaxPool, Rescale
from jitnet.net import Net
from jitnet.net.blueprint import Blueprint
from jitnet.runtime import Floats, ceil_div
from jitnet.support import Shape, arguments, blaming

OUTPUT_SIDES = "out_sy", "out_sx", "out_depth"


def load_ensemble(path: Path) -> list[Net]:
    """Return the nets of the MagicNet file at `path`, best first.

    MagicNet predicts the mean of their predictions. A file of one net gives a list of one.

    >>> jn.save(jn.Net(2, [jn.Dense(3)], loss="cross_entropy"), "nets.json")
    >>> nets = jn.formats.convnetjs.load_ensemble("nets.json")
    >>> np.mean([net.predict(np.ones((5, 2))) for net in nets], axis=0).shape
    (5, 3)
    """
    notes: list[str] = []
    with opened(path) as (kind, file):
        if kind != "convnetjs":
            raise ValueError("it is no ConvNetJS file; open it with load.")
        content = file.read()
        document, nets, reader = _document(content), [], Reader(len(content), notes)
        for number, record in enumerate(field(document, "nets", list, [document])):
            with blaming(f"net {number}"):
                nets.append(Net._from_blueprint(reader.blueprint(record)))
        if not nets:
            raise ValueError("it holds no nets: MagicNet saved it before its first batch ended.")
        reader.note_nulls()
    warn_of(notes, path)
    return nets


def read(content: bytes, notes: list[str]) -> Blueprint:
    document = _document(content)
    if "layers" not in document:
        raise ValueError("it is a MagicNet ensemble; open it with formats.convnetjs.load_ensemble.")
    reader = Reader(len(content), notes)
    blueprint = reader.blueprint(document)
    reader.note_nulls()
    return blueprint


def _document(content: bytes) -> Record:
    document = parse_json(content, limits.MOST_JSON_BYTES)
    if isinstance(document, str):  # stringified twice, on its way through a page or a server
        document = parse_json(document, limits.MOST_JSON_BYTES)
    if isinstance(document, dict) and "confs" in document:
        raise ValueError("it is a DL4J configuration, without weights; load the model's zip.")
    if not isinstance(document, dict) or not {"layers", "nets"} & set(document):
        raise ValueError('it is JSON, but no ConvNetJS model: it has no "layers".')
    return document


class Reader:
    """Reads the nets of one file, which share its limits."""

    def __init__(self, file_size: int, notes: list[str]) -> None:
        self._most_weights, self._notes = file_size // 2, notes  # each has a digit and a comma
        self._nulls = self._layers = self._cells = 0

    def blueprint(self, record: Any) -> Blueprint:
        specs = field(record, "layers", list)
        self._layers += len(specs)
        limits.require_at_most(self._layers, limits.MOST_LAYERS, "layers")
        with blaming("layer 0"):
            if not specs or field(specs[0], "layer_type", str) != "input":
                raise ValueError('the first layer must be of the type "input".')
            sy, sx = (field(specs[0], name, int, 1) for name in OUTPUT_SIDES[:2])
            depth = field(specs[0], "out_depth", int)
            row = self._row = layers.Row(sy, sx, depth, self._most_weights)
        self._centred = _has_centred_windows(specs)
        if self._centred:
            self._notes.append(
                "it is from before April 2014, when ConvNetJS centred its windows. "
                "The net predicts as that version did, and not as later ones misread it."
            )
        for number, spec in enumerate(specs[1:], 1):
            with blaming(f"layer {number}"):
                kind = field(spec, "layer_type", str)
            with blaming(f"layer {number} ({kind:.40})"):
                self._add(kind, spec, is_last=number == len(specs) - 1)
        self._cells += row.builder.tracer.sample_size
        limits.require_at_most(self._cells, limits.MOST_CELLS, "cells for each sample")
        loss = layers.loss_of(specs[-1]["layer_type"], row.shape)
        classes = field(field(record, "jitnet", dict, {}), "classes", list, None)
        return row.builder.blueprint(row.first, row.last, loss=loss, classes=classes, seed=0)

    def note_nulls(self) -> None:
        if self._nulls:
            self._notes.append(
                f"{self._nulls:,} weights are null, and were read as 0, as ConvNetJS reads them. "
                "JavaScript writes null for NaN, so this net has probably diverged."
            )

    def _add(self, kind: str, spec: Record, is_last: bool) -> None:
        row = self._row
        require_stated(spec, "in_depth", row.shape[-1], optional=True)
        require_stated(spec, "num_inputs", math.prod(row.shape), optional=True)
        if kind == "fc":
            inputs = math.prod(row.shape)
            self._add_weighted(Dense(len(field(spec, "filters", list))), spec, (inputs,))
        elif kind in ("conv", "pool"):
            self._add_sliding(kind, spec)
        elif kind == "dropout":
            self._add_dropout(spec)
        else:
            layers.add_plain(row, kind, spec, is_last)
        for name, side in zip(OUTPUT_SIDES, as_image(row.shape), strict=True):
            require_stated(spec, name, side, optional=True)

    def _add_dropout(self, spec: Record) -> None:
        """In prediction ConvNetJS multiplies by drop_prob, where 1 - drop_prob would be right."""
        rate = arguments.real(field(spec, "drop_prob", float, 0.5), "drop_prob", least=0, most=1)
        if rate == 0:
            self._notes.append("a drop_prob of 0 makes ConvNetJS, and this net, ignore the input.")
        if rate < 1:
            self._row.add(Dropout(rate))
            self._row.add(Rescale(rate))

    def _add_sliding(self, kind: str, spec: Record) -> None:
        row = self._row
        row.reshape(as_image(row.shape))
        size, stride, pad = layers.window(kind, spec)
        margins, outputs = [], []
        for name, side, reach in zip(OUTPUT_SIDES, row.shape, size, strict=False):
            before = reach // 2 if self._centred else pad
            usual = (side + 2 * before - reach) // stride + 1
            count = field(spec, name, int, usual)
            if not is_known_output(count, side, reach, stride, before):
                require_stated(spec, name, usual, optional=True)
            needed = max((count - 1) * stride + reach - side - before, 0)
            margins.append((before, before if count == usual else needed))
            outputs.append(count)

        padding = margins[0], margins[1]
        if kind == "pool":
            row.add(MaxPool(size, stride=stride, pad=padding))
        else:
            conv = Conv(len(field(spec, "filters", list)), size, stride=stride, pad=padding)
            self._add_weighted(conv, spec, (*size, row.shape[-1]))
        below, beside = (row.shape[axis] - outputs[axis] for axis in (0, 1))
        if below or beside:
            row.add(Crop(((0, below), (0, beside))))

    def _add_weighted(self, layer: Conv | Dense, spec: Record, filter_shape: Shape) -> None:
        weights, filters = self._row.add_weighted(layer, spec), []
        for number, vol in enumerate(spec["filters"]):
            with blaming(f"filter {number}"):
                filters.append(self._values(vol, filter_shape))
        weights["W"] = np.stack(filters, axis=-1)
        biases = field(spec, "biases", dict)
        with blaming("biases"):
            weights["b"] = self._values(biases, (len(filters),))

    def _values(self, vol: Any, shape: Shape) -> Floats:
        """Read a Vol of this shape. Its `w` is a list, or an object that may have stray keys."""
        w, size = field(vol, "w", object), math.prod(shape)
        for name, side in zip(("sy", "sx", "depth"), as_image(shape), strict=True):
            require_stated(vol, name, side, optional=True)
        if isinstance(w, dict) and str(size) not in w:
            w = [w[key] for key in map(str, range(min(size, len(w)))) if key in w]
        if not isinstance(w, list) or len(w) != size:
            raise ValueError(f"its w must hold exactly {size:,} weights.")
        if not set(map(type, w)) <= {int, float, type(None)}:
            raise ValueError("its w holds something other than numbers.")
        self._nulls += w.count(None)
        return as_weights([0 if value is None else value for value in w]).reshape(shape)


def is_known_output(count: int, side: int, reach: int, stride: int, pad: int) -> bool:
    """Tell whether a stored output size is the usual one, or the input's over the stride.

    ConvNetJS computes as many outputs as a file says. Its first versions rounded side / stride
    down, and our "same" rounds it up. Any other number means damage.
    """
    usual = (side + 2 * pad - reach) // stride + 1
    return count in (usual, side // stride, ceil_div(side, stride))


def _has_centred_windows(specs: list[Any]) -> bool:
    """Tell the oldest files: they have no pad, yet sizes that unpadded windows cannot give."""
    found = False
    for before, spec in itertools.pairwise(specs):
        if field(spec, "layer_type", str, None) in ("conv", "pool"):
            if "pad" in spec:
                return False
            size, stride, _ = layers.window(spec["layer_type"], spec)
            for name, reach in zip(OUTPUT_SIDES, size, strict=False):
                side, count = field(before, name, int, 0), field(spec, name, int, None)
                found |= count == side // stride != (side - reach) // stride + 1
    return found
