"""`save`, `load` and `load_trainer`, which pick the format.

The two largest readers are imported when a file needs them, to keep `import jitnet` short.
"""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jitnet.data.targets import checked_classes
from jitnet.formats import huggingface, onnx
from jitnet.formats.convnetjs import reader as convnetjs_reader
from jitnet.formats.convnetjs import writer as convnetjs_writer
from jitnet.formats.native import container, models
from jitnet.formats.reading import Path, as_path, opened, refusing, warn_of
from jitnet.formats.writing import replacing
from jitnet.net import Net
from jitnet.net.answers import Answering
from jitnet.net.blueprint import Blueprint
from jitnet.net.wiring import Wiring
from jitnet.support import Shape, arguments, blaming
from jitnet.training.trainer import Trainer

EXPORTERS: dict[str, Callable[[Net], bytes]] = {
    ".json": convnetjs_writer.write,
    ".onnx": onnx.write,
}
NO_SUFFIX = re.compile(r"(\.\d.*)?")  # a version, as in "qwen2.5-tuned", is none


def save(net_or_trainer: Answering | Trainer, path: Path) -> None:
    """Write a Net, a Trainer or a Predictor, `net_or_trainer`, to a file or a folder.

    The suffix of `path` picks the format: `.safetensors` (native), `.json` (ConvNetJS) or `.onnx`.
    Without one, a net that came from a Hugging Face folder gets such a folder, with its tokenizer.
    Only a native file holds a Trainer's state, or a Predictor's weights as they are held. If saving
    fails, what was there stays whole.

    >>> net = jn.Net(4, [jn.Dense(3)], loss="cross_entropy")
    >>> jn.save(net, "model.safetensors")
    >>> np.array_equal(jn.load("model.safetensors").params, net.params)
    True
    """
    model = net_or_trainer
    if not isinstance(model, Answering | Trainer):
        raise TypeError(
            f"save takes a Net, a Trainer or a Predictor, then a path; got {type(model).__name__}."
        )
    name = as_path(path)
    suffix = os.path.splitext(name)[1].lower()
    with blaming(f"Cannot save {name}"):
        if suffix == ".safetensors":
            with replacing(name) as file:
                container.write(file, *models.describe(model))
            return
        net, is_folder = _net_of(model), NO_SUFFIX.fullmatch(suffix) or os.path.isdir(name)
        if suffix in EXPORTERS:
            with replacing(name) as file:
                file.write(EXPORTERS[suffix](net))
        elif is_folder and huggingface.kept_by(net):
            huggingface.write(net, name)
        else:
            raise ValueError(
                "its suffix must be .safetensors, .json (ConvNetJS) or .onnx. Only a net on the "
                "inputs that load gave for a Hugging Face folder may have none, to get a folder."
            )


def _net_of(model: Answering | Trainer) -> Net:
    if isinstance(model, Trainer):
        return model.net
    return model if isinstance(model, Net) else _exact_net(model._blueprint().detached())


def _exact_net(blueprint: Blueprint) -> Net:
    if any(supply.blocks for each in blueprint.supplies.values() for supply in each.values()):
        raise ValueError(
            "its weights are rounded to int8, which only a Predictor and its .safetensors file can "
            "hold. Serve that file with jn.Predictor(path). To train or export, use the original."
        )
    return Net._from_blueprint(blueprint)


def load(
    path: Path,
    *,
    input_shape: int | Shape | Mapping[str, int | Shape] | None = None,
    constants: Mapping[str, Any] | None = None,
    custom: Mapping[str, Any] | None = None,
    head: bool = True,
    token_types: bool | None = None,
    classes: Iterable[Hashable] | None = None,
    seed: int | None = None,
) -> Net:
    """Return the Net at `path`: a native, ONNX, DL4J or ConvNetJS file, or a Hugging Face folder.

    - `input_shape` settles sides that an ONNX or DL4J file leaves free. For several inputs, it is a
      dict.
    - `constants` fixes some inputs of an ONNX model, by name. The net does not take those.
    - `custom` maps names to your own classes and functions. Nothing in a file is ever executed.
    - Without its `head`, a Hugging Face model gives its hidden states.
    - With `token_types`, such a model takes "ids" and "types", as pairs of sentences need. By
      default, those with a head for pairs do.
    - With `classes`, it gets its family's head for classifying texts, new, and for those labels.
    - `seed` drives that head's first weights, and such a net's shuffling and dropout.

    >>> jn.save(jn.Net(4, [jn.Dense(3)], loss="cross_entropy"), "model.safetensors")
    >>> jn.load("model.safetensors")
    Net((4,), [Dense(3)], loss=CrossEntropy())
    """
    options: dict[str, Any] = {"input_shape": input_shape, "constants": constants, "custom": custom}
    options |= {"head": head, "token_types": token_types, "classes": classes, "seed": seed}
    with opened_blueprint(path, True, **options) as blueprint:
        return _exact_net(blueprint)


