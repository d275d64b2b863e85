"""The oldest version of the format that a description needs, which old releases can then open."""

# ruff: noqa: SIM905
from typing import Any

CLASSES_OF_VERSION_1 = {
    *"LRN Activation AvgPool BatchNorm Conv Crop Dense Dropout GlobalAvgPool LayerNorm".split(),
    *"MaxPool Maxout Pad Rescale Reshape Residual Standardize Upsample Augment".split(),
    *"SGD Nesterov Adam AdamW Adamax NAdam Adagrad Adadelta RMSprop".split(),
}
LATER_LOSSES = "losses.GaussianKL", "losses.GaussianNLL"
LATER_ACTIVATIONS = "hardswish", "gelu_tanh", "exp", "abs", "sqrt", "log", "erf", "log_softmax"
LATER_KEYS = {"graph", "metadata", "same_as"}


def version_for(encoded: Any) -> int:
    if isinstance(encoded, list):
        return max(map(version_for, encoded), default=1)
    if not isinstance(encoded, dict):
        return 1
    if "config" not in encoded:
        return 2 if LATER_KEYS & encoded.keys() else version_for(list(encoded.values()))
    name, config = encoded.get("class"), encoded["config"]
    is_later = name is not None and (
        name in LATER_LOSSES
        or ("." not in name and name not in CLASSES_OF_VERSION_1)
        or config.get("activation", config.get("name")) in LATER_ACTIVATIONS
        or (name in ("Upsample", "LayerNorm") and len(config) > 1)
    )
    return 2 if is_later else version_for(list(config.values()))
