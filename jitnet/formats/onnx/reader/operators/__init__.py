"""What each operator and idiom becomes. Importing a module enters its functions in the tables."""

from jitnet.formats.onnx.reader.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    constants,
    layout,
    norms,
    padding,
    products,
    recurrent,
    vendors,
    windows,
)
