"""Optional dependencies, imported when first needed."""

import importlib
from types import ModuleType

_PACKAGE_OF_MODULE = {"PIL": "pillow", "sklearn": "scikit-learn"}


def require(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise an ImportError that says how to install it."""
    top_level = module_name.partition(".")[0]
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in (top_level, module_name):
            raise  # It is installed but broken, and its own error says more than ours would.
        package = _PACKAGE_OF_MODULE.get(top_level, top_level)
        raise ModuleNotFoundError(
            f"This needs {package}, from jitnet's '{extra}' extra. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a checkout of jitnet.',
            name=top_level,
        ) from error
