"""Writing a Net as an ONNX model that takes and gives the same arrays as `predict`.

`model` walks the graph, with a `Writer`. Each module that has a table of `LAYERS` writes those.
"""
