"""Optional dependencies, imported when first needed."""

import importlib
from types import ModuleType

_PACKAGE_OF_MODULE = {"PIL": "pillow", "sklearn": "scikit-learn"}
_PINNED = {"tokenizers": '"tokenizers<1"'}


def require(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise an ImportError that says how to install it."""
    top_level = module_name.partition(".")[0]
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in (top_level, module_name):
            raise  # It is installed but broken, and its own error says more than ours would.
        package = _PACKAGE_OF_MODULE.get(top_level, top_level)
        raise ModuleNotFoundError(
            f"This needs {package}, from jitnet's '{extra}' extra. "
            f"Run `pip install {_PINNED.get(package, package)}`, "
            f'or `pip install ".[{extra}]"` in a checkout of jitnet.',
            name=top_level,
        ) from error
    if module_name in _PINNED and not module.__version__.startswith("0."):
        raise ImportError(
            f"{module_name} {module.__version__} has another API than the one that jitnet uses. "
            f"Run `pip install {_PINNED[module_name]}`."
        )
    return module
