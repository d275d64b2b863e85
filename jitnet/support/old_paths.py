"""Modules that pickles of earlier releases name, and that have moved or gone."""

import sys
from types import ModuleType


def keep(path: str, **members: object) -> None:
    """Make `import path` work, and give these members."""
    sys.modules[path] = module = ModuleType(path)
    vars(module).update(members)
    parent, _, name = path.rpartition(".")
    setattr(sys.modules[parent], name, module)