@contextmanager
def opened_blueprint(
    path: Path,
    keeps_origin: bool = False,
    /,
    *,
    input_shape: Any = None,
    constants: Any = None,
    custom: Any = None,
    head: Any = True,
    token_types: Any = None,
    classes: Any = None,
    seed: Any = None,
) -> Iterator[Blueprint]:
    """Read a model as `load` does, but leave its weights in its files, which stay open.

    Only a model that `keeps_origin` can be written as a Hugging Face folder again.
    """
    shape, supplied = _checked_shapes(input_shape), _checked_custom(custom)
    head = arguments.flag(head, "head")
    token_types = None if token_types is None else arguments.flag(token_types, "token_types")
    if constants is not None and not isinstance(constants, Mapping):
        raise TypeError(f'constants must be a dict such as {{"sr": 16000}}, got {constants!r}.')
    classes = None if classes is None else _checked_classes(classes, head)
    seed = None if seed is None else arguments.seed(seed, "seed")
    notes: list[str] = []
    if folder := huggingface.folder_of(as_path(path)):
        with refusing(path):
            if shape is not None:
                raise ValueError("its net takes sequences of ids, so input_shape does not apply.")
            if constants:
                raise ValueError("constants is only for an ONNX file.")
            with huggingface.opened(
                folder,
                head,
                token_types,
                notes,
                classes=classes,
                seed=seed,
                keeps_origin=keeps_origin,
            ) as blueprint:
                yield blueprint
    else:
        with opened(path) as (kind, file):
            if not head or token_types is not None:
                raise ValueError("head and token_types are only for a Hugging Face folder.")
            if classes or seed is not None:
                raise ValueError("classes and seed are only for a Hugging Face folder.")
            if constants and kind != "onnx":
                raise ValueError("constants is only for an ONNX file.")
            match kind:
                case "native":
                    blueprint = models.blueprint_of(*container.read(file), supplied)
                case "onnx":
                    from jitnet.formats.onnx.reader import model

                    blueprint = model.read(file, as_path(path), shape, notes, constants).blueprint
                case "dl4j":
                    from jitnet.formats.dl4j import reader

                    blueprint = reader.read(file, shape, notes)
                case "convnetjs":
                    blueprint = convnetjs_reader.read(file.read(), notes)
            if kind in ("native", "convnetjs") and shape is not None:
                _require_shape(blueprint.wiring, shape)
            yield blueprint
    warn_of(notes, path)


def _require_shape(wiring: Wiring, shape: Any) -> None:
    shapes = {name: each.shape for name, each in wiring.inputs.items()}
    own = shapes if wiring.names_inputs else next(iter(shapes.values()))
    if shape != _as_checked(own):
        raise ValueError(f"its net takes {own}, but input_shape is {shape}.")


def load_trainer(
    path: Path, *, custom: Mapping[str, Any] | None = None, comm: Any = None
) -> Trainer:
    """Return the Trainer in a native file, which goes on exactly as the saved one would have.

    `path` and `custom` are as in `load`. A file holds no MPI communicator, so give it as `comm`.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam(0.01))
    >>> jn.save(trainer, "run.safetensors")
    >>> jn.load_trainer("run.safetensors").optimizer
    Adam(lr=0.01)
    """
    supplied = _checked_custom(custom)
    with opened(path) as (kind, file):
        if kind != "native":
            raise ValueError("it is not a native .safetensors file, so it holds no Trainer.")
        trainer = models.restore_trainer(*container.read(file), supplied)
    if comm is not None:
        trainer.comm = comm
    return trainer


def _checked_shapes(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {
            name: arguments.shape(each, f"input_shape[{name!r}]") for name, each in given.items()
        }
    return None if given is None else arguments.shape(given, "input_shape")


def _as_checked(own: Any) -> Any:
    """Checking adds a channel to any two sides, so also to a sequence's (steps, features)."""
    if isinstance(own, Mapping):
        return {name: _as_checked(each) for name, each in own.items()}
    return (*own, 1) if len(own) == 2 else own


def _checked_classes(classes: Any, head: bool) -> Any:
    if not head:
        raise ValueError("classes asks for a new head, so it cannot go with head=False.")
    if isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable):
        raise TypeError(f'classes must be a list of labels, as ["ham", "spam"]; got {classes!r}.')
    if len(labels := list(classes)) < 2:
        raise ValueError(f"classes must have two or more labels, got {labels}.")
    return checked_classes(labels, (len(labels),))


def _checked_custom(custom: Any) -> Mapping[str, Any]:
    if custom is not None and not isinstance(custom, Mapping):
        raise TypeError(f'custom must be a dict such as {{"MyLayer": MyLayer}}, got {custom!r}.')
    return custom or {}
