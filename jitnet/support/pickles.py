"""What lets pickles outlive changes to the source, and the migration of earlier releases' ones.

A pickle names a class without its module, and holds the description that a native file would:
arguments, settings and arrays. Releases up to 0.2 pickled module paths and private attributes.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

DESCRIPTION = "jitnet description"  # its key in a state. The others are a user's own attributes.
CLASSES: dict[str, type] = {}  # the library's own, by name

# Each module that an old pickle may name and that is gone, and where its classes are now.
MOVED = {
    "jitnet.engine.plain": "jitnet",
    "jitnet.evaluation.multiclass": "jitnet",
    "jitnet.evaluation.multilabel": "jitnet",
    "jitnet.gradient": "jitnet",
    "jitnet.layers.conv_transpose": "jitnet",
    "jitnet.layers.gather": "jitnet",
    "jitnet.layers.residual": "jitnet",
    "jitnet.layers.sequence.conv": "jitnet",
    "jitnet.layers.sequence.pool": "jitnet",
    "jitnet.layers.sequence.rearrange": "jitnet",
    "jitnet.net.gradient": "jitnet",
    "jitnet.net.predictor": "jitnet",
    "jitnet.predictor": "jitnet",
    "jitnet.training.stepper": "jitnet",
}
GONE = "Stepper", "Tape"  # classes of which a migration reads only some attributes


def name_of(cls: type) -> str:
    """Return a built-in class's name as users write it: "Dense", or "losses.Cosine"."""
    module = cls.__module__.removeprefix("jitnet.")
    return f"{module}.{cls.__name__}" if module in ("losses", "schedules") else cls.__name__


def blank(name: str) -> Any:
    """Make the object that a pickle's state then fills. Pickles name this function."""
    return object.__new__(CLASSES[name])


class MovedModules:
    """Python asks this last, and only for a module that it has not found."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            home = import_module(MOVED[module.__name__])
            return SimpleNamespace if name in GONE else CLASSES.get(name) or getattr(home, name)

        vars(module)["__getattr__"] = find


sys.meta_path.append(MovedModules())


def _passes_of(tape: Any) -> tuple[int, int]:
    """Return the seed and the count of training passes, as the first release's tape had them."""
    return int(tape.clock[0]), int(tape.clock[1]) + 1


def old_layer(old: dict[str, Any], arguments: list[str], is_custom: bool) -> dict[str, Any]:
    """Turn an old layer's attributes into today's state. The layers within it have been made."""
    old = dict(old)
    if "_shapes" in old:  # the first release
        old["_specs"] = [(shape,) for shape in old.pop("_shapes")]
        old["_randomness"] = _passes_of(old["_tape"]) if old["_specs"] else (0, 0)
    fields, none = ("shape", "ids", "pad", "steps", "timeline"), np.zeros(0, np.float32)
    own = {
        "specs": [dict(zip(fields, spec, strict=False)) for spec in old.pop("_specs", ())],
        "shapes": (old.pop("_param_shapes", {}), old.pop("_state_shapes", {})),
        **{name: old.pop(f"_{name}", none) for name in ("params", "state")},
        "grads": old.pop("_grads", None),
        "randomness": old.pop("_randomness", (0, 0)),
        "settings": {
            name: old.pop(name)
            for name in ("trainable", "lr_multiplier", "penalty_multiplier")
            if name in old
        },
    }
    parts, made_of = [own], ["_tape", "_owned", "_trained_in"]
    if not is_custom:
        made_of += "_given", "_window", "_margins", "_table", "_runs"
        rows = {"layers": "_main", "shortcut": "_side"}
        old |= {name: old.pop(row) for name, row in rows.items() if row in old}
        for inner in ("_projections", "_parts", "_embeddings"):
            for layer in old.pop(inner, ()):
                parts += layer.__getstate__()[DESCRIPTION]["parts"]
    config = {name: old.pop(name) for name in arguments if name in old}
    left = {name: value for name, value in old.items() if name not in made_of}
    return left | {DESCRIPTION: {"config": config, "parts": parts}}


def old_net(old: dict[str, Any]) -> dict[str, Any]:
    """Turn an old net's attributes into today's state."""
    old = dict(old)
    if "_layers" in old:  # the first release, whose nets were rows
        layers, first = tuple(old.pop("_layers")), CLASSES["Input"](old.pop("_input_shape"))
        calls = tuple((number, number) for number in range(len(layers)))
        old["_wiring"] = {"input": first}, layers, calls, {"output": len(layers)}, False, False
        old["_heads"] = old.pop("_loss"), None, old.pop("_classes")
        old["_training_passes"] = _passes_of(old["_tape"])[1]
    fields = "inputs", "layers", "calls", "outputs", "names_inputs", "names_outputs"
    description: dict[str, Any] = {
        "wiring": dict(zip(fields, old.pop("_wiring"), strict=True)),
        **dict(zip(("loss", "loss_weights", "classes"), old.pop("_heads"), strict=True)),
        **{name: old.pop(f"_{name}") for name in ("seed", "training_passes")},
        **{
            name: old.pop(name) for name in ("metadata", "columns", "target_columns") if name in old
        },
    }
    for part in [part for layer in description["wiring"]["layers"] for part in layer._walk()]:
        if "_params" in vars(part):  # a subclass's own __setstate__ took them as they came
            attributes, part.__dict__ = vars(part), {}
            vars(CLASSES["Layer"])["__setstate__"](part, attributes)
    made_of = "_tape", "_single", "_is_trained", "_winograd"
    return {k: v for k, v in old.items() if k not in made_of} | {DESCRIPTION: description}


def old_trainer(old: dict[str, Any]) -> dict[str, Any]:
    """Turn an old Trainer's attributes into today's state."""
    old = dict(old)
    if stepper := old.pop("_stepper", None):  # the first release
        old["_progress"] = stepper.moments, int(stepper.clock[1]), None
        del old["_stopping"], old["_tray"]
    settings = "batch_size", "l1", "l2", "clip_norm", "clip_value", "augment", "convention"
    description = {
        **{name: old.pop(f"_{name}") for name in ("net", "optimizer", "epochs")},
        **{name: old.pop(name) for name in settings if name in old},
        **dict(zip(("moments", "steps", "missed_steps"), old.pop("_progress"), strict=True)),
    }
    return old | {DESCRIPTION: description}
