"""Writing a Net as an ONNX model that takes and gives the same arrays as `predict`.

`model` walks the graph, with an `OnnxWriter`. Each module with a table of `LAYERS` writes those.
"""
